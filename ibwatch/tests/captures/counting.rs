//! What counts as an operation, a retransmission, a copy and a latency.

use std::net::Ipv6Addr;

use ibwatch_common::{
    build::{Append, Connection, Packet, Path, Tunnel},
    wire::{
        Opcode, Psn,
        transport::{Aeth, Deth, Feth, Reth, XrcEth},
        tunnel::Erspan3,
    },
};
use serde_json::json;

use crate::support::{
    Random,
    answers::assert_has,
    counts, findings, qp_pairs,
    tape::{Frame, MICROSECOND, MILLISECOND, SECOND, Tape, connection, path},
};

fn round(tape: &mut Tape, connection: &mut Connection) {
    tape.exchange(connection.write(0x1000, 3000)).exchange(connection.read(0x1000, 3000));
    tape.exchange(connection.send(5)).exchange(connection.fetch_add(0x2000, 1, 7));
}

fn one_round() -> serde_json::Value {
    let timed = |bytes| json!({ "count": 1, "bytes": bytes, "latency_ns": { "samples": 1, "min": 100_000, "max": 100_000 } });
    json!({ "rdma_frames": 12, "malformed_frames": 0, "operations": { "write": timed(3000), "read": timed(3000), "send": timed(5), "fetch_add": timed(8) } })
}

#[test]
fn tags_options_and_ipv6_change_nothing() {
    let ipv6 = || {
        Path::new(
            Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1),
            Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2),
        )
    };
    for path in [
        Path { vlans: vec![10, 20], ..path() },
        Path { ip_options: 10, ..path() },
        Path { vlans: vec![5], ..ipv6() },
    ] {
        let mut tape = Tape::new();
        round(&mut tape, &mut Connection::new(path.clone(), 17, 18));
        assert_has(&tape.summary(), &one_round(), &format!("{path:?}"));
    }
}

#[test]
fn tunnels_change_nothing_even_when_the_switch_cuts_frames() {
    let tunnels = [
        Tunnel::Erspan1,
        Tunnel::Erspan2,
        Tunnel::Erspan3(Erspan3::default()),
        Tunnel::Gre,
        Tunnel::Everflow,
        Tunnel::Vxlan,
    ];
    let mut plain = Tape::new();
    round(&mut plain, &mut connection(17, 18));
    for (tunnel, mut outer) in tunnels
        .into_iter()
        .flat_map(|tunnel| [(tunnel, path()), (tunnel, Path::new(Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST))])
    {
        let mut tape = plain.clone();
        for frame in &mut tape.frames {
            frame.bytes = outer.tunnel(tunnel, &frame.bytes[..frame.bytes.len().min(100)]);
            frame.length = frame.bytes.len();
        }
        let summary = tape.summary();
        assert_has(&summary, &one_round(), &format!("{tunnel:?}"));
        assert_eq!(summary["bytes"], plain.frames.iter().map(|frame| frame.length).sum::<usize>());
    }
}

#[test]
fn a_switchs_fine_clock_gives_the_latency() {
    for (granularity, stamps, latency) in
        [(1, [u32::MAX - 9, 20], 3000), (2, [999_999_000, 1500], 2500), (0, [5, 6], 100_000)]
    {
        let mut tape = Tape::new();
        tape.exchange(connection(17, 18).fetch_add(0, 1, 0));
        for (frame, timestamp) in tape.frames.iter_mut().zip(stamps) {
            frame.bytes = path().tunnel(
                Tunnel::Erspan3(Erspan3 { granularity, timestamp, ..Erspan3::default() }),
                &frame.bytes,
            );
        }
        assert_eq!(tape.read(&[]).events("atomic")[0]["latency_ns"], latency);
    }
}

#[test]
fn gre_of_another_type_is_named() {
    let output = Tape::new().add(path().ip(47, &[0, 0, 0x08, 0x00, 0x45])).read(&[]);
    assert_eq!(output.summary()["other_gre"], json!({ "frames": 1, "protocol": "0x800" }));
    assert!(output.stderr.concat().contains("GRE of type 0x0800"), "{:?}", output.stderr);
}

