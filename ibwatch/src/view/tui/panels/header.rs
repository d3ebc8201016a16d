//! The two lines above every page: the vantage point, how complete the figures are, and the tabs.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::{Line, Span},
};

use crate::{
    model::{Limit, Snapshot, Vantage},
    units,
    view::{
        text::time_of_day,
        tui::{feed::Feed, page::Page, state::State, theme},
    },
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, feed: &Feed, state: &State) {
    let [first, second] = Layout::vertical([Length(1); 2]).areas(area);
    let completeness = feed.snapshot.as_deref().map(|snapshot| completeness(snapshot, feed.has_ended));
    both_ends(frame, first, vantages(&feed.vantages), completeness.unwrap_or_default());
    let time = time(feed, state);
    let room = usize::from(area.width).saturating_sub(time.width() + 1);
    both_ends(frame, second, tabs(state, room), time.into());
}

/// The right one has the first claim to the room.
fn both_ends(frame: &mut Frame<'_>, area: Rect, left: Line<'_>, right: Line<'_>) {
    let areas = Layout::horizontal([Fill(1), Length(right.width() as u16)]).spacing(1).split(area);
    frame.render_widget(left, areas[0]);
    frame.render_widget(right, areas[1]);
}

fn vantages(vantages: &[Vantage]) -> Line<'_> {
    let mut line = Line::from(Span::styled("ibwatch", theme::STRONG));
    for Vantage { kind, interface, device, hook } in vantages {
        line.push_span(Span::styled(format!("  {kind} "), theme::ACCENT));
        // Of a file's path, only its name.
        line.push_span(interface.rsplit('/').next().unwrap_or_default());
        let how: Vec<_> = [device.as_deref(), hook.as_deref()].into_iter().flatten().collect();
        if !how.is_empty() {
            line.push_span(Span::styled(format!(" ({})", how.join(", ")), theme::FAINT));
        }
    }
    line
}

fn completeness(snapshot: &Snapshot, has_ended: bool) -> Line<'static> {
    let (source, totals) = (&snapshot.source, &snapshot.source.totals);
    let sampling = match (source.sampling && !has_ended, source.sampled) {
        _ if snapshot.switches.estimated_frames != 0 => Span::styled("ESTIMATED", theme::TROUBLE),
        (true, _) => Span::styled("SAMPLING", theme::TROUBLE),
        (false, true) => Span::styled("was sampled", theme::TROUBLE),
        (false, false) => Span::styled("not sampled", theme::FAINT),
    };
    let lost = match source.lost_events() + snapshot.overflow[Limit::PendingOperations] {
        0 => Span::styled(", nothing lost", theme::FAINT),
        lost => Span::styled(format!(", {} LOST", units::number(lost as f64)), theme::TROUBLE),
    };
    let unanalysed = totals.malformed
        + totals.cut
        + totals.unknown_opcodes
        + totals.unframed
        + totals.contended
        + snapshot.overflow[Limit::Flows];
    let unanalysed = (unanalysed != 0).then(|| {
        Span::styled(format!(", {} not analysed", units::number(unanalysed as f64)), theme::TROUBLE)
    });
    [sampling, lost].into_iter().chain(unanalysed).collect()
}

/// The labels of the other pages get shorter until all fit.
fn tabs(state: &State, room: usize) -> Line<'static> {
    let tab = |page: Page, gap: &str, letters: usize| {
        let key = Page::NUMBERED.iter().position(|&numbered| numbered == page).map_or(0, |place| place + 1);
        if page == state.page {
            Span::styled(format!(" {key}{gap}{}{gap}", page.label()), theme::ACCENT.patch(theme::SELECTED))
        } else {
            Span::raw(format!(" {key}{gap}{:.letters$}{gap}", page.label()))
        }
    };
    let line = |(gap, letters)| state.tabs.iter().map(|&page| tab(page, gap, letters)).collect::<Line<'_>>();
    let forms = [(" ", 12), ("", 12), ("", 8), ("", 4)];
    forms.into_iter().map(line).find(|line| line.width() <= room).unwrap_or_else(|| line(("", 2)))
}

fn time(feed: &Feed, state: &State) -> Span<'static> {
    let time = feed.snapshot.as_ref().map(|snapshot| time_of_day(snapshot.at)).unwrap_or_default();
    match time.split_once('.') {
        _ if state.is_frozen => Span::styled(" FROZEN ", theme::TROUBLE.patch(theme::SELECTED)),
        Some(_) if feed.has_ended => Span::styled("ended: totals", theme::ACCENT),
        Some((seconds, _)) => Span::styled(format!("{seconds} UTC"), theme::FAINT),
        None => Span::default(),
    }
}
