//! The verdicts and notes, and for the selected one its evidence and what to try.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};

use super::{details, split};
use crate::{
    model::finding::Finding,
    view::{
        tui::{
            figures::Figures,
            listing::{Column, Item, Listing},
            state::{Scope, State},
            theme,
        },
        verdicts,
        wording::{self, label},
    },
};

const COLUMNS: &[Column] =
    &[Column::name("SINCE"), Column::name("SEVERITY"), Column::name("KIND"), Column::prose("WHAT")];

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let mut groups = verdicts::group(&figures.snapshot.findings);
    verdicts::sort(&mut groups);
    // A filter searches the folded ones too.
    let is_unfolded = state.is_unfolded || !state.filter().is_empty();
    let mut items = Vec::new();
    for group in &groups {
        let folded = Some(group.explained.len()).filter(|&number| number != 0 && !is_unfolded);
        items.push(item(group.lead, "", &folded.map_or(String::new(), |number| format!(" +{number}"))));
        items.extend(group.explained.iter().filter(|_| is_unfolded).map(|finding| item(finding, "└ ", "")));
    }
    let listing = Listing {
        title: "Findings",
        order: "verdicts first",
        columns: COLUMNS,
        items,
        if_empty: "None has been raised.",
    };
    let [top, bottom] = split(area, 12);
    let Some(finding) = listing.draw(frame, top, state.cursor()) else { return };
    state.selected =
        Scope::of(&finding.ends).or(finding.culprits.first().map(|&culprit| Scope([culprit; 2])));

    let words = wording::finding(finding);
    let mut lines = vec![
        Line::from(words.message),
        Line::default(),
        Line::styled(words.hint, theme::ACCENT),
        Line::default(),
    ];
    let explains =
        groups.iter().find(|group| group.lead.id == finding.id).and_then(verdicts::Group::explains);
    lines.extend(
        explains.map(|explains| Line::from(format!("It explains {explains}; a lists or folds them."))),
    );
    lines.push(Line::styled(wording::evidence(&finding.evidence), theme::FAINT));
    let ended = finding
        .last_seen
        .filter(|_| !finding.active)
        .map(|at| format!(", last seen {}", wording::second(at)));
    frame.render_widget(details(&format!("{}{}", finding.kind(), ended.unwrap_or_default()), lines), bottom);
}

fn item<'a>(finding: &'a Finding, before: &str, after: &str) -> Item<&'a Finding> {
    let cells = vec![
        wording::known(finding.first_seen.map(wording::second)).into(),
        Span::styled(label(finding), theme::finding(finding)),
        format!("{before}{}{after}", finding.kind()).into(),
        wording::finding(finding).message.into(),
    ];
    Item::new(finding, finding.id, cells)
}
