//! Quantities as a person reads them: three significant digits and a unit.

fn three_digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

/// Divides by 1000 for each further unit, until three digits are enough.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut index = 0;
    while value >= 999.5 && index + 1 < units.len() {
        (value, index) = (value / 1000.0, index + 1);
    }
    let number = if index == 0 && value.fract() == 0.0 { format!("{value:.0}") } else { three_digits(value) };
    number + units[index]
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, &[" ns", " µs", " ms", " s"])
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, &[" B", " kB", " MB", " GB", " TB", " PB"])
}

/// Links are rated in bits, so throughput is too.
pub fn bit_rate(bytes_per_second: f64) -> String {
    scaled(8.0 * bytes_per_second, &[" b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s"])
}

/// A rate or a large count, without a unit.
pub fn number(value: f64) -> String {
    scaled(value, &["", "k", "M", "G", "T"])
}

pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    if share > 0.0 && share < 0.01 { "under 0.01 %".to_owned() } else { three_digits(share) + " %" }
}

/// "1 frame", "2 frames".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn per_second(count: u64, nanoseconds: u64) -> f64 {
    if nanoseconds == 0 { 0.0 } else { count as f64 * 1e9 / nanoseconds as f64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_digits_and_a_unit() {
        assert_eq!(
            [0, 999, 1500, 999_600, 655_360_000].map(duration),
            ["0 ns", "999 ns", "1.50 µs", "1.00 ms", "655 ms"]
        );
        assert_eq!(bit_rate(12.5e9), "100 Gb/s");
        assert_eq!([0.5, 12.0, 12_345.0].map(number), ["0.50", "12", "12.3k"]);
        assert_eq!(percent(437, 597), "73.2 %");
    }
}
