//! Text for a person: a line for each event, a table for each interval, and a closing summary.

pub mod events;
pub mod findings;
mod host;
mod naks;
pub mod stream;
pub mod summary;
pub mod table;

use std::{
    io::{self, Write},
    sync::Arc,
};

pub use events::time_of_day;
use ibwatch_common::{layout::Counter, wire::Operation};
use stream::{Line, Stream};

use super::{
    View,
    stdout::{Priority, Stdout},
    tables::{Figures, commands, switches, traffic},
    wording::{self, Naming},
};
use crate::{
    model::{Event, Moment, Scope, Snapshot, Vantage, names::Names},
    units::{self, per_second},
};

/// Whether long tables are cut, and findings and floods of events folded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Detail {
    #[default]
    Brief,
    All,
}

impl Detail {
    pub fn limit(self, brief: usize) -> usize {
        if self == Self::All { usize::MAX } else { brief }
    }
}

pub struct Text {
    stdout: Stdout,
    vantages: Vec<Vantage>,
    names: Arc<Names>,
    shows_intervals: bool,
    frames: u64,
    detail: Detail,
    stream: Stream,
    /// The last interval was idle.
    is_idle: bool,
}

impl Text {
    pub fn new(
        stdout: Stdout,
        vantages: &[Vantage],
        names: &Arc<Names>,
        shows_intervals: bool,
        detail: Detail,
    ) -> Self {
        Self {
            stdout,
            vantages: vantages.to_vec(),
            names: names.clone(),
            shows_intervals,
            frames: 0,
            detail,
            stream: Stream::new(detail),
            is_idle: false,
        }
    }

    fn print(&mut self) {
        for line in self.stream.take() {
            let (at, priority, description) = match line {
                Line::Event(event) => {
                    (event.at, Priority::of(&event), events::describe(&event.kind, Naming::new(&self.names)))
                }
                Line::Sum { at, label, text } => {
                    (at, Priority::Notable, events::Description { label, text, hint: None })
                }
            };
            self.stdout.entry(priority, |out| description.write(out, at.timestamp()));
        }
    }
}

impl View for Text {
    fn event(&mut self, event: Event) {
        self.stream.push(event);
        self.print();
    }

    fn advance(&mut self, now: Moment) {
        self.stream.advance(Some(now), Naming::new(&self.names));
        self.print();
    }

    fn interval_scope(&self) -> Option<Scope> {
        self.shows_intervals.then_some(Scope::Changes)
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        self.stream.release();
        self.print();
        let total = snapshot.source.totals.frames;
        let frames = total - std::mem::replace(&mut self.frames, total);
        let is_idle = snapshot.overall.counters[Counter::PACKETS] == 0 && host::is_idle(snapshot);
        let was_idle = std::mem::replace(&mut self.is_idle, is_idle);
        let figures = Figures::rates(snapshot, Naming::new(&self.names));
        self.stdout.entry(Priority::Bulk, |out| {
            let time = time_of_day(snapshot.at);
            host::interval(out, &time, figures, self.detail)?;
            if is_idle && !was_idle {
                writeln!(
                    out,
                    "{time}  {:<10}  no RDMA traffic, {}",
                    "idle",
                    units::count(frames, "other frame")
                )?;
            }
            traffic(out, &time, figures, self.detail)?;
            let ports = switches::ports_where(figures, |port| {
                self.detail == Detail::All || port.traffic.is_troubled()
            });
            table::write_of_interval(out, &ports, self.detail)
        });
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
        self.stream.advance(None, Naming::new(&self.names));
        self.print();
        self.stdout.entry(Priority::Notable, |out| {
            summary::write(out, snapshot, &self.vantages, &self.names, self.detail)
        });
        self.stdout.close()
    }
}

fn traffic(out: &mut Vec<u8>, time: &str, figures: Figures<'_>, detail: Detail) -> io::Result<()> {
    let snapshot = figures.snapshot;
    let (counters, rate) = (&snapshot.overall.counters, |count| per_second(count, snapshot.elapsed));
    if counters[Counter::PACKETS] == 0 {
        return Ok(());
    }
    let (bits, packets) =
        (units::bit_rate(rate(counters[Counter::BYTES])), units::number(rate(counters[Counter::PACKETS])));
    write!(out, "{time}  {:<10}  {bits}, {packets} packets/s", "traffic")?;
    for operation in Operation::ALL {
        if let count @ 1.. = counters[Counter::operations(operation)] {
            write!(out, ", {} {}/s", units::number(rate(count)), operation.name())?;
        }
    }
    if let Some(uncertainty) = snapshot.switches.uncertainty {
        write!(out, "; estimated, {}", wording::switches::margin(uncertainty, counters[Counter::PACKETS]))?;
    }
    if snapshot.source.sampling {
        write!(out, "; latencies are sampled")?;
    }
    if let lost @ 1.. = snapshot.source.lost_events() {
        write!(out, "; {} lost so far", units::count(lost, "event"))?;
    }
    writeln!(out)?;
    let tables = [traffic::peers(figures), traffic::connections(figures), commands::table(figures)];
    tables.iter().try_for_each(|table| table::write_of_interval(out, table, detail))
}
