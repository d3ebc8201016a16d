//! How long each port has held its link paused, and whose port it is.

use ibwatch_common::{
    layout::{PauseRecord, TransportRecord},
    wire::{Address, Opcode, Psn},
};

use crate::model::{
    Limit, Limits, Moment, Table, fabric::HOST_LIMIT, mac_text, tick::PauseRow, time::IDLE_LIMIT,
};

const PAUSING_LIMIT: usize = 256;
/// A quantum is the time of so many bits (IEEE 802.3, annex 31B).
const QUANTUM_BITS: u64 = 512;
/// In Gb/s. A pause frame does not tell its link's speed, and the faster link is paused for less time.
const SPEEDS: [u64; 8] = [10, 25, 40, 50, 100, 200, 400, 800];
const ASSUMED_SPEED: u64 = 100;

type Mac = [u8; 6];

pub struct Pauses {
    ports: Table<Mac, Port>,
    /// None for a MAC that several addresses send from, as a router's.
    owners: Table<Mac, Option<Address>>,
    /// The first frame of a message: its QP, PSN and time.
    opening: Option<(u32, Psn, u64)>,
    /// The highest rate at which a message has passed, in Gb/s.
    peak_rate: Option<u64>,
}

#[derive(Default)]
struct Port {
    priorities: u8,
    frames: u64,
    /// For each priority, and for the whole link: until when it is paused, and for how long it has been.
    paused: [(u64, u64); 9],
    /// Time is counted up to here.
    counted: u64,
}

impl Port {
    fn count_until(&mut self, now: u64) {
        for (until, total) in &mut self.paused {
            *total += now.min(*until).saturating_sub(self.counted);
        }
        self.counted = self.counted.max(now);
    }
}

impl Pauses {
    pub fn new(limits: &Limits) -> Self {
        Self {
            ports: Table::new(limits.of(Limit::FabricHosts), PAUSING_LIMIT),
            owners: Table::new(limits.of(Limit::FabricHosts), HOST_LIMIT),
            opening: None,
            peak_rate: None,
        }
    }

    fn speed(&self) -> u64 {
        let fits = |rate| SPEEDS.into_iter().find(|&speed| speed + speed / 10 >= rate).unwrap_or(rate);
        self.peak_rate.map_or(ASSUMED_SPEED, fits)
    }

    /// Frames are looked at only while some port pauses.
    #[inline]
    pub fn note_frame(&mut self, record: &TransportRecord, at: Moment) {
        if self.ports.len() != 0 {
            self.learn(record, at.steady);
        }
    }

    fn learn(&mut self, record: &TransportRecord, now: u64) {
        let (key, shape) = (&record.head.key, Opcode(record.opcode).shape());
        let [_, source_mac] = record.macs;
        if let Some(owner) = self.owners.entry(&source_mac, now, || Some(key.source)) {
            *owner = owner.filter(|&owner| owner == key.source);
        }
        if shape.first && !shape.last {
            self.opening = Some((key.id, record.psn, now));
        } else if shape.last
            && !shape.first
            && let Some((_, psn, began)) = self.opening.take_if(|&mut (qp, ..)| qp == key.id)
        {
            // The frames before the last are at least as large as it is.
            let frames = u64::try_from(record.psn.since(psn)).unwrap_or(0);
            let bits = frames * 8 * u64::from(record.payload);
            self.peak_rate = self.peak_rate.max(bits.checked_div(now.saturating_sub(began)));
        }
    }

    pub fn add(&mut self, record: &PauseRecord, at: Moment) {
        let (speed, now) = (self.speed(), at.steady);
        let Some(port) = self.ports.entry(&record.source_mac, now, Port::default) else { return };
        port.count_until(now);
        port.frames += 1;
        // A later frame replaces the time of an earlier one, and zero ends the pause.
        for (class, quanta) in record.quanta() {
            port.paused[class.map_or(8, usize::from)].0 = now + u64::from(quanta) * QUANTUM_BITS / speed;
            port.priorities |= class.filter(|_| quanta != 0).map_or(0, |priority| 1 << priority);
        }
    }

    pub fn take(&mut self, now: Moment) -> Vec<PauseRow> {
        self.ports.expire(now.steady, IDLE_LIMIT);
        self.owners.expire(now.steady, IDLE_LIMIT);
        let mut rows = Vec::new();
        for index in self.ports.oldest_first().collect::<Vec<_>>() {
            let (mac, gigabits_per_second) = (*self.ports.key(index), self.speed());
            let port = &mut self.ports[index];
            port.count_until(now.steady);
            let paused = port.paused.iter_mut().map(|(_, total)| std::mem::take(total));
            let (paused_ns, priorities) = (paused.max().unwrap_or(0), std::mem::take(&mut port.priorities));
            if port.frames != 0 {
                rows.push(PauseRow {
                    mac: mac_text(mac),
                    host: self.owners.get(&mac).copied().flatten().filter(|_| mac != Mac::default()),
                    priorities: (0..8).filter(|priority| priorities >> priority & 1 == 1).collect(),
                    frames: std::mem::take(&mut port.frames),
                    paused_ns,
                    gigabits_per_second,
                });
            }
        }
        rows
    }
}
