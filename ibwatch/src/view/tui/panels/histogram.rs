//! A latency distribution, with a bar for each range.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Rect,
    },
    symbols::block,
    text::Line,
    widgets::{Row, Table},
};

use crate::{model::Histogram, units, view::tui::theme};

/// Ways to divide a decade, the finest first. Each step ends a bucket of a [`Histogram`], so the
/// counts are exact.
const LADDERS: [&[u64]; 5] =
    [&[10, 12, 15, 20, 25, 30, 40, 50, 60, 80], &[10, 15, 20, 30, 50, 70], &[10, 20, 50], &[10, 30], &[10]];
const LABEL_WIDTH: u16 = 9;
const COUNT_WIDTH: u16 = 5;

pub fn draw(frame: &mut Frame<'_>, area: Rect, distribution: &Histogram) {
    let bins = bins(distribution, area.height.saturating_sub(1).into());
    let Some(fullest) = bins.iter().map(|&(_, count)| count).max() else {
        return frame.render_widget(Line::styled("No operation has been timed.", theme::FAINT), area);
    };
    let width = area.width.saturating_sub(LABEL_WIDTH + COUNT_WIDTH + 2);
    let row = |label: String, count: String, bar: String| {
        let [label, count] = [label, count].map(|text| Line::from(text).right_aligned());
        Row::new([label, count, Line::styled(bar, theme::ACCENT)])
    };
    let rows = bins.iter().map(|&(bound, count)| {
        let eighths = (count * 8 * u64::from(width)).div_ceil(fullest);
        row(format!("≤ {:>7}", units::duration(bound)), units::number(count as f64), bar(eighths as usize))
    });
    let header = row("LATENCY".to_owned(), "TIMED".to_owned(), String::new()).style(theme::FAINT);
    frame.render_widget(
        Table::new(rows, [Length(LABEL_WIDTH), Length(COUNT_WIDTH), Fill(1)]).header(header),
        area,
    );
}

fn bar(eighths: usize) -> String {
    const ENDS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    block::FULL.repeat(eighths / 8) + ENDS[eighths % 8]
}

/// Upper bounds and counts, on the finest ladder that takes at most `limit` of them.
fn bins(distribution: &Histogram, limit: usize) -> Vec<(u64, u64)> {
    let mut bins = Vec::new();
    for ladder in LADDERS {
        bins = on_ladder(distribution, ladder);
        if bins.len() <= limit {
            break;
        }
    }
    // The slow ones are of most interest, so the fast ones share a bin.
    while bins.len() > limit.max(1) {
        bins[1].1 += bins[0].1;
        bins.remove(0);
    }
    bins
}

fn on_ladder(distribution: &Histogram, ladder: &[u64]) -> Vec<(u64, u64)> {
    let bounds = (0..18).flat_map(|power| ladder.iter().map(move |step| step * 10_u64.pow(power)));
    let buckets: Vec<_> = distribution.buckets().collect();
    let (mut bins, mut rest) = (Vec::new(), buckets.as_slice());
    for bound in bounds.chain([u64::MAX]) {
        let (within, beyond) = rest.split_at(rest.partition_point(|&(upper, _)| upper <= bound));
        if !rest.is_empty() && (!within.is_empty() || !bins.is_empty()) {
            bins.push((bound, within.iter().map(|&(_, count)| count).sum()));
        }
        rest = beyond;
    }
    bins
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ladder_gets_coarser_and_no_sample_is_left_out() {
        let mut distribution = Histogram::default();
        for nanoseconds in [10_000, 10_001, 14_000, 19_000, 45_000] {
            distribution.record(nanoseconds);
        }
        assert_eq!(bins(&distribution, 5), [(10_000, 1), (15_000, 2), (20_000, 1), (30_000, 0), (50_000, 1)]);
        assert_eq!(bins(&distribution, 4), [(10_000, 1), (20_000, 3), (50_000, 1)]);
        assert_eq!(bins(&distribution, 1), [(100_000, 5)]);
    }
}
