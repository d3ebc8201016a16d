//! Text for a person: a line for each event, a table for each interval, and a closing summary.

pub mod events;
mod host;
pub mod summary;
mod tables;

use std::io::{self, Write};

use ibwatch_common::{layout::Counter, wire::Operation};

use super::{
    View,
    stdout::{Priority, Stdout},
};
use crate::{
    model::{Event, Scope, Snapshot, Timestamp, Vantage},
    units::{self, per_second},
};

/// How many peers an interval shows, and how many connections of each.
const INTERVAL_ROWS: (usize, usize) = (8, 4);

pub struct Text {
    stdout: Stdout,
    vantages: Vec<Vantage>,
    shows_intervals: bool,
    frames: u64,
}

/// In UTC, to the microsecond.
pub fn time_of_day(at: Timestamp) -> String {
    let time = humantime::format_rfc3339_micros(at.system_time()).to_string();
    time.split(['T', 'Z']).nth(1).unwrap_or_default().to_owned()
}

impl Text {
    pub fn new(stdout: Stdout, vantages: &[Vantage], shows_intervals: bool) -> Self {
        Self { stdout, vantages: vantages.to_vec(), shows_intervals, frames: 0 }
    }
}

impl View for Text {
    fn event(&mut self, event: Event) {
        self.stdout.entry(Priority::of(&event), |out| {
            let events::Description { label, text, hint } = events::describe(&event.kind);
            writeln!(out, "{}  {label:<10}  {text}", time_of_day(event.at.timestamp()))?;
            hint.map_or(Ok(()), |hint| writeln!(out, "{:29}{hint}", ""))
        });
    }

    fn interval_scope(&self) -> Option<Scope> {
        self.shows_intervals.then_some(Scope::Changes)
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        let total = snapshot.source.totals.frames;
        let frames = total - std::mem::replace(&mut self.frames, total);
        self.stdout.entry(Priority::Bulk, |out| interval(out, snapshot, frames));
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }

    fn dropped(&self) -> u64 {
        self.stdout.dropped
    }

    fn stop_dropping(&mut self) {
        self.stdout.stop_dropping();
    }

    fn summary(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        self.stdout.entry(Priority::Notable, |out| summary::write(out, snapshot, &self.vantages));
        self.stdout.close()
    }
}

fn interval(out: &mut Vec<u8>, snapshot: &Snapshot, frames: u64) -> io::Result<()> {
    let (time, counters) = (time_of_day(snapshot.at), &snapshot.overall.counters);
    let rate = |count| per_second(count, snapshot.elapsed);
    host::interval(out, &time, snapshot)?;
    if counters[Counter::PACKETS] == 0 && snapshot.host.ports.iter().any(|port| port.counters.packets() != 0)
    {
        return Ok(());
    }
    if counters[Counter::PACKETS] == 0 {
        return writeln!(
            out,
            "{time}  {:<10}  no RDMA traffic, {}",
            "idle",
            units::count(frames, "other frame")
        );
    }
    let (bits, packets) =
        (units::bit_rate(rate(counters[Counter::BYTES])), units::number(rate(counters[Counter::PACKETS])));
    write!(out, "{time}  {:<10}  {bits}, {packets} packets/s", "traffic")?;
    for operation in Operation::ALL {
        if let count @ 1.. = counters[Counter::operations(operation)] {
            write!(out, ", {} {}/s", units::number(rate(count)), operation.name())?;
        }
    }
    if snapshot.source.sampling {
        write!(out, "; latencies are sampled")?;
    }
    if let lost @ 1.. = snapshot.source.lost_events() {
        write!(out, "; {} lost so far", units::count(lost, "event"))?;
    }
    writeln!(out, "\n{}\n", tables::traffic(snapshot, tables::Amounts::Rates, INTERVAL_ROWS))
}
