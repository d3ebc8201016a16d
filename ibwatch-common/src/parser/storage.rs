//! The parser for storage commands: recognises the flows that carry them, and sends a record of each header.
//!
//! A flow of commands is recognised by one that is convincing. A completion has too little to go by, so
//! its flow is recognised by one that names a command which its sender has lately received.
//!
//! Each message either makes a record or adds to a [`Tally`], so counts depend on neither sampling nor a ring.

use super::{
    context::{Parser, Stage},
    env::{Env, Flows, NoFlows, is_tracked},
    sampling::{Sampler, host_pair, keeps_command},
    scratch::{Located, SEGMENT_PAYLOADS},
    tables::RECENT_COMMANDS,
};
use crate::{
    layout::{CommandRecord, Counter, NameRecord, Ring, Shared, Tallied, Tally, TcpAckRecord, mix},
    wire::{
        Frame,
        storage::{Fault, Memory, Message, Payload, StorageProtocol, kind},
    },
};

impl<F: Frame, E: Env> Parser<'_, F, E> {
    /// Other traffic ends here, after a look at eight bytes of each send.
    #[inline(always)]
    pub(super) fn may_be_storage(&self, memory: u8, is_send: bool, at: u32, length: u32) -> bool {
        if !is_send {
            return memory & Memory::WANTS_DATA != 0;
        }
        let suggests = |start| StorageProtocol::suggested_by(start, length).is_some();
        memory != 0 || self.frame.bytes(at).is_some_and(suggests)
    }

    /// Keeps a payload of a TCP segment until the flow's lock has been released.
    #[inline(always)]
    pub(super) fn defer_payload(&mut self, located: Located) {
        let storage = &mut self.scratch.storage;
        if storage.count as usize >= SEGMENT_PAYLOADS {
            // The last stands for all that are left, and cannot be read.
            storage.deferred[SEGMENT_PAYLOADS - 1].available = 0;
            return;
        }
        storage.deferred[E::opaque(storage.count as usize) % SEGMENT_PAYLOADS] = located;
        storage.count += 1;
    }

    #[inline(always)]
    pub(super) fn take_deferred_payloads(&mut self, flows: &mut impl Flows<E::Counters>) {
        self.scratch.storage.next = 0;
        E::repeat(SEGMENT_PAYLOADS as u32 + 1, || {
            let storage = &mut self.scratch.storage;
            storage.located = storage.deferred[E::opaque(storage.next as usize) % SEGMENT_PAYLOADS];
            storage.next += 1;
            E::enter(self, Stage::Storage, flows);
            self.scratch.storage.next < self.scratch.storage.count
        });
    }

    /// Takes the payload that has been located.
    #[inline(always)]
    pub(super) fn storage(&mut self, flows: &mut impl Flows<E::Counters>) -> Option<()> {
        let hint =
            &flows.find(self.scratch.fingerprint).filter(|flow| is_tracked::<E>(flow))?.head.hints.storage;
        let (before, message) = (E::load(hint), &mut self.scratch.storage.message);
        *message = Message::default();
        (message.code, message.memory) = (Message::UNKNOWN_CODE, before);
        if !E::enter(self, Stage::Parse, &mut NoFlows) || !self.accepts(before) {
            return None;
        }
        let storage = &mut self.scratch.storage;
        storage.message.memory |= storage.protocol;
        if storage.message.memory != before {
            E::store(hint, storage.message.memory);
        }
        if E::enter(self, Stage::Command, &mut NoFlows) {
            return Some(());
        }
        let storage = &self.scratch.storage;
        let tally = flows.find_or_add(storage.tally.fingerprint(self.env.settings().seed), &storage.tally)?;
        if is_tracked::<E>(&tally) {
            E::count(&tally.body.counters, Counter::PACKETS, 1);
            E::count(&tally.body.counters, Counter::BYTES, storage.message.length.into());
        } else {
            self.scratch.totals.untracked += 1;
        }
        Some(())
    }

    /// Returns whether any protocol was tried.
    #[inline(always)]
    pub(super) fn parse_payload(&mut self) -> bool {
        let storage = &mut self.scratch.storage;
        let (located, message) = (storage.located, &mut storage.message);
        let payload = Payload {
            frame: self.frame,
            at: located.at,
            available: located.available.into(),
            length: located.length.into(),
            is_whole: located.is_whole != 0,
        };
        let known = StorageProtocol::from_number(message.memory & Memory::PROTOCOL);
        let suggested = || StorageProtocol::suggested_by(payload.bytes(0)?, payload.length);
        let Some(protocol) = known.or_else(suggested) else { return false };
        protocol.parse(payload, located.is_send != 0, message);
        // A segment of TCP may end anywhere.
        if message.kind == kind::NONE && located.is_send != 0 && located.available < located.length {
            message.kind = kind::CUT;
        }
        storage.protocol = protocol as u8;
        true
    }

    /// Whether the message fits a flow with this memory, or shows what a flow without one carries.
    #[inline(always)]
    fn accepts(&mut self, memory: u8) -> bool {
        let (key, storage) = (&self.scratch.record.head.key, &mut self.scratch.storage);
        let (message, is_from_server) = (&mut storage.message, memory & Memory::FROM_SERVER != 0);
        let server = if message.kind == kind::COMMAND { key.destination } else { key.source };
        let command = u64::from(storage.protocol) << 32 | u64::from(message.id);
        let mark = mix(mix(host_pair(key) ^ server.low) ^ command);
        let recent = &self.env.tables().recent_commands[E::opaque(mark as usize) % RECENT_COMMANDS];
        let (mark, is_known) = ((mark >> 32) as u32, memory != 0);
        match message.kind {
            kind::COMMAND if is_from_server || !(is_known || message.has(Message::CONVINCING)) => false,
            kind::COMMAND => {
                E::store(recent, mark);
                true
            }
            kind::COMPLETION => {
                message.memory |= Memory::FROM_SERVER;
                is_from_server || (!is_known && E::load(recent) == mark)
            }
            // A file's data may look like a reply.
            kind::STATUS => E::load(recent) == mark,
            _ => is_known || (message.kind == kind::CUT && message.has(Message::CONVINCING)),
        }
    }

    /// Sends the message's records. Returns false if it has to be tallied instead, and then names the tally.
    #[inline(always)]
    pub(super) fn send_command(&mut self) -> bool {
        let Some(protocol) = StorageProtocol::from_number(self.scratch.storage.protocol) else { return true };
        if self.scratch.storage.message.name_at != 0 {
            let frame = self.frame;
            self.send(Ring::Rare, |record: &mut NameRecord, scratch| {
                let (located, name_at) = (scratch.storage.located, scratch.storage.message.name_at);
                let length = located.available.saturating_sub(name_at).into();
                record.protocol = scratch.storage.protocol.into();
                record.captured = frame.copy(located.at + u32::from(name_at), length, &mut record.bytes);
            });
        }
        let (message, sampler) =
            (&self.scratch.storage.message, Sampler::new(&self.env, &self.scratch.record.head.key));
        if message.kind == kind::NONE {
            return true;
        }
        let is_failure = message.status != 0
            && protocol.fault(Message::UNKNOWN_CODE, message.status, message.detail) != Fault::Routine;
        let (draw, mut level) = (sampler.draw(message.id), sampler.level());
        if is_failure || message.has(Message::CLOSES) || keeps_command(draw, level) {
            if self.env.settings().keep_headers != 0 && self.scratch.storage.located.is_first_send != 0 {
                self.scratch.storage.extends_headers = 1;
                E::enter(self, Stage::Headers, &mut NoFlows);
                self.scratch.storage.extends_headers = 0;
            }
            let is_sent = self.send(Ring::Timing, |record: &mut CommandRecord, scratch| {
                let storage = &scratch.storage;
                (record.message, record.position) = (storage.message, storage.located.position);
                (record.protocol, record.level, record.draw) = (storage.protocol, level, draw);
                (record.at, record.awaits_ack) = (storage.located.at, storage.located.awaits_ack.into());
            });
            if is_sent {
                return true;
            }
            level = Tallied::RING_FULL;
        }
        let message = &self.scratch.storage.message;
        let what = match message.kind {
            kind::COMMAND => Tallied::Commands { code: message.code },
            kind::CUT => Tallied::Cut,
            _ if is_failure => Tallied::Failures,
            _ if message.status != 0 => Tallied::RoutineFailures { level },
            _ => Tallied::Completions { level },
        };
        self.scratch.storage.tally = Tally { flow: self.scratch.record.head.key, protocol, what }.key();
        false
    }

    /// Where a recording ends the frame, if that is after a command's header.
    #[inline(always)]
    pub(super) fn command_headers_end(&self) -> Option<u32> {
        let storage = &self.scratch.storage;
        let length = storage.message.header_length.min(storage.located.available);
        (storage.extends_headers != 0).then_some(storage.located.at + u32::from(length))
    }

    /// iWARP acknowledges no send, but a server's TCP does. An ACK that rides on data may have waited for it.
    #[inline(never)]
    pub(super) fn note_tcp_ack(&mut self, latest: &Shared<u32>) {
        let (segment, previous) = (self.scratch.walk.segment, E::load(latest));
        E::store(latest, segment.acknowledgement);
        let sampler = Sampler::new(&self.env, &self.scratch.record.head.key);
        if segment.length == 0
            && segment.acknowledgement != previous
            && keeps_command(sampler.draw(previous), sampler.level())
        {
            self.send(Ring::Timing, |record: &mut TcpAckRecord, _| {
                (record.previous, record.acknowledged) = (previous, segment.acknowledgement);
            });
        }
    }
}
