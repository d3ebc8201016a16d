//! Attaching, mirror ports, and leaving nothing behind.

use std::net::Ipv4Addr;

use ibwatch_common::build::{Connection, Path, Tunnel};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings,
    tape::{Tape, connection, path},
    watcher::Watcher,
    wire::{FAR, NEAR, Wire},
};

/// Ten writes, and ten reads whose responses come in as jumbo frames.
pub fn traffic(connection: &mut Connection) -> Tape {
    let mut tape = Tape::new();
    connection.mtu = 4096;
    for _ in 0..10 {
        tape.exchange(connection.write(0, 8192)).exchange(connection.read(0, 8192));
    }
    tape
}

pub fn assert_saw_traffic(summary: &serde_json::Value, times: u64) {
    let figures =
        json!({ "count": 10 * times, "bytes": 81_920 * times, "latency_ns": { "samples": 10 * times } });
    assert_has(
        summary,
        &json!({ "rdma_frames": 60 * times, "retransmitted_frames": 0, "operations": { "write": figures, "read": figures } }),
        "",
    );
}

#[test]
#[ignore = "needs root"]
fn each_hook_sees_both_directions_and_leaves_nothing_behind() {
    let wire = Wire::new();
    for (flag, chosen) in [("auto", "xdp"), ("xdp-generic", "xdp-generic"), ("tc", "tc")] {
        let tagged = Path { vlans: vec![7, 8], ip_options: 3, ..path() };
        let output = wire.replay(&traffic(&mut Connection::new(tagged, 17, 18)), &["--hook", flag]);
        assert_saw_traffic(&output.summary(), 1);
        assert_eq!(output.summary()["sources"][0]["hook"], chosen);
        assert!(output.stderr.iter().any(|line| line.starts_with("watching") && line.contains(chosen)));
        assert_eq!(wire.leftovers(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_driver_without_native_xdp_gets_generic() {
    let wire = Wire::new();
    let summary = Watcher::start_behind(&wire.prefix(), &["--iface", "lo"]).stop().summary();
    assert_eq!(summary["sources"][0]["hook"], "xdp-generic");
}

#[test]
#[ignore = "needs root"]
fn a_second_instance_leaves_the_first_its_xdp_hook() {
    let (wire, mut connection) = (Wire::new(), connection(17, 18));
    let (first, second) = (wire.watch(&[]), wire.watch(&[]));
    wire.play(&traffic(&mut connection));
    assert_saw_traffic(&first.stop().summary(), 1);
    wire.play(&traffic(&mut connection));
    let summary = second.stop().summary();
    assert_saw_traffic(&summary, 2);
    assert_eq!((&summary["sources"][0]["hook"], wire.leftovers().len()), (&"tc".into(), 0));
}

#[test]
#[ignore = "needs root"]
fn a_frame_on_two_watched_interfaces_is_one_frame() {
    let wire = Wire::new();
    let watcher = wire.watch(&["--iface", FAR]);
    wire.play_without_preemption(&traffic(&mut connection(17, 18)));
    let summary = watcher.stop().summary();
    assert_saw_traffic(&summary, 1);
    assert_eq!(
        (&summary["duplicate_frames"], findings(&summary)),
        (&60.into(), vec!["duplicated_capture:note".to_owned()])
    );
}

#[test]
#[ignore = "needs root"]
fn a_mirror_drops_only_copies_of_rdma() {
    let wire = Wire::new();
    let (watcher, listener, far) = (wire.watch(&["--mirror"]), wire.listener(NEAR), wire.port(FAR));
    assert!(wire.sh("ip -d link show near").contains("promiscuity 1"));

    // Requests go to another host's MAC; responses and the tunnel to the interface's own.
    let (exchange, mut to_us) = (connection(17, 18).send(8), path().reversed());
    let mut multicast = connection(19, 20).send(8).request.remove(0);
    multicast[0] |= 1;
    let copies =
        [exchange.request[0].clone(), to_us.tunnel(Tunnel::Erspan2, &connection(21, 22).send(8).request[0])];
    let others = [
        exchange.response[0].clone(),
        multicast,
        path().udp(53, b"for another host, but not RDMA"),
        to_us.tunnel(Tunnel::Erspan2, &path().udp(53, b"mirrored, but not RDMA")),
        to_us.tunnel(Tunnel::Vxlan, &connection(23, 24).send(8).request[0]),
        path().udp(4791, b"malformed"),
    ];
    copies.iter().chain(&others).for_each(|frame| far.send(frame));
    wire.flush();
    assert_eq!(listener.received(), others);
    assert_has(&watcher.stop().summary(), &json!({ "rdma_frames": 5, "malformed_frames": 1 }), "");
    assert_eq!(wire.leftovers(), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_live_recording_says_what_it_lacks() {
    let (folder, mut writer, mut tape) = (tempfile::tempdir().unwrap(), connection(17, 18), Tape::new());
    tape.send(writer.write(0, 4000).request)
        .send([writer.acknowledge(ibwatch_common::wire::Psn::new(0), 0x62)]);
    Wire::new().replay(&tape, &["--record", folder.path().to_str().unwrap(), "--peer", "192.0.2.2"]);
    let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    assert!(String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("reached user space"));
    assert!(findings(&crate::support::read(&file, &[]).summary()).contains(&"access_error:error".to_owned()));
}

/// The verifier skips the code of whatever is off, so this is the largest that the probe gets.
#[test]
#[ignore = "needs root"]
fn every_option_at_once() {
    let (wire, folder) = (Wire::new(), tempfile::tempdir().unwrap());
    let peers = "2001:db8::/32 10.0.0.0/8 10.1.0.0/16 10.2.0.1 fe80::/10 fd00::1 198.51.100.0/24 192.0.2.2";
    let mut tape = traffic(&mut connection(17, 18));
    let stranger = Path::new(Ipv4Addr::new(203, 0, 113, 1), Ipv4Addr::new(203, 0, 113, 2));
    tape.exchange(Connection::new(stranger, 19, 20).send(8));
    for hook in ["xdp", "tc"] {
        let mut args = vec!["--hook", hook, "--mirror", "--record", folder.path().to_str().unwrap()];
        args.extend(peers.split(' ').flat_map(|peer| ["--peer", peer]));
        assert_saw_traffic(&wire.replay(&tape, &args).summary(), 1);
    }
}

/// Cilium's filter has priority 1, and ends what it handles. This one is classic BPF, and drops all.
const DROP_ALL: &str =
    "tc filter add dev near ingress prio 1 protocol all bpf bytecode '1,6 0 0 2' direct-action";

#[test]
#[ignore = "needs root"]
fn it_runs_ahead_of_a_filter_of_priority_1_whichever_came_first() {
    let (wire, mut connection) = (Wire::new(), connection(17, 18));
    wire.sh(&format!("tc qdisc add dev near clsact; {DROP_ALL}"));
    let mut watcher = wire.watch(&["--hook", "tc"]);
    wire.play(&traffic(&mut connection));
    wire.sh(DROP_ALL);
    // It looks at its filters once a tick. With TCX it has none.
    crate::support::instance::eventually("it is first again", || {
        let filters = wire.sh("tc filter show dev near ingress");
        filters
            .lines()
            .find(|line| line.contains("handle"))
            .filter(|first| first.contains("ibwatch") || !filters.contains("ibwatch"))
            .map(drop)
    });
    watcher.wait_for("interval");
    wire.play(&traffic(&mut connection));
    assert_saw_traffic(&watcher.stop().summary(), 2);
    assert_eq!(wire.sh("tc filter show dev near ingress").matches("handle").count(), 2);
}
