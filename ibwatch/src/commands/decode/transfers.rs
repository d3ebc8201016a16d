//! Follows RMPP transfers, to print each message whole.

use ibwatch_common::layout::MadRecord;

use crate::{
    measure::management::{Management, Outcome},
    model::{Event, EventKind, Moment},
    view::decode::Ended,
};

pub struct Transfers {
    management: Management,
    outcomes: Vec<Outcome>,
}

impl Transfers {
    pub fn new() -> Self {
        Self { management: Management::reporting_all_data(), outcomes: Vec::new() }
    }

    pub fn datagram(&mut self, record: &MadRecord, at: Moment) {
        self.management.datagram(record, at, &mut self.outcomes);
    }

    pub fn advance(&mut self, now: Moment) {
        self.management.advance(now, &mut self.outcomes);
    }

    pub fn finish(&mut self, now: Moment) {
        self.management.finish(now, &mut self.outcomes);
    }

    /// Those that have ended since the last call.
    pub fn ended(&mut self) -> impl Iterator<Item = Ended> {
        self.outcomes.drain(..).filter_map(|outcome| match outcome {
            Outcome::Event(Event { at, kind: EventKind::Rmpp(transfer) }) => Some(Ended { at, transfer }),
            _ => None,
        })
    }
}
