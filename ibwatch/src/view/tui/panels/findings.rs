//! Every finding, and for the selected one its evidence and what to try.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{details, split};
use crate::{
    model::finding::Finding,
    view::{
        text::time_of_day,
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        wording::{self, label},
    },
};

const COLUMNS: &[Column] =
    &[Column::name("SINCE"), Column::name("SEVERITY"), Column::name("KIND"), Column::prose("WHAT")];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let mut findings: Vec<_> = figures.snapshot.findings.iter().collect();
    findings.sort_by_key(|finding| !finding.active);
    let listing = Listing {
        title: "Findings",
        order: "gravest first",
        columns: COLUMNS,
        items: findings.into_iter().map(item).collect(),
        if_empty: "None has been raised.",
    };
    let [top, bottom] = split(area, 12);
    let Some(finding) = listing.draw(frame, top, state.cursor()) else { return };
    state.selected = Scope::of(&finding.ends);

    let (words, evidence) =
        (wording::finding(finding), serde_json::to_value(&finding.evidence).unwrap_or_default());
    let evidence =
        evidence["evidence"].as_object().into_iter().flatten().filter(|(_, figure)| !figure.is_null());
    let evidence: Vec<_> = evidence.map(|(name, figure)| format!("{name}={figure}")).collect();
    let lines = vec![
        Line::from(words.message),
        Line::default(),
        Line::styled(words.hint, theme::ACCENT),
        Line::default(),
        Line::styled(evidence.join("  "), theme::FAINT),
    ];
    frame.render_widget(details(finding.kind().into(), lines), bottom);
}

fn item(finding: &Finding) -> Item<&Finding> {
    let cells = vec![
        wording::known(finding.first_seen.map(time_of_day)).split('.').take(1).collect::<String>().into(),
        Span::styled(label(finding), theme::finding(finding)),
        finding.kind().to_string().into(),
        wording::finding(finding).message.into(),
    ];
    Item::new(finding, finding.id, cells)
}
