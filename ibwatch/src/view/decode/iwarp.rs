//! Dissects a TCP segment of an iWARP connection.

use ibwatch_common::wire::{
    Address, Header,
    iwarp::{
        AtomicRequest, AtomicResponse, Fpdu, ImmediateData, Mpa, MpaEnhanced, ReadRequest, Tagged, Terminate,
        Untagged, opcode,
    },
    network::Tcp,
};

use super::Dissected;
use crate::{
    model::{End, Terminate as Termination},
    units::count,
};

/// A summary and the headers above TCP. `fpdus` are those whose headers this segment completed.
pub fn dissect(segment: &[u8], length: u32, fpdus: &[Vec<u8>]) -> (String, Vec<Dissected>) {
    let tcp = Tcp::read(segment, 0).unwrap_or_default();
    let header_size = 4 * u32::from(tcp.header_words);
    let payload = segment.get(header_size as usize..).unwrap_or_default();
    let mut headers = Vec::new();
    let mut parts: Vec<_> = mpa(payload, &mut headers).into_iter().collect();
    parts.extend(fpdus.iter().filter_map(|bytes| fpdu(bytes, &mut headers)));
    if parts.is_empty() {
        parts.push(match length.saturating_sub(header_size) {
            0 if tcp.flags & Tcp::RST != 0 => "TCP reset".to_owned(),
            0 if tcp.flags & Tcp::FIN != 0 => "TCP close".to_owned(),
            0 => "TCP ACK".to_owned(),
            length => format!("TCP, {} with no new FPDU", count(length.into(), "byte")),
        });
    }
    (parts.join("; "), headers)
}

fn mpa(payload: &[u8], headers: &mut Vec<Dissected>) -> Option<String> {
    let mpa = Mpa::read(payload, 0).filter(Mpa::is_well_formed)?;
    let name = if mpa.is_reply() { "MPA Reply" } else { "MPA Request" };
    headers.push(Dissected::of(&mpa).meaning("key_end", name));
    let mut words = vec![name.to_owned(), format!("revision {}", mpa.revision)];
    let flags = [(mpa.reject, "reject"), (mpa.crc, "CRC"), (mpa.markers, "markers")];
    words.extend(flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, flag)| flag.to_owned()));

    let private = payload.get(Mpa::SIZE as usize..)?;
    let mut private = private.get(..mpa.private_length.into()).unwrap_or(private);
    if let Some(enhanced) = MpaEnhanced::read(private, 0).filter(|_| mpa.enhanced) {
        words.push(format!("IRD {}  ORD {}", enhanced.ird, enhanced.ord));
        headers.push(Dissected::of(&enhanced));
        private = &private[MpaEnhanced::SIZE as usize..];
    }
    let private = &private[..private.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    words.extend((!private.is_empty()).then(|| format!("private data \"{}\"", private.escape_ascii())));
    Some(words.join("  "))
}

fn fpdu(bytes: &[u8], headers: &mut Vec<Dissected>) -> Option<String> {
    let fpdu = Fpdu::read(bytes, 0)?;
    headers.push(Dissected::of(&fpdu).meaning("opcode", fpdu.name()));
    let data = format!(
        "{}{}",
        count(fpdu.data_length().into(), "byte"),
        if fpdu.last { "" } else { ", to be continued" }
    );
    if fpdu.tagged {
        let ddp = Tagged::read(bytes, Fpdu::SIZE)?;
        headers.push(Dissected::of(&ddp));
        return Some(format!("{}  stag {:#x}  offset {:#x}  {data}", fpdu.name(), ddp.stag, ddp.offset));
    }
    let (ddp, body) = (Untagged::read(bytes, Fpdu::SIZE)?, Fpdu::UNTAGGED_DATA);
    headers.push(Dissected::of(&ddp));
    let details = match fpdu.opcode {
        opcode::READ_REQUEST => {
            let read = ReadRequest::read(bytes, body)?;
            headers.push(Dissected::of(&read));
            format!("stag {:#x}  offset {:#x}  length {}", read.source_stag, read.source_offset, read.length)
        }
        opcode::IMMEDIATE | opcode::IMMEDIATE_SOLICITED => {
            let immediate = ImmediateData::read(bytes, body)?;
            headers.push(Dissected::of(&immediate));
            format!("immediate {:#x}", immediate.immediate)
        }
        opcode::ATOMIC_REQUEST => {
            let atomic = AtomicRequest::read(bytes, body)?;
            let name = atomic.kind().map_or("reserved", |operation| operation.name());
            headers.push(Dissected::of(&atomic).meaning("operation", name));
            let AtomicRequest {
                request_id, stag, offset, operand, operand_mask, compare, compare_mask, ..
            } = atomic;
            let compare = if atomic.operation == AtomicRequest::CMP_SWAP {
                format!("  compare {compare:#x} mask {compare_mask:#x}")
            } else {
                String::new()
            };
            format!(
                "{name}  id {request_id}  stag {stag:#x}  offset {offset:#x}  operand {operand:#x} mask {operand_mask:#x}{compare}"
            )
        }
        opcode::ATOMIC_RESPONSE => {
            let response = AtomicResponse::read(bytes, body)?;
            headers.push(Dissected::of(&response));
            format!("id {}  original {:#x}", response.request_id, response.original)
        }
        opcode::TERMINATE => terminate(bytes, headers)?,
        opcode::SEND_INVALIDATE | opcode::SEND_SOLICITED_INVALIDATE => {
            format!("invalidate {:#x}  {data}", ddp.invalidate_stag)
        }
        _ => data,
    };
    Some(format!("{}  msn {}  {details}", fpdu.name(), ddp.msn))
}

fn terminate(bytes: &[u8], headers: &mut Vec<Dissected>) -> Option<String> {
    let nobody = End::host(Address::default());
    let explained = Termination::parse(bytes, nobody, nobody)?;
    let control = Terminate::read(bytes, Fpdu::UNTAGGED_DATA)?;
    headers.push(Dissected::of(&control).meaning("error_code", &explained.reason));
    let Some(request) = explained.request else { return Some(explained.reason) };

    let at = Fpdu::UNTAGGED_DATA + Terminate::SIZE;
    let echoed = Fpdu::read(bytes, at)?;
    headers.push(Dissected::of(&echoed).meaning("opcode", format_args!("{}, echoed", echoed.name())));
    headers.extend(Dissected::at(
        if echoed.tagged { Tagged::TABLE } else { Untagged::TABLE },
        bytes,
        at + Fpdu::SIZE,
    ));
    if request.length.is_some() {
        headers.extend(Dissected::at(ReadRequest::TABLE, bytes, at + Fpdu::UNTAGGED_DATA));
    }
    Some(format!("{}, over {request}", explained.reason))
}
