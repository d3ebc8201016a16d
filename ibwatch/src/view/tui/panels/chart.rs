//! The total rate over time.

use ibwatch_common::layout::Counter;
use ratatui::{
    Frame,
    layout::Rect,
    text::Line,
    widgets::{Paragraph, Sparkline, SparklineBar, Wrap},
};

use crate::{
    units::{self, per_second},
    view::{
        tables::Figures,
        tui::{
            feed::{Feed, port_rate},
            history::{Point, SPAN},
            theme,
        },
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, feed: &Feed, figures: Figures<'_>) {
    let panel = theme::padded(theme::panel(&title(figures)));
    let inner = panel.inner(area);
    frame.render_widget(panel, area);

    if let Some(advice) = excuse(feed, figures) {
        return frame
            .render_widget(Paragraph::new(advice).style(theme::FAINT).wrap(Wrap { trim: true }), inner);
    }
    let history: Vec<_> = feed.history.points.iter().copied().collect();
    let width = usize::from(inner.width);
    let shown = if feed.has_ended { &history } else { recent(&history, width) };
    let columns = if feed.has_ended || shown.len() > width { fitted(shown, width) } else { shown.to_vec() };
    let rate = |point: &Point| per_second(point.bytes, point.elapsed);
    let peak = columns.iter().map(rate).fold(0.0, f64::max);
    let span = units::duration(shown.iter().map(|point| point.elapsed).sum());
    frame.render_widget(
        Line::styled(format!("peak {} in {span}", units::bit_rate(peak)), theme::FAINT),
        inner,
    );

    let bars = columns.iter().map(|point| {
        let style = if point.is_troubled { theme::TROUBLE } else { theme::ACCENT };
        SparklineBar::from(rate(point) as u64).style(style)
    });
    // The present is at the right edge.
    let area = Rect {
        x: inner.right() - columns.len() as u16,
        y: inner.y + 1,
        width: columns.len() as u16,
        height: inner.height.saturating_sub(1),
    };
    frame.render_widget(Sparkline::default().data(bars), area.intersection(inner));
}

/// Those of the last quarter of an hour, or as many as there are columns.
fn recent(points: &[Point], width: usize) -> &[Point] {
    let ages = points.iter().rev().scan(0, |age, point| Some(std::mem::replace(age, *age + point.elapsed)));
    &points[points.len().saturating_sub(ages.take_while(|&age| age < SPAN).count().max(width))..]
}

/// Why there is no chart.
fn excuse(feed: &Feed, figures: Figures<'_>) -> Option<&'static str> {
    if figures.is_from_ports() && port_rate(figures.snapshot).is_none() {
        return Some("These ports count no bytes.");
    }
    (feed.has_ended && feed.history.points.len() < 2)
        .then_some("It all fits in one interval. A shorter --interval draws a chart.")
}

fn title(figures: Figures<'_>) -> String {
    if figures.is_from_ports() {
        let ports = figures.snapshot.host.ports.iter();
        let packets = ports.flat_map(|port| [port.sent_packets_per_second, port.received_packets_per_second]);
        let packets =
            packets.flatten().reduce(|sum, rate| sum + rate).map(|rate| units::number(rate) + " packets/s");
        let known: Vec<_> =
            port_rate(figures.snapshot).map(units::bit_rate).into_iter().chain(packets).collect();
        return format!("Traffic at the ports {}", known.join(", "));
    }
    let overall = &figures.snapshot.overall;
    let packets = figures.count(overall.counters[Counter::PACKETS]);
    let packets =
        packets.strip_suffix("/s").map_or(format!("{packets} packets"), |rate| format!("{rate} packets/s"));
    format!("Traffic {}, {packets}", figures.bytes(overall.counters[Counter::BYTES]))
}

/// Merges or repeats the points so that they fill `width`.
fn fitted(points: &[Point], width: usize) -> Vec<Point> {
    let column = |column: usize| {
        let [start, end] = [column, column + 1].map(|edge| edge * points.len() / width);
        points.iter().take(end.max(start + 1)).skip(start).fold(Point::default(), Point::join)
    };
    (0..width).map(column).collect()
}
