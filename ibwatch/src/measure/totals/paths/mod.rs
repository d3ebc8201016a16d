//! What single frames show of each path, of each port's timing, and of the ports that pause. [`rows`] puts it in a tick.

mod figures;
mod pauses;
mod rows;

use ibwatch_common::{
    layout::{FlowKey, Purpose},
    wire::Address,
};
pub use pauses::Pauses;

use crate::{
    measure::{
        flows::{FlowId, Message, PerFlow},
        waits::{PairWaits, SentMessage, Timing},
    },
    model::{
        ChangeSet, Hint, Instant, Limit, Limits, Span, Table,
        fabric::{HOST_LIMIT, PAIR_LIMIT, Silence},
        prefetch, sorted_pair,
        time::SECOND,
    },
};

/// Sampled messages wait for the tick to be put in order, but no more than so many.
const UNSORTED_LIMIT: usize = 1 << 19;
/// A new connection between two ports that have been quiet for this long belongs to a new job.
const RESTART_GAP: u64 = 5 * SECOND;

pub struct Paths {
    pub pauses: Pauses,
    /// By their addresses, the lower first.
    pairs: Table<[Address; 2], Pair>,
    of_flow: PerFlow<Hint>,
    hosts: Table<Address, Timing>,
    changed: ChangeSet,
    /// Each with its pair, and its place in this list, which lets the sort do without a second list.
    unsorted: Vec<(u32, u32, SentMessage)>,
    lost_records: u64,
}

struct Pair {
    /// Indices into `hosts`. A host is touched whenever its pair is, so it outlives the pair.
    hosts: [Option<usize>; 2],
    /// Once there have been requests both ways, or a clear-to-send.
    waits: Option<Box<PairWaits>>,
    directions: [Direction; 2],
}

#[derive(Default)]
struct Direction {
    /// In this tick.
    requests: u64,
    silence: Option<Box<Silence>>,
    last_request: Option<Instant>,
    last_packet: Option<Instant>,
    last_answer: Option<Instant>,
    last_psn: Option<u32>,
    dscp: Option<u8>,
    /// While the pair has no `waits`.
    messages: u64,
    /// In this tick: how many messages the frames that the capture missed can have ended.
    doubt: u32,
}

