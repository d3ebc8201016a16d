//! `link_errors`, `reordering` and `incast`: losses that the paths of one host share.

use std::collections::BTreeSet;

use ibwatch_common::wire::Address;

use super::{Context, Rule, explains_loss, flapping::Flapping};
use crate::{
    diagnose::{
        history::Tally,
        thresholds::{
            INCAST_INBOUND_PERCENT, INCAST_SENDERS, LAPSE, LONE_LOSS_RATE, LONE_LOSSES, LOSS_RATE, ODDS,
            SEVERAL_PEERS, SHARED_LOSSES, SPREAD, reaches,
        },
    },
    model::{
        Instant,
        finding::{
            Detection, Evidence, Severity,
            evidence::SeenBy::Wire,
            verdicts::{Incast, SharedLoss},
        },
    },
};

/// The recent figures of all paths of one host.
#[derive(Default)]
struct Paths {
    inbound: Tally,
    outbound: Tally,
    lossy_peers: usize,
    /// The losses with the peer that has the most.
    worst: u64,
    since: Option<Instant>,
    dscp: BTreeSet<u8>,
}

impl Paths {
    fn of(host: Address, except: &[Address], &Context { history, now, .. }: &Context<'_>) -> Self {
        let mut paths = Self::default();
        for peer in history.peers(host).filter(|peer| !except.contains(peer)) {
            let mut losses = 0;
            for (path, sum) in [
                (history.path(peer, host), &mut paths.inbound),
                (history.path(host, peer), &mut paths.outbound),
            ] {
                let Some(path) = path else { continue };
                let recent = path.recent(now);
                *sum += recent;
                if let Some(trouble) = path.trouble.as_ref().filter(|_| recent.loss.count != 0) {
                    losses = recent.loss.count.saturating_add(losses);
                    paths.since = paths.since.into_iter().chain(trouble.lossy.map(|[first, _]| first)).min();
                    paths.dscp.extend(trouble.dscp);
                }
            }
            (paths.lossy_peers, paths.worst) =
                (paths.lossy_peers + usize::from(losses != 0), paths.worst.max(losses));
        }
        paths
    }

    fn sum(&self) -> Tally {
        let mut sum = self.inbound;
        sum += self.outbound;
        sum
    }
}

/// A port's losses come from outages, or else from single frames.
pub struct Losses(pub Flapping);

impl Rule for Losses {
    fn judge(&mut self, context: &Context<'_>) -> Vec<Detection> {
        let mut found = self.0.tick(context);
        found.extend(shared_losses(context, &self.0));
        found
    }
}

fn shared_losses(context: &Context<'_>, flapping: &Flapping) -> Vec<Detection> {
    let lossy = context.traffic.paths.iter().filter(|path| path.loss().count != 0);
    let hosts: BTreeSet<_> = lossy.flat_map(|path| [path.source, path.destination]).collect();
    let mut suspects: Vec<_> =
        hosts.into_iter().map(|host| (Paths::of(host, &[], context).sum().loss.count, host)).collect();
    suspects.retain(|&(losses, _)| losses >= LONE_LOSSES);
    suspects.sort_by_key(|&(losses, host)| (std::cmp::Reverse(losses), host));

    // What a culprit accounts for is no evidence against its peers.
    let causes = context.store.judged().filter(|entry| explains_loss(&entry.finding.evidence));
    let mut culprits: Vec<_> = causes.flat_map(|verdict| verdict.finding.culprits.clone()).collect();
    let mut reports = Vec::new();
    for (_, host) in suspects {
        let others: Vec<_> = culprits.iter().copied().filter(|&culprit| culprit != host).collect();
        if let Some(report) = judge(host, &Paths::of(host, &others, context), context) {
            culprits.push(host);
            reports.extend(Some(report).filter(|_| !flapping.has_only_outages(host, context.history)));
        }
    }
    reports
}

