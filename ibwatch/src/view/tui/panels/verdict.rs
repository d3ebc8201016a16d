//! The top of the overview: whether anything is wrong.

use ratatui::text::{Line, Span};

use crate::{
    model::finding::Finding,
    view::{
        tui::{figures::Figures, theme},
        wording,
    },
};

/// The margin and the label before a message.
const INDENT: usize = 11;

/// The gravest findings, in at most `limit` lines.
pub fn lines(figures: Figures<'_>, width: u16, limit: usize) -> Vec<Line<'static>> {
    let (snapshot, mut findings) = (figures.snapshot, figures.findings().collect::<Vec<_>>());
    findings.sort_by_key(|finding| !finding.active);
    if findings.is_empty() {
        return vec![match snapshot.rdma_frames {
            _ if !snapshot.findings.is_empty() => {
                Line::styled("None now. Those that have been resolved are on page 3.", theme::GOOD)
            }
            0 if !snapshot.host.ports.is_empty() => {
                Line::styled("None, as far as the host's kernel can tell.", theme::GOOD)
            }
            0 => Line::styled("None, but no RDMA frame has been seen.", theme::TROUBLE),
            _ => Line::styled("None: nothing looks wrong.", theme::GOOD),
        }];
    }
    let shown = if findings.len() > limit { limit.saturating_sub(1) } else { findings.len() };
    // Each has one line, and the gravest get those that are spare.
    let mut spare = limit.saturating_sub(findings.len());
    let mut lines = Vec::new();
    for finding in &findings[..shown] {
        let own = wrapped(finding, usize::from(width).saturating_sub(INDENT), 1 + spare);
        spare -= own.len().saturating_sub(1);
        lines.extend(own);
    }
    if shown < findings.len() {
        lines.push(Line::styled(format!("and {} more, on page 3", findings.len() - shown), theme::FAINT));
    }
    lines
}

fn wrapped(finding: &Finding, width: usize, limit: usize) -> Vec<Line<'static>> {
    let message = wording::finding(finding).message;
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
