//! Why a switch has dropped a frame (`sflow_drops.txt`, section 3).

/// Below 256, a code of ICMP's "destination unreachable".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DropReason(pub u32);

/// The reasons, grouped by what they mean for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// A resend is likely to get through.
    Congestion,
    TooBig,
    /// An ACL or a VLAN.
    Filter,
    Route,
    /// The last router does not reach the host.
    Neighbour,
    /// A spare copy of a flooded frame. Nothing is lost.
    Flooding,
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

    fn row(self) -> Option<(&'static str, DropCause)> {
        use DropCause::{Congestion, Filter, Flooding, Neighbour, Other, Route, TooBig};
        Some(match self.0 {
            0 => ("net_unreachable", Route),
            1 => ("host_unreachable", Neighbour),
            4 => ("frag_needed", TooBig),
            6 => ("dst_net_unknown", Route),
            7 => ("dst_host_unknown", Neighbour),
            9 => ("dst_net_prohibited", Filter),
            10 => ("dst_host_prohibited", Filter),
            13 => ("comm_admin_prohibited", Filter),
            256 => ("unknown", Other),
            257 => ("ttl_exceeded", Route),
            258 => ("acl", Filter),
            259 => ("no_buffer_space", Congestion),
            260 => ("red", Congestion),
            261 => ("traffic_shaping", Congestion),
            262 => ("pkt_too_big", TooBig),
            264 => ("vlan_tag_mismatch", Filter),
            265 => ("ingress_vlan_filter", Filter),
            266 => ("ingress_spanning_tree_filter", Flooding),
            267 => ("port_list_is_empty", Flooding),
            268 => ("port_loopback_filter", Flooding),
            269 => ("blackhole_route", Route),
            275 => ("ip_header_corrupted", Other),
            279 => ("unresolved_neigh", Neighbour),
            281 => ("non_routable_packet", Route),
            282 => ("decap_error", Other),
            287 => ("unknown_buffer", Congestion),
            291 => ("mlag_port_isolation", Flooding),
            292 => ("blackhole_arp_neigh", Neighbour),
            301 => ("egress_vlan_filter", Filter),
            302 => ("uc_reverse_path_forwarding", Route),
            303 => ("split_horizon", Flooding),
            _ => return None,
        })
    }
}
