//! A frame whose neighbours are not seen, as in a switch's sample. It counts on no flow, makes no record, and is
//! never taken for a copy or a resend.

use super::{
    context::{Arrival, Parser},
    env::{Env, NoFlows},
    transport::{count_mark, count_nak},
};
use crate::{
    layout::{Counter, Counters, FlowKey, Transport},
    wire::{Frame, Role, mad::GENERAL_SERVICES_QP},
};

#[derive(Clone, Copy)]
pub struct LoneFrame {
    pub key: FlowKey,
    /// What it would have added to its flow.
    pub counters: Counters,
    pub hop_limit: u8,
    /// Zeros where it has no Ethernet header.
    pub destination_mac: [u8; 6],
}

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// None unless it has a BTH, and passes the peer filter. One TCP segment does not show that it is iWARP.
    pub fn count_alone(&mut self, arrival: Arrival, unpack: fn(E::Counters) -> Counters) -> Option<LoneFrame>
    where
        E::Counters: Default,
    {
        if !self.find(arrival, &mut NoFlows) || self.scratch.offsets.transport() != Some(Transport::Bth) {
            return None;
        }
        let (shape, counters) = (self.read_transport().ok()?, E::Counters::default());
        let record = &self.scratch.record;
        E::count(&counters, Counter::PACKETS, 1);
        E::count(&counters, Counter::BYTES, self.scratch.offsets.wire_length.into());
        count_mark::<E>(record, shape, &counters);
        match shape.role {
            Role::Unreliable if record.head.key.id <= GENERAL_SERVICES_QP && shape.deth != 0 => {}
            Role::Reliable | Role::Unreliable => self.count_operation(shape, &counters),
            Role::Response => _ = count_nak::<E>(record, &counters),
            Role::CongestionNotice => E::count(&counters, Counter::CNPS, 1),
            Role::Unknown => {}
        }
        let (key, hop_limit) = (record.head.key, record.head.hop_limit);
        Some(LoneFrame { key, counters: unpack(counters), hop_limit, destination_mac: self.macs()[0] })
    }
}
