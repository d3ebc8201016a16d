//! Connections that were set up badly.

use super::{Ends, Host, Words, words};

pub fn mtu_mismatch([one, other]: Ends<'_>, [out, back]: [u16; 2]) -> Words {
    words(
        format!("{one} cuts messages into {out} bytes, but {other} into {back}"),
        "the two QPs have different path MTUs; compare active_mtu in `ibv_devinfo` on both hosts, and give both QPs the smaller",
    )
}

pub fn dscp_mismatch([one, other]: Ends<'_>, [out, back]: [u8; 2]) -> Words {
    words(
        format!("{one} sends with DSCP {out}, but {other} with DSCP {back}"),
        if out == 0 || back == 0 {
            "one direction may miss the lossless queue; set the same traffic class on both hosts (NCCL_IB_TC, or `cma_roce_tos`)"
        } else {
            "that may be meant, as with NCCL_IB_FIFO_TC; if so, both classes must be lossless"
        },
    )
}

pub fn one_source_port([source, destination]: [Host<'_>; 2], port: u16, qp_pairs: u64) -> Words {
    words(
        format!("{qp_pairs} QP pairs from {source} to {destination} all use UDP source port {port}"),
        "ECMP and bonds hash them onto one link; give each QP its own flow label, or undo a fixed source port in the driver's settings",
    )
}
