//! Follows agents and their data sources, to make up for the samples that are lost on the way.

use ibwatch_common::wire::{
    Address,
    sflow::{Datagram, Discard, DropReason, FlowSample, tag},
};

use super::sequences::{GAP_LIMIT, IDLE_LIMIT, Sequences};
use crate::model::{Table, TurnedAway, sflow::SflowStats, time::SECOND};

const AGENT_LIMIT: usize = 4096;
const SOURCE_LIMIT: usize = 131_072;
/// Notifications that are no further apart tell of one burst of drops.
const BURST_GAP: u64 = 5 * SECOND;

type AgentKey = (Address, u32);

/// What sends one sequence of datagrams, from its start to a restart or an outage.
#[derive(Clone, Copy, Default)]
struct Exporter {
    id: u64,
    samples_ingress: bool,
    /// Its latest notification and the time of that, if it was of an RDMA frame.
    latest_drop: Option<(DropReason, u64)>,
}

/// The exporter of the datagram in hand.
#[derive(Clone, Copy)]
pub struct Heard {
    key: AgentKey,
    place: usize,
    pub exporter: u64,
    /// A later datagram has come already, or the same one.
    is_late: bool,
    /// Other exporters send under its address.
    has_siblings: bool,
}

/// The samples of one kind from one data source.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataSource {
    pub tag: u32,
    pub class: u32,
    pub index: u32,
}

#[derive(Clone, Copy)]
struct Position {
    sequence: u32,
    lost: u32,
}

#[derive(Clone, Copy)]
pub enum Continuity {
    /// So many samples have gone missing since the one before.
    After { missing: u32 },
    /// It is the first, or follows a restart.
    Start,
    /// It has been counted, or made up for.
    Stale,
}

impl Continuity {
    /// For how many samples this one stands.
    pub fn samples(self) -> Option<u64> {
        match self {
            Self::After { missing } if missing <= GAP_LIMIT => Some(1 + u64::from(missing)),
            Self::After { .. } | Self::Start => Some(1),
            Self::Stale => None,
        }
    }
}

pub struct Agents {
    sequences: Table<AgentKey, Sequences<Exporter>>,
    sources: Table<(u64, DataSource), Position>,
    /// The latest of each data source in any of an agent's sequences, where it has several.
    shared_sources: Table<(AgentKey, DataSource), Position>,
}

impl Agents {
    pub fn new() -> Self {
        Self {
            sequences: Table::new(TurnedAway::default(), AGENT_LIMIT),
            sources: Table::new(TurnedAway::default(), SOURCE_LIMIT),
            shared_sources: Table::new(TurnedAway::default(), SOURCE_LIMIT),
        }
    }

    pub fn turned_away(&self) -> u64 {
        [&self.sequences.turned_away, &self.sources.turned_away, &self.shared_sources.turned_away]
            .map(TurnedAway::count)
            .iter()
            .sum()
    }

    /// None if there is no room for its agent.
    pub fn hear(&mut self, datagram: &Datagram<'_>, now: u64, stats: &mut SflowStats) -> Option<Heard> {
        let key = (datagram.agent, datagram.header.sub_agent);
        let sequences = self.sequences.entry(&key, now, || {
            stats.agents += 1;
            Sequences::default()
        })?;
        stats.datagrams += 1;
        let new = Exporter { id: stats.datagrams, ..Exporter::default() };
        let (place, is_late) = sequences.hear(&datagram.header, now, stats, new);
        let has_siblings = sequences.are_interleaved();
        Some(Heard { key, place, exporter: sequences.state(place)?.id, is_late, has_siblings })
    }

    fn exporter(&mut self, heard: Heard) -> Option<&mut Exporter> {
        self.sequences.get_mut(&heard.key)?.state(heard.place)
    }

    /// `lost` is the agent's own running count of the samples that it could not take.
    pub fn follow(
        &mut self,
        heard: Heard,
        source: DataSource,
        sequence: u32,
        lost: u32,
        now: u64,
    ) -> Continuity {
        let (position, mut is_new) = (Position { sequence, lost }, false);
        let shared =
            heard.has_siblings.then(|| self.shared_sources.entry(&(heard.key, source), now, || position));
        let in_any_sequence = shared.flatten().map(|latest| std::mem::replace(latest, position));
        let new = || {
            is_new = true;
            position
        };
        let Some(latest) = self.sources.entry(&(heard.exporter, source), now, new) else {
            return Continuity::Start;
        };
        // One data source may spread its samples over several sequences, and those between are then not missing.
        let behind = |earlier: &Position| sequence.wrapping_sub(earlier.sequence) as i32;
        let before =
            in_any_sequence.filter(|other| (1..behind(latest)).contains(&behind(other))).unwrap_or(*latest);
        let ahead = behind(&before);
        let continuity = match ahead {
            _ if is_new => Continuity::Start,
            ..=0 if heard.is_late => return Continuity::Stale,
            ..=0 => Continuity::Start,
            _ => Continuity::After {
                missing: (ahead as u32 - 1).saturating_add(lost.saturating_sub(before.lost)),
            },
        };
        *latest = position;
        continuity
    }

    /// A switch that samples frames both as they come and as they leave would count them twice.
    pub fn takes(&mut self, heard: Heard, flow: &FlowSample) -> bool {
        self.exporter(heard).is_some_and(|agent| {
            agent.samples_ingress |= flow.is_ingress();
            !(flow.is_egress() && agent.samples_ingress)
        })
    }

    /// For how many drops a notification stands; None if it has been counted. `reason` is None unless the frame is
    /// RDMA. Agents limit their notifications to a few a second, so in a storm most drops are unreported. Those may
    /// be of any protocol and reason, and so count only between two notifications that are alike.
    pub fn weigh_drop(
        &mut self,
        heard: Heard,
        discard: &Discard,
        reason: Option<DropReason>,
        now: u64,
    ) -> Option<u64> {
        let source = DataSource { tag: tag::DISCARD, class: discard.class, index: discard.index };
        let unreported = match self.follow(heard, source, discard.sequence, discard.lost, now) {
            Continuity::After { missing } => u64::from(missing),
            Continuity::Start => 0,
            Continuity::Stale => return None,
        };
        let exporter = self.exporter(heard)?;
        let is_burst = std::mem::replace(&mut exporter.latest_drop, reason.map(|reason| (reason, now)))
            .is_some_and(|(earlier, at)| Some(earlier) == reason && now.saturating_sub(at) <= BURST_GAP);
        Some(1 + if is_burst { unreported } else { 0 })
    }

    pub fn expire(&mut self, now: u64) {
        self.sequences.expire(now, IDLE_LIMIT);
        self.sources.expire(now, IDLE_LIMIT);
        self.shared_sources.expire(now, IDLE_LIMIT);
    }
}
