//! What captures at several points add: that they were merged, and on which side of them frames were lost.

use ibwatch_common::layout::Counter;

use super::{Detector, Round};
use crate::{
    measure::faults::episodes::Episode,
    model::{
        LossCause, Span,
        finding::{Detection, Evidence, Severity},
        points::LossLocated,
    },
};

#[derive(Default)]
pub struct Points {
    is_told: bool,
}

impl Detector for Points {
    fn tick(&mut self, round: &Round<'_>) -> Vec<Detection> {
        let (context, points) = (round.context, &round.context.totals.points);
        let mut reports: Vec<_> =
            round.episodes.changed().filter_map(|episode| locate(episode, round)).collect();
        if let Some(several) = points.several.as_ref().filter(|_| context.totals.overall.packets() != 0)
            && !std::mem::replace(&mut self.is_told, true)
        {
            let evidence = Evidence::SeveralPoints(several.clone());
            reports.push(Detection::new(evidence, Severity::Note, Span::at(context.now)));
        }
        reports
    }
}

/// Only where the requester has resent: a frame that one capture lacks may have arrived all the same.
fn locate(episode: &Episode, round: &Round<'_>) -> Option<Detection> {
    let total = &episode.total;
    let between =
        round.context.totals.points.passage([episode.hosts.source, episode.hosts.destination])?.clone();
    let before = total.counters[Counter::SKIPPED];
    let evidence = LossLocated {
        requests_lost_before: before,
        requests_lost_beyond: total
            .fault_counts()
            .losses_by(LossCause::RequestLost)
            .saturating_sub(before + between.requests_lost),
        responses_lost_beyond: total
            .fault_counts()
            .losses_by(LossCause::ResponseLost)
            .saturating_sub(between.responses_lost),
        between,
    };
    (total.fault_counts().losses + total.fault_counts().loss_ns != 0).then(|| {
        Detection::between(
            episode.hosts.ends(),
            Evidence::LossLocated(evidence),
            Severity::Note,
            episode.stalled,
        )
        .counting(total.fault_counts().losses.max(1))
    })
}
