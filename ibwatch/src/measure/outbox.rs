//! Keeps events in order while responses wait to be paired.

use std::collections::VecDeque;

use crate::model::Event;

/// With more events than this waiting, they go out regardless of order.
const WAITING_LIMIT: usize = 65_536;

#[derive(Default)]
pub struct Outbox {
    events: VecDeque<Event>,
    is_disordered: bool,
}

impl Outbox {
    pub fn push(&mut self, event: Event) {
        self.is_disordered |= self.events.back().is_some_and(|last| last.at.steady > event.at.steady);
        self.events.push_back(event);
    }

    /// Gives out the events from before `holding_since`, the time of the oldest response that may yet add one.
    pub fn take(&mut self, holding_since: Option<u64>) -> impl Iterator<Item = Event> {
        if std::mem::take(&mut self.is_disordered) {
            self.events.make_contiguous().sort_by_key(|event| event.at.steady);
        }
        let ready = match holding_since {
            Some(since) if self.events.len() < WAITING_LIMIT => {
                self.events.partition_point(|event| event.at.steady < since)
            }
            _ => self.events.len(),
        };
        self.events.drain(..ready)
    }
}
