//! The commands of one connection that wait for their completions.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeBounds,
};

use ibwatch_common::{
    layout::{CommandRecord, Transport},
    parser::sampling::keeps_command,
    wire::storage::{Class, Command, Message, StorageProtocol, iser::TASK_MANAGEMENT_CODE, kind},
};

use super::{
    figures::{Figures, PENDING_LIMIT},
    pending::{Abandoned, Answer, Outcome, Overdue, Pending, is_io},
    timing::{RoundTrip, Timed, Transit},
};
use crate::{
    measure::flows::{Buffer, Progress},
    model::{
        Moment, OrderedMap, Span,
        finding::storage::FewCredits,
        storage::{CommandDetails, Parties},
        time::{IDLE_LIMIT, MILLISECOND, SECOND},
    },
};

/// How many commands, and how many completions, wait for their ACK. The oldest goes without.
const UNACKNOWLEDGED_LIMIT: usize = 1024;
/// A completion waits this long for its ACK.
const ACK_WAIT: u64 = 2 * SECOND;
/// How many completions wait for a command that the capture shows late.
const EARLY_LIMIT: usize = 16;
/// The probe's counts may be this far ahead of the records that have been taken from its ring.
const RECORD_LAG: u64 = 100 * MILLISECOND;

pub struct Queue {
    pub parties: Parties,
    pub nqn: Option<String>,
    /// Among those of its parties.
    pub controller: Option<usize>,
    pub opened: Moment,
    pub is_closed: bool,
    /// Its controller was there before it.
    pub has_joined: bool,
    /// The steady times of its latest completion, and of the latest that was for IO; 0 without one.
    pub answered_at: u64,
    pub io_completed: u64,
    /// Its `replies` are those that have held the client to one call.
    pub credits: FewCredits,
    /// The sampling level that has lately left out completions, and until when.
    tallied: (u8, u64),
    /// A namespace, and the size of its blocks.
    block_size: (u32, u32),
    transport: Transport,
    pending: OrderedMap<u32, Pending>,
    /// The sum of their weights.
    depth: u64,
    /// The identifiers of those that have a buffer.
    buffers: BTreeMap<Buffer, u32>,
    /// Positions and identifiers, in the order of the flow.
    unacknowledged: VecDeque<(u32, u32)>,
    /// How far the server has acknowledged.
    acknowledged: Option<u32>,
    answered: VecDeque<(u32, Timed)>,
    early: VecDeque<Answer>,
    /// The RDMA write that the server has begun.
    writing: Option<(Buffer, Moment)>,
    /// The command whose data was last moved.
    transferring: Option<u32>,
    to_server: RoundTrip,
    to_client: RoundTrip,
}

impl Queue {
    pub fn new(parties: Parties, transport: Transport, opened: Moment) -> Self {
        let (pending, buffers, unacknowledged, answered, early, to_server, to_client) = Default::default();
        Self {
            parties,
            nqn: None,
            controller: None,
            opened,
            is_closed: false,
            has_joined: false,
            answered_at: 0,
            io_completed: 0,
            credits: FewCredits::default(),
            tallied: (0, 0),
            block_size: (0, 0),
            transport,
            pending,
            depth: 0,
            buffers,
            unacknowledged,
            acknowledged: None,
            answered,
            early,
            writing: None,
            transferring: None,
            to_server,
            to_client,
        }
    }

    pub fn awaits(&self, id: u32) -> bool {
        self.pending.contains_key(&id)
    }

    pub fn is_waiting(&self) -> bool {
        self.pending.values().any(|pending| pending.weight != 0 && pending.is_delivered)
    }

    pub fn has_io_pending(&self) -> bool {
        self.pending.values().any(|pending| pending.weight != 0 && is_io(pending.command.class))
    }

    /// Where a command's list of buffers was cut off, an earlier command gives the size of its blocks.
    pub fn complete_length(&mut self, message: &mut Message) {
        if message.has(Message::INCOMPLETE) {
            let (namespace, size) = self.block_size;
            if namespace == message.namespace {
                message.length = message.length.max(size.saturating_mul(message.blocks));
            }
        } else if let Some(size @ 1..) = message.length.checked_div(message.blocks) {
            self.block_size = (message.namespace, size);
        }
    }

