//! The metrics server under many peers, and under clients that misbehave.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    process::Stdio,
};

use ibwatch_common::build::{Connection, Path};

use crate::support::{
    instance::{Instance, eventually},
    tape::{SECOND, connection},
    watcher::{Metrics, PATIENCE},
};

fn connect(instance: &Instance, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&instance.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn health(instance: &Instance) -> String {
    std::io::read_to_string(connect(instance, "GET /healthz HTTP/1.0\r\n\r\n")).unwrap()
}

fn series(metrics: &Metrics) -> HashMap<String, f64> {
    let samples =
        metrics.text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

#[test]
#[ignore = "slow"]
fn ten_thousand_peers_make_under_ten_thousand_series_and_none_goes_backwards() {
    const PEERS: u32 = 10_000;
    let peer = |index| {
        Connection::new(
            Path::new(Ipv4Addr::from_bits(0x0a00_0001 + index), Ipv4Addr::new(192, 0, 2, 2)),
            17,
            100 + index,
        )
    };
    let mut peers: Vec<_> = (0..PEERS).map(peer).collect();
    let (mut instance, mut earlier) = (Instance::start(), HashMap::<String, f64>::new());
    for round in 1..=3 {
        // Each round has other peers at its head, and others that have errors.
        peers.rotate_left(3333);
        for (index, peer) in peers.iter_mut().enumerate() {
            let exchanges = [
                peer.send(8),
                peer.write(0, 8),
                peer.read(0, 8),
                peer.fetch_add(0, 1, 0),
                peer.cmp_swap(8, 0, 1, 1),
            ];
            for exchange in exchanges {
                let copies = if index % 10 == 0 { 2 } else { 1 };
                instance
                    .tape
                    .send(std::iter::repeat_n(exchange.request, copies).flatten())
                    .send(exchange.response);
            }
        }
        // Long enough for every flow to expire.
        for _ in 0..8 {
            instance.tape.wait(19 * SECOND).add(vec![0; 60]);
        }
        let metrics = instance.feed();
        let now = series(&metrics);
        assert!(now.len() < 10_000, "{} series", now.len());
        assert_eq!(metrics.sum("ibwatch_operations_total", &[]), Some(f64::from(5 * PEERS * round)));
        for (series, before) in earlier.iter().filter(|(series, _)| !series.contains("_active")) {
            assert!(
                now.get(series).is_some_and(|value| value >= before),
                "{series} went from {before} to {:?}",
                now.get(series)
            );
        }
        earlier = now;
    }
}

#[test]
#[ignore = "slow"]
fn slow_and_many_clients_hold_up_neither_the_capture_nor_a_scrape() {
    let mut instance = Instance::start();
    let requests = ["", "GET /metrics HTTP/1.1\r\nHost: ", "GET /metrics HTTP/1.1\r\n\r\n"];
    let clients: Vec<_> =
        requests.iter().cycle().take(600).map(|request| connect(&instance, request)).collect();
    instance.tape.exchange(connection(17, 18).write(0, 8));
    assert_eq!(instance.feed().sum("ibwatch_operations_total", &[]), Some(1.0));
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", instance.process.0.id())).unwrap().count();
    assert!(descriptors < 160, "{descriptors} descriptors are open");

    // Each is hung up on, by a close or a reset, without having done anything more.
    for mut client in clients {
        let outcome = client.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    }
    let health = health(&instance);
    assert!(health.starts_with("HTTP/1.0 200"), "{health}");
    let dropped: u32 = health.split_whitespace().last().unwrap().parse().unwrap();
    assert!((400..=600).contains(&dropped), "{health}");
}

#[test]
#[ignore = "slow"]
fn a_capture_that_is_stuck_is_not_healthy() {
    // A replay waits for its reader, and nobody reads this one's intervals.
    let mut instance = Instance::start_with(&["--output", "json", "--interval", "1ms"], Stdio::piped());
    let mut connection = connection(17, 18);
    instance.tape.exchange(connection.send(8)).wait(15 * SECOND).exchange(connection.send(8));
    instance.write();
    eventually("/healthz fails", || health(&instance).starts_with("HTTP/1.0 503").then_some(()));
}
