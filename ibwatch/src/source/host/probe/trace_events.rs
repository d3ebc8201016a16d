//! Finds the fields of `rdma_cm`'s trace events in tracefs, which describes them without BTF.

use std::fs;

use anyhow::{Context, Result, anyhow};
use ibwatch_common::host::TraceOffsets;

pub const CATEGORY: &str = "rdma_cma";
/// In the order of [`Offsets::traced`](ibwatch_common::host::Offsets::traced).
const EVENTS: [&str; 4] = ["cm_event_handler", "cm_send_req", "cm_send_rtu", "cm_id_destroy"];

pub fn find(offsets: &mut [TraceOffsets; 4]) -> Result<()> {
    for (offsets, event) in offsets.iter_mut().zip(EVENTS) {
        let path = format!("/sys/kernel/tracing/events/{CATEGORY}/{event}/format");
        let format = fs::read_to_string(&path).map_err(|error| anyhow!("{path} cannot be read: {error}"))?;
        // "field:unsigned char srcaddr[28];  offset:16;  size:28;  signed:0;"
        let field = |name| {
            let is_it = |line: &&str| {
                line.split([';', '[']).next().and_then(|start| start.rsplit(' ').next()) == Some(name)
            };
            format.lines().find(is_it)?.split_once("offset:")?.1.split(';').next()?.parse().ok()
        };
        let needed = |name| field(name).with_context(|| format!("{path} has no field {name}"));
        *offsets = TraceOffsets {
            id: needed("cm_id")?,
            local: needed("srcaddr")?,
            remote: needed("dstaddr")?,
            qp: field("qp_num").unwrap_or(0),
            event: field("event").unwrap_or(0),
            status: field("status").unwrap_or(0),
        };
    }
    Ok(())
}
