//! What fails, held against what works.

use std::net::Ipv4Addr;

use ibwatch_common::{
    build::{Connection, Exchange, IwarpConnection, Path},
    wire::Psn,
};
use serde_json::{Value, json};

use crate::support::{
    fault,
    tape::{ACCESS_NAK, MILLISECOND, Tape, connection, path, path_of_pair},
};

const PEERS_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

fn verdicts(tape: &Tape) -> Vec<Value> {
    let is_verdict = |finding: &&Value| finding["severity"] != "note" && finding["explained_by"].is_null();
    tape.summary()["findings"].as_array().unwrap().iter().filter(is_verdict).cloned().collect()
}

fn only_hint(tape: &Tape) -> String {
    let verdicts = verdicts(tape);
    let [verdict] = &verdicts[..] else { panic!("{verdicts:?}") };
    verdict["hint"].as_str().unwrap().to_owned()
}

fn first_write(connection: &mut Connection) -> Vec<u8> {
    connection.psn = Psn::new(0);
    connection.write(0, 200).request.remove(0)
}

#[test]
fn a_refused_key_is_held_against_its_earlier_use() {
    for (is_read, address, key, said) in [
        (false, 0x9000, 7, "beyond the region's end"),
        (false, 0x1000, 7, "before the region's start"),
        (false, 0x4000, 7, "so it is stale"),
        (true, 0x4000, 7, "lacks the access right"),
        (false, 0x4000, 8, "the key is wrong or stale"),
    ] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        writer.rkey = 7;
        (0..4).for_each(|index| _ = tape.exchange(writer.write(0x4000 + 256 * index, 256)));
        writer.rkey = key;
        let psn = writer.psn;
        tape.send(if is_read { writer.read(address, 256) } else { writer.write(address, 256) }.request);
        let hint = only_hint(tape.send([writer.acknowledge(psn, ACCESS_NAK)]));
        assert!(hint.contains(said), "{said}: {hint}");
    }
}

#[test]
fn a_path_is_not_called_broken_while_another_qp_works_on_it() {
    for rounds_that_work in [1, 8] {
        let (mut tape, mut healthy, mut doomed) = (Tape::new(), connection(30, 31), connection(17, 18));
        healthy.psn = Psn::new(90_000);
        for round in 0..8 {
            if round < rounds_that_work {
                tape.exchange(healthy.write(0, 200));
            }
            tape.add(first_write(&mut doomed)).wait(500 * MILLISECOND);
        }
        let hint = only_hint(&tape);
        assert_eq!(hint.contains("another QP between these two hosts works"), rounds_that_work > 1, "{hint}");
        assert_eq!(hint.contains("check the route"), rounds_that_work == 1, "{hint}");
    }
}

#[test]
fn frames_to_another_mac_are_a_fault_only_on_one_link() {
    let [own, other, router] = [1, 0xc4, 0xfe].map(|last| [2, 0, 0, 0, 0, last]);
    // The destination and the source of each host's frames.
    for (out, back, is_wrong) in [
        ([PEERS_MAC, own], [other, PEERS_MAC], true),
        ([PEERS_MAC, own], [own, PEERS_MAC], false),
        ([router, own], [router, PEERS_MAC], false),
    ] {
        let (mut tape, mut one) = (Tape::new(), connection(17, 18));
        let mut other = Connection::new(path().reversed(), 40, 41);
        for _ in 0..8 {
            for (connection, macs) in [(&mut one, out), (&mut other, back)] {
                tape.add([macs.as_flattened(), &first_write(connection)[12..]].concat());
            }
            tape.wait(500 * MILLISECOND);
        }
        let verdicts = verdicts(&tape);
        let blames_arp = |verdict: &Value| verdict["hint"].as_str().unwrap().contains("answers ARP");
        assert_eq!(verdicts.iter().any(blames_arp), is_wrong, "{verdicts:?}");
        assert!(!is_wrong || verdicts.len() == 1 && verdicts[0]["culprits"] == json!(["192.0.2.1"]));
    }
}

#[test]
fn a_bond_whose_macs_have_worked_is_not_blamed_on_arp() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    let from_another_mac = |frame: &[u8]| [&frame[..6], &[2, 0, 0, 0, 0, 0xb0], &frame[12..]].concat();
    for (tries, wait) in [(1, 1), (1, 1), (1, 1), (8, 500)] {
        let psn = writer.psn;
        for _ in 0..tries {
            writer.psn = psn;
            let Exchange { request, response } = writer.write(0, 200);
            tape.send(request).add(from_another_mac(&response[0])).wait(wait * MILLISECOND);
        }
    }
    let hint = only_hint(&tape);
    assert!(hint.contains("are lost after it"), "{hint}");
}

#[test]
fn large_frames_that_die_beside_small_ones_point_to_the_mtu() {
    let (mut tape, mut healthy, mut doomed) = (Tape::new(), connection(30, 31), connection(17, 18));
    (healthy.psn, doomed.mtu) = (Psn::new(90_000), 4096);
    for _ in 0..8 {
        doomed.psn = Psn::new(0);
        tape.exchange(healthy.write(0, 200)).send(doomed.write(0, 4096).request).wait(500 * MILLISECOND);
    }
    assert!(only_hint(&tape).contains("ping -M do -s 4128"));
}

