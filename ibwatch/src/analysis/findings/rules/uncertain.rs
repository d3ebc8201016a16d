//! Frames that the step could not tell from resends. These are limits of the monitor, so always notes.

use super::{Rule, Tick};
use crate::{
    analysis::findings::store::{Report, Subject},
    model::{
        Span,
        finding::{Evidence, Severity},
    },
};

#[derive(Default)]
pub struct UncertainCounts {
    reported: [u64; 2],
}

impl Rule for UncertainCounts {
    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let (late, again) = (context.source.totals.uncertain, context.source.totals.possible_copies);
        let causes = [
            (late, Evidence::DeepReordering { frames: late }),
            (
                again,
                Evidence::PossibleCopies {
                    frames: again,
                    unaligned: context.totals.points.unaligned.clone(),
                },
            ),
        ];
        let reported = std::mem::replace(&mut self.reported, [late, again]);
        let risen = causes.into_iter().zip(reported).filter(|((frames, _), before)| frames != before);
        risen
            .map(|((frames, evidence), _)| {
                Report::new(evidence, Severity::Note, Subject::Source, Span::at(context.now)).counting(frames)
            })
            .collect()
    }
}
