//! An interface's PFC and its table of priorities: what `dcb pfc show` and `dcb app show` print.

use netlink_packet_core::{DefaultNla, Emitable, NlasIterator};

use crate::{
    model::host::Dcb,
    source::netlink::{attribute, raw_request},
};

// From `rtnetlink.h` and `dcbnl.h`.
const RTM_GETDCB: u16 = 78;
const IEEE_GET: u8 = 21;
const HEADER_SIZE: usize = 4;
const INTERFACE: u16 = 1;
const IEEE: u16 = 13;
const PFC: u16 = 2;
const APP_TABLE: u16 = 3;
const PEER_PFC: u16 = 5;
const DSCP_SELECTOR: u8 = 5;

/// None if its driver has no DCB.
pub fn of(interface: &str) -> Option<Dcb> {
    let name = DefaultNla::new(INTERFACE, [interface.as_bytes(), &[0]].concat());
    let mut request = vec![0; HEADER_SIZE + name.buffer_len()];
    request[1] = IEEE_GET;
    name.emit(&mut request[HEADER_SIZE..]);
    parse(raw_request(RTM_GETDCB, &request).ok()?.first()?)
}

pub(super) fn parse(reply: &[u8]) -> Option<Dcb> {
    let ieee = attribute(reply.get(HEADER_SIZE..)?, IEEE)?;
    // The second byte of `ieee_pfc` has a bit for each priority. A switch that says nothing has none.
    let enabled = |kind| attribute(&ieee, kind)?.get(1).copied();
    let both = enabled(PFC)? & enabled(PEER_PFC).filter(|&peer| peer != 0).unwrap_or(u8::MAX);
    let apps = attribute(&ieee, APP_TABLE).unwrap_or_default();
    let table = NlasIterator::new(&apps[..]).map_while(Result::ok).filter_map(|app| match *app.value() {
        [DSCP_SELECTOR, priority, low, high] => Some((u16::from_ne_bytes([low, high]), priority)),
        _ => None,
    });
    Some(Dcb::with_table((0..8).filter(|priority| both >> priority & 1 == 1).collect(), &table.collect()))
}
