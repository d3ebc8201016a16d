//! Puts a run's steady time on the follower's clock.
//!
//! The time of an answer places a tick only to within a second, and the order of messages on two machines needs milliseconds. So
//! an instance's wall clock is used wherever it fits: as it is, or with the offset by which others' clocks differ too.

use crate::model::{Duration, Instant, Moment, Timestamp, following::Head, tick::Tick};

/// A latest tick may seem so old, and so far ahead.
const PLAUSIBLE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(1)];
const USUAL_AGE: Duration = Duration::from_millis(500);
/// By how much a tick may be misplaced that goes by the time of its answer.
const DOUBT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct RunClock {
    /// A steady time of the run, and the same moment on the follower's clock.
    anchor: (Duration, Instant),
    /// What is added to the run's wall clock.
    pub offset: i64,
}

impl RunClock {
    /// By an answer that came `at` that moment. The first of the `offsets` that fits is taken.
    pub fn new(head: &Head, at: Moment, offsets: [i64; 3], earlier: Option<Self>) -> Self {
        let (now, steady) = (at.instant(), head.place.steady_ns);
        let with_offset = |offset| {
            let time = Timestamp(head.time.0.saturating_add_signed(offset));
            Self {
                anchor: (steady, at.instant_of(time) + Duration::from_nanos(time.age_of(at.timestamp()))),
                offset,
            }
        };
        let fits =
            |clock: &Self| (now - PLAUSIBLE[0]..=now + PLAUSIBLE[1]).contains(&clock.instant_of(steady));
        // The time of a capture that is piped in stands still while it is quiet.
        let unchanged = earlier.filter(|earlier| earlier.anchor.0 == steady);
        let clock = unchanged.or_else(|| offsets.map(with_offset).into_iter().chain(earlier).find(fits));
        let by_arrival =
            || (now - USUAL_AGE, at.timestamp_of(now - USUAL_AGE).0.wrapping_sub(head.time.0) as i64);
        let (tick, offset) = clock.map_or_else(by_arrival, |clock| (clock.instant_of(steady), clock.offset));
        Self { anchor: (steady, tick), offset }
    }

    pub fn instant_of(self, steady: Duration) -> Instant {
        let (own, common) = self.anchor;
        common + (steady - own) - (own - steady)
    }
}

/// For a tick whose clock differs from that of most others.
pub fn add_doubt(tick: &mut Tick) {
    let of_frames = tick.paths.iter_mut().flat_map(|row| &mut row.waits).map(|waits| &mut waits.step);
    let of_queues =
        tick.queues.iter_mut().flat_map(|row| &mut row.receives).map(|receives| &mut receives.step);
    for step in of_frames.chain(of_queues).flatten() {
        step.slack_ns = step.slack_ns.saturating_add(DOUBT.nanos());
    }
}
