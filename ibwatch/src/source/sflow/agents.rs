//! Follows the sequence numbers of agents and their data sources, to make up for what is lost on the way and to
//! notice restarts.

use ibwatch_common::wire::{
    Address,
    sflow::{Datagram, DropReason, FlowSample},
};

use crate::model::{Limit, Table, sflow::SflowStats, time::SECOND};

const AGENT_LIMIT: usize = 4096;
const SOURCE_LIMIT: usize = 131_072;
const IDLE_LIMIT: u64 = 600 * SECOND;
/// A longer gap is an outage, and what follows it says nothing of what it held.
const GAP_LIMIT: u32 = 1024;
/// No datagram is overtaken by one that was sent so much later.
const REORDERING_MS: u32 = 2000;
/// Notifications that are no further apart tell of one burst of drops.
const BURST_GAP: u64 = 5 * SECOND;

type AgentKey = (Address, u32);

#[derive(Clone, Copy)]
struct Agent {
    sequence: u32,
    uptime_ms: u32,
    restarts: u32,
    samples_ingress: bool,
    /// Its latest notification and the time of that, if it was of an RDMA frame.
    latest_drop: Option<(DropReason, u64)>,
}

/// The agent of the datagram in hand.
#[derive(Clone, Copy)]
pub struct Heard {
    key: AgentKey,
    restarts: u32,
    /// A later datagram has come already, or the same one.
    is_late: bool,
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
    restarts: u32,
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
    agents: Table<AgentKey, Agent>,
    sources: Table<(AgentKey, DataSource), Position>,
}

impl Agents {
    pub fn new() -> Self {
        Self {
            agents: Table::new(Limit::SflowSources, AGENT_LIMIT),
            sources: Table::new(Limit::SflowSources, SOURCE_LIMIT),
        }
    }

    pub fn turned_away(&self) -> u64 {
        self.agents.turned_away().1 + self.sources.turned_away().1
    }

    /// None if there is no room for its agent.
    pub fn hear(&mut self, datagram: &Datagram<'_>, now: u64, stats: &mut SflowStats) -> Option<Heard> {
        let (header, key) = (datagram.header, (datagram.agent, datagram.header.sub_agent));
        let agent = self.agents.entry(&key, now, || {
            stats.agents += 1;
            Agent {
                sequence: header.sequence.wrapping_sub(1),
                uptime_ms: header.uptime_ms,
                restarts: 0,
                samples_ingress: false,
                latest_drop: None,
            }
        })?;
        let ahead = header.sequence.wrapping_sub(agent.sequence) as i32;
        let is_recent = agent.uptime_ms.wrapping_sub(header.uptime_ms) <= REORDERING_MS;
        let is_late =
            is_recent && (ahead == 0 || (-(GAP_LIMIT as i32)..0).contains(&ahead) && header.sequence > 1);
        if is_late {
            stats.lost_datagrams = stats.lost_datagrams.saturating_sub((ahead != 0).into());
        } else {
            if ahead <= 0 || !is_recent && (header.uptime_ms.wrapping_sub(agent.uptime_ms) as i32) < 0 {
                (agent.restarts, agent.samples_ingress) = (agent.restarts.wrapping_add(1), false);
                stats.restarts += 1;
            } else {
                stats.lost_datagrams += ahead as u64 - 1;
            }
            (agent.sequence, agent.uptime_ms) = (header.sequence, header.uptime_ms);
        }
        Some(Heard { key, restarts: agent.restarts, is_late })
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
        let (position, mut is_new) = (Position { sequence, lost, restarts: heard.restarts }, false);
        let new = || {
            is_new = true;
            position
        };
        let Some(latest) = self.sources.entry(&(heard.key, source), now, new) else {
            return Continuity::Start;
        };
        let ahead = sequence.wrapping_sub(latest.sequence) as i32;
        let continuity = match ahead {
            _ if is_new || latest.restarts != heard.restarts => Continuity::Start,
            ..=0 if heard.is_late => return Continuity::Stale,
            ..=0 => Continuity::Start,
            _ => Continuity::After {
                missing: (ahead as u32 - 1).saturating_add(lost.saturating_sub(latest.lost)),
            },
        };
        *latest = position;
        continuity
    }

    /// A switch that samples frames both as they come and as they leave would count them twice.
    pub fn takes(&mut self, heard: Heard, flow: &FlowSample) -> bool {
        self.agents.get_mut(&heard.key).is_some_and(|agent| {
            agent.samples_ingress |= flow.is_ingress();
            !(flow.is_egress() && agent.samples_ingress)
        })
    }

    /// Takes a notification, with its reason if it is of an RDMA frame. Returns whether the one before was alike.
    /// An agent may keep one count for all that it has left out, whatever the port, the protocol and the reason.
    pub fn continues_burst(&mut self, heard: Heard, reason: Option<DropReason>, now: u64) -> bool {
        let Some(agent) = self.agents.get_mut(&heard.key) else { return false };
        std::mem::replace(&mut agent.latest_drop, reason.map(|reason| (reason, now)))
            .is_some_and(|(earlier, at)| Some(earlier) == reason && now.saturating_sub(at) <= BURST_GAP)
    }

    pub fn expire(&mut self, now: u64) {
        self.agents.expire(now, IDLE_LIMIT);
        self.sources.expire(now, IDLE_LIMIT);
    }
}