    /// Returns the command's completion, if the capture has shown that first.
    pub fn issue(&mut self, record: &CommandRecord, at: Moment, figures: &mut Figures) -> Option<Answer> {
        let (message, command) = (record.message, self.parties.protocol.command(record.message.code));
        self.has_joined |= message.has(Message::JOINS);
        self.credits.asked = message.credits;
        // An identifier is used again only after its completion, which must have been missed.
        self.remove(message.id, figures);
        if self.is_closed {
            return None;
        } else if figures.pending >= PENDING_LIMIT {
            figures.turned_away += 1;
            return None;
        }
        let may_be_tallied = at.steady < self.tallied.1 && !keeps_command(record.draw, self.tallied.0);
        let weight =
            if command.class == Class::Waits || may_be_tallied { 0 } else { 1 << record.level.min(16) };
        let mut pending = Pending {
            message,
            command,
            issued: at,
            position: record.position,
            draw: record.draw,
            weight,
            server_load: 0,
            is_delivered: false,
            transit: Transit::default(),
        };
        pending.server_load = figures.add_load(self.parties.server, pending.load());
        if message.key != 0 {
            self.buffers.insert(pending.buffer(), message.id);
        }
        self.pending.insert(message.id, pending);
        (figures.pending, self.depth) = (figures.pending + 1, self.depth + weight);
        let stats = figures.unseen((self.parties, command));
        stats.outstanding += weight as i64;
        stats.deepest_queue = stats.deepest_queue.max(self.depth);

        // A NIC's own capture may show a command after its ACK, and even after its completion.
        if self.transport == Transport::Bth && self.is_acknowledged(record.position) {
            let index = self.early.iter().position(|answer| answer.message.id == message.id)?;
            return self.early.drain(..=index).next_back();
        }
        self.early.clear();
        if self.unacknowledged.len() == UNACKNOWLEDGED_LIMIT {
            self.unacknowledged.pop_front();
        }
        self.unacknowledged.push_back((record.position, message.id));
        None
    }

    /// None unless a command has ended, or an unknown one has failed.
    pub fn answer(&mut self, answer: Answer, figures: &mut Figures) -> Option<Outcome> {
        let Answer { message: Message { id, mut status, mut detail, .. }, at, .. } = answer;
        self.answered_at = self.answered_at.max(at.steady);
        if answer.message.kind == kind::STATUS {
            let message = &mut self.pending.get_mut(&id)?.message;
            (message.status, message.detail) = (status, detail);
            return None;
        }
        let FewCredits { asked, granted, replies } = &mut self.credits;
        *granted = answer.message.credits;
        *replies = if *granted <= 1 && *asked > 1 { *replies + 1 } else { 0 };
        let Some(pending) = self.remove(id, figures) else {
            // A failure is counted now, and not again when its command comes.
            let mut early = answer;
            early.message.status = 0;
            self.early.drain(..(self.early.len() + 1).saturating_sub(EARLY_LIMIT));
            self.early.push_back(early);
            if status == 0 {
                return None;
            }
            let details = CommandDetails {
                op: Command::UNKNOWN.name.into(),
                namespace: None,
                block: None,
                length: None,
            };
            let (code, command) = (Message::UNKNOWN_CODE, Command::UNKNOWN);
            return Some(Outcome { code, command, details, status, detail, latency: None });
        };
        if is_io(pending.command.class) {
            self.io_completed = at.steady;
        }
        if (self.parties.protocol, pending.message.code) == (StorageProtocol::Iser, TASK_MANAGEMENT_CODE) {
            self.doubt(..pending.issued.steady, figures);
        }
        if status == 0 {
            (status, detail) = (pending.message.status, pending.message.detail);
        }
        let (key, latency) = ((self.parties, pending.command), at.since(pending.issued));
        figures.of(key, Span::at(at));
        if let Some(elapsed) = latency.filter(|_| pending.command.class != Class::Waits) {
            // TCP delays its ACKs, so one says nothing of another command.
            let estimate = self.to_server.at(pending.issued).filter(|_| self.transport == Transport::Bth);
            let (network, writing) = (pending.transit.share(elapsed, estimate), pending.transit.writing());
            let timed = Timed { key, completed: at, elapsed, network, writing, load: pending.server_load };
            if answer.awaits_ack {
                self.answered.push_back((answer.position, timed));
                self.book_while(figures, |queue, _| queue.answered.len() > UNACKNOWLEDGED_LIMIT);
            } else {
                timed.book(self.to_client.at(at).unwrap_or(0), figures);
            }
        }
        Some(Outcome {
            code: pending.message.code,
            command: pending.command,
            details: CommandDetails::of(self.parties.protocol, &pending.message),
            status,
            detail,
            latency,
        })
    }

