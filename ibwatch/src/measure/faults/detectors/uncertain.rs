//! Frames that the parser could not tell from resends. These are limits of the monitor, so always notes.

use super::{Detector, Round};
use crate::model::{
    Span,
    finding::{Detection, Evidence, Severity},
};

#[derive(Default)]
pub struct UncertainCounts {
    reported: [Option<u64>; 2],
}

impl Detector for UncertainCounts {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let (totals, unaligned) = (&context.source.totals, &context.totals.points.unaligned);
        let late = Some(totals.uncertain).filter(|&frames| frames != 0);
        let again = Some(totals.possible_copies).filter(|&frames| frames != 0 || unaligned.is_some());
        let [was_late, was_again] = std::mem::replace(&mut self.reported, [late, again]);
        let note = |evidence, frames: u64| {
            Detection::new(evidence, Severity::Note, Span::at(context.now)).counting(frames.max(1))
        };
        let late =
            late.filter(|_| late != was_late).map(|frames| note(Evidence::DeepReordering { frames }, frames));
        let again = again
            .filter(|_| again != was_again)
            .map(|frames| note(Evidence::PossibleCopies { frames, unaligned: unaligned.clone() }, frames));
        late.into_iter().chain(again).collect()
    }
}
