//! The closing summary: what was seen, what could not be, and what is wrong.

use std::io::{self, Write};

use ibwatch_common::layout::Trouble;

use super::{Detail, findings, table};
use crate::{
    model::{Snapshot, Vantage, names::Names},
    units::{count, duration},
    view::{
        tables::{self, Figures},
        verdicts::Folded,
        wording::{self, Naming},
    },
};

pub fn write(
    out: &mut Vec<u8>,
    snapshot: &Snapshot,
    vantages: &[Vantage],
    names: &Names,
    detail: Detail,
) -> io::Result<()> {
    let names = names.with_machines(&snapshot.machines);
    let naming = Naming::new(&names);
    let sources: Vec<_> =
        vantages.iter().map(|source| format!("{} ({})", source.interface, source.kind)).collect();
    let (counted, sflow) =
        (snapshot.rdma_frames - snapshot.switches.estimated_frames, wording::switches::summary(snapshot));
    write!(out, "\nSummary of {}: ", sources.join(", "))?;
    if counted == 0
        && snapshot.source.sflow.is_some_and(|sflow| sflow.datagrams >= snapshot.source.totals.frames)
    {
        writeln!(out, "{}", duration(snapshot.elapsed))?;
    } else {
        let frames = count(snapshot.source.totals.frames, "frame");
        writeln!(out, "{frames} in {}, {counted} of them RDMA", duration(snapshot.elapsed))?;
    }
    sflow.map_or(Ok(()), |sflow| writeln!(out, "{sflow}"))?;

    // Between two hosts the tables are short, and the findings read best as their conclusion.
    let folded = Folded::new(&snapshot.findings);
    let has_folds = folded.groups().count() < snapshot.findings.len();
    let leading = if snapshot.peers.len() > 1 || has_folds { folded.verdicts.len() } else { 0 };
    findings::write(out, folded.groups().take(leading), naming, detail)?;
    findings::write_without_cause(out, &folded, naming, detail)?;

    tables::of_summary(Figures::totals(snapshot, naming))
        .try_for_each(|table| table::write(out, &table, detail))?;
    for sentence in wording::storage::unreadable(snapshot.connections.iter().chain(&snapshot.unpaired)) {
        writeln!(out, "\n{sentence}")?;
    }
    for (title, items) in [
        ("Trouble", troubles(snapshot)),
        ("Not analysed", not_analysed(snapshot)),
        ("Turned away", turned_away(snapshot)),
    ] {
        if !items.is_empty() {
            writeln!(out, "\n{title}: {}", items.join(", "))?;
        }
    }
    if let guessed @ 1.. = snapshot.connections.iter().filter(|row| row.is_guessed()).count() {
        writeln!(
            out,
            "\nThe QPs of {} ran in lockstep, and were paired by a guess.",
            count(guessed as u64, "connection")
        )?;
    }
    if snapshot.source.sampled {
        writeln!(out, "\nLatencies, atomics and failed swaps cover a sample; all other counts are exact.")?;
    }

    findings::write(out, folded.groups().skip(leading), naming, detail)?;
    match (wording::extent::unread(snapshot), snapshot.findings.is_empty()) {
        (Some(unread), true) => writeln!(out, "\nNothing was found in the part that was read: {unread}."),
        (Some(unread), false) => writeln!(out, "\nThis covers only a part: {unread}."),
        (None, true) if snapshot.rdma_frames != 0 => writeln!(out, "\nNo findings."),
        (None, _) => Ok(()),
    }
}

fn counted<'a>(items: impl IntoIterator<Item = (u64, &'a str)>) -> Vec<String> {
    items.into_iter().filter(|&(number, _)| number != 0).map(|(number, noun)| count(number, noun)).collect()
}

fn troubles(snapshot: &Snapshot) -> Vec<String> {
    let (stats, counters) = (&snapshot.overall, &snapshot.overall.counters.unpack());
    let (plain, of_kinds): (Vec<_>, Vec<_>) =
        Trouble::ALL.iter().partition(|trouble| trouble.kinds.is_empty());
    let (mut items, about) = (Vec::new(), wording::switches::about(snapshot.switches.uncertainty));
    for trouble in of_kinds.into_iter().chain(plain) {
        for (kind, number) in counters.by_kind(trouble).filter(|&(_, number)| number != 0) {
            let noun = kind.map_or(trouble.noun.into(), |kind| format!("{kind} {}", trouble.noun));
            items.push(format!("{about}{}", count(number, &noun)));
        }
    }
    let others = [
        (snapshot.source.totals.pause_frames, "pause frame"),
        (snapshot.rejects, "reject"),
        (stats.fault_counts().cmp_swap_failed, "failed compare-and-swap"),
    ];
    items.extend(counted(others));
    items.extend((stats.stall_ns() != 0).then(|| format!("{} stalled", duration(stats.stall_ns()))));
    items
}

pub fn turned_away(snapshot: &Snapshot) -> Vec<String> {
    counted(snapshot.overflow.iter().map(|(limit, number)| (number, limit.noun())))
}

pub fn not_analysed(snapshot: &Snapshot) -> Vec<String> {
    let (totals, sflow) = (&snapshot.source.totals, snapshot.source.sflow.unwrap_or_default());
    let mut items = counted([
        (totals.malformed, "malformed frame"),
        (totals.cut, "cut-off header"),
        (totals.unknown_opcodes, "unknown opcode"),
        (totals.unframed, "unframed iWARP segment"),
        (totals.contended, "contended frame"),
        (snapshot.source.lost_events(), "lost event"),
        (sflow.malformed, "malformed sFlow datagram"),
        (sflow.cut, "cut-off sFlow datagram"),
        (sflow.refused, "refused sFlow datagram"),
    ]);
    if totals.other_gre != 0 {
        items.push(format!(
            "{} of type {:#06x}",
            count(totals.other_gre, "GRE packet"),
            totals.other_gre_type
        ));
    }
    items
}