#[test]
fn every_transport_is_counted() {
    let (mut tape, mut forward, mut back) = (Tape::new(), path(), path().reversed());
    let packet = |opcode, qp, psn| Packet::new(opcode, qp, Psn::new(psn)).asking_for_ack(true);
    let reth = Reth { length: 10, ..Reth::default() };
    let reply = |opcode, qp, psn| packet(opcode, qp, psn).and(&Aeth::default());
    tape.send([
        forward.roce(&packet(Opcode::UC | Opcode::WRITE_ONLY, 5, 0).and(&reth).and_zeros(10)),
        forward.roce(&packet(Opcode::UD | Opcode::SEND_ONLY, 6, 0).and(&Deth::default()).and_zeros(7)),
        forward.roce(
            &packet(Opcode::XRC | Opcode::WRITE_ONLY, 7, 50).and(&XrcEth::default()).and(&reth).and_zeros(10),
        ),
        back.roce(&reply(Opcode::XRC | Opcode::ACKNOWLEDGE, 8, 50)),
        forward.roce(&packet(Opcode::FLUSH, 9, 900).and(&Feth::default()).and(&reth)),
        back.roce(&reply(Opcode::READ_ONLY, 10, 900)),
        forward.roce(&packet(Opcode::ATOMIC_WRITE, 9, 901).and(&reth).and_zeros(8)),
        back.roce(&reply(Opcode::READ_ONLY, 10, 901)),
        forward.roce(&packet(0x4a, 11, 0).and_zeros(40)),
        forward.roce_v1(&packet(Opcode::UC | Opcode::SEND_ONLY, 12, 0).and_zeros(1)),
        connection(10, 9).cnp(),
    ]);
    let timed = |count, bytes| json!({ "count": count, "bytes": bytes, "latency_ns": { "samples": 1 } });
    let operations = json!({ "write": timed(2, 20), "send": { "count": 2, "bytes": 8 }, "flush": timed(1, 0), "atomic_write": timed(1, 8) });
    assert_has(
        &tape.summary(),
        &json!({ "rdma_frames": 11, "unknown_opcode_frames": 1, "cnps": 1, "operations": operations }),
        "",
    );
}

#[test]
fn a_frame_too_short_for_its_headers_is_malformed() {
    let whole = connection(17, 18).fetch_add(0, 1, 0).request.remove(0);
    let no_atomic_header = path().roce(&Packet::new(Opcode::FETCH_ADD, 18, Psn::new(0)));
    let mut tape = Tape::new();
    tape.send([whole[..60].to_vec(), no_atomic_header, path().udp(4791, b"hello")]);
    assert_has(&tape.summary(), &json!({ "frames": 3, "malformed_frames": 3, "rdma_frames": 0 }), "");

    // Cut by the capture, it is still an operation.
    tape.frames[0].length = whole.len();
    assert_has(
        &tape.summary(),
        &json!({ "malformed_frames": 2, "cut_frames": 1, "operations": { "fetch_add": { "count": 1 } } }),
        "",
    );
}

#[test]
fn shuffled_frames_are_no_retransmissions_but_repeats_are() {
    let mut random = Random(7);
    for start in [0, 0x00ff_ff00] {
        let mut writer = connection(17, 18);
        writer.psn = Psn::new(start);
        let mut frames: Vec<_> = (0..200).flat_map(|_| writer.write(0, 4096).request).collect();
        for window in frames.chunks_mut(200) {
            (1..window.len()).for_each(|index| window.swap(index, random.below(index + 1)));
        }
        let mut tape = Tape::new();
        tape.send(frames.clone()).wait(100 * MILLISECOND).send(frames[700..].to_vec());
        assert_has(
            &tape.summary(),
            &json!({ "retransmitted_frames": 100, "operations": { "write": { "count": 200, "bytes": 819_200 } } }),
            "",
        );
    }
}

#[test]
fn frames_lost_before_the_observer_count_when_they_come() {
    for lost in [1, 3000] {
        let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
        tape.exchange(writer.write(0, 8));
        for _ in 0..lost {
            writer.write(0, 8);
        }
        tape.send(writer.write(0, 8).request).send([writer.acknowledge(Psn::new(1), 0x60)]);
        writer.psn = Psn::new(1);
        for _ in 0..=lost {
            tape.exchange(writer.write(0, 8));
        }
        let summary = tape.summary();
        assert_has(
            &summary,
            &json!({ "retransmitted_frames": 1, "operations": { "write": { "count": lost + 2 } } }),
            "",
        );
        assert_eq!(findings(&summary), ["packet_loss:note"]);
    }
}

#[test]
fn a_read_resumed_in_the_middle_is_the_same_read() {
    for later_reads in [0, 3] {
        let (mut tape, mut reader) = (Tape::new(), connection(17, 18));
        let first = reader.read(0x1000, 8192);
        tape.send(first.request)
            .send((0..later_reads).flat_map(|_| reader.read(0x1000, 8192).request))
            .send(first.response[..3].to_vec());
        reader.psn = Psn::new(3);
        tape.wait(70 * MILLISECOND).exchange(reader.read(0x1000 + 3072, 8192 - 3072));
        let read = json!({ "count": 1 + later_reads, "bytes": 8192 * (1 + later_reads), "latency_ns": null });
        assert_has(
            &tape.summary(),
            &json!({ "retransmitted_frames": 1, "operations": { "read": read } }),
            "",
        );
    }
}

