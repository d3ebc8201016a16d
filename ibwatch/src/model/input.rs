//! What sources hand to the analysis, and what they say of themselves.

use ibwatch_common::layout::{FlowKey, Record, Ring, Totals, Unrecorded};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Clock, Moment, Name, PackedCounters, Span,
    host::Observation,
    other_traffic::{BulkTcp, Commonest},
    points::PointUpdate,
    sflow::{SflowStats, SwitchReport},
    time::IDLE_LIMIT,
};

/// The place of a flow in a replay's table. It spares a look-up by the flow's key, and changes no result.
pub type Slot = u32;

pub enum Input<'a> {
    /// The parser's record of one frame, and the clock that its time is on.
    Record(Record<'a>, &'a Clock, Option<Slot>),
    /// What the parser has counted on a flow since its last counts. A replay knows when those frames
    /// passed; a live source gives the time at which it collected them.
    Counts(&'a FlowKey, &'a PackedCounters, Span, Option<Slot>),
    /// A replay will soon have records in these slots: of requests, and of responses. It changes no result.
    Upcoming([&'a [Slot]; 2]),
    /// The messages that sampling has left out since a flow's latest record. The same may be told several times.
    Unrecorded(&'a FlowKey, Unrecorded),
    /// The headers of an FPDU, whether or not it makes a record. Only a replay has them.
    Fpdu(&'a [u8]),
    Host(Box<Observation>, Moment),
    Points(Box<PointUpdate>),
    Switch(SwitchReport<'a>, Moment),
}

pub type Sink<'a> = &'a mut dyn FnMut(Input<'_>);

/// Tells a source which flows to free. The analysis decides, since only it knows what a flow waits for.
#[derive(Clone, Copy)]
pub struct Expiry<'a> {
    /// A flow that has been idle for less than this stays.
    pub idle: u64,
    /// So does one that the analysis still has.
    pub is_followed: &'a dyn Fn(&FlowKey) -> bool,
}

impl Expiry<'_> {
    /// Where there is no analysis.
    pub const BY_IDLENESS: Self = Self { idle: IDLE_LIMIT, is_followed: &|_| false };
}

/// What the sources know of themselves, since their start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SourceStats {
    pub totals: Totals,
    pub clock_jumps: u64,
    /// Frames that the capture gives no time.
    pub untimed_frames: u64,
    /// In a capture without RDMA.
    pub commonest: Option<Commonest>,
    pub bulk_tcp: Option<BulkTcp>,
    /// Nanoseconds of traffic.
    pub duration: u64,
    /// Records are being sampled just now.
    pub sampling: bool,
    /// They have been at some time.
    pub sampled: bool,
    /// Events that were dropped because nobody read the output.
    pub unprinted: u64,
    /// Records that found the host probe's ring full, if there is one.
    pub host_lost: Option<u64>,
    /// Where sFlow is listened for, or has been read.
    pub sflow: Option<SflowStats>,
    pub extent: Extent,
}

/// How much of the captures has been read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    /// The run was stopped before their end.
    pub is_interrupted: bool,
    /// Of the files as they are stored. It moves in steps, and so may be a little low.
    pub read_bytes: u64,
    /// None for a stream.
    pub total_bytes: Option<u64>,
    /// Files that could not be read, or not to their end.
    pub unread_files: u64,
    /// Files that are cut off, or have an interface that cannot be read.
    pub cut_files: u64,
    /// Frames whose copies came too late to be told from resends.
    pub late_copies: u64,
}

impl Extent {
    pub fn is_file_interrupted(self) -> bool {
        self.is_interrupted && self.total_bytes.is_some()
    }
}

impl SourceStats {
    /// Adds those of a source that has run beside this one.
    pub fn merge(self, other: &Self) -> Self {
        Self {
            totals: self.totals.merge(&other.totals),
            clock_jumps: self.clock_jumps + other.clock_jumps,
            untimed_frames: self.untimed_frames + other.untimed_frames,
            commonest: self.commonest.or(other.commonest),
            bulk_tcp: self.bulk_tcp.or(other.bulk_tcp),
            duration: self.duration.max(other.duration),
            sampling: self.sampling || other.sampling,
            sampled: self.sampled || other.sampled,
            unprinted: self.unprinted + other.unprinted,
            host_lost: self.host_lost.into_iter().chain(other.host_lost).reduce(|one, other| one + other),
            sflow: self.sflow.or(other.sflow),
            // Captures are one source, and run alone.
            extent: other.extent,
        }
    }

    /// By the ring or queue that had no room for them.
    pub fn lost(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let rings = Ring::ALL.map(|ring| (ring.name(), self.totals.lost[ring as usize]));
        rings.into_iter().chain([("output", self.unprinted)]).chain(self.host_lost.map(|lost| ("host", lost)))
    }

    pub fn lost_events(&self) -> u64 {
        self.lost().map(|(_, lost)| lost).sum()
    }
}

/// Where ibwatch stands, which decides what it can see.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vantage {
    #[serde(rename = "vantage")]
    pub kind: VantageKind,
    /// The name of the interface or the file.
    pub interface: String,
    /// The RDMA device behind the interface.
    pub device: Option<String>,
    /// How incoming frames are seen.
    pub hook: Option<Name>,
}

impl Vantage {
    pub fn new(kind: VantageKind, interface: String) -> Self {
        Self { kind, interface, device: None, hook: None }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VantageKind {
    /// An interface whose frames pass the kernel.
    Interface,
    Mirror,
    /// The kernel of a host whose NIC keeps its frames to itself.
    Host,
    Capture,
    Simulated,
    /// The samples and counters of switches.
    Sflow,
}
