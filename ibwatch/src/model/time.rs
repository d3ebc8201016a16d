//! Time as the analysis knows it: handed in by the source, never read from a clock.

use std::{
    borrow::Cow,
    fmt,
    num::NonZeroU64,
    ops::{Add, Div, Mul, Sub},
    time::SystemTime,
};

use ibwatch_common::{layout::Head, wire::tunnel::Erspan3};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// A finding, unless it is of a connection that has failed, resolves when its cause has not been seen for
/// this long: long enough for a scrape every 30 s to catch even a single event.
pub const LAPSE: u64 = 60 * SECOND;
/// What has been idle this long, and waits for nothing, is forgotten. It outlasts the retries of the
/// connection manager, which commonly waits 4.3 s fifteen times.
pub const IDLE_LIMIT: u64 = 120 * SECOND;
/// A flow that waits for an answer is kept this long, and so is the error that it raises.
pub const TROUBLE_LIMIT: u64 = 3600 * SECOND;

/// A length of time. Its arithmetic saturates, since a log may hold any value. In JSON it is nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Duration(u64);

impl Duration {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(nanoseconds)
    }

    pub const fn from_millis(milliseconds: u64) -> Self {
        Self(milliseconds * MILLISECOND)
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * SECOND)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }
}

/// A point on a clock that never jumps. It is kept plus one, so that an `Option` of it is no larger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(NonZeroU64);

impl Instant {
    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanoseconds))
    }

    pub const fn nanos(self) -> u64 {
        self.0.get() - 1
    }
}

impl Default for Instant {
    fn default() -> Self {
        Self::from_nanos(0)
    }
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instant").field(&self.nanos()).finish()
    }
}

macro_rules! saturating {
    ($($left:ident $operator:ident $method:ident $right:ident = $result:ident by $operation:ident;)*) => {$(
        impl $operator<$right> for $left {
            type Output = $result;

            fn $method(self, other: $right) -> $result {
                $result::from_nanos(self.nanos().$operation(other.nanos()))
            }
        }
    )*};
}

saturating! {
    Duration Add add Duration = Duration by saturating_add;
    Duration Sub sub Duration = Duration by saturating_sub;
    Instant Add add Duration = Instant by saturating_add;
    Instant Sub sub Duration = Instant by saturating_sub;
    Instant Sub sub Instant = Duration by saturating_sub;
}

impl Mul<u64> for Duration {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Duration {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor.max(1))
    }
}

/// How a source's steady time relates to the time of day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// Added, wrapping, to steady time it gives nanoseconds since 1970.
    pub offset: u64,
    /// Changes when a capture's clock jumps. No duration is known between two epochs.
    pub epoch: u16,
}

impl Clock {
    pub fn at(self, steady: u64) -> Moment {
        Moment {
            steady,
            wall: steady.wrapping_add(self.offset),
            epoch: self.epoch,
            switch_time: 0,
            switch_clock: SwitchClock::None,
        }
    }

    #[inline]
    pub fn of(self, head: &Head) -> Moment {
        let switch_clock = match head.switch_clock {
            Erspan3::GRANULARITY_100_NS => SwitchClock::HundredNanoseconds,
            Erspan3::GRANULARITY_IEEE_1588 => SwitchClock::Ieee1588,
            _ => SwitchClock::None,
        };
        Moment { switch_time: head.switch_time, switch_clock, ..self.at(head.time) }
    }
}

/// What the time stamp of a switch's mirror counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum SwitchClock {
    #[default]
    None,
    HundredNanoseconds,
    /// The nanoseconds of the second.
    Ieee1588,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// Nanoseconds on a clock that does not jump. All timers run on it.
    pub steady: u64,
    wall: u64,
    switch_time: u32,
    pub epoch: u16,
    switch_clock: SwitchClock,
}

impl Moment {
    pub fn new(instant: Instant, wall: Timestamp) -> Self {
        Self { steady: instant.nanos(), wall: wall.0, ..Self::default() }
    }

    pub fn instant(self) -> Instant {
        Instant::from_nanos(self.steady)
    }

