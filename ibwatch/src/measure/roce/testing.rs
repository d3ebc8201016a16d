//! Built frames, run through the parser, for the tests beside each part of the transport.

use std::net::Ipv4Addr;

use ibwatch_common::{
    build::{Connection, Path},
    layout::{Record, Settings, TransportRecord},
    parser::{Arrival, Link},
};

use super::Roce;
use crate::{
    measure::flows::{Emissions, Flows},
    model::{Clock, Input, Moment, time::SECOND},
    source::replay::Replay,
};

pub const MICROSECOND: u64 = 1000;
pub const SEQUENCE_NAK: u8 = 0x60;
pub const RNR_NAK: u8 = 0x2c;
pub const ACK: u8 = 0x1f;

/// Its source ports say nothing.
pub fn connection(requester_qp: u32, responder_qp: u32) -> Connection {
    let path = Path::new(Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2));
    let mut connection = Connection::new(path, requester_qp, responder_qp);
    (connection.forward.source_port, connection.backward.source_port) = (50_000, 50_001);
    connection
}

pub struct Wire {
    replay: Replay,
    pub now: u64,
}

impl Wire {
    pub fn new() -> Self {
        Self { replay: Replay::new(Settings::default()), now: SECOND }
    }

    pub fn moment(&self) -> Moment {
        Clock::default().at(self.now)
    }

    /// The records of some frames, each of which takes a microsecond.
    pub fn records(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<(TransportRecord, Moment)> {
        let mut records = Vec::new();
        for frame in frames {
            self.now += MICROSECOND;
            let arrival = Arrival { link: Link::ETHERNET, place: 0, cut: false };
            self.replay.frame(frame.as_slice(), arrival, self.now, Clock::default(), &mut |input| {
                if let Input::Record(Record::Transport(record), clock, _) = input {
                    records.push((*record, clock.of(&record.head)));
                }
            });
        }
        records
    }
}

/// The whole transport, and all that it has emitted.
pub struct Transport {
    pub wire: Wire,
    pub flows: Flows,
    pub roce: Roce,
    pub emitted: Emissions,
}

impl Transport {
    pub fn new() -> Self {
        Self {
            wire: Wire::new(),
            flows: Flows::new(&crate::model::Limits::default(), ibwatch_common::layout::FLOW_SLOTS),
            roce: Roce::default(),
            emitted: Emissions::default(),
        }
    }

    pub fn see(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> &mut Self {
        for (record, at) in self.wire.records(frames) {
            let id = self.flows.touch(&record.head.key, at).unwrap();
            self.roce.record(&mut self.flows, id, &record, at, &mut self.emitted);
        }
        self
    }

    pub fn wait(&mut self, time: u64) -> &mut Self {
        self.wire.now += time;
        self
    }

    pub fn tick(&mut self) -> &mut Self {
        let now = self.wire.moment();
        self.flows.tick(now);
        self.roce.release_held(&mut self.flows, Some(now), &mut self.emitted);
        self.roce.tick(&self.flows, now, false, &mut self.emitted);
        self
    }
}
