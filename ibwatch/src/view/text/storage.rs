//! The table of storage commands, and the controllers that carry them.

use std::io::{self, Write};

use super::{
    Detail,
    tables::{Amounts, table},
};
use crate::{
    model::{Histogram, Snapshot, storage::CommandRow},
    units::{self, per_second},
    view::wording::{host, latencies, latency, named},
};

const COMMAND_ROWS: usize = 12;
const CONTROLLER_ROWS: usize = 8;

pub fn commands(snapshot: &Snapshot, amounts: Amounts, detail: Detail) -> Option<String> {
    let is_active = |row: &&CommandRow| row.stats.seen.is_some() || row.outstanding != 0;
    let all: Vec<_> = snapshot.storage.commands.iter().filter(is_active).collect();
    let limit = detail.limit(if amounts == Amounts::Rates { COMMAND_ROWS / 2 } else { COMMAND_ROWS });
    let median = |histogram: &Histogram| latency(histogram.percentiles().map(|all| all.p50));
    let mut rows = Vec::new();
    for CommandRow { parties, op, stats, outstanding, .. } in all.iter().take(limit) {
        let mut row =
            vec![host(parties.client), host(parties.server), format!("{} {op}", parties.protocol.name())];
        row.extend(match amounts {
            Amounts::Rates => [
                units::number(per_second(stats.count, snapshot.elapsed)),
                units::bit_rate(per_second(stats.bytes, snapshot.elapsed)),
            ],
            Amounts::Totals => [stats.count.to_string(), units::bytes(stats.bytes)],
        });
        row.extend([stats.errors, *outstanding, stats.deepest_queue].map(|count| count.to_string()));
        row.extend(latencies(stats.latency.percentiles()));
        row.extend([median(&stats.network), median(&stats.server)]);
        rows.push(row);
    }
    rows.extend((all.len() > limit).then(|| vec![format!("  and {} more", all.len() - limit)]));
    let [count, bytes] = if amounts == Amounts::Rates { ["CMD/S", "DATA"] } else { ["COUNT", "BYTES"] };
    let header = [
        "CLIENT",
        "SERVER",
        "COMMAND",
        count,
        bytes,
        "ERRORS",
        "WAITING",
        "DEPTH",
        "P50",
        "P99",
        "NETWORK",
        "IN SERVER",
    ];
    (!all.is_empty()).then(|| table(&header, 3, rows))
}

pub fn summary(out: &mut Vec<u8>, snapshot: &Snapshot, detail: Detail) -> io::Result<()> {
    let Some(commands) = commands(snapshot, Amounts::Totals, detail) else { return Ok(()) };
    writeln!(out, "\n{commands}\n")?;
    let (controllers, limit) = (&snapshot.storage.controllers, detail.limit(CONTROLLER_ROWS));
    for controller in controllers.iter().take(limit) {
        writeln!(out, "  {}", named(controller.to_string()))?;
    }
    if controllers.len() > limit {
        writeln!(out, "  and {} more", controllers.len() - limit)?;
    }
    Ok(())
}
