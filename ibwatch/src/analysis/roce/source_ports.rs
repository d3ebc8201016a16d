//! UDP source ports as evidence for pairing.

/// What the UDP source ports of two flows say of their being partners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ports {
    Differ,
    Equal,
    /// They are what a known driver derives from these two QP numbers.
    Derived,
}

/// The QP numbers of a requester and a responder, and the ports that each sends from.
pub fn ports([requester_qp, responder_qp]: [u32; 2], seen: [u16; 2]) -> Ports {
    if seen == [port_from_both_qps(requester_qp, responder_qp); 2]
        || seen == [port_from_own_qp(requester_qp), port_from_own_qp(responder_qp)]
    {
        Ports::Derived
    } else if seen[0] == seen[1] && seen[0] != 0 {
        Ports::Equal
    } else {
        Ports::Differ
    }
}

/// What mlx5 and newer Soft-RoCE use when the application gives no flow label.
fn port_from_both_qps(one: u32, other: u32) -> u16 {
    let product = u64::from(one) * u64::from(other);
    let folded = product ^ product >> 20;
    let flow_label = (folded ^ folded >> 40) & 0xf_ffff;
    0xc000 | (flow_label & 0x3fff ^ flow_label >> 14) as u16
}

/// What older Soft-RoCE uses: the kernel's multiplicative hash of the sender's QP number.
fn port_from_own_qp(qp: u32) -> u16 {
    0xc000 | (qp.wrapping_mul(0x61c8_8647) >> 18) as u16
}

#[cfg(test)]
mod tests {
    #[test]
    fn source_ports_are_those_that_soft_roce_6_12_chose() {
        assert_eq!(super::port_from_both_qps(21, 24), 49656);
        assert_eq!(super::port_from_both_qps(22, 23), 49658);
    }
}
