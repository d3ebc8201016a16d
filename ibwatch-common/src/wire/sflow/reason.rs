//! Why a switch has dropped a frame (`sflow_drops.txt`, section 3; from 304, host-sflow's `sflow_drop.h`).

/// Below 256, a code of ICMP's "destination unreachable".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DropReason(pub u32);

/// The reasons, grouped by what they mean for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// A resend is likely to get through.
    Congestion,
    TooBig,
    /// An ACL, a VLAN or another rule.
    Filter,
    /// A source or destination that no switch may forward.
    Address,
    Route,
    /// The last router does not reach the host.
    Neighbour,
    /// A spare copy of a flooded frame. Nothing is lost.
    Flooding,
    /// Damage, or a cause that does not tell whether a resend gets through.
    Other,
}

impl DropReason {
    pub const UNKNOWN: Self = Self(256);
    pub const ACL: Self = Self(258);
    pub const NO_BUFFER: Self = Self(259);
    pub const TOO_BIG: Self = Self(262);

    pub fn name(self) -> Option<&'static str> {
        self.row().map(|(name, _)| name)
    }

    pub fn cause(self) -> DropCause {
        self.row().map_or(DropCause::Other, |(_, cause)| cause)
    }

    #[expect(clippy::too_many_lines, reason = "one line for each code")]
    fn row(self) -> Option<(&'static str, DropCause)> {
        use DropCause::{Address, Congestion, Filter, Flooding, Neighbour, Other, Route, TooBig};
        Some(match self.0 {
            0 => ("net_unreachable", Route),
            1 => ("host_unreachable", Neighbour),
            2 => ("protocol_unreachable", Other),
            3 => ("port_unreachable", Other),
            4 => ("frag_needed", TooBig),
            5 => ("src_route_failed", Route),
            6 => ("dst_net_unknown", Route),
            7 => ("dst_host_unknown", Neighbour),
            8 => ("src_host_isolated", Route),
            9 => ("dst_net_prohibited", Filter),
            10 => ("dst_host_prohibited", Filter),
            11 => ("dst_net_tos_unreachable", Route),
            12 => ("dst_host_tos_unreachable", Route),
            13 => ("comm_admin_prohibited", Filter),
            14 => ("host_precedence_violation", Filter),
            15 => ("precedence_cutoff", Filter),
            256 => ("unknown", Other),
            257 => ("ttl_exceeded", Route),
            258 => ("acl", Filter),
            259 => ("no_buffer_space", Congestion),
            260 => ("red", Congestion),
            261 => ("traffic_shaping", Congestion),
            262 => ("pkt_too_big", TooBig),
            263 => ("src_mac_is_multicast", Address),
            264 => ("vlan_tag_mismatch", Filter),
            265 => ("ingress_vlan_filter", Filter),
            266 => ("ingress_spanning_tree_filter", Flooding),
            267 => ("port_list_is_empty", Flooding),
            268 => ("port_loopback_filter", Flooding),
            269 => ("blackhole_route", Route),
            270 => ("non_ip", Other),
            271 => ("uc_dip_over_mc_dmac", Address),
            272 => ("dip_is_loopback_address", Address),
            273 => ("sip_is_mc", Address),
            274 => ("sip_is_loopback_address", Address),
            275 => ("ip_header_corrupted", Other),
            276 => ("ipv4_sip_is_limited_bc", Address),
            277 => ("ipv6_mc_dip_reserved_scope", Address),
            278 => ("ipv6_mc_dip_interface_local_scope", Address),
            279 => ("unresolved_neigh", Neighbour),
            280 => ("mc_reverse_path_forwarding", Other),
            281 => ("non_routable_packet", Route),
            282 => ("decap_error", Other),
            283 => ("overlay_smac_is_mc", Address),
            284 => ("unknown_l2", Other),
            285 => ("unknown_l3", Other),
            286 => ("unknown_l3_exception", Other),
            287 => ("unknown_buffer", Congestion),
            288 => ("unknown_tunnel", Other),
            289 => ("unknown_l4", Other),
            290 => ("sip_is_unspecified", Address),
            291 => ("mlag_port_isolation", Flooding),
            292 => ("blackhole_arp_neigh", Neighbour),
            293 => ("src_mac_is_dmac", Address),
            294 => ("dmac_is_reserved", Address),
            295 => ("sip_is_class_e", Address),
            296 => ("mc_dmac_mismatch", Address),
            297 => ("sip_is_dip", Address),
            298 => ("dip_is_local_network", Address),
            299 => ("dip_is_link_local", Address),
            300 => ("overlay_smac_is_dmac", Address),
            301 => ("egress_vlan_filter", Filter),
            302 => ("uc_reverse_path_forwarding", Route),
            303 => ("split_horizon", Flooding),
            304 => ("locked_port", Filter),
            305 => ("dmac_filter", Flooding),
            306 => ("blackhole_nexthop", Route),
            307 => ("vxlan_parsing", Other),
            308 => ("llc_snap_parsing", Other),
            309 => ("vlan_parsing", Other),
            310 => ("pppoe_ppp_parsing", Other),
            311 => ("mpls_parsing", Other),
            312 => ("arp_parsing", Other),
            313 => ("ip_1_parsing", Other),
            314 => ("ip_n_parsing", Other),
            315 => ("gre_parsing", Other),
            316 => ("udp_parsing", Other),
            317 => ("tcp_parsing", Other),
            318 => ("ipsec_parsing", Other),
            319 => ("sctp_parsing", Other),
            320 => ("dccp_parsing", Other),
            321 => ("gtp_parsing", Other),
            322 => ("esp_parsing", Other),
            323 => ("unknown_parsing", Other),
            324 => ("pkt_too_small", Other),
            325 => ("unhandled_proto", Other),
            326 => ("ipv6disabled", Filter),
            327 => ("invalid_proto", Other),
            328 => ("ip_noproto", Other),
            329 => ("skb_csum", Other),
            330 => ("skb_ucopy_fault", Other),
            331 => ("dev_ready", Other),
            // hsflowd sends this code as 33, and 366 as 36.
            33 | 332 => ("dev_hdr", Other),
            333 => ("dup_frag", Other),
            334 => ("skb_gso_seg", Other),
            335 => ("reverse_path_forwarding", Route),
            336 => ("icmp_parsing", Other),
            337 => ("tcp_md5notfound", Other),
            338 => ("tcp_md5unexpected", Other),
            339 => ("tcp_md5failure", Other),
            340 => ("tcp_flags", Other),
            341 => ("tcp_zerowindow", Other),
            342 => ("tcp_old_data", Other),
            343 => ("tcp_overwindow", Other),
            344 => ("tcp_ofomerge", Other),
            345 => ("tcp_rfc7323_paws", Other),
            346 => ("tcp_invalid_sequence", Other),
            347 => ("tcp_reset", Other),
            348 => ("tcp_invalid_syn", Other),
            349 => ("tcp_close", Other),
            350 => ("tcp_fastopen", Other),
            351 => ("tcp_old_ack", Other),
            352 => ("tcp_too_old_ack", Other),
            353 => ("tcp_ack_unsent_data", Other),
            354 => ("tcp_ofo_queue_prune", Other),
            355 => ("tcp_ofo_drop", Other),
            356 => ("tcp_minttl", Other),
            357 => ("ipv6_bad_exthdr", Other),
            358 => ("ipv6_ndisc_frag", Other),
            359 => ("ipv6_ndisc_hop_limit", Other),
            360 => ("ipv6_ndisc_bad_code", Other),
            361 => ("ipv6_ndisc_bad_options", Other),
            362 => ("ipv6_ndisc_ns_otherhost", Other),
            363 => ("tap_filter", Other),
            364 => ("tap_txfilter", Other),
            365 => ("tc_ingress", Filter),
            36 | 366 => ("tc_egress", Filter),
            367 => ("xdp", Filter),
            368 => ("cpu_backlog", Congestion),
            369 => ("bpf_cgroup_egress", Filter),
            370 => ("xfrm_policy", Filter),
            371 => ("socket_filter", Other),
            372 => ("bgp_flowspec", Filter),
            _ => return None,
        })
    }
}
