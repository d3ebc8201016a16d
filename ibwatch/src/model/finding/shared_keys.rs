//! The keys of evidence that `/summary` may give out. Keys and addresses of memory, and what applications say to each
//! other, are not among them.

pub const SHARED_KEYS: &str = "\
    abandoned ack_timeout_ns acknowledged added_ns address addresses agreed ahead_ns all_acknowledged among \
    answers_for_others answers_others are_inputs asked attempts awaited back_to_back began_unseen \
    bits_per_second block bridges busy_bytes_per_second by by_op by_status bytes candidate_count candidates \
    capture captures cause change class client clients clocks closed cmp_swaps cnps commands compared_with \
    completion copies counters destination device direction dscp during_ns ecn_marked ended_since errno \
    error error_code error_type event event_name example exit_code fact failed failing_pairs far fault \
    file_system filters_strictly first flow_count flows frames from function gid gid_index \
    gigabits_per_second gigatransfers_per_second granted has_launched has_source_rule hop_limit host hosts \
    idle_port_count idle_ports inbound index interface interfaces is_v1 is_waiting job joined_late jumps \
    key_use lanes largest_answered_bytes largest_bytes last_answer last_received last_request last_sent \
    latency_ns latest layer lead_ns length library limit limit_bytes link link_bits_per_second link_layer \
    locked_memory logged longest_pause_ns losing_peers lossless_class routable_index loss_rate losses lost_peers mac machines marked \
    may_be_resends may_have_wrapped mean_latency_ns messages missed mode mount moves_bulk nak name namespace near \
    needs_no_disk network_ns numa_node number offloads oldest op open_queue_pairs other_losses other_packets \
    other_ports others others_go_on others_ns others_work outbound outcome outstanding own_mac owner \
    packet_rates packets page_faults path_mtu pause_frames paused paused_ns payload_bytes pcie peer peers \
    pid pinned_bytes pod port port_count ports possible possible_bits_per_second prefix_length priorities \
    priority processes property protocol psn qp qp_pairs queues quiet_ns quiet_since rank ranks read reads \
    reason reason_code receive received_messages received_packets received_packets_per_second reconnected \
    reconnects reference reordered replies request requesters requests_lost requests_lost_before \
    requests_lost_beyond resends resets responses_lost responses_lost_beyond retransmitted_frames \
    retry_count retry_exceeded rnr_naks roce_versions round_trip_ns samples segments senders sense \
    sent_messages sent_packets sent_packets_per_second sequence_naks server server_at_fault server_ns \
    service service_port setting signal signal_name silent_ns since sniffer source source_port spinning \
    stall stall_ns state status status_name step_ns steps stood_still_ns stopped_together stuck_ns subnet \
    switch threads time timer_ms times together traffic_class type udp_source_port unacknowledged_packets \
    unaligned unreachable_ns until untimed_frames untimed_operations untracked_frames usual \
    usual_bits_per_second usual_ns usual_step_ns value vendor_error verb via_router waited_ns waiter waiting_ns \
    waiting_peers waiting_share waits wanted_bytes was_active window_ns working_pairs working_peers \
    wrong_mac";
