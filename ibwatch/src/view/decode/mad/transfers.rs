//! The messages that RMPP carried, each printed whole when its transfer ends.

use std::io::{self, Write};

use ibwatch_common::layout::MadRecord;

use crate::{
    analysis::{
        Event, Moment, What,
        management::{Management, Outcome, Transfer},
    },
    view::{json::write_line, text::time_of_day},
};

const BYTES_PER_LINE: usize = 32;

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
            Outcome::Event(Event { at, what: What::Rmpp(transfer) }) => Some(Ended { at, transfer }),
            _ => None,
        })
    }
}

pub struct Ended {
    at: Moment,
    pub transfer: Box<Transfer>,
}

impl Ended {
    pub fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()> {
        writeln!(out, "  rmpp  {}  {}", time_of_day(self.at), self.transfer)?;
        let lines = self.transfer.data.iter().flat_map(|data| data.0.chunks(BYTES_PER_LINE));
        lines.zip((0..).step_by(BYTES_PER_LINE)).try_for_each(|(bytes, offset): (_, usize)| {
            writeln!(out, "          {offset:06x}  {}", hex::encode(bytes))
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        write_line(out, "rmpp", self.at, &self.transfer)
    }
}
