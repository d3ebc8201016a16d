//! Connections that were set up badly.

use foldhash::HashMap;
use ibwatch_common::layout::Protocol;

use crate::analysis::{
    End, Hosts,
    findings::{Board, Kind, Report, Review, Rule, Severity, Spells},
    flows::Flow,
};

/// This many connections on one source port are no accident.
const SHARING: u64 = 4;

/// The connections that have carried traffic since the last review, the requester's flow first.
fn active_connections<'a>(review: &Review<'a>) -> impl Iterator<Item = (&'a Flow, &'a Flow)> {
    let (flows, deltas, qps) = (review.flows, review.deltas, review.qps);
    let operations =
        |flow: &Flow| flow.interval.counters.all_operations() + flow.earlier.counters.all_operations();
    flows
        .connections()
        .filter_map(|(flow, partner)| Some((flow, partner?)))
        .filter(move |(flow, _)| deltas.contains_key(&Hosts::of(&flow.key)) && flows.is_selected(flow, qps))
        .map(
            move |(one, other)| if operations(other) > operations(one) { (other, one) } else { (one, other) },
        )
}

/// These matter only once the path is in trouble.
fn severity(board: &Board, [one, other]: [End; 2]) -> Severity {
    let is_troubled = [Kind::PacketLoss, Kind::Congestion]
        .iter()
        .any(|&kind| board.is_active(kind, one.address, other.address));
    if is_troubled { Severity::Warning } else { Severity::Note }
}

/// The two directions of a connection disagree.
pub struct Mismatches;

impl Rule for Mismatches {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let mut dscp: HashMap<Hosts, (u64, [End; 2], [u8; 2])> = HashMap::default();
        for (flow, partner) in active_connections(review) {
            let (ends @ [one, other], traits) = (review.flows.ends(flow), [flow.traits, partner.traits]);
            if let [Some(out), Some(back)] = traits.map(|traits| traits.dscp)
                && out != back
            {
                let hosts = Hosts::of(&flow.key);
                let key = if dscp.contains_key(&hosts.reversed()) { hosts.reversed() } else { hosts };
                dscp.entry(key).or_insert((0, ends, [out, back])).0 += 1;
            }
            if let [Some(out), Some(back)] = traits.map(|traits| traits.mtu)
                && out != back
                && !board.is_active(Kind::MtuMismatch, one.address, other.address)
            {
                let report = Report::new(Kind::MtuMismatch, Severity::Error, ends)
                    .says(format!("{one} cuts messages into {out} bytes, but {other} into {back}"))
                    .hint("the two QPs have different path MTUs; compare active_mtu in `ibv_devinfo` on both hosts, and give both QPs the smaller")
                    .with("path_mtu", [out, back]);
                board.report(review.now, report);
            }
        }
        for (connections, ends @ [one, other], [out, back]) in dscp.into_values() {
            let report = Report::new(Kind::DscpMismatch, severity(board, ends), ends)
                .says(format!("{one} sends with DSCP {out}, but {other} with DSCP {back}"))
                .hint("one direction may miss the lossless queue; set the same traffic class on both hosts (NCCL_IB_TC, or `cma_roce_tos`)")
                .with("dscp", [out, back]);
            board.report(review.now, report.count(connections));
        }
    }
}

pub struct OneSourcePort;

impl Rule for OneSourcePort {
    fn review(&mut self, review: &Review<'_>, _: &Spells, board: &mut Board) {
        let mut sharing: HashMap<(Hosts, u16), u64> = HashMap::default();
        let mut connections: HashMap<Hosts, u64> = HashMap::default();
        for (flow, _) in active_connections(review) {
            if flow.key.protocol() == Some(Protocol::RoceV2) && flow.traits.records != 0 {
                *sharing.entry((Hosts::of(&flow.key), flow.traits.source_port)).or_default() += 1;
                *connections.entry(Hosts::of(&flow.key)).or_default() += 1;
            }
        }
        // Among thousands of connections a few collide by chance, and ECMP still has plenty to spread.
        for ((hosts, port), count) in
            sharing.into_iter().filter(|((hosts, _), count)| *count >= SHARING.max(connections[hosts] / 16))
        {
            let ends = [hosts.source, hosts.destination].map(End::host);
            let report = Report::new(Kind::OneSourcePort, severity(board, ends), ends)
                .says(format!("{count} QP pairs from {} to {} all use UDP source port {port}", hosts.source, hosts.destination))
                .hint("ECMP hashes them onto one path; give each QP its own flow label, or undo a fixed source port in the driver's settings")
                .with("source_port", port)
                .with("qp_pairs", count);
            board.report(review.now, report.count(count));
        }
    }
}
