//! The reading of one source. Its lines go to the spool, and only where they stand in their runs stays in memory.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    released,
    segment::Segment,
    shared::{SEGMENT_LIMIT, Shared},
};
use crate::{
    model::{
        Duration, Fingerprint, Timestamp,
        log::{Progress, SourceReport, SourceState},
        names::printable,
        tick::{Place, RunId, Tick},
    },
    units::{count, percent},
};

/// Those that are read of a line of over a megabyte. Its `peers` are the summary's, which are not read.
pub const KEYS_OF_LONG_LINES: &[&str] = &[
    "type",
    "time",
    "run",
    "duration_ns",
    "instance",
    "estimated",
    "progress",
    "digests",
    "findings",
    "host_peers",
    "processes",
    "history",
];

/// What tells the types of line apart. The other keys are skipped without being built.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    run: Option<RunId>,
    progress: Option<Progress>,
    /// Of `/summary`: earlier lines.
    #[serde(default, borrow)]
    history: Vec<&'a RawValue>,
}

pub struct Reading<'a> {
    shared: &'a Shared,
    pub report: SourceReport,
    notes: Vec<String>,
    closed: Vec<Segment>,
    /// The latest segment of each run.
    open: HashMap<RunId, Segment>,
    released: released::Reader,
    refused_lines: u64,
}

impl<'a> Reading<'a> {
    pub fn new(source: &str, shared: &'a Shared) -> Self {
        let (notes, closed, open, released, refused_lines) = Default::default();
        let report = SourceReport { source: printable(source), ..SourceReport::default() };
        Self { shared, report, notes, closed, open, released, refused_lines }
    }

    /// `writer` tells the instances of released logs apart, whose lines name no run.
    pub fn add(&mut self, writer: Fingerprint, line: &str) -> serde_json::Result<()> {
        let head: Head<'_> = serde_json::from_str(line)?;
        if let Some(Progress { read_bytes, total_bytes }) = head.progress {
            let share = percent(read_bytes, total_bytes);
            self.note(&format!("the run that wrote it was interrupted after about {share} of its captures"));
        }
        let is_kept = match (&*head.r#type, head.run) {
            (_, None) => self.released.add(writer, line, &head.history, self.shared)?,
            ("tick", _) => self.add_tick(line)?,
            _ => head
                .history
                .iter()
                .try_fold(true, |all, earlier| self.add_tick(earlier.get()).map(|is_kept| is_kept && all))?,
        };
        self.refused_lines += u64::from(!is_kept);
        Ok(())
    }

    /// False if there is no room for it.
    fn add_tick(&mut self, line: &str) -> serde_json::Result<bool> {
        let tick: Tick = serde_json::from_str(line)?;
        let place = tick.place;
        // States are kept where traffic is dropped, so only the first part of a tick shows that it was not.
        let is_watched = place.part == 0 || place.part >= Place::STANDING;
        let follows =
            |open: &Segment| (open.first.number..=open.last.number.saturating_add(1)).contains(&place.number);
        if !self.open.get(&tick.run).is_some_and(|open| !is_watched || follows(open)) {
            let first = Place { steady_ns: place.steady_ns - Duration::from_secs(1), ..place };
            let Some(segment) = self.shared.new_segment(tick.run, first) else { return Ok(false) };
            self.closed.extend(self.open.insert(tick.run, segment));
        }
        let Some(segment) = self.open.get_mut(&tick.run) else { return Ok(false) };
        if place >= segment.last && follows(segment) {
            (segment.last, segment.began) =
                (place, Timestamp(tick.time.0.saturating_sub(place.steady_ns.nanos())));
        }
        segment.note(&tick);
        self.shared.keep(segment, place, line.into());
        Ok(true)
    }

    pub fn has_released_lines(&self) -> bool {
        !self.released.is_empty()
    }

    /// Something of it is missing.
    pub fn note(&mut self, cause: &str) {
        self.notes.push(printable(cause));
    }

    pub fn fail(&mut self, state: SourceState, problem: &str) {
        (self.report.state, self.report.problem) = (state, Some(printable(problem)));
    }

    pub fn finish(mut self) -> (SourceReport, Vec<Segment>) {
        if self.released.unknown_findings != 0 {
            self.note(&format!(
                "{} damaged, or of a later release of ibwatch",
                count(self.released.unknown_findings, "finding")
            ));
        }
        if self.refused_lines != 0 {
            let lines = count(self.refused_lines, "line");
            self.note(&format!(
                "{lines} left out, since the sources have over {SEGMENT_LIMIT} restarts and gaps"
            ));
        }
        let mut segments = std::mem::take(&mut self.closed);
        segments.extend(
            std::mem::take(&mut self.open).into_values().chain(std::mem::take(&mut self.released).finish()),
        );
        if self.report.problem.is_none() && segments.is_empty() {
            self.note("it has no line of type tick; give the whole log of `ibwatch --output json`");
            self.fail(SourceState::Unusable, &self.notes.join("; "));
        } else if self.report.problem.is_none() && !self.notes.is_empty() {
            self.fail(SourceState::Partial, &(self.notes.join("; ") + "; the rest is used"));
        }
        (self.report, segments)
    }
}
