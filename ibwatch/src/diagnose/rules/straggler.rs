//! `straggler`, where waits do not tell: step after step, one host takes longer than those around it to act on what it has received.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_common::wire::Address;

use super::{Context, Rule};
use crate::{
    diagnose::{
        history::Host,
        thresholds::{
            EVEN_STEPS_PERCENT, IDLE_LIMIT, LASTING, LATE_STEPS_PERCENT, LOCKSTEP_PERCENT,
            PLAINLY_LATE_PERCENT, STRAGGLER_STEPS, THINK_OF_OTHERS_PERCENT, THINK_OF_STEP_PERCENT,
            THINK_OF_WORKERS_PERCENT, lasts, reaches,
        },
    },
    model::{
        Duration, Instant, Limit, Limits, Table,
        fabric::HOST_LIMIT,
        finding::{Detection, Evidence, Severity, verdicts::Straggler},
        tick::Steps,
    },
};

/// So many of the hosts that think longest are compared with their surroundings in a tick.
const SUSPECT_LIMIT: usize = 8;
/// And with so many hosts.
const NEIGHBOUR_LIMIT: usize = 64;

fn think(steps: Steps) -> u64 {
    steps.think_ns / steps.thinking.max(1)
}

/// The suspects that have been late in every judgement: since when, and for how many steps since.
pub struct Stragglers(Table<Address, (Instant, u64)>);

impl Rule for Stragglers {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let (now, mut late) = (context.now, late_hosts(context));
        self.0.expire(now.nanos(), IDLE_LIMIT.nanos());
        let mut reports = Vec::new();
        for row in context.traffic.timings.iter().filter(|row| row.steps.count != 0) {
            let Some((report, is_plain)) = late.remove(&row.address) else {
                self.0.remove(&row.address);
                continue;
            };
            let streak = self
                .0
                .get(&row.address)
                .map_or((now, 0), |&(since, steps)| (since, steps.saturating_add(row.steps.count)));
            self.0.insert(row.address, streak, now.nanos());
            if is_plain || streak.1 >= LASTING.0 && (now - streak.0) >= LASTING.1 {
                reports.push(report);
            }
        }
        reports
    }
}

impl Stragglers {
    pub fn new(limits: &Limits) -> Self {
        Self(Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT))
    }
}

/// With each, whether it is late beyond doubt.
fn late_hosts(context: &Context<'_>) -> BTreeMap<Address, (Detection, bool)> {
    let suspect = |address: Address| {
        let host = context.history.host(address).filter(|host| host.latest_steps.has(STRAGGLER_STEPS))?;
        let steps = host.steps();
        let is_late = !do_waits_tell_more(address, host, context)
            && reaches(steps.thinking, LATE_STEPS_PERCENT, steps.count)
            && reaches(steps.think_ns, THINK_OF_STEP_PERCENT, steps.total_ns);
        is_late.then_some((usual_think(host), address, host))
    };
    let stepped = context.traffic.timings.iter().filter(|row| row.steps.count != 0);
    let mut suspects: Vec<_> = stepped.filter_map(|row| suspect(row.address)).collect();
    // By the share of the step, so that a slower job does not crowd out a quicker one.
    suspects.sort_by_cached_key(|&(think, address, host)| {
        let mut peers = context.history.peers(address).filter_map(|peer| context.history.host(peer)).take(2);
        let beside = peers
            .by_ref()
            .map(|peer| think_of(peer).max(host.step_length().unwrap_or_default().nanos() / 8))
            .max();
        (std::cmp::Reverse(think.saturating_mul(100) / beside.unwrap_or(0).max(1)), address)
    });
    suspects
        .into_iter()
        .take(SUSPECT_LIMIT)
        .filter_map(|(_, address, host)| Some((address, judge(address, host, context)?)))
        .collect()
}

/// Waits show a machine that has become slower. One that was slow before the watch began shows only by its think time, and
/// that only where a step is a single burst.
fn do_waits_tell_more(address: Address, host: &Host, context: &Context<'_>) -> bool {
    let is_one_burst = |step: Duration| {
        host.step_length().is_some_and(|own| lasts(own.min(step), EVEN_STEPS_PERCENT, own.max(step)))
    };
    let job = context.waits.job_of(address).filter(|_| context.waits.covers(address, context.now));
    job.is_some_and(|job| {
        job.pace.straggler.is_some()
            || !job.step.is_some_and(is_one_burst)
            || !job.pace.usual_step().is_none_or(is_one_burst)
    })
}

