//! `--share`, and `explain` over the URLs of instances on loopback.

use std::{
    net::{Ipv4Addr, TcpListener},
    process::Stdio,
};

use ibwatch_common::{
    build::{Connection, Path},
    sim::Fault,
};

use crate::support::{
    instance::{Instance, eventually},
    lab,
    logs::{by_host, explain, ring, verdicts},
    run,
    tape::{SECOND, Tape, connection_of_pair, file_of},
};

/// None unless the status is 200.
fn summary(instance: &Instance) -> Option<String> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    agent.get(format!("http://{}/summary", instance.address)).call().ok()?.body_mut().read_to_string().ok()
}

fn sharing(mut tape: Tape) -> Instance {
    tape.now = tape.frames.last().unwrap().time;
    tape.idle(2 * SECOND).idle(2 * SECOND);
    let mut instance = Instance::start_on(tape, &["--share"], Stdio::null());
    instance.feed();
    instance
}

fn url(instance: &Instance) -> String {
    format!("http://{}", instance.address)
}

#[test]
fn instances_are_asked_long_after_a_hang() {
    let mut tape = ring(4, 60, Some(Fault::Stopped { host: 2, at: 9 * SECOND }));
    tape.idle(1800 * SECOND);
    let instances: Vec<_> = by_host(&tape).into_values().map(sharing).collect();
    let saved = file_of(summary(&instances[3]).unwrap().as_bytes());
    let forms = [url(&instances[0]), instances[1].address.clone(), url(&instances[2]) + "/metrics"];
    let output =
        explain(&["--output", "json", &forms[0], &forms[1], &forms[2], saved.path().to_str().unwrap()]);
    assert_eq!(verdicts(&output.summary()), ["host_stalled 10.0.0.3"]);
    assert!(output.stderr.is_empty(), "{:?}", output.stderr);
}

#[test]
fn what_led_up_to_a_hang_stays_though_other_traffic_goes_on() {
    let tapes = by_host(&ring(4, 60, Some(Fault::Stopped { host: 2, at: 9 * SECOND })));
    let with_busy_peers = |(host, mut tape): (Ipv4Addr, Tape)| {
        let peer = |peer| {
            Connection::new(
                Path::new(host, Ipv4Addr::new(10, 9, host.octets()[3], peer)),
                900 + u32::from(peer),
                900,
            )
        };
        let mut writers: Vec<_> = (1..=16).map(peer).collect();
        tape.now = tape.frames.last().unwrap().time;
        for _ in 0..600 {
            writers
                .iter_mut()
                .fold(&mut tape, |tape, writer| tape.exchange(writer.write(0, 64)))
                .wait(SECOND);
        }
        sharing(tape)
    };
    let instances: Vec<_> = tapes.into_iter().map(with_busy_peers).collect();
    let folder = tempfile::tempdir().unwrap();
    for (number, instance) in instances.iter().enumerate() {
        let shared = summary(instance).unwrap();
        assert!(!shared.contains("T08:01:00"), "the latest ticks must not reach back to the hang");
        std::fs::write(folder.path().join(format!("{number}.json")), shared).unwrap();
    }
    let (status, output) = run(&["explain", "--check", "--output", "json", folder.path().to_str().unwrap()]);
    assert_eq!((status, verdicts(&output.summary())), (3, vec!["host_stalled 10.0.0.3".to_owned()]));
}

#[test]
fn an_instance_that_does_not_answer_is_no_verdict_by_itself() {
    ask_with_one_silent(None, &[]);
}

#[test]
fn an_instance_that_does_not_answer_is_evidence() {
    ask_with_one_silent(Some(Fault::Dead { host: 2, at: 9 * SECOND }), &["host_down 10.0.0.3"]);
}

fn ask_with_one_silent(fault: Option<Fault>, expected: &[&str]) {
    let mut tapes = by_host(&ring(4, 60, fault));
    tapes.remove(&ibwatch_common::sim::address(2));
    let instances: Vec<_> = tapes.into_values().map(sharing).collect();
    // The port stays the test's own, and never answers.
    let (silent, names) = (TcpListener::bind("127.0.0.1:0").unwrap(), file_of(b"10.0.0.3 gpu03 localhost"));
    let address = format!("localhost:{}", silent.local_addr().unwrap().port());
    let urls: Vec<_> = instances.iter().map(url).chain([format!("http://me:secret@{address}")]).collect();
    let args = ["--output", "json", "--names", names.path().to_str().unwrap()];
    let output = explain(&args.into_iter().chain(urls.iter().map(String::as_str)).collect::<Vec<_>>());

    let summary = output.summary();
    assert_eq!(verdicts(&summary), expected);
    assert_eq!(
        [&summary["instances"][3]["state"], &summary["instances"][3]["addresses"][0]],
        ["unreachable", "10.0.0.3"]
    );
    assert!(
        output.stderr[0].contains(&format!("http://{address}: it does not answer")),
        "{:?}",
        output.stderr
    );
    assert!(!format!("{output:?}").contains("secret"));
}

#[test]
fn nothing_is_shared_unasked() {
    let instance = Instance::start();
    assert_eq!(summary(&instance), None);
    let (status, output) = run(&["explain", &url(&instance)]);
    assert!(status == 1 && output.stderr[0].contains("with --share"), "{output:?}");
    assert_eq!(run(&["demo", "--share"]).0, 2);
}

#[test]
fn it_holds_no_key_memory_address_or_private_data() {
    for (capture, kind, secret) in [
        ("atomic-access-error", "access_error", "remote_address"),
        ("iwarp-terminate", "access_error", "rkey"),
        ("mtu-black-hole", "large_packets_lost", "rkey"),
        ("reject-private-data", "connect_rejected", "too many clients"),
        ("iwarp-reject-private-data", "connect_rejected", "too many clients"),
        ("cas-lock-lossy", "packet_loss", "remote_address"),
    ] {
        let tape = Tape::load(&lab(capture));
        assert!(tape.summary()["findings"].to_string().contains(secret), "{capture}");
        let instance = sharing(tape);
        let shared = eventually(kind, || summary(&instance).filter(|shared| shared.contains(kind)));
        for secret in [secret, "rkey", "remote_address", "private", "0x"] {
            assert!(!shared.contains(secret), "{secret} of {capture} is in {shared}");
        }
    }
}

#[test]
fn it_is_bounded_and_keeps_the_latest() {
    let (mut tape, mut writers) = (Tape::new(), (0..200).map(connection_of_pair).collect::<Vec<_>>());
    for _ in 0..80 {
        writers.iter_mut().fold(&mut tape, |tape, writer| tape.exchange(writer.write(0, 64))).wait(SECOND);
    }
    let shared = summary(&sharing(tape)).unwrap();
    assert!((1 << 20..4 << 20).contains(&shared.len()), "{} bytes", shared.len());
    assert!(shared.contains("T08:01:19") && !shared.contains("T08:00:01"));
}
