//! The verdicts and notes, and for the selected one its evidence and what to try.

use ratatui::{Frame, layout::Rect, text::Line};

use super::{details, list, split, waits};
use crate::view::{
    tables::{
        Figures,
        table::{Tone, declare},
    },
    tui::{state::State, theme},
    verdicts::{Folded, Group},
    wording,
};

pub fn draw(frame: &mut Frame<'_>, area: Rect, figures: Figures<'_>, state: &mut State) {
    let folded = Folded::new(&figures.snapshot.findings);
    // A filter searches the folded ones too.
    let is_unfolded = state.is_unfolded || !state.filter().is_empty();
    // Each with how many are folded under it.
    let mut rows = Vec::new();
    for Group { lead, explained } in folded.groups() {
        rows.push((*lead, if is_unfolded { 0 } else { explained.len() }));
        rows.extend(explained.iter().filter(|_| is_unfolded).map(|&finding| (finding, 0)));
    }
    rows.extend(folded.without_cause.iter().map(|&finding| (finding, 0)));
    let table = declare("Findings", "verdicts first", rows.clone())
        .key(|(finding, _)| finding.id)
        .hosts(|(finding, _)| match finding.ends[..] {
            [one, other, ..] => Some([one.address, other.address]),
            [only] => Some([only.address; 2]),
            [] => finding.culprits.first().map(|&culprit| [culprit; 2]),
        })
        .name("SINCE", |(finding, _)| finding.first_seen.map(wording::second))
        .name("SEVERITY", |(finding, _)| Tone::of(finding).on(wording::label(finding)))
        .name("KIND", |(finding, explained)| match explained {
            _ if finding.explained_by.is_some() => format!("└ {}", finding.kind()),
            0 => finding.kind().to_string(),
            _ => format!("{} +{explained}", finding.kind()),
        })
        .prose("WHAT", |(finding, _)| wording::message(finding, figures.naming))
        .finish();
    let has_waits = rows.iter().any(|(finding, _)| !finding.evidence.waits().is_empty());
    let [area, lowest] = split(area, if has_waits { area.height / 3 } else { 0 });
    let [top, bottom] = split(area, 12);
    let Some(index) = list(frame, top, &table, "None has been raised.", state) else { return };

    let finding = rows[index].0;
    waits::draw(frame, lowest, finding, figures);
    let words = wording::finding(finding, figures.naming);
    let mut lines = vec![
        Line::from(words.message),
        Line::default(),
        Line::styled(words.hint, theme::ACCENT),
        Line::default(),
    ];
    let explains = folded.groups().find(|group| group.lead.id == finding.id).and_then(Group::explains);
    lines.extend(
        explains.map(|explains| Line::from(format!("It explains {explains}; a lists or folds them."))),
    );
    lines.push(Line::styled(wording::evidence(&finding.evidence, figures.naming), theme::FAINT));
    let ended = finding
        .last_seen
        .filter(|_| !finding.active)
        .map(|at| format!(", last seen {}", wording::second(at)));
    frame.render_widget(details(&format!("{}{}", finding.kind(), ended.unwrap_or_default()), lines), bottom);
}