fn think_of(host: &Host) -> u64 {
    think(host.steps())
}

/// The lower median over the ticks, so that a hiccup or a checkpoint does not count.
fn usual_think(host: &Host) -> u64 {
    let mut thinks: Vec<_> =
        host.latest_steps.values().filter(|steps| steps.thinking != 0).map(think).collect();
    thinks.sort_unstable();
    thinks.get(thinks.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

fn judge(
    address: Address,
    host: &Host,
    context @ &Context { history, now, .. }: &Context<'_>,
) -> Option<(Detection, bool)> {
    let (steps, added, step_ns) = (host.steps(), usual_think(host), host.step_length()?.nanos());
    let [first, _] = host.latest_steps.span()?;
    let since = (now - Duration::from_nanos(steps.total_ns)).min(first);
    let partners = |address| history.partners(address, since).take(NEIGHBOUR_LIMIT);
    let peers: Vec<_> = partners(address).collect();
    let mut around: BTreeSet<_> = peers.iter().copied().collect();
    for &peer in &peers {
        around.extend(partners(peer).take((NEIGHBOUR_LIMIT + 1).saturating_sub(around.len())));
    }
    around.remove(&address);

    // A server is not like its clients, and a wait for a resend is not think time.
    let alike = around.iter().filter(|&&other| partners(other).count() == peers.len());
    let alike: Vec<_> = alike.filter_map(|&other| history.host(other)).collect();
    let has_stalled = |&host: &Address| {
        partners(host).any(|peer| history.between(host, peer).any(|path| path.last_stall >= Some(since)))
    };
    if alike.len() < 2 || peers.iter().any(has_stalled) {
        return None;
    }
    let rate = |steps: Steps| steps.requests as f64 / steps.total_ns.max(1) as f64;
    let in_lockstep =
        |other: &&&Host| (rate(other.steps()) / rate(steps) - 1.0).abs() * 100.0 <= LOCKSTEP_PERCENT as f64;
    if !reaches(alike.iter().filter(in_lockstep).count() as u64, 75, alike.len() as u64) {
        return None;
    }

    // The quickest host of a healthy job also thinks alone, since the others hear from it first.
    let thinks_often = |other: &&&Host, percent| {
        reaches(other.steps().thinking, percent, steps.count.min(other.steps().count))
    };
    let others_ns = alike
        .iter()
        .filter(|other| thinks_often(other, 30))
        .map(|other| usual_think(other))
        .max()
        .unwrap_or(0);
    // By time, since the wait for a straggler may cut another host's step in two.
    let share_thinking: f64 = alike
        .iter()
        .map(|other| other.steps().thinking as f64 * step_ns as f64 / other.steps().total_ns.max(1) as f64)
        .sum();
    if peers.len() == 1 && !reaches(added, THINK_OF_WORKERS_PERCENT, others_ns) {
        return None;
    }
    let others_compute = if peers.len() == 1 {
        // Of a host with one peer in sight, most requests may be out of sight.
        alike.len() >= 2 && alike.iter().all(|other| thinks_often(&other, LATE_STEPS_PERCENT))
    } else {
        reaches(steps.awaited, LATE_STEPS_PERCENT, steps.count)
            && (share_thinking * 100.0 >= LATE_STEPS_PERCENT as f64
                || host.quickest_step.is_some_and(|quickest| step_ns / 3 >= quickest.nanos()))
    };
    if !others_compute
        || !reaches(added, THINK_OF_OTHERS_PERCENT, others_ns)
        || !reaches(added, THINK_OF_STEP_PERCENT, step_ns)
    {
        return None;
    }
    // A worker's think time is all its work, of which the others' is usual.
    let added_ns = if peers.len() == 1 { added - others_ns } else { added };
    let evidence = Evidence::Straggler(Straggler {
        steps: steps.count,
        step_ns,
        added_ns,
        others_ns,
        usual_step_ns: None,
        waits: Vec::new(),
    });
    let is_plain = reaches(added, PLAINLY_LATE_PERCENT, others_ns);
    Some((context.blaming(address, evidence, Severity::Warning, [since, now], peers.len()), is_plain))
}
