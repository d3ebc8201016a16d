//! Requests that the step could not tell from resends. A limit of the monitor, so always a note.

use super::{Rule, Tick};
use crate::{
    analysis::findings::store::{Report, Subject},
    model::{
        Span,
        finding::{Evidence, Severity},
    },
};

#[derive(Default)]
pub struct DeepReordering {
    reported: u64,
}

impl Rule for DeepReordering {
    fn tick(&mut self, &Tick { context, .. }: &Tick<'_>) -> Vec<Report> {
        let frames = context.source.totals.uncertain;
        if frames == std::mem::replace(&mut self.reported, frames) {
            return Vec::new();
        }
        let evidence = Evidence::DeepReordering { frames };
        vec![Report::new(evidence, Severity::Note, Subject::Source, Span::at(context.now)).counting(frames)]
    }
}
