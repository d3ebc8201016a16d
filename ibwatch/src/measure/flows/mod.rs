//! The flows: which exist, which two form a connection, and when they expire. A flow is one direction
//! of a connection, as its frames' own headers name it.

mod emission;
mod expiry;
mod per_flow;
mod profile;

pub use emission::{
    ALL_RESENDS, Agreed, Buffer, Completion, Emission, Emissions, Heard, Hop, Message, Progress, PsnReuse,
    Retries, Stall, StallCause, TIMEOUTS_TO_GIVE_UP,
};
pub use expiry::Waiting;
use ibwatch_common::{
    layout::{FlowKey, Transport},
    wire::storage::StorageProtocol,
};
pub use per_flow::{PerFlow, Sparse};
pub use profile::Profile;

use crate::model::{
    ChangeSet, End, Hint, Limit, Limits, Moment, Number, PairedBy, QpFilter, Slot, Table, TurnedAway,
    storage::{Service, Unreadable},
};

/// Small, and reused once its flow has expired.
pub type FlowId = usize;

#[derive(Default)]
struct Flow {
    /// The flow that goes the other way, and how that is known.
    partner: Option<(u32, PairedBy)>,
    profile: Profile,
    is_closed: bool,
    /// It has been closed by a DREQ, whose receiver may still be sending.
    awaits_drep: bool,
    /// A TCP connection whose MPA request was rejected never became an RDMA connection.
    is_rejected: bool,
    service: Option<Service>,
}

/// A flow, and the connection that it is part of.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub id: FlowId,
    pub partner: Option<FlowId>,
    pub paired_by: Option<PairedBy>,
    pub key: FlowKey,
    /// The sender and the receiver. The sender's QP is known once the flow is paired.
    pub ends: [End; 2],
    pub is_closed: bool,
    pub is_rejected: bool,
    pub service: Option<Service>,
    /// Its own, and its partner's.
    pub profiles: [Profile; 2],
}

pub struct Flows {
    evicted: TurnedAway,
    table: Table<FlowKey, Flow>,
    by_slot: PerFlow<Hint>,
    /// Some flow has carried storage commands.
    has_services: bool,
    /// Since the last tick. Idleness is measured in ticks, so that it does not depend on when the counters are collected.
    active: ChangeSet,
    closing: ChangeSet,
    pressure: expiry::Pressure,
}

