//! The metrics. `docs/metrics.md` describes them; their names and labels are promises.

use std::sync::LazyLock;

use ibwatch_common::layout::Trouble;

use super::series::Family;

macro_rules! families {
    ($($constant:ident = $name:literal [$($label:literal),*] $help:literal;)*) => {
        $(pub static $constant: Family = Family { name: $name, help: $help, labels: &[$($label),*] };)*
    };
}

families! {
    PACKETS = "packets_total" ["src", "dst", "protocol"] "RDMA packets, by sender.";
    BYTES = "bytes_total" ["src", "dst", "protocol"] "Bytes of RDMA frames with their headers, by sender.";
    OPERATIONS = "operations_total" ["src", "dst", "op"] "Distinct messages requested.";
    OPERATION_BYTES = "operation_bytes_total" ["src", "dst", "op"] "Payload of those messages.";
    LATENCY = "operation_latency_seconds" ["src", "dst", "op"] "From a request's last frame to the frame that completes it.";
    FAILED_SWAPS = "cmp_swap_failed_total" ["src", "dst"] "Joined compare-and-swaps that found another value.";
    REJECTS = "cm_rejects_total" ["src", "dst", "reason"] "Rejected connection attempts, by client.";
    STALL = "stall_seconds_total" ["src", "dst", "cause"] "Time that connections spent without progress.";
    COMMANDS = "commands_total" ["src", "dst", "protocol", "op"] "Storage commands issued, by client and server.";
    COMMAND_BYTES = "command_bytes_total" ["src", "dst", "protocol", "op"] "Bytes that those asked to move.";
    COMMAND_ERRORS = "command_errors_total" ["src", "dst", "protocol", "op"] "Storage commands that failed, routine failures aside.";
    COMMANDS_OUTSTANDING = "commands_outstanding" ["src", "dst", "protocol", "op"] "Storage commands that wait for their completion.";
    COMMAND_LATENCY = "command_latency_seconds" ["src", "dst", "protocol", "op"] "From a storage command to its completion, as the client sees it.";
    COMMAND_NETWORK = "command_network_seconds_total" ["src", "dst", "protocol", "op"] "The network's share of those latencies that could be split.";
    COMMAND_SERVER = "command_server_seconds_total" ["src", "dst", "protocol", "op"] "The server's share of the same.";
    RESETS = "controller_resets_total" ["src", "dst", "protocol"] "Storage controllers that lost their queues without a shutdown.";
    STOOD_STILL = "controller_stall_seconds_total" ["src", "dst", "protocol"] "Time for which IO stood still in those resets.";
    CONNECTION_EVENTS = "connection_events_total" ["state"] "Connections that were established or closed, and attempts that timed out.";
    SETUP_LATENCY = "connection_setup_seconds" [] "From the first request until the connection was established.";
    CM_MESSAGES = "cm_messages_total" ["message"] "Datagrams of the connection manager, retries included.";
    MADS = "mads_total" ["class", "method"] "Management datagrams, with responses under their request's method.";
    MAD_ERRORS = "mad_errors_total" ["class", "status"] "Management responses with an error status.";
    MAD_LATENCY = "mad_latency_seconds" ["class"] "From a management request to its response.";
    RMPP_TRANSFERS = "rmpp_transfers_total" ["outcome"] "RMPP transfers that have ended.";
    MANAGEMENT_TURNED_AWAY = "management_turned_away_total" ["table"] "Entries for which a table of the management analysis had no room.";
    FINDINGS = "findings_active" ["src", "dst", "kind", "severity"] "Findings that are active now.";
    VERDICTS = "verdicts_active" ["culprit", "machine", "rank", "job_id", "src", "dst", "device", "port", "kind", "severity"] "Active warnings and errors that no other finding explains.";
    PEER_PACKETS = "host_peer_packets_total" ["device", "address", "peer", "direction"] "How far the PSNs of this host's QPs to a peer have moved.";
    PEER_LAST_PACKET = "host_peer_last_packet_timestamp_seconds" ["device", "address", "peer", "direction"] "When they were last seen to move.";
    PROCESS_PACKETS = "process_packets_total" ["process", "pid", "rank", "job_id", "owner_pod", "direction"] "How far the PSNs of a process's QPs have moved.";
    PROCESS_LAST_PACKET = "process_last_packet_timestamp_seconds" ["process", "pid", "rank", "job_id", "owner_pod", "direction"] "When they were last seen to move.";
    PROCESS_QUEUE_PAIRS = "process_queue_pairs" ["process", "pid", "rank", "job_id", "owner_pod"] "QPs that a process has open.";
    PROCESS_STOPPED = "process_stopped" ["process", "pid", "rank", "job_id", "owner_pod"] "1 while a process that owns QPs is stopped.";
    PROCESS_WAITING = "process_waiting_seconds_total" ["process", "pid", "rank", "job_id", "owner_pod"] "Time in which a process has waited for a message that it had cleared.";
    JOB_STEP = "job_step_seconds" ["job_id"] "How long a step of a job takes.";
    COMPLETION_ERRORS = "completion_errors_total" ["device", "status"] "Failed completions, flushes aside.";
    UNLABELLED = "unlabelled_rows" ["table"] "Peers and processes that have no series, for want of room.";
    PORT_BYTES = "port_bytes_total" ["device", "port", "direction"] "Bytes that an RDMA port has counted.";
    PORT_PACKETS = "port_packets_total" ["device", "port", "direction"] "Packets that an RDMA port has counted.";
    PORT_EVENTS = "port_events_total" ["device", "port", "counter"] "Errors and signs of congestion that an RDMA port has counted.";
    PORT_ACTIVE = "port_active" ["device", "port"] "1 while an RDMA port is active.";
    PORT_QUEUE_PAIRS = "port_queue_pairs" ["device", "port"] "QPs that are open on an RDMA port.";
    HOST_CONNECTION_EVENTS = "host_connection_events_total" ["state"] "Connection events that only the host's kernel showed.";
    HOST_SETUP_LATENCY = "host_connection_setup_seconds" [] "Set-up time of the connections that only the host's kernel showed.";
    ESTIMATED_PACKETS = "estimated_packets_total" ["src", "dst"] "RDMA packets by sender, estimated from sFlow.";
    ESTIMATED_BYTES = "estimated_bytes_total" ["src", "dst"] "Bytes of those.";
    ESTIMATED_OPERATIONS = "estimated_operations_total" ["src", "dst", "op"] "Messages requested, resends included, estimated from sFlow.";
    ESTIMATED_SIGNALS = "estimated_signals_total" ["src", "dst", "kind"] "NAKs, ECN marks and CNPs by requester, estimated from sFlow.";
    SWITCH_BYTES = "switch_port_rdma_bytes_total" ["switch", "port", "direction"] "Bytes of RDMA frames through a switch port, estimated from sFlow.";
    SWITCH_EVENTS = "switch_port_events_total" ["switch", "port", "counter"] "Drops, errors and pauses that a switch port has reported.";
    SFLOW_DATAGRAMS = "sflow_datagrams_total" ["outcome"] "sFlow datagrams that have come.";
    SFLOW_MISSING = "sflow_missing_datagrams" [] "Those that are missing from their agents' sequences. It falls when one comes late.";
    SFLOW_SAMPLES = "sflow_samples_total" [] "Sampled frames, RDMA or not.";
    SFLOW_RESTARTS = "sflow_restarts_total" [] "Restarts of sFlow agents.";
    SOURCE = "source_info" ["interface", "device", "vantage", "hook"] "What is being watched, and how.";
    MACHINE = "machine_info" ["machine"] "The name that this machine has in verdicts.";
    FOLLOWED = "followed" [] "Present while a follower that serves metrics asks this instance.";
    VERDICT_WORDS = "verdict_info" ["culprit", "machine", "rank", "job_id", "src", "dst", "device", "port", "kind", "severity", "summary", "meaning", "next"] "An active verdict in words, as it stood when it was raised or last became graver.";
    JOB = "job_info" ["job_id", "state"] "A job that has not ended, and its state.";
    JOB_MACHINE = "job_machine_info" ["job_id", "machine"] "A machine of such a job.";
    AWAITED = "machine_awaited_ratio" ["job_id", "machine"] "A machine's share of its job's latest waiting, for those that are waited for most.";
    INSTANCES = "instances" ["state"] "The instances that a follower asks.";
    UNREAD = "instance_unread" ["source", "machine", "state"] "An instance of which the verdicts have nothing just now.";
    DELAY = "follower_delay_seconds" [] "How far a follower's verdicts lag behind the present.";
    FRAMES = "frames_total" [] "Frames seen, RDMA or not.";
    UNANALYSED = "unanalysed_frames_total" ["reason"] "Frames that could not be analysed in full.";
    PAUSES = "pause_frames_total" [] "Pause and PFC frames seen on the wire.";
    EVENTS_LOST = "events_lost_total" ["ring"] "Records that found a ring, or the output, full.";
    TURNED_AWAY = "turned_away_total" ["table"] "Entries that a full table has refused or evicted.";
    SAMPLING = "sampling_active" [] "1 while only a sample of operations is timed.";
}

/// One for each of [`Trouble::ALL`].
pub static TROUBLES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let family = |trouble: &Trouble| Family {
        name: trouble.metric,
        help: trouble.help,
        labels: if trouble.kinds.is_empty() { &["src", "dst"] } else { &["src", "dst", "kind"] },
    };
    Trouble::ALL.iter().map(family).collect()
});
