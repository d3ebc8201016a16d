//! What the numbers in a management datagram are called. The names serve as metric labels.

use ibwatch_common::wire::{
    cm::attribute,
    mad::{Mad, class},
    rmpp::{kind, status},
};

pub const UNKNOWN: &str = "unknown";

/// A name as it stands in a sentence.
pub fn words(name: &str) -> String {
    name.replace('_', " ")
}

pub fn class(class: u8) -> &'static str {
    match class {
        class::SUBNET_MANAGEMENT => "subnet_management",
        class::DIRECTED_ROUTE => "subnet_directed_route",
        class::SUBNET_ADMINISTRATION => "subnet_administration",
        class::PERFORMANCE => "performance",
        0x05 => "baseboard",
        class::DEVICE_MANAGEMENT => "device_management",
        class::CONNECTION_MANAGER => "connection_manager",
        0x08 => "snmp",
        class::DEVICE_ADMINISTRATION => "device_administration",
        0x11 => "boot_management",
        class::BOOT_INFORMATION => "boot_information",
        0x21 => "congestion",
        0x09..=0x0f | class::FIRST_VENDOR..=class::LAST_VENDOR => "vendor",
        _ => UNKNOWN,
    }
}

pub fn method(class: u8, method: u8) -> &'static str {
    match (class, method) {
        (_, Mad::METHOD_GET) => "get",
        (_, Mad::METHOD_SET) => "set",
        (_, Mad::METHOD_SEND) => "send",
        (_, Mad::METHOD_TRAP) => "trap",
        (_, 0x06) => "report",
        (_, Mad::METHOD_TRAP_REPRESS) => "trap_repress",
        (class::SUBNET_ADMINISTRATION, Mad::METHOD_GET_TABLE) => "get_table",
        (class::SUBNET_ADMINISTRATION, 0x13) => "get_trace_table",
        (class::SUBNET_ADMINISTRATION, 0x14) => "get_multi",
        (class::SUBNET_ADMINISTRATION, 0x15) => "delete",
        _ => UNKNOWN,
    }
}

/// The gravest thing that the status says, if it says anything.
pub fn error(mad: &Mad) -> Option<&'static str> {
    let status = mad.error();
    Some(match (status & 0x1c, mad.class, status >> 8) {
        _ if status == 0 => return None,
        (0x04, ..) => "bad_version",
        (0x08, ..) => "unsupported_method",
        (0x0c, ..) => "unsupported_attribute",
        (0x1c, ..) => "invalid_value",
        (_, class::SUBNET_ADMINISTRATION, 1) => "no_resources",
        (_, class::SUBNET_ADMINISTRATION, 2) => "invalid_request",
        (_, class::SUBNET_ADMINISTRATION, 3) => "no_records",
        (_, class::SUBNET_ADMINISTRATION, 4) => "too_many_records",
        (_, class::SUBNET_ADMINISTRATION, 5) => "invalid_gid",
        (_, class::SUBNET_ADMINISTRATION, 6) => "insufficient_components",
        (_, class::SUBNET_ADMINISTRATION, 7) => "denied",
        (.., 1..) => "class_specific",
        _ if status & 2 != 0 => "redirect",
        _ if status & 1 != 0 => "busy",
        _ => UNKNOWN,
    })
}

/// Known for the subnet administrator's records, and for what all classes share.
pub fn attribute(mad: &Mad) -> Option<&'static str> {
    Some(match mad.attribute {
        _ if class(mad.class) == "vendor" => return None,
        0x01 => "class_port_info",
        0x02 => "notice",
        0x03 => "inform_info",
        _ if mad.class != class::SUBNET_ADMINISTRATION => return None,
        0x11 => "node_record",
        0x12 => "port_info_record",
        0x13 => "sl_to_vl_record",
        0x14 => "switch_info_record",
        0x15 => "linear_forwarding_record",
        0x16 => "random_forwarding_record",
        0x17 => "multicast_forwarding_record",
        0x18 => "sm_info_record",
        0x20 => "link_record",
        0x30 => "guid_info_record",
        0x31 => "service_record",
        0x33 => "partition_record",
        0x35 => "path_record",
        0x36 => "vl_arbitration_record",
        0x38 => "multicast_member_record",
        0x39 => "trace_record",
        0x3a => "multipath_record",
        0x3b => "service_association_record",
        0xf3 => "inform_info_record",
        _ => return None,
    })
}

pub fn rmpp_kind(kind: u8) -> &'static str {
    match kind {
        kind::DATA => "data",
        kind::ACK => "ack",
        kind::STOP => "stop",
        kind::ABORT => "abort",
        _ => UNKNOWN,
    }
}

pub fn rmpp_status(status: u8) -> &'static str {
    match status {
        0 => "normal",
        status::RESOURCES_EXHAUSTED => "resources_exhausted",
        status::TOTAL_TIME_TOO_LONG => "total_time_too_long",
        status::INCONSISTENT_LAST => "inconsistent_last_and_length",
        status::INCONSISTENT_FIRST => "inconsistent_first_and_segment",
        status::BAD_TYPE => "bad_type",
        status::WINDOW_TOO_SMALL => "window_too_small",
        status::SEGMENT_TOO_BIG => "segment_too_big",
        status::ILLEGAL_STATUS => "illegal_status",
        status::UNSUPPORTED_VERSION => "unsupported_version",
        status::TOO_MANY_RETRIES => "too_many_retries",
        status::UNSPECIFIED => "unspecified",
        _ => UNKNOWN,
    }
}

pub fn cm_message(attribute: u16) -> &'static str {
    match attribute {
        attribute::REQ => "req",
        attribute::MRA => "mra",
        attribute::REJ => "rej",
        attribute::REP => "rep",
        attribute::RTU => "rtu",
        attribute::DREQ => "dreq",
        attribute::DREP => "drep",
        attribute::SIDR_REQ => "sidr_req",
        attribute::SIDR_REP => "sidr_rep",
        attribute::LAP => "lap",
        attribute::APR => "apr",
        _ => UNKNOWN,
    }
}

/// The transport that a REQ asks for.
pub fn transport(transport: u8, extended: u8) -> &'static str {
    match (transport, extended) {
        (0, _) => "rc",
        (1, _) => "uc",
        (2, _) => "rd",
        (_, 1) => "xrc",
        _ => UNKNOWN,
    }
}

pub const NVME_PORT: u16 = 4420;

/// The service that usually listens on a port.
pub fn service(port: u16) -> Option<&'static str> {
    Some(match port {
        445 | 5445 => "SMB Direct",
        987 => "Lustre",
        3260 => "iSER",
        NVME_PORT => "NVMe-oF",
        7174 => "rping",
        18515 => "perftest",
        18634 => "RDS",
        20049 => "NFS",
        _ => return None,
    })
}
