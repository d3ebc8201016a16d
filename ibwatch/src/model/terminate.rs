//! What a Terminate says, by the tables of RFC 5040, 5041, 5044 and 6581.

use ibwatch_common::wire::{
    Header, Operation,
    iwarp::{self, Fpdu, ReadRequest, Tagged, opcode},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{End, Hex, RefusedRequest};

const RDMAP: u8 = 0;
const DDP: u8 = 1;
const MPA: u8 = 2;

/// An RDMAP Terminate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Terminate {
    pub from: End,
    pub to: End,
    pub layer: u8,
    pub error_type: u8,
    pub error_code: u8,
    pub reason: String,
    /// From the headers that it echoes.
    pub request: Option<RefusedRequest>,
}

impl Terminate {
    /// `headers` start at the FPDU's length field.
    pub fn parse(headers: &[u8], from: End, to: End) -> Option<Self> {
        let end = Fpdu::read(headers, 0)?.end() as usize;
        let headers = headers.get(..end).unwrap_or(headers);
        let mut control = iwarp::Terminate::read(headers, Fpdu::UNTAGGED_DATA)?;
        if is_reversed(control) {
            (control.layer, control.error_type) = (control.error_type, control.layer);
            control.has_ddp_header = control.reversed_flags & 0b010 != 0;
            control.has_rdmap_header = control.reversed_flags & 0b100 != 0;
        }
        let (layer, error_type, error_code) = (control.layer, control.error_type, control.error_code);
        let reason = match (type_name(layer, error_type), code_name(layer, error_type, error_code)) {
            (Some(kind), Some(code)) => format!("{kind}: {code}"),
            (Some(kind), None) => format!("{kind}: code {error_code}"),
            (None, _) => format!("layer {layer}, type {error_type}, code {error_code}"),
        };
        Some(Self {
            from,
            to,
            layer,
            error_type,
            error_code,
            reason,
            request: control.has_ddp_header.then(|| echoed(headers, control.has_rdmap_header)).flatten(),
        })
    }

    /// A remote protection error or a tagged buffer error.
    pub fn is_access_error(&self) -> bool {
        matches!((self.layer, self.error_type), (RDMAP | DDP, 1))
    }
}

/// siw fills this header through bit-fields, which a little-endian host lays out in reverse. Its
/// flags then land in reserved bits; without flags, only a code that makes no sense gives it away.
fn is_reversed(control: iwarp::Terminate) -> bool {
    let is_known = |layer, error_type| code_name(layer, error_type, control.error_code).is_some();
    let has_flags = control.length_valid || control.has_ddp_header || control.has_rdmap_header;
    !has_flags
        && (control.reversed_flags != 0
            || (!is_known(control.layer, control.error_type) && is_known(control.error_type, control.layer)))
}

/// The offending message. Its own tagged bit says which DDP header it has, whatever the error's type.
fn echoed(headers: &[u8], has_rdmap_header: bool) -> Option<RefusedRequest> {
    let at = Fpdu::UNTAGGED_DATA + iwarp::Terminate::SIZE;
    let fpdu = Fpdu::read(headers, at)?;
    let refused = |op, target: Option<(u32, u64)>, length| RefusedRequest {
        op,
        rkey: target.map(|(stag, _)| stag),
        remote_address: target.map(|(_, offset)| Hex(offset)),
        length,
    };
    Some(match fpdu.opcode {
        opcode::WRITE | opcode::READ_RESPONSE => {
            let op = if fpdu.opcode == opcode::WRITE { Operation::Write } else { Operation::Read };
            refused(op, Tagged::read(headers, at + Fpdu::SIZE).map(|ddp| (ddp.stag, ddp.offset)), None)
        }
        opcode::READ_REQUEST => {
            let read = ReadRequest::read(headers, at + Fpdu::UNTAGGED_DATA).filter(|_| has_rdmap_header);
            refused(
                Operation::Read,
                read.map(|read| (read.source_stag, read.source_offset)),
                read.map(|read| read.length),
            )
        }
        opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE
        | opcode::IMMEDIATE
        | opcode::IMMEDIATE_SOLICITED => refused(Operation::Send, None, None),
        _ => return None,
    })
}

fn type_name(layer: u8, error_type: u8) -> Option<&'static str> {
    Some(match (layer, error_type) {
        (RDMAP, 0) => "RDMAP local catastrophic error",
        (RDMAP, 1) => "RDMAP remote protection error",
        (RDMAP, 2) => "RDMAP remote operation error",
        (DDP, 0) => "DDP local catastrophic error",
        (DDP, 1) => "DDP tagged buffer error",
        (DDP, 2) => "DDP untagged buffer error",
        (MPA, 0) => "MPA error",
        _ => return None,
    })
}

fn code_name(layer: u8, error_type: u8, code: u8) -> Option<&'static str> {
    Some(match (layer, error_type, code) {
        (RDMAP | DDP, 0, 0) | (RDMAP, 1 | 2, 0xff) => "unspecified",
        (RDMAP | DDP, 1, 0) => "invalid STag",
        (RDMAP | DDP, 1, 1) => "base or bounds violation",
        (RDMAP, 1, 2) => "access rights violation",
        (RDMAP, 1, 3) | (DDP, 1, 2) => "STag not associated with this stream",
        (RDMAP, 1, 4) | (DDP, 1, 3) => "tagged offset wraps",
        (RDMAP, 1 | 2, 9) => "STag cannot be invalidated",
        (RDMAP, 2, 5) => "invalid RDMAP version",
        (RDMAP, 2, 6) => "unexpected opcode",
        (RDMAP, 2, 7) => "catastrophic error on this stream",
        (RDMAP, 2, 8) => "catastrophic error, global",
        (DDP, 1, 4) | (DDP, 2, 6) => "invalid DDP version",
        (DDP, 2, 1) => "invalid queue number",
        (DDP, 2, 2) => "no buffer for this MSN",
        (DDP, 2, 3) => "MSN out of range",
        (DDP, 2, 4) => "invalid message offset",
        (DDP, 2, 5) => "message too long for its buffer",
        (MPA, 0, 1) => "connection lost",
        (MPA, 0, 2) => "CRC error",
        (MPA, 0, 3) => "marker and length disagree",
        (MPA, 0, 4) => "invalid request or reply",
        (MPA, 0, 5) => "local catastrophic error",
        (MPA, 0, 6) => "insufficient IRD",
        (MPA, 0, 7) => "no matching ready-to-receive option",
        _ => return None,
    })
}
