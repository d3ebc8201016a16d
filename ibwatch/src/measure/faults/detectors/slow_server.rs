//! `slow_server`: reads or writes spend far longer in the server than they did, and not because it has more to do.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::storage::Class;

use super::{Detector, Round};
use crate::{
    measure::faults::thresholds::{
        LAPSE, SLOW_COMMANDS, SLOW_FOR_ITS_LOAD, SLOW_SERVER, SLOW_TICKS, SLOW_WITHOUT_A_PAST, USUAL_COMMANDS,
    },
    model::{
        Histogram, Limit, Limits, Moment, Span, Table,
        finding::{Detection, Evidence, Severity, storage::SlowServer},
        storage::{CommandKey, CommandStats},
        time::{SECOND, TROUBLE_LIMIT},
    },
};

const OPERATION_LIMIT: usize = 32_768;

/// The median time in the server, and that for each unit of the server's load.
#[derive(Clone, Copy)]
struct Pace {
    time: u64,
    per_load: u64,
}

impl Pace {
    fn of(stats: &CommandStats) -> Option<Self> {
        let time = stats.server.percentiles()?.p50;
        Some(Self { time, per_load: time / (stats.load / stats.server.samples).max(1) })
    }

    fn is_slow(self, usual: Option<Self>) -> bool {
        let Some(usual) = usual else {
            return self.time >= SLOW_WITHOUT_A_PAST.0 && self.per_load >= SLOW_WITHOUT_A_PAST.1;
        };
        self.time >= usual.time.saturating_mul(SLOW_SERVER.0).max(SLOW_SERVER.1)
            && self.per_load >= usual.per_load.saturating_mul(SLOW_FOR_ITS_LOAD)
    }
}

/// One operation between a client and a server.
#[derive(Default)]
struct History {
    usual: Option<Pace>,
    /// The commands that are not yet enough to say what is usual.
    fresh: CommandStats,
    /// Since the latest tick in which it was not slow.
    slow: CommandStats,
    slow_ticks: u64,
}

impl History {
    /// Returns whether it has been slow for long enough.
    fn add(&mut self, stats: &CommandStats, is_link_busy: bool, now: Moment) -> Option<bool> {
        let is_slow = Pace::of(stats)?.is_slow(self.usual);
        if !is_slow || is_link_busy || self.slow.seen.is_some_and(|seen| now.age_of(seen.last) >= LAPSE) {
            (self.slow, self.slow_ticks) = Default::default();
        }
        if !is_slow {
            self.learn(stats);
        } else if !is_link_busy {
            self.slow += stats;
            self.slow_ticks += 1;
        }
        Some(self.slow_ticks >= SLOW_TICKS && self.slow.server.samples >= SLOW_COMMANDS)
    }

    /// What is usual falls quickly and rises slowly.
    fn learn(&mut self, stats: &CommandStats) {
        self.fresh += stats;
        if let Some(pace) = Pace::of(&self.fresh).filter(|_| self.fresh.server.samples >= USUAL_COMMANDS) {
            let follow = |usual: u64, new: u64| {
                if new < usual { usual.midpoint(new) } else { usual + (new - usual) / 16 }
            };
            let usual = self.usual.unwrap_or(pace);
            self.usual = Some(Pace {
                time: follow(usual.time, pace.time),
                per_load: follow(usual.per_load, pace.per_load),
            });
            self.fresh = CommandStats::default();
        }
    }
}

pub struct SlowServers {
    operations: Table<CommandKey, History>,
}

impl SlowServers {
    pub fn new(limits: &Limits) -> Self {
        Self { operations: Table::new(limits.of(Limit::Findings), OPERATION_LIMIT) }
    }
}

impl Detector for SlowServers {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let (now, commands) = (round.context.now, &round.context.totals.booked_commands);
        self.operations.expire(now.steady, TROUBLE_LIMIT);
        // On a link that is full, a completion waits in the server's NIC behind the data of other commands.
        let mut writing = BTreeMap::<_, u64>::new();
        for ((parties, _), stats) in commands {
            let time = writing.entry(parties.server).or_default();
            *time = time.saturating_add(stats.writing_ns);
        }
        let mut slow = BTreeMap::<_, Vec<CommandKey>>::new();
        for (key @ (parties, _), stats) in commands.iter().filter(|(key, _)| key.1.class == Class::Transfer) {
            let is_link_busy = round.per_second(writing[&parties.server]) >= SECOND / 2;
            let history = self.operations.entry(key, now.steady, History::default);
            if history.and_then(|history| history.add(stats, is_link_busy, now)) == Some(true) {
                slow.entry((parties.server, parties.protocol)).or_default().push(*key);
            }
        }
        slow.into_values().filter_map(|keys| self.report(&keys, now)).collect()
    }
}

impl SlowServers {
    /// Quotes the operation that has had the most slow commands.
    fn report(&self, keys: &[CommandKey], now: Moment) -> Option<Detection> {
        let histories = keys.iter().filter_map(|key| Some((key, self.operations.get(key)?)));
        let (&(parties, command), history) =
            histories.max_by_key(|(key, history)| (history.slow.server.samples, *key))?;
        let median = |histogram: &Histogram| histogram.percentiles().map(|all| all.p50);
        let clients: BTreeSet<_> = keys.iter().map(|(parties, _)| parties.client).collect();
        let commands = history.slow.server.samples;
        let evidence = Evidence::SlowServer(SlowServer {
            protocol: parties.protocol,
            op: command.name.into(),
            commands,
            server_ns: median(&history.slow.server)?,
            network_ns: median(&history.slow.network)?,
            usual_ns: history.usual.map(|usual| usual.time),
            clients: clients.len() as u64,
        });
        let seen = history.slow.seen.unwrap_or(Span::at(now));
        Some(
            Detection::between(parties.ends(), evidence, Severity::Warning, seen)
                .counting(commands)
                .blaming([parties.server]),
        )
    }
}