    /// Of the client's requests.
    pub fn client_progress(&mut self, progress: &Progress) {
        let &Progress::Acknowledged { previous, reach, at, .. } = progress else { return };
        self.acknowledged = Some(reach);
        while let Some(&(position, id)) = self.unacknowledged.front()
            && self.reaches(reach, position)
        {
            self.unacknowledged.pop_front();
            let is_first = previous.is_none_or(|previous| !self.reaches(previous, position));
            if let Some(pending) = self.pending.get_mut(&id).filter(|pending| pending.position == position)
                && is_first
            {
                pending.transit.to_server = self.to_server.measure(Span { first: pending.issued, last: at });
            }
        }
    }

    /// Of the server's requests.
    pub fn server_progress(&mut self, progress: &Progress, figures: &mut Figures) {
        match *progress {
            Progress::Acknowledged { previous, reach, at, covers_unseen } => {
                while let Some(&(position, _)) = self.answered.front()
                    && self.reaches(reach, position)
                    && let Some((_, timed)) = self.answered.pop_front()
                {
                    if previous.is_none_or(|previous| !self.reaches(previous, position)) {
                        self.to_client.measure(Span { first: timed.completed, last: at });
                    }
                    timed.book(self.to_client.at(timed.completed).unwrap_or(0), figures);
                }
                if covers_unseen {
                    self.doubt(..=at.steady, figures);
                }
            }
            Progress::WriteBegan(buffer, at) => self.writing = Some((buffer, at)),
            Progress::WriteEnded(last) => {
                if let Some((buffer, first)) = self.writing.take() {
                    self.add_transfer(buffer, Span { first, last }, false);
                }
            }
            Progress::Read(buffer, span) => self.add_transfer(buffer, span, true),
        }
    }

    /// Completions have made no record, of commands that sampling at `level` leaves out.
    pub fn note_tally(&mut self, level: u8, at: Moment, figures: &mut Figures) {
        let (earlier, until) = self.tallied;
        if at.steady >= until || level >= earlier {
            self.tallied = (level, at.steady + RECORD_LAG);
        }
        self.answered_at = self.answered_at.max(at.steady);
        for pending in self.pending.values_mut().filter(|pending| !keeps_command(pending.draw, level)) {
            self.depth -= pending.discount(self.parties, figures);
        }
    }

    /// The commands that were issued in this steady time may have ended unseen.
    pub fn doubt(&mut self, issued: impl RangeBounds<u64>, figures: &mut Figures) {
        for pending in self.pending.values_mut().filter(|pending| issued.contains(&pending.issued.steady)) {
            self.depth -= pending.discount(self.parties, figures);
        }
    }

    /// Until when the commands were issued whose completions a gap before `until` may hide. A gap in PSNs shows
    /// only by a later request, so those since the last completion are clear: a hung server is still found.
    pub fn hidden_by(&self, until: u64) -> u64 {
        if self.transport == Transport::Bth { until.min(self.answered_at) } else { until }
    }

    /// Returns whether the next tick has anything to do.
    pub fn tick(&mut self, now: Moment, is_last: bool, figures: &mut Figures) -> bool {
        self.book_while(figures, |_, timed| is_last || now.age_of(timed.completed) >= ACK_WAIT);
        let (transport, acknowledged, mut lost) = (self.transport, self.acknowledged, Vec::new());
        // Not all of TCP's ACKs make a record. It is enough that the server is in sight, since TCP resends.
        let is_assumed = transport == Transport::Tcp && self.answered_at != 0;
        for (&id, pending) in &mut self.pending {
            pending.is_delivered |= is_assumed;
            pending.is_delivered |=
                acknowledged.is_some_and(|reach| reaches(transport, reach, pending.position));
            let is_hopeless = pending.weight == 0 || !pending.is_delivered;
            if is_hopeless && pending.command.class != Class::Waits && now.age_of(pending.issued) > IDLE_LIMIT
            {
                lost.push(id);
            }
        }
        for id in lost {
            self.remove(id, figures);
        }
        !self.answered.is_empty()
            || self.pending.values().any(|pending| pending.command.class != Class::Waits)
    }