impl Paths {
    pub fn new(limits: &Limits) -> Self {
        Self {
            pauses: Pauses::new(limits),
            pairs: Table::new(limits.of(Limit::FabricPaths), PAIR_LIMIT),
            of_flow: PerFlow::default(),
            hosts: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT),
            changed: ChangeSet::default(),
            unsorted: Vec::new(),
            lost_records: 0,
        }
    }

    #[inline]
    pub fn prefetch(&self, flow: FlowId) {
        self.pairs.prefetch(self.of_flow[flow].index(), size_of::<Pair>());
    }

    #[inline]
    pub fn prefetch_waits(&self, flow: FlowId) {
        if let Some(Pair { hosts, waits, .. }) = self.pairs.at(self.of_flow[flow].index()) {
            hosts.iter().flatten().for_each(|&host| self.hosts.prefetch(host, size_of::<Timing>()));
            waits.as_deref().into_iter().for_each(|waits| prefetch(waits, usize::MAX));
        }
    }

    /// The index of a path's pair, and which of its directions the path is. It adds the pair if that is new.
    #[inline(always)]
    fn locate_at(
        &mut self,
        hint: &mut Hint,
        path @ [source, destination]: [Address; 2],
        now: u64,
    ) -> Option<(usize, usize)> {
        let key = sorted_pair(path);
        let index = self.pairs.find_after(hint, &key).or_else(|| self.add_pair(&key, now))?;
        *hint = Hint::at(index);
        self.changed.mark(index);
        Some((index, usize::from(source > destination)))
    }

    #[cold]
    fn add_pair(&mut self, key: &[Address; 2], now: u64) -> Option<usize> {
        self.pairs.add_if_room(key, now, || Pair {
            hosts: key.map(|address| self.hosts.find_or_add(&address, now, Timing::default)),
            waits: None,
            directions: Default::default(),
        })
    }

    /// Storage is no part of a job, so its messages make no waits.
    #[inline]
    pub fn add_request(&mut self, flow: FlowId, key: &FlowKey, message: &Message, is_storage: bool) {
        let &Message { at, psn, dscp, count, resolution_ns, .. } = message;
        let mut hint = self.of_flow[flow];
        let Some((index, side)) = self.locate_at(&mut hint, [key.source, key.destination], at.steady) else {
            return;
        };
        self.of_flow[flow] = hint;
        let pair = &mut self.pairs[index];
        let is_idle = |direction: &Direction| {
            direction.last_request.is_none_or(|last| (at.instant() - last).nanos() >= RESTART_GAP)
        };
        if message.is_first && pair.directions.iter().all(is_idle) {
            pair.forget_waits();
        }
        let direction = &mut pair.directions[side];
        if resolution_ns == 0 || direction.last_request.is_none_or(|last| last <= at.instant()) {
            (direction.last_request, direction.last_psn, direction.dscp) =
                (Some(at.instant()), Some(psn), Some(dscp));
        }
        direction.requests += u64::from(count);
        if let Some(receiver) = pair.hosts[1 - side].filter(|_| resolution_ns == 0) {
            self.hosts[receiver].note_arrival(key.source, at.steady);
        }
        if is_storage {
            return;
        }
        let message = SentMessage::new(side, flow, message);
        if resolution_ns == 0 && self.unsorted.is_empty() {
            self.follow_waits(index, &message);
        } else {
            self.unsorted.push((index as u32, self.unsorted.len() as u32, message));
            if self.unsorted.len() == UNSORTED_LIMIT {
                self.follow_unsorted();
            }
        }
    }

    #[inline(never)]
    fn follow_unsorted(&mut self) {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        unsorted.sort_unstable_by_key(|&(_, place, message)| (message.at, place));
        for (index, _, message) in &unsorted {
            self.follow_waits(*index as usize, message);
        }
    }

    #[inline(always)]
    fn follow_waits(&mut self, index: usize, message: &SentMessage) {
        let (pairs, side) = (self.pairs.len(), message.side());
        let Pair { hosts, waits, directions } = &mut self.pairs[index];
        if waits.is_none() && directions[1 - side].messages == 0 && message.purpose != Purpose::ClearToSend {
            directions[side].messages += u64::from(message.count);
            return;
        }
        let totals = directions.each_ref().map(|direction| direction.messages);
        let timings = hosts[side].zip(hosts[1 - side]).and_then(|ends| self.hosts.both_mut(ends.into()));
        let waits = waits.get_or_insert_with(|| Box::new(PairWaits::new(message.at, totals)));
        waits.add(message, timings, pairs);
    }

    /// A pair that is known, and the side that a flow starts from.
    fn known(&mut self, key: &FlowKey) -> Option<(&mut Pair, usize)> {
        let index = self.pairs.find(&sorted_pair([key.source, key.destination]))?;
        self.changed.mark(index);
        Some((&mut self.pairs[index], usize::from(key.source > key.destination)))
    }

    pub fn note_unseen(&mut self, flow: FlowId, key: &FlowKey) {
        if let Some((Pair { waits: Some(waits), .. }, side)) = self.known(key) {
            waits.note_unseen(side, flow);
        }
    }

    pub fn note_pending_counts(&mut self, key: &FlowKey) {
        if let Some((Pair { waits: Some(waits), .. }, side)) = self.known(key) {
            waits.note_pending_counts(side);
        }
    }

    pub fn note_doubt(&mut self, key: &FlowKey, messages: u32) {
        if let Some((pair, side)) = self.known(key) {
            pair.directions[side].doubt = pair.directions[side].doubt.saturating_add(messages);
        }
    }

    /// A requester has got through after `resends` in which nothing came back.
    pub fn add_silence(&mut self, key: &FlowKey, span: Span, resends: u32) {
        if let Some((index, side)) =
            self.locate_at(&mut Hint::default(), [key.source, key.destination], span.last.steady)
        {
            let ([from, until], silence) =
                (span.timestamps(), &mut self.pairs[index].directions[side].silence);
            if silence.as_ref().is_none_or(|longest| longest.resends < resends) {
                *silence = Some(Box::new(Silence { from, until, resends }));
            }
        }
    }

    /// Whether frames between these two have been seen lately.
    pub fn has_frames(&self, one: Address, other: Address) -> bool {
        self.pairs.find(&sorted_pair([one, other])).is_some()
    }
}

impl Pair {
    fn forget_waits(&mut self) {
        self.waits = None;
        self.directions.iter_mut().for_each(|direction| direction.messages = 0);
    }
}
