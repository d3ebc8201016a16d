//! The values of `--since` and `--until`.

use jiff::{
    Span, Zoned,
    civil::{DateTime, Time},
    fmt::{rfc2822, temporal::Pieces},
    tz::{Offset, TimeZone},
};

use crate::model::{Timestamp, time::Bound};

const FORMS: &str = "expected a time such as \"2027-01-15 08:00\" in UTC, 2027-01-15T10:00:00+02:00, 08:00:30 or 10m; write the year first, and a zone as its offset";
/// Beside ISO 8601: an hour of one digit, slashes, and what `date` prints in UTC.
const LAYOUTS: [&str; 6] = [
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M",
    "%a %b %e %H:%M:%S UTC %Y",
    "%a %b %e %I:%M:%S %p UTC %Y",
];

pub fn bound(text: &str) -> Result<Bound, &'static str> {
    bound_at(text, &jiff::Timestamp::now().to_zoned(TimeZone::UTC)).ok_or(FORMS)
}

fn bound_at(text: &str, now: &Zoned) -> Option<Bound> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
    let in_utc = text.strip_suffix("UTC").or(text.strip_suffix("GMT")).unwrap_or(&text).trim_end();
    let clock = |layout| Time::strptime(layout, in_utc.trim_end_matches('Z')).ok();
    if let Some(time) = clock("%H:%M:%S%.f").or_else(|| clock("%H:%M")) {
        return Some(Bound::TimeOfDay(time.duration_since(Time::midnight()).as_nanos() as u64));
    }
    let instant = ago(&text, now)
        .or_else(|| since_1970(&text))
        .or_else(|| dated(in_utc))
        .or_else(|| Some(rfc2822::parse(&text).ok()?.timestamp()))?;
    Some(Bound::At(Timestamp(instant.as_nanosecond().clamp(0, u64::MAX.into()) as u64)))
}

fn ago(text: &str, now: &Zoned) -> Option<jiff::Timestamp> {
    let then = match text {
        "NOW" => now.clone(),
        "TODAY" => now.start_of_day().ok()?,
        "YESTERDAY" => now.yesterday().ok()?.start_of_day().ok()?,
        // As a span, 08:00:00 would be eight hours.
        _ if text.contains(':') => return None,
        _ => {
            now.checked_sub(text.to_lowercase().trim_start_matches("now").parse::<Span>().ok()?.abs()).ok()?
        }
    };
    Some(then.timestamp())
}

/// Seconds as `date +%s` prints them, or milliseconds as in Grafana's URLs.
fn since_1970(text: &str) -> Option<jiff::Timestamp> {
    let number = text.trim_start_matches('@');
    match number.find('.').unwrap_or(number.len()) {
        10 => jiff::Timestamp::from_duration(format!("{number}s").parse().ok()?).ok(),
        13 => jiff::Timestamp::from_millisecond(number.parse().ok()?).ok(),
        _ => None,
    }
}

/// In UTC unless it has an offset. A zone's name alone is refused.
fn dated(text: &str) -> Option<jiff::Timestamp> {
    let joined = text.replace(" +", "+").replace(" -", "-");
    let Ok(pieces) = Pieces::parse(&joined) else {
        let time = LAYOUTS.iter().find_map(|layout| DateTime::strptime(layout, text).ok())?;
        return Offset::UTC.to_timestamp(time).ok();
    };
    let offset =
        pieces.to_numeric_offset().or(pieces.time_zone_annotation().is_none().then_some(Offset::UTC))?;
    offset.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::{MILLISECOND, SECOND};

    /// 2027-01-15 08:00:00 UTC, by `date -u -d @1800000000`.
    const EIGHT: u64 = 1_800_000_000 * SECOND;
    const HOUR: u64 = 3600 * SECOND;

    fn read(text: &str) -> Option<Bound> {
        bound_at(text, &jiff::Timestamp::from_nanosecond(EIGHT.into()).unwrap().to_zoned(TimeZone::UTC))
    }

    #[test]
    fn a_time_is_read_as_people_and_programs_write_it() {
        for (texts, expected) in [
            (
                &[
                    "2027-01-15T08:00:00Z",
                    "2027-01-15t08:00:00.000000000z",
                    " 2027-01-15  08:00:00 UTC",
                    "2027-01-15 08:00 utc",
                    "2027-01-15 8:00",
                    "2027/01/15 08:00:00",
                    "2027-01-15 03:00:00 -0500",
                    "2027-01-15 09:00:00 +0100 UTC",
                    "2027-01-15T09:00+01:00[Europe/Berlin]",
                    "20270115T080000Z",
                    "Fri Jan 15 08:00:00 UTC 2027",
                    "Fri Jan 15 08:00:00 AM UTC 2027",
                    "Fri, 15 Jan 2027 13:30:00 +0530",
                    "@1800000000",
                    "1800000000000",
                    "now",
                ][..],
                EIGHT,
            ),
            (
                &["2027-01-15T10:00:00.123456+02:00", "2027-01-15 08:00:00,123456", "1800000000.123456"],
                EIGHT + 123_456_000,
            ),
            (&["2027-01-15", "20270115", "2027-01-15 UTC", "today", "8h"], EIGHT - 8 * HOUR),
            (&["10m", "-10m", "10 min ago", "10 Minutes", "now-10m", "600 s", "PT10M"], EIGHT - 600 * SECOND),
            (&["1d 2h", "26h"], EIGHT - 26 * HOUR),
            (&["1.50 s"], EIGHT - 1500 * MILLISECOND),
            (&["1960-01-01"], 0),
        ] {
            for text in texts {
                assert_eq!(read(text), Some(Bound::At(Timestamp(expected))), "{text}");
            }
        }
        for text in ["8:00", "08:00:00", "08:00:00.000 UTC", "08:00:00.000000Z"] {
            assert_eq!(read(text), Some(Bound::TimeOfDay(8 * HOUR)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in [
            "",
            "10",
            "01/02/2027",
            "2027-01-15 08:00 CET",
            "2027-01-15T08:00[Asia/Tokyo]",
            "08:00+02:00",
            "25:00:00",
            "2027-02-30",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
