//! Which events get a line of their own. A verdict comes before what it explains, and a flood becomes a sum.

use std::collections::{BTreeMap, VecDeque};

use super::{Detail, events, naks::NakSums};
use crate::{
    model::{
        Event, EventKind, Moment,
        finding::{Finding, Kind},
        time::SECOND,
    },
    units::count,
    view::{verdicts, wording::Naming},
};

/// In each window, so many findings of a kind get a line, and so many other events of a type.
const WINDOW: u64 = 10 * SECOND;
const FINDING_LINES: u64 = 4;
const EVENT_LINES: u64 = 16;
/// How many findings wait for the end of their tick, and how many verdicts are remembered to fold under.
const HELD_LIMIT: usize = 4096;
const VERDICT_LIMIT: usize = 1024;

pub enum Line {
    Event(Event),
    Sum { at: Moment, label: &'static str, text: String },
}

#[derive(Default)]
pub struct Stream {
    detail: Detail,
    naks: NakSums,
    /// Findings that came one after the other. Their verdict may be the last of them.
    held: Vec<Event>,
    /// The latest findings that have been passed on, and under which kind of verdict each stands.
    verdicts: VecDeque<(u64, Kind)>,
    windows: BTreeMap<Series, Window>,
    lines: Vec<Line>,
    now: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    /// What verdicts of this kind explain; without a kind, those that have not been passed on.
    Explained(Option<Kind>),
    /// Raised, or else resolved.
    Findings(Kind, bool),
    Events(&'static str),
}

struct Window {
    start: Moment,
    events: u64,
    kinds: BTreeMap<Kind, u64>,
}

impl Stream {
    pub fn new(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    pub fn push(&mut self, event: Event) {
        self.now = event.at;
        if self.detail == Detail::All {
            return self.lines.push(Line::Event(event));
        }
        if !matches!(event.kind, EventKind::Finding(_)) || self.held.len() == HELD_LIMIT {
            self.release();
        }
        let is_shown = match &event.kind {
            // Its event has just said the same.
            EventKind::Finding(finding) if finding.kind() == Kind::ControllerReset => false,
            EventKind::Finding(_) => return self.held.push(event),
            EventKind::Nak(nak) => self.naks.shows(nak, event.at),
            // They come only when asked for.
            EventKind::Atomic(_) => true,
            EventKind::Connection(change) if change.is_covered => false,
            other => self.count(Series::Events(events::label(other)), event.at).events <= EVENT_LINES,
        };
        self.lines.extend(is_shown.then_some(Line::Event(event)));
    }

    /// Adds the sums that are due by `now`, or all.
    pub fn advance(&mut self, now: Option<Moment>, naming: Naming<'_>) {
        self.release();
        let at = now.unwrap_or(self.now);
        self.now = at;
        self.lines.extend(self.naks.take(now, naming).into_iter().map(|text| Line::Sum {
            at,
            label: "nak",
            text,
        }));
        let is_over =
            |_: &Series, window: &mut Window| now.is_none_or(|now| now.age_of(window.start) >= WINDOW);
        let sums = self.windows.extract_if(.., is_over).filter_map(|(series, window)| sum(series, &window));
        self.lines.extend(sums.map(|text| Line::Sum { at, label: "folded", text }));
    }

    pub fn take(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.lines)
    }

    /// Passes on the findings that are held.
    pub fn release(&mut self) {
        let mut held = std::mem::take(&mut self.held);
        held.sort_by_key(
            |event| matches!(&event.kind, EventKind::Finding(finding) if finding.explained_by.is_some()),
        );
        for event in held {
            if matches!(&event.kind, EventKind::Finding(finding) if self.shows(finding, event.at)) {
                self.lines.push(Line::Event(event));
            }
        }
    }

    fn shows(&mut self, finding: &Finding, at: Moment) -> bool {
        let Some(cause) = finding.explained_by else {
            self.verdicts.truncate(VERDICT_LIMIT - 1);
            self.verdicts.push_front((finding.id, finding.kind()));
            return self.count(Series::Findings(finding.kind(), finding.active), at).events <= FINDING_LINES;
        };
        let verdict = self.verdicts.iter().find(|&&(id, _)| id == cause).map(|&(_, kind)| kind);
        // That the verdict is resolved says enough.
        if finding.active {
            *self.count(Series::Explained(verdict), at).kinds.entry(finding.kind()).or_default() += 1;
        }
        false
    }

    fn count(&mut self, series: Series, at: Moment) -> &mut Window {
        let window =
            self.windows.entry(series).or_insert(Window { start: at, events: 0, kinds: BTreeMap::new() });
        window.events += 1;
        window
    }
}

fn sum(series: Series, window: &Window) -> Option<String> {
    let beyond =
        |limit, noun: String| Some(count(window.events.checked_sub(limit).filter(|&more| more != 0)?, &noun));
    match series {
        Series::Explained(verdict) => {
            let verdict = verdict.map_or("a cause that is not shown", <&str>::from);
            Some(format!("{verdict} explains {}", verdicts::by_kind(&window.kinds)))
        }
        Series::Findings(kind, true) => beyond(FINDING_LINES, format!("more {kind} finding")),
        Series::Findings(kind, false) => beyond(FINDING_LINES, format!("more resolved {kind} finding")),
        Series::Events(label) => beyond(EVENT_LINES, format!("more {label} event")),
    }
}
