//! The tables of switch ports, and of the paths of flows.

use std::io::{self, Write};

use ibwatch_common::layout::Counter;

use super::{
    Detail,
    tables::{Amounts, table},
};
use crate::{
    model::{Row, Snapshot, switches::SwitchPort},
    units::{self, per_second},
    view::wording::{
        UNKNOWN, host, named,
        switches::{self, ABOUT, TROUBLE_TITLES},
    },
};

const PORT_ROWS: usize = 12;
const PATH_ROWS: usize = 6;

/// An interval lists only those in trouble.
pub fn ports(snapshot: &Snapshot, amounts: Amounts, detail: Detail) -> Option<String> {
    let is_listed = |port: &&SwitchPort| {
        port.traffic.is_troubled()
            || port.traffic.rdma_samples != 0 && (amounts == Amounts::Totals || detail == Detail::All)
    };
    let all: Vec<_> = snapshot.switches.ports.iter().filter(is_listed).collect();
    let row = |SwitchPort { identity, traffic, .. }: &SwitchPort| {
        let names = [
            host(identity.switch),
            identity.port.to_string(),
            identity.host.map_or(UNKNOWN.to_owned(), host),
        ];
        let load = [traffic.rdma_received_bytes, traffic.rdma_sent_bytes].map(|bytes| match amounts {
            Amounts::Rates => format!("{ABOUT}{}", units::bit_rate(per_second(bytes, snapshot.elapsed))),
            Amounts::Totals => format!("{ABOUT}{}", units::bytes(bytes)),
        });
        [&names[..], &load, &switches::troubles(traffic)].concat()
    };
    let limit = detail.limit(PORT_ROWS);
    let more = (all.len() > limit).then(|| vec![format!("  and {} more", all.len() - limit)]);
    let header = [["SWITCH", "PORT", "HOST", "RDMA IN", "RDMA OUT"], TROUBLE_TITLES].concat();
    (!all.is_empty()).then(|| table(&header, 3, all.iter().copied().take(limit).map(row).chain(more)))
}

fn paths(snapshot: &Snapshot, detail: Detail) -> Option<String> {
    let row = |row: &Row| {
        let path = Some(&row.sampled.as_ref()?.path).filter(|path| !path.is_empty())?;
        let packets = row.directions[0].counters[Counter::PACKETS];
        let packets = row.uncertainty().map_or(packets.to_string(), |uncertainty| {
            format!("{ABOUT}{} {}", units::number(packets as f64), switches::margin(uncertainty, packets))
        });
        Some(vec![named(format!("{} → {}", row.ends[0].address, row.ends[1])), switches::path(path), packets])
    };
    let rows: Vec<_> = snapshot
        .connections
        .iter()
        .chain(&snapshot.unpaired)
        .filter_map(row)
        .take(detail.limit(PATH_ROWS))
        .collect();
    (!rows.is_empty()).then(|| table(&["FLOW", "SAMPLED BY", "PACKETS"], 2, rows))
}

pub fn summary(out: &mut Vec<u8>, snapshot: &Snapshot, detail: Detail) -> io::Result<()> {
    let tables = [paths(snapshot, detail), ports(snapshot, Amounts::Totals, detail)];
    tables.into_iter().flatten().try_for_each(|table| writeln!(out, "\n{table}"))
}