#[test]
fn a_hop_limit_of_1_is_the_cause_wherever_the_macs_show_a_router() {
    let mut tape = Tape::new();
    let to_router =
        |connection: &mut Connection| [&[2, 0, 0, 0, 0, 0xfe], &first_write(connection)[6..]].concat();
    let both_ways = |peer| {
        let path =
            Path { hop_limit: 1, ..Path::new(Ipv4Addr::new(10, 1, 0, 65), Ipv4Addr::new(10, 1, 0, peer)) };
        [path.reversed(), path].map(|path| Connection::new(path, 17 + u32::from(peer), 40 + u32::from(peer)))
    };
    let mut connections: Vec<_> = (1..6).flat_map(both_ways).collect();
    for _ in 0..8 {
        tape.send(connections.iter_mut().map(to_router)).wait(500 * MILLISECOND);
    }
    assert!(only_hint(&tape).contains("the hop limit is 1"));
    assert_eq!(verdicts(&tape)[0]["culprits"], json!([]));
}

#[test]
fn one_key_that_is_refused_to_several_clients_is_one_verdict() {
    let mut tape = Tape::new();
    for client in 1..6 {
        let path = Path::new(Ipv4Addr::new(10, 1, 0, client), Ipv4Addr::new(10, 1, 0, 100));
        let mut writer = Connection::new(path, 17, 18 + u32::from(client));
        tape.exchange(writer.write(0x4000, 256));
        let psn = writer.psn;
        tape.send(writer.write(0x9000, 256).request).add(writer.acknowledge(psn, ACCESS_NAK));
    }
    assert!(only_hint(&tape).contains("beyond the region's end"));
}

#[test]
fn a_qp_that_retries_after_an_rnr_nak_has_not_died_of_it() {
    let whole = Tape::load(&fault("rnr-without-retries"));
    let mut tape = Tape::new();
    for (index, frame) in whole.frames.iter().enumerate() {
        tape.add(frame.bytes.clone());
        // An ACKNOWLEDGE with an RNR syndrome, which follows its send.
        if frame.bytes[42] == 17 && frame.bytes[54] >> 5 == 1 {
            tape.wait(60 * MILLISECOND).add(whole.frames[index - 1].bytes.clone());
        }
    }
    assert_eq!(tape.frames.len(), whole.frames.len() + 2);
    assert!(verdicts(&tape).iter().all(|verdict| verdict["kind"] != "rnr_retry_exceeded"));
}

#[test]
fn a_mount_that_never_worked_does_not_resolve_because_others_do() {
    let (mut tape, healthy) = (Tape::load(&fault("nfs-mount-hangs")), Tape::load(&fault("nfs3-healthy")));
    let shift = (tape.frames.last().unwrap().time + MILLISECOND).wrapping_sub(healthy.frames[0].time);
    for mut frame in healthy.frames.into_iter().filter(|frame| frame.bytes[12..14] == [8, 0]) {
        // The same server, 192.0.2.206.
        for at in [29, 33] {
            frame.bytes[at] = if frame.bytes[at] == 2 { 206 } else { frame.bytes[at] };
        }
        frame.time = frame.time.wrapping_add(shift);
        tape.frames.push(frame);
    }
    let stuck = verdicts(&tape).into_iter().find(|verdict| verdict["kind"] == "commands_stuck");
    assert_eq!(stuck.unwrap()["active"], true);
}

#[test]
fn tcp_to_a_services_port_is_no_job() {
    for (port, expected) in [(45_123, 1), (1024, 1), (5432, 0), (9100, 0)] {
        let mut tape = Tape::new();
        for pair in 0..3 {
            let mut client = IwarpConnection::new(path_of_pair(pair), 40_000, port).client;
            tape.send((0..150).map(|_| client.segment(&[0x17; 8000])));
        }
        assert_eq!(verdicts(&tape).len(), expected, "{port}");
    }
}

#[test]
fn one_cause_on_many_pairs_of_hosts_is_one_verdict() {
    let mut tape = Tape::new();
    let across_subnets = |pair| {
        let path = Path::new(Ipv4Addr::new(10, 1, pair, 1), Ipv4Addr::new(10, 2, pair, 1));
        Connection::new(Path { hop_limit: 1, ..path }, 17, 18)
    };
    let mut connections: Vec<_> = (0..40).map(across_subnets).collect();
    for _ in 0..8 {
        tape.send(connections.iter_mut().map(first_write)).wait(500 * MILLISECOND);
    }
    assert!(only_hint(&tape).contains("the hop limit is 1"));
}

#[test]
fn ultra_ethernet_is_named_where_no_rdma_is() {
    let output = Tape::new().send((0..10).map(|_| path().udp(4793, &[0; 64]))).read(&[]);
    assert!(output.stderr.concat().contains("Ultra Ethernet"), "{:?}", output.stderr);
}
