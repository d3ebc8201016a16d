//! Time as the analysis knows it: handed in by the source, never read from a clock.

use std::time::{Duration, SystemTime};

use ibwatch_common::{
    layout::{FLOW_SLOTS, Head},
    wire::tunnel::Erspan3,
};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

/// Whatever has been idle this long is forgotten. It outlasts the retries of any common set-up:
/// NCCL waits 4.3 s seven times, and the connection manager as long fifteen times.
pub const IDLE_LIMIT: u64 = 120 * SECOND;

/// The same for a table that holds `flows`. One that is filling up keeps only those in use, since
/// new flows matter more than the resends of old ones.
pub fn idle_limit(flows: usize) -> u64 {
    if flows > FLOW_SLOTS * 5 / 8 { SECOND / 2 } else { IDLE_LIMIT }
}

/// How a source's steady time relates to the time of day.
#[derive(Clone, Copy, Debug, Default)]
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
            switch_clock: 0,
        }
    }

    pub fn of(self, head: &Head) -> Moment {
        Moment { switch_time: head.switch_time, switch_clock: head.switch_clock, ..self.at(head.time) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// Nanoseconds on a clock that does not jump. All timers run on it.
    pub steady: u64,
    wall: u64,
    switch_time: u32,
    pub epoch: u16,
    switch_clock: u8,
}

impl Moment {
    pub fn time_of_day(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.wall)
    }

    /// For timers: how long ago `earlier` was, roughly.
    pub fn age_of(self, earlier: Self) -> u64 {
        self.steady.saturating_sub(earlier.steady)
    }

    /// For latencies: the time since `earlier`, if it can be known. A switch's own time stamps are
    /// better than ours, which include the way from its mirror port.
    pub fn since(self, earlier: Self) -> Option<u64> {
        let observed = self.steady.checked_sub(earlier.steady).filter(|_| self.epoch == earlier.epoch);
        let ticks = self.switch_time.wrapping_sub(earlier.switch_time);
        let (switched, wrap) = match self.switch_clock {
            clock if clock != earlier.switch_clock => return observed,
            Erspan3::GRANULARITY_100_NS => (100 * u64::from(ticks), 100 << 32),
            // The field holds the nanoseconds of the second.
            Erspan3::GRANULARITY_IEEE_1588 => {
                (i64::from(ticks as i32).rem_euclid(SECOND as i64) as u64, SECOND)
            }
            _ => return observed,
        };
        // Two switches' clocks differ by anything, and a slow operation outlasts the wrap.
        let agrees =
            observed.map_or(switched < wrap / 2, |observed| observed.abs_diff(switched) < SECOND / 10);
        if agrees { Some(switched) } else { observed }
    }
}