    /// When this moment's clock showed `wall`. No later than now.
    pub fn instant_of(self, wall: Timestamp) -> Instant {
        self.instant() - Duration(self.timestamp().age_of(wall))
    }

    /// An earlier instant on this moment's clock, which may have been set since.
    pub fn timestamp_of(self, earlier: Instant) -> Timestamp {
        Timestamp(self.wall.saturating_sub((self.instant() - earlier).0))
    }

    pub fn span(self, [first, last]: [Instant; 2]) -> Span {
        let [first, last] = [first, last.max(first)].map(|at| Self::new(at, self.timestamp_of(at)));
        Span { first, last }
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp(self.wall)
    }

    #[must_use]
    pub fn after(self, nanoseconds: u64) -> Self {
        Self { steady: self.steady + nanoseconds, wall: self.wall.wrapping_add(nanoseconds), ..self }
    }

    #[must_use]
    pub fn before(self, nanoseconds: u64) -> Self {
        Self {
            steady: self.steady.saturating_sub(nanoseconds),
            wall: self.wall.wrapping_sub(nanoseconds),
            ..self
        }
    }

    /// For timers: how long ago `earlier` was, roughly.
    pub fn age_of(self, earlier: Self) -> u64 {
        self.steady.saturating_sub(earlier.steady)
    }

    /// For latencies: the time since `earlier`, if it can be known. A switch's own time stamps are
    /// better than ours, which include the way from its mirror port.
    #[inline]
    pub fn since(self, earlier: Self) -> Option<u64> {
        let observed = self.steady.checked_sub(earlier.steady).filter(|_| self.epoch == earlier.epoch);
        let ticks = self.switch_time.wrapping_sub(earlier.switch_time);
        let (switched, wrap) = match self.switch_clock {
            clock if clock != earlier.switch_clock => return observed,
            SwitchClock::HundredNanoseconds => (100 * u64::from(ticks), 100 << 32),
            SwitchClock::Ieee1588 => (i64::from(ticks as i32).rem_euclid(SECOND as i64) as u64, SECOND),
            SwitchClock::None => return observed,
        };
        // Two switches' clocks differ by anything, and a slow operation outlasts the wrap.
        let agrees =
            observed.map_or(switched < wrap / 2, |observed| observed.abs_diff(switched) < SECOND / 10);
        if agrees { Some(switched) } else { observed }
    }
}

/// When something was first and last seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub first: Moment,
    pub last: Moment,
}

impl Span {
    pub fn at(moment: Moment) -> Self {
        Self { first: moment, last: moment }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            first: if other.first.steady < self.first.steady { other.first } else { self.first },
            last: if other.last.steady >= self.last.steady { other.last } else { self.last },
        }
    }

    /// Widens a span that may not have begun.
    #[inline]
    pub fn extend(span: &mut Option<Self>, other: Option<Self>) {
        match (span.as_mut(), other) {
            (Some(span), Some(other)) => *span = span.join(other),
            (None, other) => *span = other,
            (Some(_), None) => {}
        }
    }

    /// In order, even if the clock was set back in between.
    pub fn timestamps(self) -> [Timestamp; 2] {
        let [first, last] = [self.first, self.last].map(Moment::timestamp);
        [first.min(last), first.max(last)]
    }
}

/// One end of a span of time, as a user gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    At(Timestamp),
    /// Nanoseconds after midnight in UTC, on a day that is still to be found.
    TimeOfDay(u64),
}

/// A time of day, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn system_time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + std::time::Duration::from_nanos(self.0)
    }

    /// The nanoseconds since `earlier`; 0 if that is later.
    pub fn age_of(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[must_use]
    pub fn after(self, nanoseconds: u64) -> Self {
        Self(self.0.saturating_add(nanoseconds))
    }

    /// RFC 3339, to the millisecond.
    pub fn in_milliseconds(self) -> impl fmt::Display {
        humantime::format_rfc3339_millis(self.system_time())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_nanos(self.system_time()))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).map_err(D::Error::custom)?;
        since_1970.as_nanos().try_into().map(Self).map_err(D::Error::custom)
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}
