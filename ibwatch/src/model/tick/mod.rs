//! The tick: what one instance has measured in one second. It is all that `diagnose` reads, and what is logged
//! and shared. Field names are JSON keys, and a field that is added must be optional, since stored logs lack it.

mod queues;
mod traffic;

use ibwatch_common::wire::Address;
pub use queues::{QueueRow, Receives, Sends};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use traffic::{Basis, LatestStep, Loss, PathRow, PauseRow, Requests, RoundTrip, TimingRow, Waits};

use super::{
    Duration, Fingerprint, Timestamp,
    finding::{Evidence, Report},
    host::{Instance, Owner, OwnerChange, PortSettings, Stall},
    switches::{DropRow, SwitchPortRow},
};

/// `journalctl -o json` leaves out a message of over 4,096 bytes, and this many rows of traffic stay below that.
const ROWS_PER_LINE: usize = 6;
const REPORTS_PER_LINE: usize = 4;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Tells one run of one instance from all others.
pub type RunId = Fingerprint;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tick {
    /// Its end, by the instance's clock. All its times are by that clock as it then stood.
    pub time: Timestamp,
    pub run: RunId,
    pub place: Place,
    /// Nothing more will be heard of the run.
    #[serde(skip)]
    pub is_last: bool,
    /// Samples of sFlow have come, of which a tick tells nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_samples: bool,
    /// If it has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Instance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<PathRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timings: Vec<TimingRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<PauseRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drops: Vec<DropRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switch_ports: Vec<SwitchPortRow>,
    /// The PIDs of the ranks whose QPs have moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active_ranks: Vec<u32>,
    /// How many packets each of those has sent and received.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rank_packets: Vec<u64>,
    /// These four tell states, so one that is told twice does no harm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<PortSettings>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<RankRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<OwnerRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<Report>,
    /// The ports of machines whose instances do not answer. Only `explain` knows of those.
    #[serde(skip)]
    pub unreachable: Vec<Address>,
}

/// Where a line stands in its run. Lines are put in this order, and one that comes twice counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    /// Since the run began, on a clock that never jumps.
    pub steady_ns: Duration,
    /// How many ticks of the run have had anything to tell, so that a gap in a log shows.
    pub number: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: u32,
}

impl Place {
    /// The first part of the lines that `/summary` has picked from ticks that it leaves out.
    pub const EXCERPT: u32 = 1 << 30;
    /// The first part of the lines that repeat all that stands.
    pub const STANDING: u32 = 1 << 31;
}

/// A process with QPs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RankRow {
    pub owner: Owner,
    pub parent: Option<u32>,
    pub first_seen: Timestamp,
    pub last_active: Option<Timestamp>,
    /// Since when it has had no QP.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: Option<Timestamp>,
    pub addresses: Vec<Address>,
    /// Some of the ports that it talks to.
    pub peers: Vec<Address>,
    /// Some of its pairs of QPs. The rank at the other end has the same ones.
    pub connections: Vec<Fingerprint>,
    /// With `--inspect`, once its QPs have stood still for some seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
}

impl RankRow {
    /// Of `addresses`, `peers` and `connections`.
    pub const LIST_LIMIT: usize = 32;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OwnerRow {
    pub time: Timestamp,
    #[serde(flatten)]
    pub change: OwnerChange,
}

impl Tick {
    /// The same time and place, with nothing in it.
    pub fn empty(&self) -> Self {
        Self { time: self.time, run: self.run, place: self.place, ..Self::default() }
    }

    pub fn has_traffic(&self) -> bool {
        let rows =
            [self.paths.len(), self.timings.len(), self.queues.len(), self.pauses.len(), self.drops.len()];
        rows != [0; 5] || !self.switch_ports.is_empty() || !self.active_ranks.is_empty()
    }

    /// A report that only repeats itself is neither logged nor shared.
    pub fn has_states(&self) -> bool {
        let has_report = self.reports.iter().any(|report| !report.is_repeat);
        has_report
            || self.instance.is_some()
            || [self.settings.len(), self.ranks.len(), self.owners.len()] != [0; 3]
    }

