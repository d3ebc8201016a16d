//! How the rows of queues become a job's links, and what else they tell of it.

use std::collections::BTreeSet;

use super::{Job, LinkId, MachineId};
use crate::{
    diagnose::thresholds::CLOCK_SKEW,
    model::{Duration, Instant, Moment, tick::QueueRow},
};

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is independent of the others")]
pub struct QueueFacts {
    /// The machines whose queues are read. Another may be waiting unseen.
    pub read: BTreeSet<MachineId>,
    /// Both by the sender's PID: the paths on which a rank is known to send, and those with sends outstanding.
    senders: BTreeSet<LinkId>,
    pub unacknowledged: BTreeSet<LinkId>,
    /// When a wait was last seen to begin or end, or a link first told of.
    pub changed: Instant,
    pub has_moved: bool,
    /// The job was running when a watch began.
    pub is_older: bool,
    /// A watch has ended since the job's last message, so the time until the next is no pause.
    pub has_lost_sight: bool,
    /// The longest time between two listings.
    pub(super) period: Duration,
    /// Listings alone time nothing.
    pub(super) is_sampled: bool,
    /// On one link.
    pub(super) most_open: u32,
}

impl Job {
    /// An instance that has just started tells of its QPs one by one.
    pub(super) fn has_all_queues_of(&self, id: MachineId) -> bool {
        let is_its = |(path, _): &&LinkId| {
            self.machines.get(&id).is_some_and(|machine| machine.ports.contains(&path[1]))
        };
        let is_told = |&(path, _): &LinkId| self.links.range((path, 0)..=(path, u32::MAX)).next().is_some();
        self.queues.read.contains(&id) && self.queues.senders.iter().filter(is_its).all(is_told)
    }

    /// `machines` are those of the row's own port, and of its peer.
    pub fn add_queues(&mut self, row: &QueueRow, [own, peer]: [MachineId; 2], clock: Moment) {
        let (inbound, outbound) = (([row.peer, row.address], row.pid), [row.address, row.peer]);
        let (now, period) = (clock.instant(), Duration::from_nanos(row.period_ns));
        self.queues.read.insert(own);
        self.queues.is_sampled |= !row.is_listed;
        self.queues.period = self.queues.period.max(if row.is_listed { period } else { Duration::ZERO });
        if let Some(receives) = &row.receives {
            let before = self.links.get(&inbound).map(|link| link.open);
            if before.is_none() {
                self.connect(inbound, [peer, own], now).last_message = self.last_message;
            }
            self.links
                .entry(inbound)
                .and_modify(|link| link.add_receives(receives, period + CLOCK_SKEW, clock));
            self.queues.most_open = self.queues.most_open.max(receives.open);
            self.queues.has_moved |= receives.last.is_some();
            self.queues.changed = if before == Some(receives.open) { self.queues.changed } else { now };
        } else {
            self.links.remove(&inbound);
        }

        let sends = row.sends.unwrap_or_default();
        for (paths, is_among) in [
            (&mut self.queues.senders, row.sends.is_some()),
            (&mut self.queues.unacknowledged, sends.unacknowledged != 0),
        ] {
            if is_among {
                paths.insert((outbound, row.pid));
            } else {
                paths.remove(&(outbound, row.pid));
            }
        }
        if let Some((_, link)) = self.links.range_mut((outbound, 0)..=(outbound, u32::MAX)).next() {
            link.add_sends(&sends);
        }
        if let Some(machine) = self.machines.get_mut(&own).filter(|_| sends.idle_ns != 0) {
            let idle = machine.idle_ranks.entry(row.pid).or_default();
            *idle = *idle + Duration::from_nanos(sends.idle_ns);
        }
    }
}
