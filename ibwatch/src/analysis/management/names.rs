//! What the numbers in a management datagram are called. The names serve as metric labels.

use ibwatch_common::wire::{
    cm::attribute,
    mad::{Mad, class},
};

pub const UNKNOWN: &str = "unknown";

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
