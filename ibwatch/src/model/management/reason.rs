//! The reasons for a reject, and the additional reject information (ARI) that some of them carry.

use ibwatch_common::wire::{
    Address, Header,
    cm::{self, Redirect},
};

use super::names::UNKNOWN;
use crate::model::Data;

pub fn name(reason: u16) -> &'static str {
    match reason {
        1 => "no_qp",
        2 => "no_eec",
        3 => "no_resources",
        4 => "timeout",
        5 => "unsupported_request",
        6 => "invalid_communication_id",
        7 => "invalid_communication_instance",
        8 => "invalid_service_id",
        9 => "invalid_transport_type",
        10 => "stale_connection",
        11 => "rdc_does_not_exist",
        12 => "invalid_gid",
        13 => "invalid_lid",
        14 => "invalid_sl",
        15 => "invalid_traffic_class",
        16 => "invalid_hop_limit",
        17 => "invalid_packet_rate",
        18 => "invalid_alternate_gid",
        19 => "invalid_alternate_lid",
        20 => "invalid_alternate_sl",
        21 => "invalid_alternate_traffic_class",
        22 => "invalid_alternate_hop_limit",
        23 => "invalid_alternate_packet_rate",
        24 => "port_and_cm_redirect",
        25 => "port_redirect",
        26 => "invalid_path_mtu",
        27 => "insufficient_responder_resources",
        28 => "consumer_reject",
        29 => "rnr_retry_count_reject",
        30 => "duplicate_local_communication_id",
        31 => "unsupported_class_version",
        32 => "invalid_flow_label",
        33 => "invalid_alternate_flow_label",
        35 => "vendor_option_not_supported",
        _ => UNKNOWN,
    }
}

pub fn sidr_name(status: u8) -> &'static str {
    match status {
        0 => "success",
        1 => "sidr_unsupported_service",
        2 => "sidr_reject",
        3 => "sidr_no_qp",
        4 => "sidr_redirect",
        5 => "sidr_unsupported_version",
        _ => UNKNOWN,
    }
}

const NO_LISTENER: &str = "nothing listens there";

/// What the reason implies, where its name does not tell, and what its ARI says.
pub fn explain(reason: u16, ari: &[u8]) -> Option<String> {
    let cause = match reason {
        4 => Some("it gave up waiting"),
        8 => Some(NO_LISTENER),
        10 => Some("it still has an earlier connection with that QP number"),
        12 | 18 => Some("it cannot resolve the path back"),
        27 => Some("it cannot serve as many outstanding reads as were asked for"),
        _ => None,
    };
    match (cause, ari_meaning(reason, ari).or_else(|| opaque(ari))) {
        (Some(cause), Some(ari)) => Some(format!("{cause}; {ari}")),
        (cause, ari) => cause.map(String::from).or(ari),
    }
}

pub fn explain_sidr(status: u8, info: &[u8]) -> Option<String> {
    match status {
        1 => Some(NO_LISTENER.into()),
        4 => redirect(info),
        _ => None,
    }
    .or_else(|| opaque(info))
}

fn ari_meaning(reason: u16, ari: &[u8]) -> Option<String> {
    let first = *ari.first()?;
    let gid = || ari.first_chunk().map(|&gid| Address::from_bits(u128::from_be_bytes(gid)));
    Some(match reason {
        4 => format!("its CA GUID is {:#018x}", u64::from_be_bytes(*ari.first_chunk()?)),
        12 | 18 => format!("it names GID {}", gid()?),
        13 | 19 => format!("it names LID {}", u16::from_be_bytes(*ari.first_chunk()?)),
        14 | 20 => format!("it names service level {}", first >> 4),
        15 | 21 => format!("it names traffic class {first}"),
        16 | 22 => format!("it names hop limit {first}"),
        17 | 23 => format!("it names rate code {}", first >> 2),
        24 => redirect(ari)?,
        25 => format!("it redirects to GID {}", gid()?),
        26 => format!("it names path MTU {}", cm::path_mtu(first >> 4)?),
        31 => format!("it names class version {first}"),
        32 | 33 => {
            let &[high, middle, low] = ari.first_chunk()?;
            format!("it names flow label {:#x}", u32::from_be_bytes([0, high, middle, low]) >> 4)
        }
        _ => return None,
    })
}

fn redirect(class_port_info: &[u8]) -> Option<String> {
    let Redirect { gid, lid, qp, .. } = Redirect::read(class_port_info, 0)?;
    Some(format!("it redirects to GID {gid}, LID {lid}, QP {qp}"))
}

fn opaque(ari: &[u8]) -> Option<String> {
    let text = Data::unpadded(ari).quoted();
    (!ari.is_empty()).then(|| format!("ARI {}", text.unwrap_or_else(|| hex::encode(ari))))
}
