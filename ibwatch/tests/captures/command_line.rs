//! Flags, text output and the demo.

use std::{io::Read, process::Command, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    findings, lab,
    logs::verdicts,
    read, run,
    tape::{Tape, connection},
    watcher::Watcher,
};

#[test]
fn bad_usage_exits_with_2() {
    for args in [
        &["--mirror"][..],
        &["-r", "x", "--inspect"],
        &["-r", "x", "-i", "y"],
        &["-r", "x", "--peer", "nobody"],
        &["-r", "x", "--interval", "0s"],
        &["-r", "x", "--mute", "gossip"],
        &["-r", "x", "--mirror"],
    ] {
        assert_eq!(run(args).0, 2, "{args:?}");
    }
}

#[test]
fn a_port_in_use_and_a_missing_interface_are_explained() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for (args, words) in [
        (&["demo", "--listen", &address][..], [address.as_str(), "--listen"]),
        (&["--iface", "no-such-if0"], ["no-such-if0", "ip link"]),
    ] {
        let (status, output) = run(args);
        assert_eq!((status, output.stderr.len()), (1, 1), "{:?}", output.stderr);
        assert!(words.iter().all(|word| output.stderr[0].contains(word)), "{:?}", output.stderr);
    }
}

#[test]
fn the_peer_filter_keeps_both_directions() {
    for (peer, frames) in [("192.0.2.2", 280), ("192.0.2.0/24", 280), ("192.0.2.3", 0), ("2001:db8::/32", 0)]
    {
        let summary = read(&lab("mixed"), &["--peer", peer]).summary();
        assert_eq!((&summary["frames"], &summary["rdma_frames"]), (&280.into(), &frames.into()), "{peer}");
    }
}

#[test]
fn events_are_chosen_by_type() {
    let output = read(&lab("atomic-access-error"), &["--events", "nak,atomic"]);
    assert_eq!((output.events("nak").len(), output.events("finding").len()), (1, 0));
    assert_eq!(findings(&output.summary()), ["access_error:error"]);
}

#[test]
fn the_duration_of_a_capture_is_in_its_own_time() {
    // The first two tries, and their NAKs, lie within a second.
    assert_eq!(read(&lab("rnr-stall"), &["--duration", "1s"]).summary()["frames"], 4);
}

#[test]
fn text_has_the_notable_events_and_the_summary() {
    let (_, output) = run(&["--read", lab("cas-lock").to_str().unwrap()]);
    let has = |words: &[&str]| {
        output
            .stdout
            .iter()
            .any(|line| words.iter().all(|word| line.split_whitespace().any(|found| found == *word)))
    };
    assert!(
        has(&["cmp_swap", "597", "4.78", "kB"]) && has(&["WARNING", "atomic_contention"]),
        "{:#?}",
        output.stdout
    );
    assert!(!has(&["atomic", "swapped,"]), "atomics are printed only on request");
}

#[test]
fn flags_are_taken_as_people_type_them() {
    let capture = lab("cas-lock-lossy");
    let output = |flags: &str| {
        run(&[vec!["--read", capture.to_str().unwrap()], flags.split(' ').collect()].concat()).1.stdout
    };
    let exact = output(
        "--output json --mute packet_loss --events nak,finding --peer 192.0.2.1 --peer 192.0.2.9 --sample-above 0",
    );
    assert!(exact.len() > 1 && !exact.concat().contains("packet_loss"));
    assert_eq!(
        output(
            "--Output=JSON --MUTE Packet-Loss --events NAK,Finding --peer 192.0.2.1,192.0.2.9 --sample_above 0"
        ),
        exact
    );
}

#[test]
fn a_bare_file_gets_the_command_that_was_meant() {
    for (args, advice) in [
        (&["job.pcap"][..], "ibwatch --read job.pcap"),
        (&["--output", "json", "dumps/one"], "ibwatch --read dumps/one"),
        (&["gpu01.jsonl"], "ibwatch explain gpu01.jsonl"),
        (&["explian"], "explain"),
    ] {
        let (status, output) = run(args);
        assert!(status == 2 && output.stderr.concat().contains(advice), "{:?}", output.stderr);
    }
}

#[test]
fn the_demo_shows_its_fabric_and_says_that_it_is_simulated() {
    // Without the probe, the frames keep their simulated times however busy this machine is.
    let unprivileged: &[_] =
        if rustix::process::geteuid().is_root() { &["setpriv", "--bounding-set=-all"] } else { &[] };
    let (status, output) =
        Watcher::spawn(unprivileged, &["demo", "--duration", "10s", "--output", "json"]).wait();
    let summary = output.summary();
    assert_eq!((status.code(), &summary["sources"][0]["vantage"]), (Some(0), &"simulated".into()));
    assert_eq!(
        findings(&summary),
        ["atomic_contention:warning", "connect_rejected:error", "straggler:warning"]
    );
    assert!(verdicts(&summary).contains(&"straggler 192.0.2.104".into()));
    assert!(
        summary["connections"].as_array().unwrap().iter().any(|connection| connection["protocol"] == "iwarp")
    );
}

#[test]
fn a_later_signal_ends_it_though_nobody_reads() {
    let (mut tape, mut adder) = (Tape::new(), connection(17, 18));
    (0..2000).for_each(|value| _ = tape.exchange(adder.fetch_add(0, 1, value)));
    let file = tape.file();
    let (mut unread, pipe) = std::io::pipe().unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_ibwatch"))
        .args(["--output", "json", "--read"])
        .arg(file.path())
        .stdout(pipe.try_clone().unwrap())
        .stderr(pipe)
        .spawn()
        .unwrap();
    // It catches signals by the time that it prints, and it prints more than a pipe holds.
    unread.read_exact(&mut [0]).unwrap();
    let status = (0..600).find_map(|_| {
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        child.try_wait().unwrap()
    });
    let _ = (child.kill(), child.wait());
    assert_eq!(status.and_then(|status| status.code()), Some(1));
}
