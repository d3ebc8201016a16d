//! The top of the overview: whether anything is wrong.

use ratatui::text::{Line, Span};

use crate::view::{
    tables::Figures,
    tui::theme,
    verdicts::{Folded, Group},
    wording::{self, Naming},
};

/// The margin and the label before a message.
const INDENT: usize = 11;

/// The verdicts and then the notes, in at most `limit` lines.
pub fn lines(figures: Figures<'_>, width: u16, limit: usize) -> Vec<Line<'static>> {
    let folded = Folded::new(figures.cluster().current_findings());
    let (groups, unlisted) = (folded.groups().collect::<Vec<_>>(), folded.unlisted_cause());
    let limit = limit.saturating_sub(unlisted.iter().len());
    let shown = if groups.len() > limit { limit.saturating_sub(1) } else { groups.len() };
    // Each has one line, and the gravest get those that are spare.
    let (mut spare, width) =
        (limit.saturating_sub(groups.len().max(1)), usize::from(width).saturating_sub(INDENT));
    let unlisted = unlisted.map(|sentence| Line::styled(sentence, theme::TROUBLE));
    let mut lines = Vec::from_iter(unlisted.or_else(|| groups.is_empty().then(|| none(figures))));
    for group in &groups[..shown] {
        let own = wrapped(group, figures.naming, "", width, 1 + spare);
        spare -= own.len().saturating_sub(1);
        lines.extend(own);
    }
    if shown < groups.len() {
        lines.push(Line::styled(format!("and {} more, on page 3", groups.len() - shown), theme::FAINT));
    }
    if !figures.are_totals && folded.verdicts.is_empty() {
        // Someone who comes late must not take a quiet screen for a healthy job.
        let mut past = Folded::new(&figures.snapshot.findings).verdicts;
        past.sort_by_key(|group| std::cmp::Reverse(group.lead.last_seen));
        for group in past.iter().take(spare.min(2)) {
            let when = wording::known(group.lead.last_seen.map(wording::second));
            lines.extend(wrapped(
                group,
                figures.naming,
                &format!("{when} {}: ", group.lead.kind()),
                width,
                1,
            ));
        }
    }
    lines
}

fn none(figures: Figures<'_>) -> Line<'static> {
    let snapshot = figures.snapshot;
    match snapshot.rdma_frames {
        _ if !snapshot.findings.is_empty() => {
            Line::styled("None now. Those that have been resolved are on page 3.", theme::GOOD)
        }
        0 if !snapshot.host.ports.is_empty() => {
            Line::styled("None, as far as the host's kernel can tell.", theme::GOOD)
        }
        0 => Line::styled("None, but no RDMA frame has been seen.", theme::TROUBLE),
        _ => Line::styled("None: nothing looks wrong.", theme::GOOD),
    }
}

fn wrapped(
    group: &Group<'_>,
    naming: Naming<'_>,
    before: &str,
    width: usize,
    limit: usize,
) -> Vec<Line<'static>> {
    let explains = group.explains().map_or(String::new(), |explains| format!(". It explains {explains}"));
    let (finding, message) =
        (group.lead, format!("{before}{}{explains}", wording::message(group.lead, naming)));
    let mut parts = textwrap::wrap(&message, width.saturating_sub(1).max(1));
    if parts.len() > limit {
        parts.truncate(limit);
        parts[limit - 1] += "…";
    }
    let labels = std::iter::once(wording::label(finding)).chain(std::iter::repeat(""));
    let line = |(label, part): (_, std::borrow::Cow<'_, str>)| {
        Line::from(vec![
            Span::styled(format!("{label:<9}"), theme::finding(finding)),
            part.into_owned().into(),
        ])
    };
    labels.zip(parts).map(line).collect()
}
