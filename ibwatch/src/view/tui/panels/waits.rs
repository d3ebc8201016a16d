//! A verdict's chain of waits, and each machine's share of its job's waiting over time.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::{Line, Span},
    widgets::Sparkline,
};

use crate::{
    model::{finding::Finding, inventory::Waiting},
    units::duration,
    view::{tables::Figures, tui::theme},
};

/// Of a machine's name, and of its latest share.
const NAME_WIDTH: u16 = 18;
const SHARE_WIDTH: u16 = 6;

pub fn draw(frame: &mut Frame<'_>, area: Rect, finding: &Finding, figures: Figures<'_>) {
    let (waits, naming) = (finding.evidence.waits(), figures.naming);
    let Some(first) = waits.first() else { return };
    let is_its_job = |job: &&Waiting| job.job == finding.attribution.job || job.job.is_none();
    let job = figures.snapshot.waiting.iter().filter(is_its_job).find(|job| job.has_port(first.awaited));
    let panel =
        theme::padded(theme::panel_with("Who waits for whom", "and each machine's share of the waiting"));
    let [top, rest] = Layout::vertical([Length(1), Fill(1)]).areas(panel.inner(area));
    frame.render_widget(panel, area);

    // The culprit comes first, so that a narrow screen cuts off the end of the chain.
    let arrows = waits.iter().flat_map(|wait| {
        [
            Span::styled(format!(" ◂─ {} ── ", duration(wait.waited_ns)), theme::FAINT),
            naming.machine(wait.waiter).into(),
        ]
    });
    let culprit = Span::styled(naming.machine(first.awaited), theme::finding(finding));
    frame.render_widget(std::iter::once(culprit).chain(arrows).collect::<Line<'_>>(), top);
    for (row, (ports, shares)) in rest.rows().zip(job.into_iter().flat_map(|job| &job.machines)) {
        let [name, latest, chart] =
            Layout::horizontal([Length(NAME_WIDTH), Length(SHARE_WIDTH), Fill(1)]).areas(row);
        let style = if ports.contains(&first.awaited) { theme::finding(finding) } else { theme::ACCENT };
        let shown = &shares[shares.len().saturating_sub(chart.width.into())..];
        frame.render_widget(Line::from_iter(ports.first().map(|&port| naming.machine(port))), name);
        frame.render_widget(Line::from_iter(shares.last().map(|share| format!("{share:>3} %"))), latest);
        frame.render_widget(
            Sparkline::default().data(shown.iter().copied().map(u64::from)).max(100).style(style),
            chart,
        );
    }
}
