//! Two hosts that exchange built datagrams under a virtual clock.

mod connection;
mod mad_counts;
mod reject;
mod rmpp;

use bytemuck::Zeroable;
use ibwatch_common::{
    build::Datagram,
    layout::{FlowKey, MadRecord, Protocol},
    wire::{Address, mad::MAD_SIZE},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{Management, Outcome};
use crate::model::{
    Clock, Event, EventKind, Limit, Limits,
    management::{ConnectionChange, Reject, State, Transfer},
    time::{MILLISECOND, SECOND},
};

/// The client, or the sender of a transfer.
const A: Address = Address::from_ipv4(0xc000_0201);
const B: Address = Address::from_ipv4(0xc000_0202);

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() }
}

struct Wire {
    management: Management,
    limits: Limits,
    outcomes: Vec<Outcome>,
    now: u64,
    snap_length: usize,
}

impl Wire {
    fn new() -> Self {
        let limits = Limits::default();
        Self {
            management: Management::new(&limits),
            limits,
            outcomes: Vec::new(),
            now: 0,
            snap_length: MAD_SIZE,
        }
    }

    /// Each datagram takes a millisecond.
    fn send(&mut self, from: Address, datagram: &Datagram) -> &mut Self {
        self.send_bytes(from, datagram.bytes())
    }

    fn send_bytes(&mut self, source: Address, bytes: [u8; MAD_SIZE]) -> &mut Self {
        let mut record =
            MadRecord { source_qp: 1, captured: self.snap_length as u32, bytes, ..Zeroable::zeroed() };
        let destination = if source == A { B } else { A };
        record.head.key = FlowKey { source, destination, id: 1, protocol: Protocol::RoceV2 as u32 };
        self.now += MILLISECOND;
        self.management.datagram(&record, Clock::default().at(self.now), &mut self.outcomes);
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.now += SECOND;
            self.management.advance(Clock::default().at(self.now), &mut self.outcomes);
        }
        self
    }

    fn finish(&mut self) -> &mut Self {
        self.management.finish(Clock::default().at(self.now), &mut self.outcomes);
        self
    }

    fn events<'a, T>(&'a self, pick: impl Fn(&'a EventKind) -> Option<&'a T>) -> Vec<&'a T> {
        let event = |outcome: &'a Outcome| match outcome {
            Outcome::Event(Event { kind, .. }) => pick(kind),
            _ => None,
        };
        self.outcomes.iter().filter_map(event).collect()
    }

    fn changes(&self) -> Vec<&ConnectionChange> {
        self.events(|what| if let EventKind::Connection(change) = what { Some(&**change) } else { None })
    }

    fn states(&self) -> Vec<State> {
        self.changes().iter().map(|change| change.state).collect()
    }

    fn rejects(&self) -> Vec<&Reject> {
        self.events(|what| if let EventKind::Reject(reject) = what { Some(&**reject) } else { None })
    }

    fn transfers(&self) -> Vec<&Transfer> {
        self.events(|what| if let EventKind::Rmpp(transfer) = what { Some(&**transfer) } else { None })
    }

    fn turned_away(&self, limit: Limit) -> u64 {
        self.limits.of(limit).count()
    }
}

#[track_caller]
fn only<T>(items: Vec<T>) -> T {
    let [item] = items.try_into().unwrap_or_else(|items: Vec<T>| panic!("{} in place of one", items.len()));
    item
}

/// Noise that is steered into few enough connections and transfers for its datagrams to meet.
fn hostile_datagram() -> impl Strategy<Value = [u8; MAD_SIZE]> {
    let word = || prop_oneof![4 => 0..4_u32, 1 => 0..700_u32, 1 => u32::MAX - 1..];
    let cm =
        (0x10..0x19_u8, word(), word(), word()).prop_map(|(attribute, a, b, c)| (7, attribute, [a, b, c]));
    let rmpp = (prop_oneof![8 => Just(1), 2 => Just(2), 1 => 0..6_u32], 0..4_u32, word(), word())
        .prop_map(|(kind, flags, a, b)| (3, 0x35, [1 << 24 | kind << 16 | flags << 9 | 1 << 8, a, b]));
    (prop_oneof![cm, rmpp], any::<bool>(), any::<[u8; MAD_SIZE]>()).prop_map(
        |((class, attribute, words), response, mut bytes)| {
            bytes[..18].fill(0);
            (bytes[1], bytes[3], bytes[17]) = (class, u8::from(response) << 7 | 1, attribute);
            bytes[24..36].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
            bytes
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_datagrams_cause_a_panic_or_control_codes(
        datagrams in vec((hostile_datagram(), any::<bool>(), 0..1000_usize, 0..100_u64), 0..60),
    ) {
        let mut wire = Wire::new();
        for (bytes, forward, snap_length, pause) in datagrams {
            wire.snap_length = snap_length;
            wire.send_bytes(if forward { A } else { B }, bytes).wait(pause.saturating_sub(90));
        }
        wire.finish();
        let lines = wire.changes().into_iter().map(ToString::to_string)
            .chain(wire.rejects().into_iter().map(ToString::to_string))
            .chain(wire.transfers().into_iter().map(ToString::to_string));
        for line in lines {
            prop_assert!(!line.contains(char::is_control), "{line:?}");
        }
    }
}
