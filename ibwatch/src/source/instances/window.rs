//! Turns `--since` and `--until` into a span of time. A time of day, as reports print it, gets its date from the logs.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use crate::model::{
    Timestamp,
    time::{Bound, SECOND},
};

const DAY: u64 = 86_400 * SECOND;
const WHOLE: RangeInclusive<Timestamp> = Timestamp(0)..=Timestamp(u64::MAX);

/// `logged` has the first and the last time of the logs.
pub fn window(
    since: Option<Bound>,
    until: Option<Bound>,
    logged: [Timestamp; 2],
) -> Result<RangeInclusive<Timestamp>> {
    use Bound::{At, TimeOfDay};
    let (start, end) = match (since, until) {
        (Some(TimeOfDay(since)), Some(At(end))) => (latest_by(since, end), Some(At(end))),
        (Some(TimeOfDay(since)), until) => (nearest(since, logged), until),
        (Some(At(start)), until) => (start, until),
        (None, Some(TimeOfDay(until))) => (*WHOLE.start(), Some(At(nearest(until, logged)))),
        (None, until) => (*WHOLE.start(), until),
    };
    let end = match end {
        Some(At(end)) => end,
        Some(TimeOfDay(until)) => latest_by(until, start.after(DAY - 1)),
        None => *WHOLE.end(),
    };
    ensure!(
        start <= end,
        "--since is {}, which is after --until, {}; swap them",
        start.in_milliseconds(),
        end.in_milliseconds()
    );
    Ok(start..=end)
}

fn latest_by(time_of_day: u64, limit: Timestamp) -> Timestamp {
    Timestamp(limit.0.saturating_sub((limit.0 % DAY + DAY - time_of_day) % DAY))
}

/// Its last occurrence in the logs, or else the one nearest to them.
fn nearest(time_of_day: u64, [first, last]: [Timestamp; 2]) -> Timestamp {
    let before = latest_by(time_of_day, last);
    let after = before.after(DAY);
    if first.age_of(before) <= after.age_of(last) { before } else { after }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_gets_the_date_of_the_logs() {
        const HOUR: u64 = DAY / 24;
        // In hours: the logs' span, the times of day, and the window.
        for (logs, [since, until], expected) in [
            ([32, 34], [Some(9), None], [Some(33), None]),
            ([32, 34], [Some(7), Some(11)], [Some(31), Some(35)]),
            ([32, 34], [None, Some(11)], [Some(0), Some(35)]),
            ([46, 50], [Some(23), Some(1)], [Some(47), Some(49)]),
            ([0, 82], [Some(9), Some(11)], [Some(81), Some(83)]),
        ] {
            let [since, until] = [since, until].map(|hour| hour.map(|hour| Bound::TimeOfDay(hour * HOUR)));
            let [start, end] = expected.map(|hour| Timestamp(hour.map_or(u64::MAX, |hour| hour * HOUR)));
            assert_eq!(window(since, until, logs.map(|hour| Timestamp(hour * HOUR))).unwrap(), start..=end);
        }
    }
}
