//! The analysis of one input, and what is printed of it.

use clap::ValueEnum;

use crate::{
    measure::Options,
    model::{EventType, Moment, Snapshot, finding::Finding, names::Names, tick::RunId},
    session::Engine,
    view::{Naming, json, text},
};

/// Printing costs several times as much as all else, so only one input in so many is printed.
const PRINTED_ONE_IN: u8 = 32;

pub struct Observer {
    pub engine: Engine,
    pub prints: bool,
    pub printed: Vec<u8>,
}

impl Observer {
    /// The input alone decides whether it is printed, so that a failure can be repeated. Tests print all.
    pub fn of(input: &[u8]) -> Self {
        let sum = input.iter().fold(0_u8, |sum, &byte| sum.wrapping_add(byte));
        let options = Options { events: EventType::value_variants().to_vec(), ..Options::default() };
        Self {
            engine: Engine::new(Names::default(), options),
            prints: cfg!(test) || sum.is_multiple_of(PRINTED_ONE_IN),
            printed: Vec::new(),
        }
    }

    /// Returns the summary, if it has been printed.
    pub fn finish(mut self, now: Moment) -> Option<Snapshot> {
        if !self.prints {
            return None;
        }
        let names = Names::default();
        for event in self.engine.measure.events() {
            self.printed.extend(text::events::describe(&event.kind, Naming::new(&names)).text.bytes());
            let is_finding = event.kind.event_type() == EventType::Finding;
            let line = serde_json::to_string(&json::event_line(event, RunId::default(), &names))
                .expect("an event is JSON");
            if is_finding {
                serde_json::from_str::<Finding>(&line).expect("`explain` can read a finding back");
            }
            self.printed.extend(line.bytes());
        }
        let summary = self.engine.summary(now);
        text::summary::write(&mut self.printed, &summary, &[], &names, text::Detail::Brief)
            .expect("memory takes any text");
        assert_printable(&self.printed);
        Some(summary)
    }
}

pub fn assert_printable(output: &[u8]) {
    let printed = str::from_utf8(output).expect("the output is UTF-8");
    assert!(!printed.contains(|character: char| character.is_control() && character != '\n'), "{printed:?}");
}