impl Flows {
    pub fn new(limits: &Limits, limit: usize) -> Self {
        Self {
            evicted: limits.of(Limit::EvictedFlows),
            table: Table::new(limits.of(Limit::Flows), limit),
            by_slot: PerFlow::default(),
            has_services: false,
            active: ChangeSet::default(),
            closing: ChangeSet::default(),
            pressure: expiry::Pressure::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.table.capacity()
    }

    pub fn find(&self, key: &FlowKey) -> Option<FlowId> {
        self.table.find(key)
    }

    /// The flow that a slot had last. It may have expired.
    #[inline]
    pub fn guess(&self, slot: Slot) -> FlowId {
        self.by_slot[slot as usize].index()
    }

    #[inline]
    pub fn prefetch(&self, id: FlowId) {
        self.table.prefetch(id, size_of::<Flow>());
    }

    #[inline]
    pub fn key(&self, id: FlowId) -> &FlowKey {
        self.table.key(id)
    }

    /// False once the flow has expired.
    #[inline]
    pub fn contains(&self, id: FlowId) -> bool {
        self.table.contains(id)
    }

    #[inline]
    pub fn partner(&self, id: FlowId) -> Option<FlowId> {
        self.pairing(id).map(|(partner, _)| partner)
    }

    /// The same for a flow that may have expired.
    #[inline]
    pub fn partner_if_any(&self, id: FlowId) -> Option<FlowId> {
        self.contains(id).then(|| self.partner(id))?
    }

    #[inline]
    pub fn pairing(&self, id: FlowId) -> Option<(FlowId, PairedBy)> {
        self.table[id].partner.map(|(partner, by)| (partner as FlowId, by))
    }

    pub fn profile(&self, id: FlowId) -> &Profile {
        &self.table[id].profile
    }

    pub fn profile_mut(&mut self, id: FlowId) -> &mut Profile {
        &mut self.table[id].profile
    }

    pub fn paired_by(&self, id: FlowId) -> Option<PairedBy> {
        self.pairing(id).map(|(_, by)| by)
    }

    pub fn is_guessed(&self, id: FlowId) -> bool {
        self.paired_by(id) == Some(PairedBy::Order)
    }

    /// Finds or adds a flow, and notes that it is active.
    pub fn touch(&mut self, key: &FlowKey, now: Moment) -> Option<FlowId> {
        self.touch_in(None, key, now)
    }

    /// The same where the source may have told the flow's slot.
    #[inline(always)]
    pub fn touch_in(&mut self, slot: Option<Slot>, key: &FlowKey, now: Moment) -> Option<FlowId> {
        let found = match slot {
            Some(slot) => self.table.find_at(&mut self.by_slot[slot as usize], key),
            None => self.find(key),
        };
        let id = found.or_else(|| self.add(slot, key, now))?;
        self.active.mark(id);
        Some(id)
    }

    #[cold]
    fn add(&mut self, slot: Option<Slot>, key: &FlowKey, now: Moment) -> Option<FlowId> {
        let id = self.table.add_if_room(key, now.steady, Flow::default)?;
        if let Some(slot) = slot {
            self.by_slot[slot as usize] = Hint::at(id);
        }
        self.pressure.arrivals += 1;
        // A TCP header names both ends, so its flows need no inference.
        if key.transport() == Some(Transport::Tcp)
            && let Some(partner) = self.find(&key.reversed())
        {
            self.pair(id, partner, PairedBy::SourcePort);
        }
        Some(id)
    }

    /// The sender and the receiver.
    pub fn ends(&self, id: FlowId) -> [End; 2] {
        let source = self
            .partner(id)
            .map_or(End::source_of(self.key(id)), |other| End::destination_of(self.key(other)));
        [source, End::destination_of(self.key(id))]
    }

    /// The same without the sender's QP if that is a guess.
    pub fn certain_ends(&self, id: FlowId) -> [End; 2] {
        let [sender, receiver] = self.ends(id);
        [if self.is_guessed(id) { End::host(sender.address) } else { sender }, receiver]
    }

    #[inline]
    pub fn is_selected(&self, id: FlowId, qps: &[QpFilter]) -> bool {
        qps.is_empty() || QpFilter::selects(qps, &self.ends(id))
    }

    /// None if the flow has expired.
    pub fn connection(&self, id: FlowId) -> Option<Connection> {
        let &Flow { profile, is_closed, is_rejected, .. } =
            self.table.contains(id).then(|| &self.table[id])?;
        let (partner, paired_by) = (self.partner(id), self.paired_by(id));
        Some(Connection {
            id,
            partner,
            paired_by,
            key: *self.key(id),
            ends: self.ends(id),
            is_closed,
            is_rejected,
            profiles: [profile, partner.map(|partner| *self.profile(partner)).unwrap_or_default()],
            service: self
                .with_partner(id)
                .filter_map(|id| self.table[id].service)
                .max_by_key(|service| service.unreadable),
        })
    }

    pub fn refused(&self) -> u64 {
        self.table.turned_away.count()
    }

    /// All flows, the most recently active first.
    pub fn newest_first(&self) -> impl Iterator<Item = FlowId> {
        self.table.newest_first()
    }

    /// Those that have been active within `time` of `now`.
    pub fn recent(&self, now: Moment, time: u64) -> impl Iterator<Item = FlowId> {
        self.newest_first().take_while(move |&id| self.table.idle(id, now.steady) <= time)
    }

    /// Makes two flows partners, and parts them from those they had.
    pub fn pair(&mut self, one: FlowId, other: FlowId, by: PairedBy) {
        self.unpair(one);
        self.unpair(other);
        // A connection that was brief is paired only after its last frame, and the rules have yet to see it.
        self.active.mark(one);
        self.active.mark(other);
        (self.table[one].partner, self.table[other].partner) =
            (Some((other as u32, by)), Some((one as u32, by)));
    }

    fn unpair(&mut self, id: FlowId) {
        if let Some((partner, _)) = self.table[id].partner.take() {
            self.table[partner as FlowId].partner = None;
        }
    }

    pub fn set_rejected(&mut self, id: FlowId, is_rejected: bool) {
        self.table[id].is_rejected = is_rejected;
    }

    pub fn set_service(&mut self, id: FlowId, protocol: StorageProtocol, unreadable: Option<Unreadable>) {
        let service = &mut self.table[id].service;
        let unreadable = unreadable.max(service.and_then(|service| service.unreadable));
        (*service, self.has_services) = (Some(Service { protocol, unreadable }), true);
    }

    #[inline]
    pub fn carries_commands(&self, id: FlowId) -> bool {
        self.has_services && self.with_partner(id).any(|id| self.table[id].service.is_some())
    }

    /// Closes a flow and its partner.
    pub fn close(&mut self, key: &FlowKey) {
        for id in self.find(key).map(|id| self.with_partner(id)).into_iter().flatten() {
            self.table[id].is_closed = true;
            self.closing.mark(id);
        }
    }

    /// Closes the connection between two QPs. One of them is enough, once its flows are paired.
    pub fn disconnect(&mut self, protocol: u32, [one, other]: [End; 2]) {
        for (from, to) in [(one, other), (other, one)] {
            if let Number::Qp(id) = to.number {
                self.close(&FlowKey { source: from.address, destination: to.address, id, protocol });
            }
        }
    }

    /// Keeps a closed connection for as long as an open one, or lets it go.
    pub fn await_drep(&mut self, protocol: u32, [one, other]: [End; 2], awaits: bool) {
        for (from, to) in [(one, other), (other, one)] {
            let Number::Qp(id) = to.number else { continue };
            let key = FlowKey { source: from.address, destination: to.address, id, protocol };
            for id in self.find(&key).map(|id| self.with_partner(id)).into_iter().flatten() {
                self.table[id].awaits_drep = awaits;
            }
        }
    }

    /// Ends the flow's connection, and leaves both of its flows as new.
    pub fn end_connection(&mut self, id: FlowId, out: &mut Emissions) {
        out.extend(self.connection(id).map(Box::new).map(Emission::Ended));
        for id in self.with_partner(id) {
            self.table[id] = Flow::default();
        }
    }

    pub fn with_partner(&self, id: FlowId) -> impl Iterator<Item = FlowId> + use<> {
        [Some(id), self.partner(id).filter(|&partner| partner != id)].into_iter().flatten()
    }

    /// Starts the next tick, and returns the flows that were active in the last.
    pub fn tick(&mut self, now: Moment) -> Vec<FlowId> {
        let marks = std::mem::take(&mut self.active);
        let active: Vec<_> = marks.marked().filter(|&id| self.table.contains(id)).collect();
        for &id in &active {
            // A connection is touched once, at the later of its flows.
            if self.partner(id).is_none_or(|partner| partner <= id || !marks.is_marked(partner)) {
                self.with_partner(id).for_each(|id| self.table.touch(id, now.steady));
            }
        }
        active
    }

    /// Its connection must have been ended.
    pub fn remove(&mut self, id: FlowId) {
        self.table.remove_at(id);
    }
}

/// The flows towards the server and towards the client, if both ends have a QP number.
pub fn keys_between(protocol: u32, client: End, server: End) -> Option<[FlowKey; 2]> {
    let (Number::Qp(client_qp), Number::Qp(id)) = (client.number, server.number) else { return None };
    let key = FlowKey { source: client.address, destination: server.address, id, protocol };
    Some([key, key.opposite(client_qp)])
}
