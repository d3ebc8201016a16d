//! Latency on the wire against latency as the application times it.

use std::time::Duration;

use crate::{
    applications::Perftest,
    fabric::{CLIENT, Fabric},
    shell::run,
};

const DELAY: Duration = Duration::from_millis(20);
const ATOMICS: usize = 100;
/// The kernel's clock may be this far from the rate by which perftest's cycles are converted.
const CLOCK_ERROR: f64 = 0.01;

/// However busy the machine is, a response leaves netem no sooner than its delay, and passes the probe before
/// perftest sees it. The wall clock jumps meanwhile, and must change nothing.
#[test]
#[ignore = "needs the VM"]
fn each_latency_lies_between_netems_delay_and_perftests_round_trip() {
    let _fabric = Fabric::soft_roce().delay_server(DELAY);
    let mut watcher = CLIENT.watch(&[]);
    let perftest = std::thread::spawn(|| Perftest::atomic_lat("FETCH_AND_ADD", ATOMICS as u64));
    watcher.wait_for("atomic");
    run("date --set=+1hour");
    let round_trips = perftest.join().unwrap().round_trips();
    let output = watcher.stop();

    let duration = |nanos: &serde_json::Value| Duration::from_nanos(nanos.as_u64().unwrap());
    let mut latencies: Vec<_> =
        output.events("atomic").iter().map(|event| duration(&event["latency_ns"])).collect();
    assert_eq!([latencies.len(), round_trips.len()], [ATOMICS, ATOMICS - 1]);
    for (latency, round_trip) in latencies.iter().zip(round_trips) {
        let possible = DELAY..=round_trip.mul_f64(1.0 + CLOCK_ERROR);
        assert!(possible.contains(latency), "ibwatch has {latency:?}; perftest {round_trip:?}");
    }

    // The summary's histogram keeps three digits.
    latencies.sort();
    let summed = &output.summary()["operations"]["fetch_add"]["latency_ns"];
    for (name, exact) in
        [("min", latencies[0]), ("p50", latencies[ATOMICS / 2 - 1]), ("max", latencies[ATOMICS - 1])]
    {
        assert!(
            duration(&summed[name]).abs_diff(exact) <= exact / 500,
            "{name} is {exact:?}, not as in {summed}"
        );
    }
}
