//! The rates of a port whose card refreshes its counters once a second.

use super::*;
use crate::model::{Scope, time::MILLISECOND};

const RATE: u64 = 1_000_000;
/// The poller waits for half a second, and then takes a while to read.
const READING: u64 = 510 * MILLISECOND;

fn bnxt() -> Bench {
    let mut bench = Bench::new(&[]);
    bench.info.refresh_period = Some(SECOND);
    bench.read(&[(C::SentPackets, RATE)]);
    bench
}

/// The rate in each of 100 intervals of so many readings. `count` gives the counter at a steady time.
fn rates(readings: u64, count: impl Fn(u64) -> u64) -> Vec<u64> {
    let mut bench = bnxt();
    let start = bench.now.steady - SECOND;
    let interval = |_| {
        for _ in 0..readings {
            bench.read_after(READING, &[(C::SentPackets, count(bench.now.steady + READING - start))]);
        }
        let host = bench.engine.close_interval(Scope::Changes, bench.now, readings * READING).host;
        host.ports[0].sent_packets_per_second.unwrap().round() as u64
    };
    (0..100).map(interval).collect()
}

#[test]
fn steady_traffic_has_a_steady_rate_whatever_the_interval() {
    for readings in [1, 2, 3, 10] {
        assert_eq!(rates(readings, |time| time / SECOND * RATE)[1..], [RATE; 99], "{readings}");
    }
}

#[test]
fn traffic_that_stops_reads_zero() {
    let rates = rates(2, |time| (time / SECOND).min(10) * RATE);
    assert_eq!((&rates[..9], &rates[10..]), (&[RATE; 9][..], &[0; 90][..]));
}

#[test]
fn a_card_that_refreshes_all_the_time_is_found_out() {
    assert_eq!(rates(2, |time| time / (SECOND / RATE))[1..], [RATE; 99]);
}

#[test]
fn a_few_errors_between_two_refreshes_are_still_few() {
    let mut bench = bnxt();
    for reading in 1..20 {
        let packets = (1 + reading * READING / SECOND) * RATE;
        let errors = reading.saturating_sub(2) * 5;
        bench.read_after(READING, &[(C::SentPackets, packets), (C::SequenceErrors, errors)]);
    }
    assert_eq!((bench.findings(Kind::PacketLoss).len(), bench.verdicts()), (1, vec![]));
}
