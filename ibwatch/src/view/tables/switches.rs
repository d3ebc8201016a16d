//! The ports of the switches, and the paths of the flows that they have sampled.

use ibwatch_common::layout::Counter;

use super::{
    figures::Figures,
    table::{Cell, Table, Tone, declare},
};
use crate::{
    model::{
        Row,
        switches::{Hop, SwitchCounter, SwitchPort},
    },
    units,
    view::wording::{
        known,
        switches::{self, ABOUT},
    },
};

const PATH_LIMIT: usize = 6;

pub fn ports(figures: Figures<'_>) -> Table<'_> {
    ports_where(figures, |_| true)
}

/// Troubles are those since the start, since a switch sends its counters less often than an interval ends.
pub fn ports_where(figures: Figures<'_>, is_listed: impl Fn(&SwitchPort) -> bool) -> Table<'_> {
    let ports = figures.snapshot.switches.ports.iter().filter(|port| is_listed(port));
    declare("Switch ports", "troubled first, then busiest", ports)
        .key(|port| (port.identity.switch, port.identity.port.index))
        .hosts(|port| port.identity.host.map(|host| [host; 2]))
        .idle_if(|port| port.traffic.rdma_samples == 0 && !port.total.is_troubled())
        .name("SWITCH", move |port| figures.host(port.identity.switch))
        .name("PORT", |port| port.identity.port.to_string())
        .name("HOST", move |port| port.identity.host.map(|host| figures.host(host)))
        .optional(2)
        .figure("RDMA IN", 10, move |port| {
            format!("{ABOUT}{}", figures.bytes(port.traffic.rdma_received_bytes))
        })
        .optional(1)
        .figure("RDMA OUT", 10, move |port| format!("{ABOUT}{}", figures.bytes(port.traffic.rdma_sent_bytes)))
        .figure("RDMA DROPS", 10, |port| trouble(Some(port.total.rdma_drops)))
        .figure("DISCARDS", 8, |port| trouble(port.total.counters.discards()))
        .figure("ERRORS", 6, |port| trouble(port.total.counters.damaged()))
        .figure("PFC", 8, |port| trouble(port.total.counters.pause_frames()))
        .optional(3)
        .figure("PAUSED", 7, |port| {
            let microseconds = port.total.counters.sum(&[SwitchCounter::PausedMicroseconds]);
            let time = microseconds.map(|microseconds| units::duration(microseconds.saturating_mul(1000)));
            Cell { text: known(time), ..trouble(microseconds) }
        })
        .finish()
}

fn trouble(count: Option<u64>) -> Cell {
    Tone::Warning.when(count > Some(0)).on(known(count))
}

pub fn paths(figures: Figures<'_>) -> Table<'_> {
    paths_through(figures, |_| true)
}

pub fn paths_through(figures: Figures<'_>, is_wanted: impl Fn(&Hop) -> bool) -> Table<'_> {
    let (snapshot, naming) = (figures.snapshot, figures.naming);
    let flows = snapshot.connections.iter().chain(&snapshot.unpaired);
    let paths = flows.filter_map(|row| Some((row, &row.sampled.as_ref()?.path)));
    declare("Paths", "troubled first, then busiest", paths.filter(|(_, path)| path.iter().any(&is_wanted)))
        .row_limit(PATH_LIMIT)
        .key(|(row, _)| row.ends)
        .hosts(|(row, _)| Some(row.ends.map(|end| end.address)))
        .name("FROM", move |(row, _)| figures.host(row.ends[0].address))
        .name("TO", move |(row, _)| naming.of(row.ends[1]).to_string())
        .figure("DATA", 10, move |(row, _)| {
            let bytes = figures.bytes(row.directions[0].counters[Counter::BYTES]);
            format!("{}{bytes}", switches::about(row.uncertainty()))
        })
        .figure("MARGIN", 8, |(row, _)| margin(row))
        .optional(1)
        .prose("SAMPLED BY", move |(_, path)| switches::path(path, naming))
        .finish()
}

fn margin(row: &Row) -> Option<String> {
    Some(switches::margin(row.uncertainty()?, row.directions[0].counters[Counter::PACKETS]))
}
