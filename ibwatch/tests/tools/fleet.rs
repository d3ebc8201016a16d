//! The files under `deploy/`, against a real Prometheus and systemd's own checks.

use std::{fs, net::Ipv4Addr};

use ibwatch_common::{
    build::{Connection, Handshake, Path, SflowAgent},
    wire::{Psn, sflow::DropReason},
};
use tempfile::TempDir;

use crate::{
    prometheus::{Prometheus, dashboard_queries, deployed, job, plain_job},
    support::{
        following::{mock, respond},
        instance::Instance,
        sflow::agent,
        storage::Queue,
        tape::{MICROSECOND, MILLISECOND, SECOND, Tape, path},
    },
    tool,
};

fn between(requester: u8, responder: u8) -> Connection {
    let [requester, responder] = [requester, responder].map(|host| Ipv4Addr::new(192, 0, 2, host));
    Connection::new(Path::new(requester, responder), 17, 18)
}

/// The instances on hosts 1 and 2. Both see 1 write to 2, and each sees a peer that the other does not.
struct Fleet {
    one: Instance,
    two: Instance,
    connections: [Connection; 3],
    storage: Queue,
    switch: SflowAgent,
}

impl Fleet {
    const ROUND_TRIP: u64 = 300 * MICROSECOND;
    const TURN_AROUND: u64 = 3 * MICROSECOND;

    fn write(&mut self, times: usize) {
        let [shared, of_one, of_two] = &mut self.connections;
        for _ in 0..times {
            let write = shared.write(0, 64);
            self.one.tape.timed(write.clone(), Self::ROUND_TRIP).timed(of_one.write(0, 64), Self::ROUND_TRIP);
            self.two.tape.timed(write, Self::TURN_AROUND).timed(of_two.write(0, 64), Self::ROUND_TRIP);
        }
        self.storage.round(&mut self.one.tape, 2, MILLISECOND);
        // One more, which is refused for want of a buffer before it gets through.
        let (psn, send) = (of_one.psn, of_one.send(8));
        self.one
            .tape
            .send(send.request.clone())
            .send([of_one.acknowledge(psn, 0x21)])
            .wait(MILLISECOND)
            .exchange(send);
        // A switch tells of hosts that neither sees. The first tick after that books it.
        let mut unseen = between(8, 9);
        for frame in [unseen.write(0, 64).request.remove(0), unseen.cnp()] {
            self.switch.sample(1000, [1, 2], &frame, frame.len());
        }
        let frame = unseen.write(0, 64).request.remove(0);
        self.switch.discard(DropReason::NO_BUFFER, [1, 2], &frame, frame.len());
        self.two.tape.export(&mut self.switch).idle(2 * SECOND);
        self.feed();
    }

    fn on_both(&mut self, add: impl Fn(&mut Tape)) {
        add(&mut self.one.tape);
        add(&mut self.two.tape);
        self.feed();
    }

    fn feed(&mut self) {
        self.one.feed();
        self.two.feed();
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_joins_two_instances() {
    const WRITES: &str = r#"ibwatch_operations_total{op="write"}"#;
    const ALERTS: &str = r#"count(ALERTS{alertname="RdmaError", alertstate="firing", kind="connect_rejected", src="192.0.2.1", dst="192.0.2.2"}) or vector(0)"#;
    let connections = [between(1, 2), between(1, 3), between(2, 4)];
    let mut storage = Queue::new(between(1, 5));
    storage.trips = [Fleet::ROUND_TRIP; 2];
    let mut fleet =
        Fleet { one: Instance::start(), two: Instance::start(), connections, storage, switch: agent(1) };
    // It stands in for an instance on an RDMA NIC. The VM tests hold these series against a real one's.
    let offloading = mock(|_, client| respond(&client, include_str!("offloading_host.prom")));
    let jobs = [
        job("ibwatch", &[(&fleet.one, "192.0.2.1"), (&fleet.two, "192.0.2.2")]),
        plain_job("offloading", &[&offloading]),
    ];
    let prometheus = Prometheus::run(&jobs, &[], "1s");

    // Counters sum, and the queries of docs/deployment.md count the shared flow once.
    fleet.write(1);
    prometheus.wait_for(&format!("sum({WRITES})"), 4.0);
    fleet.write(99);
    prometheus.wait_for(&format!("sum({WRITES})"), 400.0);
    prometheus.wait_for(&format!("sum(max by (src, dst, op) ({WRITES}))"), 300.0);
    let beside_requester = r#"and on (instance, src) label_replace(up, "src", "$1", "rdma_address", "(.+)")"#;
    prometheus.wait_for(&format!("sum({WRITES} {beside_requester})"), 300.0);

    // All round trips lie in the bucket from 200 to 500 µs.
    let buckets = "rate(ibwatch_operation_latency_seconds_bucket[5m])";
    for query in [
        format!("histogram_quantile(0.5, sum by (le) ({buckets}))"),
        format!("histogram_quantile(0.01, sum by (le) ({buckets} {beside_requester}))"),
        format!("histogram_quantile(0.99, sum by (le) ({buckets} {beside_requester}))"),
    ] {
        let values = prometheus.values(&query);
        assert!(matches!(values[..], [200e-6..=500e-6]), "{query} is {values:?}");
    }

    prometheus.wait_for(ALERTS, 0.0);
    let handshake = Handshake::new(30, 31, 7471);
    let request = path().roce(&handshake.req().packet(Psn::new(1)));
    let reject = path().reversed().roce(&handshake.rej(8, &[], &[]).packet(Psn::new(1)));
    fleet.on_both(|tape| _ = tape.send([request.clone(), reject.clone()]));
    prometheus.wait_for(ALERTS, 1.0);

    let queries = dashboard_queries(true);
    assert!(queries.len() > 15);
    for query in queries {
        let values = prometheus.values(&query);
        assert!(values.iter().any(|value| value.is_finite()), "{query} is {values:?}");
    }

    // A minute of the capture's time passes.
    fleet.on_both(|tape| (0..5).for_each(|_| _ = tape.wait(19 * SECOND).add(vec![0; 60])));
    prometheus.wait_for("count(fault:ibwatch_verdicts:active{kind=\"connect_rejected\"}) or vector(0)", 0.0);
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_pass_their_cases() {
    tool("promtool", &["check", "config", &deployed("prometheus/prometheus.yml")]);
    tool("promtool", &["test", "rules", &deployed("prometheus/alerts.test.yml")]);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_the_units_valid_and_hardened() {
    for (name, exposure) in
        [("ibwatch.service", "--threshold=35"), ("ibwatch-follower.service", "--threshold=20")]
    {
        // The check wants the program to exist.
        let unit = fs::read_to_string(deployed(&format!("systemd/{name}"))).unwrap();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join(name);
        fs::write(&file, unit.replace("/usr/bin/ibwatch", env!("CARGO_BIN_EXE_ibwatch"))).unwrap();
        let file = file.to_str().unwrap();
        // With this, a setting that systemd would ignore is an error.
        tool("systemd-analyze", &["verify", "--man=no", "--recursive-errors=no", file]);
        tool("systemd-analyze", &["security", "--offline=yes", exposure, file]);
    }
}

#[test]
fn kubernetes_gets_the_same_rules() {
    let rules = |file, start| {
        let text = fs::read_to_string(deployed(file)).unwrap();
        let lines = text.lines().skip_while(|line| line.trim() != "groups:");
        lines.map(|line| line.strip_prefix(start).unwrap_or(line).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(rules("kubernetes/rules.yml", "  "), rules("prometheus/alerts.yml", ""));
}