    pub fn overdue(&self, now: Moment, patience: impl Fn(Class) -> Option<u64>) -> Option<Overdue> {
        let is_overdue = |pending: &&Pending| {
            patience(pending.command.class).is_some_and(|time| now.age_of(pending.issued) >= time)
                && pending.weight != 0
                && pending.is_delivered
        };
        let overdue = || self.pending.values().filter(is_overdue);
        let oldest = overdue().min_by_key(|pending| (pending.issued.steady, pending.message.id))?;
        Some(Overdue {
            parties: self.parties,
            nqn: None,
            commands: overdue().map(|pending| pending.weight).sum(),
            oldest: CommandDetails::of(self.parties.protocol, &oldest.message),
            class: oldest.command.class,
            issued: oldest.issued,
            is_acknowledged: self.transport == Transport::Bth,
            answers_others: false,
            is_abandoned: false,
        })
    }

    pub fn close(&mut self, at: Moment, figures: &mut Figures) -> Abandoned {
        self.tick(at, true, figures);
        let delivered = self.overdue(at, |class| (class != Class::Lengthy).then_some(0));
        let mut abandoned = Abandoned { delivered, ..Abandoned::default() };
        for pending in self.pending.values().filter(|pending| pending.weight != 0) {
            figures.unseen((self.parties, pending.command)).abandoned += pending.weight;
            abandoned.commands += pending.weight;
            let since =
                abandoned.io_since.into_iter().chain(is_io(pending.command.class).then_some(pending.issued));
            abandoned.io_since = since.min_by_key(|issued| issued.steady);
        }
        for id in self.pending.keys().copied().collect::<Vec<_>>() {
            self.remove(id, figures);
        }
        self.is_closed = true;
        abandoned
    }

    fn remove(&mut self, id: u32, figures: &mut Figures) -> Option<Pending> {
        let mut pending = self.pending.swap_remove(&id)?;
        figures.pending -= 1;
        self.transferring.take_if(|latest| *latest == id);
        self.depth -= pending.discount(self.parties, figures);
        if self.buffers.get(&pending.buffer()) == Some(&id) {
            self.buffers.remove(&pending.buffer());
        }
        Some(pending)
    }

    /// Books completions without their own ACK, the oldest first.
    fn book_while(&mut self, figures: &mut Figures, is_due: impl Fn(&Self, &Timed) -> bool) {
        while self.answered.front().is_some_and(|(_, timed)| is_due(self, timed))
            && let Some((_, timed)) = self.answered.pop_front()
        {
            timed.book(self.to_client.at(timed.completed).unwrap_or(0), figures);
        }
    }

    /// A transfer belongs to the buffer that it starts in. Only a command's first buffer is known, and a
    /// server moves the others right after it.
    fn add_transfer(&mut self, buffer: Buffer, span: Span, is_read: bool) {
        let holds = |id: &u32| {
            let message = self.pending.get(id).map(|pending| pending.message);
            message
                .is_some_and(|own| own.length == 0 || buffer.1.wrapping_sub(own.address) < own.length.into())
        };
        let owner = self.buffers.range((buffer.0, 0)..=buffer).next_back().map(|(_, &id)| id).filter(holds);
        // Under sampling, most transfers are those of commands that were left out.
        let is_unsampled = |id: &u32| self.pending.get(id).is_some_and(|pending| pending.weight == 1);
        self.transferring = owner.or(self.transferring.filter(is_unsampled));
        if let Some(pending) = self.transferring.and_then(|id| self.pending.get_mut(&id)) {
            pending.transit.add_transfer(span, is_read);
        }
    }

    fn is_acknowledged(&self, position: u32) -> bool {
        self.acknowledged.is_some_and(|reach| self.reaches(reach, position))
    }

    fn reaches(&self, reach: u32, position: u32) -> bool {
        reaches(self.transport, reach, position)
    }
}

/// Positions wrap: a PSN at 24 bits, and a TCP sequence number at 32.
fn reaches(transport: Transport, reach: u32, position: u32) -> bool {
    let unused_bits = if transport == Transport::Bth { 8 } else { 0 };
    (reach.wrapping_sub(position) << unused_bits) as i32 >= 0
}