fn judge(
    host: Address,
    paths: &Paths,
    context @ &Context { history, now, .. }: &Context<'_>,
) -> Option<Detection> {
    let (own, all) = (paths.sum(), history.recent.sum(now));
    let (losses, inbound, outbound) = (own.loss.count, paths.inbound.loss, paths.outbound.loss);
    let is_shared = paths.lossy_peers >= SEVERAL_PEERS && losses - paths.worst.min(losses) >= losses / SPREAD;
    let is_alone =
        losses == all.loss.count && own.packets <= all.packets / 2 && context.waits.covers(host, now);
    let is_enough = if is_alone {
        losses >= LONE_LOSSES.max(own.packets / LONE_LOSS_RATE)
    } else {
        losses >= SHARED_LOSSES.max(own.packets / LOSS_RATE)
    };
    if !is_shared || !is_enough || !stands_out(own, all) {
        return None;
    }
    let is_reordering = reaches(own.loss.requests_late.saturating_add(own.loss.responses_late), 50, losses);
    // A response travels against its request.
    let [to, from] = if is_reordering {
        [[inbound.requests_late, outbound.responses_late], [outbound.requests_late, inbound.responses_late]]
    } else {
        [[inbound.requests_lost, outbound.responses_lost], [outbound.requests_lost, inbound.responses_lost]]
    }
    .map(|[requests, responses]| requests.saturating_add(responses));
    let loss = SharedLoss {
        losses,
        packets: own.packets,
        peers: paths.lossy_peers,
        stall_ns: own.loss.stall_ns,
        inbound: to,
        outbound: from,
        other_losses: all.loss.count.saturating_sub(losses),
        other_packets: all.packets.saturating_sub(own.packets),
    };
    // A full queue drops the requests of senders that coincide. A bad link drops anything.
    let is_incast = paths.lossy_peers >= INCAST_SENDERS
        && reaches(inbound.count.saturating_sub(inbound.responses_lost), INCAST_INBOUND_PERCENT, losses)
        && reaches(history.host(host)?.received_together.sum(now).0, 30, paths.inbound.requests);
    let evidence = if is_reordering {
        Evidence::Reordering(loss)
    } else if is_incast {
        let dscp = paths.dscp.first().copied().filter(|_| paths.dscp.len() == 1);
        let paused = history.last_pause.is_some_and(|pause| (now - pause) < LAPSE);
        Evidence::Incast(Incast { loss, dscp, marked: own.marked, paused })
    } else {
        Evidence::LinkErrors(Wire(loss))
    };
    Some(context.blaming(host, evidence, Severity::Warning, [paths.since?, now], paths.lossy_peers))
}

/// Whether chance would hardly put so many of all losses on these paths, by the Chernoff bound. Where the
/// paths in sight are nearly all the host's own, there is nothing to compare with.
fn stands_out(own: Tally, all: Tally) -> bool {
    let expected = own.packets as f64 / all.packets.max(1) as f64;
    let share = own.loss.count as f64 / all.loss.count.max(1) as f64;
    let term = |share: f64, expected: f64| if share > 0.0 { share * (share / expected).ln() } else { 0.0 };
    let divergence = term(share, expected) + term(1.0 - share, 1.0 - expected);
    share >= expected
        && (expected > 0.75 && share > 0.95
            || share >= 1.5 * expected && all.loss.count as f64 * divergence >= ODDS.ln())
}

#[cfg(test)]
mod tests {
    use crate::{diagnose::testing::Bench, model::tick::Loss};

    type IsLossy = fn([u32; 2]) -> bool;

    #[test]
    fn only_losses_that_the_paths_of_one_port_share_blame_it() {
        let (lost, late) =
            (Loss { count: 20, ..Loss::default() }, Loss { count: 20, requests_late: 20, ..Loss::default() });
        let cases: [(IsLossy, _, &[&str]); 4] = [
            (|ends| ends.contains(&2), lost, &["warning link_errors 10.0.0.3"]),
            (|ends| ends.contains(&2), late, &["warning reordering 10.0.0.3"]),
            (|ends| ends == [1, 2], lost, &[]),
            (|_| true, lost, &[]),
        ];
        for (is_lossy, loss, expected) in cases {
            let mut bench = Bench::new();
            bench.all_to_all(8, |ends, path| path.loss = is_lossy(ends).then_some(loss.into()));
            assert_eq!(bench.verdicts(), expected);
        }
    }
}