#[test]
fn one_ack_completes_all_before_it() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    tape.send((0..3).flat_map(|_| writer.write(0, 8).request))
        .timed(writer.fetch_add(0, 1, 0), 50 * MICROSECOND);
    let latency = json!({ "samples": 3, "min": 51_000, "max": 53_000 });
    assert_has(&tape.summary(), &json!({ "operations": { "write": { "latency_ns": latency } } }), "");
}

#[test]
fn a_resent_operation_has_a_stall_and_no_latency() {
    let (mut tape, mut requester) = (Tape::new(), connection(17, 18));
    tape.exchange(requester.send(8)).send(requester.fetch_add(0, 1, 0).request);
    requester.psn = Psn::new(1);
    let output =
        tape.wait(67 * MILLISECOND - 101 * MICROSECOND).exchange(requester.fetch_add(0, 1, 0)).read(&[]);
    assert_has(
        &output.summary(),
        &json!({ "stall_ns": 67 * MILLISECOND, "operations": { "fetch_add": { "count": 1, "latency_ns": null } } }),
        "",
    );
    assert_has(&output.events("atomic")[0], &json!({ "result": "0x1", "latency_ns": null }), "");
}

#[test]
fn a_reused_qp_number_is_a_new_connection() {
    for new_psn in [0, 0x00ab_cdef, 0x0012_3456] {
        let (mut tape, mut old, mut new) = (Tape::new(), connection(17, 18), connection(19, 18));
        (new.psn, new.rkey) = (Psn::new(new_psn), 99);
        (0..20).for_each(|_| round(&mut tape, &mut old));
        tape.wait(2 * SECOND);
        (0..20).for_each(|_| round(&mut tape, &mut new));
        let summary = tape.summary();
        assert_has(
            &summary,
            &json!({ "retransmitted_frames": 0, "findings": [], "operations": { "write": { "count": 40, "latency_ns": { "samples": 40 } } } }),
            "",
        );
        assert_eq!(qp_pairs(&summary), [[17, 18], [19, 18]]);
    }
}

#[test]
fn copies_without_an_ip_id_are_told_by_their_time() {
    let ipv6 = Path::new(
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1),
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2),
    );
    let mut single = Tape::new();
    round(&mut single, &mut Connection::new(ipv6, 17, 18));
    let mut doubled = single.clone();
    doubled.frames = single
        .frames
        .iter()
        .flat_map(|frame| [frame.clone(), Frame { time: frame.time + 900, ..frame.clone() }])
        .collect();
    assert_eq!(counts(&doubled.summary()), counts(&single.summary()));

    let last_request = single.frames[10].bytes.clone();
    assert_eq!(single.add(last_request).summary()["retransmitted_frames"], 1);
}

#[test]
fn a_clock_step_gives_no_false_latency_and_expires_nothing() {
    for step in [-3600, -1, 200_000, 40_000_000] {
        let (mut tape, mut requester) = (Tape::new(), connection(17, 18));
        round(&mut tape, &mut requester);
        let spanning = requester.fetch_add(0, 1, 0);
        tape.send(spanning.request);
        tape.now = tape.now.wrapping_add_signed(step * SECOND as i64);
        round(tape.send(spanning.response), &mut requester);
        let output = tape.read(&[]);
        let fetch_add = json!({ "count": 3, "latency_ns": { "samples": 2, "max": 100_000 } });
        assert_has(
            &output.summary(),
            &json!({ "operations": { "fetch_add": fetch_add } }),
            &format!("step {step}"),
        );
        assert_eq!(
            (output.events("atomic").len(), findings(&output.summary())),
            (3, vec!["clock_jump:note".to_owned()])
        );
    }
}

#[test]
fn short_flows_leave_totals_right_and_new_flows_tracked() {
    // Twice what the table holds.
    const FLOWS: u32 = 270_000;
    let mut tape = Tape::new();
    let mut frame = connection(1, 2).send(0).request.remove(0);
    for qp in 100..100 + FLOWS {
        frame[47..50].copy_from_slice(&qp.to_be_bytes()[1..]);
        tape.wait(30 * MICROSECOND).add(frame.clone());
    }
    round(tape.wait(3 * SECOND), &mut connection(17, 18));
    let summary = tape.read(&["--interval", "1h"]).summary();
    assert_has(
        &summary,
        &json!({ "operations": { "send": { "count": FLOWS + 1 } }, "turned_away": { "flows": 0 } }),
        "",
    );
    assert_eq!(qp_pairs(&summary), [[17, 18]]);
}
