//! Dissects a packet from its BTH on.

use std::fmt::Write;

use ibwatch_common::wire::{
    Header, Opcode, Operation, Role,
    mad::GENERAL_SERVICES_QP,
    transport::{
        Aeth, AtomicAckEth, AtomicEth, Bth, Deth, Feth, ICRC_SIZE, Ieth, ImmDt, Nak, Reth, XrcEth,
        rnr_wait_us,
    },
};

use super::{Dissected, mad};
use crate::units;

/// A summary and the headers. `length` is that of the whole packet, of which `packet` may be the start.
pub fn dissect(packet: &[u8], length: u32) -> (String, Vec<Dissected>) {
    let Some(bth) = Bth::read(packet, 0) else { return ("no whole BTH".to_owned(), Vec::new()) };
    let (opcode, shape) = (Opcode(bth.opcode), Opcode(bth.opcode).shape());
    let membership = if bth.partition_key & 0x8000 == 0 { "limited member" } else { "full member" };
    let mut walk = Walk {
        packet,
        summary: format!("{opcode}  psn {}", bth.psn),
        headers: vec![Dissected::of(&bth).meaning("opcode", opcode).meaning("partition_key", membership)],
    };

    walk.add(shape.xrc_eth, |xrc: &XrcEth| format!("srq {}", xrc.shared_receive_queue));
    walk.add(shape.deth, |deth: &Deth| format!("from qp {}", deth.source_qp));
    walk.add(shape.feth, |feth: &Feth| {
        (if feth.placement & 2 == 0 { "to global visibility" } else { "to persistence" }).to_owned()
    });
    walk.add(shape.reth, |reth: &Reth| {
        format!("address {:#x}  key {:#x}  length {}", reth.remote_address, reth.rkey, reth.length)
    });
    walk.add(shape.atomic_eth, |atomic: &AtomicEth| {
        let target = format!("address {:#x}  key {:#x}", atomic.remote_address, atomic.rkey);
        match shape.operation {
            Operation::CmpSwap => {
                format!("{target}  compare {:#x}  swap {:#x}", atomic.compare, atomic.operand)
            }
            _ => format!("{target}  add {:#x}", atomic.operand),
        }
    });
    if let Some(aeth) =
        walk.add(shape.aeth, |aeth: &Aeth| format!("{}  msn {}", syndrome(aeth.syndrome), aeth.msn))
    {
        let header = walk.headers.pop().map(|header| header.meaning("syndrome", syndrome(aeth.syndrome)));
        walk.headers.extend(header);
    }
    walk.add(shape.atomic_ack_eth, |ack: &AtomicAckEth| format!("original {:#x}", ack.original));
    walk.add(shape.immediate, |immediate: &ImmDt| format!("immediate {:#x}", immediate.immediate));
    walk.add(shape.ieth, |invalidate: &Ieth| format!("invalidate key {:#x}", invalidate.rkey));

    let Walk { mut summary, mut headers, .. } = walk;
    let payload = length.saturating_sub(u32::from(shape.payload) + u32::from(bth.pad) + ICRC_SIZE);
    if shape.deth != 0 && bth.destination_qp <= GENERAL_SERVICES_QP {
        let datagram = packet.get(shape.payload.into()..).unwrap_or_default();
        let (line, more) = mad::dissect(datagram.get(..payload as usize).unwrap_or(datagram));
        summary = line;
        headers.extend(more);
    } else if payload != 0 && shape.role != Role::CongestionNotice {
        let _ = write!(summary, "  {}", units::count(payload.into(), "byte"));
    }
    if bth.ack_request && shape.role == Role::Reliable && shape.operation.is_acknowledged() {
        summary += "  ack requested";
    }
    (summary, headers)
}

struct Walk<'a> {
    packet: &'a [u8],
    summary: String,
    headers: Vec<Dissected>,
}

impl Walk<'_> {
    /// Adds the extension header at offset `at`, if the packet has one.
    fn add<H: Header>(&mut self, at: u8, describe: impl FnOnce(&H) -> String) -> Option<H> {
        let header = H::read(self.packet, at.into()).filter(|_| at != 0)?;
        let _ = write!(self.summary, "  {}", describe(&header));
        self.headers.push(Dissected::of(&header));
        Some(header)
    }
}

fn syndrome(syndrome: u8) -> String {
    match (Nak::from_syndrome(syndrome), syndrome & 0x7f) {
        (Some(Nak::Rnr), _) => {
            format!("RNR NAK, wait {}", units::duration(1000 * u64::from(rnr_wait_us(syndrome))))
        }
        (Some(nak), _) => format!("NAK: {} error", nak.name().replace('_', " ")),
        (None, 0x1f) => "ACK".to_owned(),
        (None, code @ ..=1) => format!("ACK, {}", units::count(code.into(), "credit")),
        // From code 2 on, credits double every second code.
        (None, code @ ..0x1f) => format!("ACK, {} credits", (2 + u32::from(code) % 2) << (code / 2 - 1)),
        (None, _) => "reserved syndrome".to_owned(),
    }
}
