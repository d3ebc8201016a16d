//! Scales, their ticks, and the frame of a chart.

use std::ops::Range;

use maud::{Markup, html};

use crate::{
    model::{
        Timestamp,
        time::{MILLISECOND, SECOND},
    },
    units::duration,
    view::wording,
};

pub struct Scale {
    values: Range<f64>,
    is_logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

/// The least of 1, 2 and 5 times a power of ten that is no less than `value`.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * power)
        .find(|&round| round >= value)
        .unwrap_or(10.0 * power)
}

/// A round figure needs no zeros behind its point.
fn plain(label: &str) -> String {
    let (number, unit) = label.split_at(
        label.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(label.len()),
    );
    number.parse().map_or(label.to_owned(), |number: f64| format!("{number}{unit}"))
}

impl Scale {
    pub fn from_zero(largest: f64, label: impl Fn(f64) -> String) -> Self {
        let step = if largest > 0.0 { round_up(largest / 4.0) } else { 1.0 };
        let steps = ((largest / step).ceil() as u32).max(1);
        let ticks =
            (0..=steps).map(|index| f64::from(index) * step).map(|value| (value, plain(&label(value))));
        Self { values: 0.0..f64::from(steps) * step, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// For rows that carry their own names.
    pub fn without_ticks() -> Self {
        Self { values: 0.0..1.0, is_logarithmic: false, ticks: Vec::new() }
    }

    /// Nanoseconds, in whole powers of ten.
    pub fn of_latencies(least: u64, largest: u64) -> Self {
        let low = (least - least / 4).max(1).ilog10();
        let high = (largest.max(1).ilog10() + 1).min(u64::MAX.ilog10());
        let digits: &[u64] = if high <= low + 2 { &[1, 3] } else { &[1] };
        let values = (low..=high)
            .flat_map(|power| digits.iter().map(move |digit| digit.saturating_mul(10_u64.pow(power))));
        let values = values
            .filter(|&value| value <= 10_u64.pow(high))
            .step_by((high.saturating_sub(low) as usize).div_ceil(6).max(1));
        Self {
            values: f64::from(low.min(high - 1))..f64::from(high),
            is_logarithmic: true,
            ticks: values.map(|value| (value as f64, plain(&duration(value)))).collect(),
        }
    }

    /// Nanoseconds since `start`, with ticks at round times of day.
    pub fn of_time([start, end]: [Timestamp; 2]) -> Self {
        const SECONDS: [u64; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600];
        const DAY: u64 = 24 * 3600 * SECOND;
        let length = end.age_of(start).max(1000);
        let least = length / 7;
        let step = match SECONDS.iter().map(|seconds| seconds * SECOND).find(|&step| step >= least) {
            Some(SECOND) => round_up(least as f64) as u64,
            Some(step) => step,
            None => least.div_ceil(DAY) * DAY,
        };
        let first = if step < MILLISECOND { 0 } else { (step - start.0 % step) % step };
        let label = |offset: u64| match step {
            ..MILLISECOND => format!("+{}", duration(offset)),
            MILLISECOND..SECOND => wording::clock(start.after(offset)),
            SECOND..DAY => wording::second(start.after(offset)),
            _ => wording::date(start.after(offset)).split(' ').take(1).collect(),
        };
        let ticks = (first..=length).step_by(step as usize).map(|offset| (offset as f64, label(offset)));
        Self { values: 0.0..length as f64, is_logarithmic: false, ticks: ticks.collect() }
    }

    /// From 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let value = if self.is_logarithmic { value.max(1.0).log10() } else { value };
        ((value - self.values.start) / (self.values.end - self.values.start)).clamp(0.0, 1.0)
    }
}

/// Two scales, and where they lie in the picture.
pub struct Plot<'a> {
    pub x: &'a Scale,
    pub y: &'a Scale,
    pub across: Range<f64>,
    pub down: Range<f64>,
}

pub fn rounded(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}

impl Plot<'_> {
    pub fn x(&self, value: f64) -> f64 {
        rounded(self.across.start + self.x.share(value) * (self.across.end - self.across.start))
    }

    pub fn y(&self, value: f64) -> f64 {
        rounded(self.down.end - self.y.share(value) * (self.down.end - self.down.start))
    }

    /// A bar that stays visible, however small its value.
    pub fn bar(&self, values: Range<f64>, height: f64) -> String {
        let (left, bottom) = (self.x(values.start), self.down.end);
        format!(
            "M{left} {bottom}V{}H{}V{bottom}z",
            self.y(height).min(bottom - 1.0),
            self.x(values.end).max(left + 1.0)
        )
    }

    /// The grid, the labels, and above them the title of the vertical axis.
    pub fn frame(&self, y_title: &str, x_title: Option<&str>) -> Markup {
        let (Range { start: left, end: right }, Range { start: top, end: bottom }) =
            (self.across.clone(), self.down.clone());
        html! {
            text.title x=(left) y=(top - 9.0) { (y_title) }
            @for (value, label) in &self.y.ticks {
                path.grid d=(format!("M{left} {}H{right}", self.y(*value))) {}
                text.end x=(left - 7.0) y=(self.y(*value) + 4.0) { (label) }
            }
            @for (value, label) in &self.x.ticks {
                path.grid d=(format!("M{} {top}V{}", self.x(*value), bottom + 4.0)) {}
                @if x_title.is_some() { text.middle x=(self.x(*value)) y=(bottom + 18.0) { (label) } }
            }
            path.axis d=(format!("M{left} {top}V{bottom}H{right}")) {}
            @if let Some(title) = x_title { text.middle x=(left.midpoint(right)) y=(bottom + 36.0) { (title) } }
        }
    }
}
