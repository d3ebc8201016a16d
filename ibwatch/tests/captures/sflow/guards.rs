//! sFlow is unauthenticated: who is heard, and what a flood or a lie can do.

use std::net::{Ipv4Addr, UdpSocket};

use ibwatch_common::{
    build::SflowAgent,
    wire::sflow::{DropReason, InterfaceCounters, PortCounters},
};
use serde_json::json;

use super::{number, rows};
use crate::support::{
    Random,
    answers::assert_has,
    instance::{Instance, eventually},
    run,
    sflow::{agent, wrapped},
    tape::{SECOND, Tape, connection, connection_of_pair},
    watcher::Watcher,
};

fn one_write(agent: &mut SflowAgent) -> Vec<u8> {
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    agent.sample(100, [1, 2], &frame, frame.len());
    agent.datagram(0)
}

#[test]
fn a_socket_hears_only_the_agents_that_are_allowed() {
    let mut watcher = Watcher::spawn(
        &[],
        &["--output", "json", "--sflow", "127.0.0.1:0", "--sflow-agents", "127.0.0.1,172.16.1.0/30"],
    );
    let line = watcher.wait_until_watching();
    let address = line.rsplit(' ').next().unwrap();
    let [allowed, other] = ["127.0.0.1:0", "127.0.0.2:0"].map(|own| UdpSocket::bind(own).unwrap());
    for (socket, datagram) in [
        (&other, one_write(&mut agent(2))),
        (&allowed, one_write(&mut agent(9))),
        (&allowed, b"not sFlow".to_vec()),
        (&allowed, one_write(&mut agent(1))),
    ] {
        socket.send_to(&datagram, address).unwrap();
    }
    while watcher.wait_for("interval")["packets"] == 0 {}
    let output = watcher.stop();
    let expected = json!({
        "packets": 100, "estimated": true, "sources": [{ "vantage": "sflow", "interface": address, "device": null, "hook": null }],
        "sflow": { "datagrams": 1, "refused": 2, "malformed": 1 },
    });
    assert_has(&output.summary(), &expected, "the summary");
    assert_eq!(
        output.stderr.iter().filter(|line| line.contains("--sflow-agents")).count(),
        1,
        "{:?}",
        output.stderr
    );
}

#[test]
fn it_listens_on_loopback_unless_told_otherwise() {
    let help = run(&["--help"]).1.stdout.join(" ");
    assert!(help.contains("127.0.0.1:6343]"), "{help}");
    let (status, output) = run(&["--sflow", "0", "--duration", "0.1"]);
    assert!(status == 0 && output.stderr[0].starts_with("watching sFlow on 127.0.0.1:"), "{output:?}");
    assert!(output.stderr[1].contains("no datagram has come"), "{output:?}");
}

#[test]
fn a_port_that_is_taken_is_an_error_with_a_remedy() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (status, output) = run(&["--sflow", &taken.local_addr().unwrap().to_string()]);
    assert!(status == 1 && output.stderr[0].contains("choose another with --sflow"), "{output:?}");
}

#[test]
fn a_capture_with_a_snap_length_says_so() {
    let mut tape = Tape::new();
    tape.add(wrapped(&one_write(&mut agent(1)))).frames[0].bytes.truncate(128);
    let output = tape.read(&[]);
    assert_has(&output.summary(), &json!({ "sflow": { "cut": 1, "malformed": 0 } }), "the summary");
    assert!(output.stderr[0].contains("no snap length"), "{:?}", output.stderr);
}

#[test]
fn samples_that_are_too_short_say_so() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    agent.sample(1, [1, 2], &frame[..64], frame.len());
    let output = tape.export(&mut agent).read(&[]);
    assert!(output.stderr[0].contains("raise their sFlow header size"), "{:?}", output.stderr);
}

#[test]
fn a_flood_is_counted_and_leaves_memory_bounded() {
    const SAMPLES: u32 = 150_000;
    let (mut tape, mut random, mut one) = (Tape::new(), Random(1), agent(1));
    for index in 0..SAMPLES {
        let frame = connection_of_pair(index).write(0, 64).request.remove(0);
        one.sample(10, [2 * index + 1, 2 * index + 2], &frame, frame.len());
        if index % 10 == 9 {
            one.discard(DropReason(1000 + index), [index, 0], &frame, frame.len());
            tape.export(&mut one).wait(SECOND / 2000);
        }
    }
    for index in 0..10_000 {
        tape.export(&mut SflowAgent::new(Ipv4Addr::from_bits(0x0b00_0000 + index)));
        tape.add(wrapped(&(0..random.below(200)).map(|_| random.next() as u8).collect::<Vec<_>>()));
    }
    let file = tape.file();
    let args = ["--read", file.path().to_str().unwrap(), "--output", "json", "--interval", "1h"];
    let (status, output) = Watcher::spawn(&["prlimit", &format!("--data={}", 320 << 20)], &args).wait();
    assert!(status.success(), "{:?}", output.stderr);
    let summary = output.summary();
    assert_has(
        &summary,
        &json!({ "sflow": { "agents": 4096, "malformed": 10_000, "samples": SAMPLES } }),
        "the summary",
    );
    for table in ["sflow_sources", "switch_ports", "sampled_flows", "switch_drops", "peers"] {
        assert!(number(&summary["turned_away"][table]) > 0, "{table}");
    }
    assert_eq!(rows(&summary["switch_ports"]).len(), 32_768);
}

#[test]
fn series_are_bounded_and_names_are_only_text() {
    let (mut instance, mut agent) =
        (Instance::start_with(&["--metric-pairs", "2"], std::process::Stdio::null()), agent(1));
    let frame = connection(17, 18).write(0, 64).request.remove(0);
    for index in 1..=500 {
        let interface = Some(InterfaceCounters { index, ..InterfaceCounters::default() });
        agent.counters(
            index,
            &PortCounters {
                interface,
                name: Some(&[b"\x1b[2J\"\n", &index.to_be_bytes()[..]].concat()),
                ..PortCounters::default()
            },
        );
        agent.sample(10, [index, 0], &frame, frame.len());
        instance.tape.export(&mut agent);
    }
    let text = run(&["--read", instance.tape.file().path().to_str().unwrap()]).1.stdout.concat();
    assert!(text.contains("[2J") && !text.contains(char::is_control), "{text:?}");
    instance.tape.idle(2 * SECOND);
    let metrics = eventually("the tick has come", || {
        Some(instance.feed())
            .filter(|metrics| metrics.sum("ibwatch_estimated_packets_total", &[]) == Some(5000.0))
    });
    assert_eq!(metrics.sum("ibwatch_switch_port_rdma_bytes_total", &[]), Some(5000.0 * frame.len() as f64));
    assert_eq!(metrics.text.lines().filter(|line| line.starts_with("ibwatch_switch_port_")).count(), 21);
    assert_eq!(metrics.sum("ibwatch_packets_total", &[]), None);
}