    /// Short lines, and at least one. None has both traffic and states.
    pub fn parts(&self) -> impl Iterator<Item = Self> {
        let part = || self.empty();
        let mut paths = self.paths.chunks(ROWS_PER_LINE);
        let first = Self {
            has_samples: self.has_samples,
            active_ranks: self.active_ranks.clone(),
            rank_packets: self.rank_packets.clone(),
            paths: paths.next().unwrap_or_default().to_vec(),
            ..part()
        };
        let instance = self.instance.clone().map(|instance| Self { instance: Some(instance), ..part() });
        std::iter::once(first)
            .chain(instance)
            .chain(paths.map(move |rows| Self { paths: rows.to_vec(), ..part() }))
            .chain(
                self.timings.chunks(ROWS_PER_LINE).map(move |rows| Self { timings: rows.to_vec(), ..part() }),
            )
            .chain(
                self.pauses.chunks(ROWS_PER_LINE).map(move |rows| Self { pauses: rows.to_vec(), ..part() }),
            )
            .chain(self.drops.chunks(ROWS_PER_LINE).map(move |rows| Self { drops: rows.to_vec(), ..part() }))
            .chain(
                self.switch_ports.iter().map(move |row| Self { switch_ports: vec![row.clone()], ..part() }),
            )
            .chain(self.settings.iter().map(move |row| Self { settings: vec![row.clone()], ..part() }))
            .chain(self.ranks.iter().map(move |row| Self { ranks: vec![row.clone()], ..part() }))
            .chain(
                self.queues.chunks(ROWS_PER_LINE).map(move |rows| Self { queues: rows.to_vec(), ..part() }),
            )
            .chain(
                self.owners
                    .chunks(REPORTS_PER_LINE)
                    .map(move |rows| Self { owners: rows.to_vec(), ..part() }),
            )
            .chain(
                self.reports
                    .chunks(REPORTS_PER_LINE)
                    .map(move |rows| Self { reports: rows.to_vec(), ..part() }),
            )
            .zip(self.place.part..)
            .map(|(tick, part)| Self { place: Place { part, ..tick.place }, ..tick })
    }

    /// Takes in another of its parts.
    pub fn absorb(&mut self, part: Self) {
        self.has_samples |= part.has_samples;
        self.instance = part.instance.or(self.instance.take());
        self.paths.extend(part.paths);
        self.timings.extend(part.timings);
        self.queues.extend(part.queues);
        self.pauses.extend(part.pauses);
        self.drops.extend(part.drops);
        self.switch_ports.extend(part.switch_ports);
        self.active_ranks.extend(part.active_ranks);
        self.rank_packets.extend(part.rank_packets);
        self.settings.extend(part.settings);
        self.ranks.extend(part.ranks);
        self.owners.extend(part.owners);
        self.reports.extend(part.reports);
    }

    /// Of all its tables.
    pub fn row_count(&self) -> usize {
        let of_frames = self.paths.len() + self.timings.len() + self.pauses.len();
        let of_ranks = self.queues.len() + self.active_ranks.len() + self.ranks.len() + self.owners.len();
        of_frames
            + of_ranks
            + self.drops.len()
            + self.switch_ports.len()
            + self.settings.len()
            + self.reports.len()
    }

    /// Puts all its times on a clock by which it ends at `end`.
    pub fn move_to(&mut self, end: Timestamp) {
        let offset = end.0.wrapping_sub(self.time.0) as i64;
        let shift = |time: &mut Timestamp| time.0 = time.0.saturating_add_signed(offset);
        self.time = end;
        for path in &mut self.paths {
            let silence = path.loss.iter_mut().flat_map(|loss| &mut loss.silence);
            silence.flat_map(|silence| [&mut silence.from, &mut silence.until]).for_each(shift);
            path.requests.iter_mut().for_each(|requests| shift(&mut requests.last));
            path.waits.iter_mut().for_each(|waits| shift(&mut waits.last));
            path.last_packet.iter_mut().chain(&mut path.last_answer).for_each(shift);
        }
        for receives in self.queues.iter_mut().flat_map(|row| &mut row.receives) {
            receives.last.iter_mut().chain([&mut receives.unchanged_since]).for_each(shift);
        }
        for RankRow { first_seen, last_active, closed, .. } in &mut self.ranks {
            last_active.iter_mut().chain(closed).chain([first_seen]).for_each(shift);
        }
        self.owners.iter_mut().for_each(|owner| shift(&mut owner.time));
        for Report { first_seen, last_seen, evidence, .. } in &mut self.reports {
            first_seen.iter_mut().chain(last_seen).for_each(shift);
            if let Evidence::WentSilent { last_answer: Some(time), .. } = evidence {
                shift(time);
            }
        }
    }
}
