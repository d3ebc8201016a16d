//! Following FPDUs through TCP streams.

use ibwatch_common::{
    build::{Append, IwarpConnection, TcpSender},
    wire::{
        Header,
        iwarp::{AtomicRequest, Fpdu, ReadRequest, Terminate, Untagged, opcode},
    },
};
use serde_json::json;

use crate::support::{
    Random,
    answers::assert_has,
    tape::{MICROSECOND, MILLISECOND, Tape, path},
    timeless,
};

const ROUNDS: u64 = 12;

fn connected(tape: &mut Tape, markers: bool, sequence: u32) -> IwarpConnection {
    let mut connection = IwarpConnection::new(path(), 40_000, 5000);
    for sender in [&mut connection.client, &mut connection.server] {
        (sender.marked, sender.sequence) = (markers.then_some(0), sequence);
    }
    let [request, reply] = connection.handshake(false, b"hello");
    tape.send([connection.client.segment(&request), connection.server.segment(&reply)]);
    connection
}

/// Plays rounds of every kind of message. `cut` turns a sender's FPDUs into frames.
fn conversation(markers: bool, mut cut: impl FnMut(&mut TcpSender, Vec<Vec<u8>>) -> Vec<Vec<u8>>) -> Tape {
    let mut tape = Tape::new();
    let IwarpConnection { mut client, mut server } = connected(&mut tape, markers, u32::MAX - 9000);
    for round in 0..ROUNDS {
        let read =
            ReadRequest { sink_stag: 1, sink_offset: round << 16, length: 2001, ..ReadRequest::default() };
        let atomic = AtomicRequest {
            request_id: 7 * round as u32,
            offset: 8 * round,
            operand: round,
            ..AtomicRequest::default()
        };
        let mut requests = client.tagged(opcode::WRITE, 2, 0, 3003);
        requests.extend(
            [
                opcode::SEND,
                opcode::SEND_INVALIDATE,
                opcode::SEND_SOLICITED,
                opcode::SEND_SOLICITED_INVALIDATE,
            ]
            .map(|send| client.untagged(send, &[1; 5])),
        );
        requests.extend([
            client.untagged(opcode::IMMEDIATE, &[0; 8]),
            client.read_request(&read),
            client.atomic_request(&atomic),
        ]);
        let mut responses = server.read_response(&read);
        responses.push(server.atomic_response(atomic.request_id, 100 * round));
        tape.send(cut(&mut client, requests)).send(cut(&mut server, responses));
    }
    tape
}

fn aligned(sender: &mut TcpSender, fpdus: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    fpdus.into_iter().map(|fpdu| sender.segment(&fpdu)).collect()
}

fn cut_anywhere(sender: &mut TcpSender, fpdus: &[Vec<u8>], random: &mut Random) -> Vec<Vec<u8>> {
    let (stream, longest) = (fpdus.concat(), [3, 40, 1448, 9000][random.below(4)]);
    let mut rest = stream.as_slice();
    std::iter::from_fn(|| {
        rest.split_off(..rest.len().min(1 + random.below(longest)))
            .filter(|part| !part.is_empty())
            .map(|part| sender.segment(part))
    })
    .collect()
}

fn assert_all_seen(tape: &Tape, context: &str) {
    let output = tape.read(&[]);
    let figures = |count: u64, bytes: u64| json!({ "count": count * ROUNDS, "bytes": bytes * ROUNDS });
    let operations = json!({ "write": figures(1, 3003), "read": figures(1, 2001), "send": figures(5, 28), "fetch_add": figures(1, 8) });
    assert_has(&output.summary(), &json!({ "operations": operations, "unframed_segments": 0 }), context);
    assert_has(
        &output.summary()["operations"],
        &json!({ "read": { "latency_ns": { "samples": ROUNDS } }, "write": { "latency_ns": null } }),
        context,
    );
    let results: Vec<_> = timeless(&output, "atomic")
        .iter()
        .map(|atomic| json!([atomic["remote_address"], atomic["result"]]))
        .collect();
    let expected: Vec<_> = (0..ROUNDS)
        .map(|round| json!([format!("{:#x}", 8 * round), format!("{:#x}", 101 * round)]))
        .collect();
    assert_eq!(results, expected, "{context}");
}

#[test]
fn however_the_stream_is_cut_the_events_are_the_same() {
    for seed in 0..16 {
        let (mut random, markers) = (Random(seed), seed % 2 == 1);
        let tape = conversation(markers, |sender, fpdus| cut_anywhere(sender, &fpdus, &mut random));
        assert_all_seen(&tape, &format!("seed {seed}"));
    }
}

#[test]
fn nor_do_resent_and_reordered_segments_change_them() {
    for seed in 0..24 {
        let mut random = Random(seed);
        let tape = conversation(seed % 4 == 3, |sender, fpdus| {
            let mut frames = if seed % 2 == 0 {
                aligned(sender, fpdus)
            } else {
                cut_anywhere(sender, &fpdus, &mut random)
            };
            for window in frames.chunks_mut(3) {
                let last = window.len() - 1;
                window.swap(random.below(last + 1), last);
            }
            // With a new IP identification, or it would be a mere copy.
            let mut resent = frames[random.below(frames.len())].clone();
            resent[18] ^= 0x80;
            frames.push(resent);
            frames
        });
        assert_all_seen(&tape, &format!("seed {seed}"));
    }
}

#[test]
fn a_64_kb_packet_of_small_fpdus_is_walked_to_its_end() {
    let mut tape = Tape::new();
    let mut client = connected(&mut tape, false, 1).client;
    let stream: Vec<_> = (0..2300).flat_map(|_| client.untagged(opcode::SEND, &[0; 4])).collect();
    assert_has(
        &tape.add(client.segment(&stream)).summary(),
        &json!({ "unframed_segments": 0, "operations": { "send": { "count": 2300 } } }),
        "",
    );
}

#[test]
fn framing_is_regained_after_a_gap() {
    let mut tape = conversation(false, aligned);
    // The last FPDU of the first write.
    tape.frames.remove(4);
    let summary = tape.summary();
    assert_has(
        &summary["operations"],
        &json!({ "write": { "count": ROUNDS - 1 }, "send": { "count": 5 * ROUNDS } }),
        "",
    );
    assert_eq!(crate::support::findings(&summary), ["capture_loss:note"]);
}

#[test]
fn a_stream_of_writes_is_picked_up_in_the_middle() {
    let (mut tape, mut client) = (Tape::new(), IwarpConnection::new(path(), 40_000, 5000).client);
    let fpdus = (0..10).flat_map(|_| client.tagged(opcode::WRITE, 9, 0, 4000)).collect();
    assert_eq!(tape.send(aligned(&mut client, fpdus)).summary()["operations"]["write"]["count"], 10);
}

#[test]
fn a_read_ends_with_the_last_byte_of_its_response() {
    let mut tape = Tape::new();
    let IwarpConnection { mut client, mut server } = connected(&mut tape, false, 1);
    let read = ReadRequest { length: 1000, ..ReadRequest::default() };
    let (request, response) = (client.read_request(&read), server.read_response(&read).concat());
    tape.add(client.segment(&request)).wait(10 * MICROSECOND).add(server.segment(&response[..500]));
    tape.wait(MILLISECOND).add(server.segment(&response[500..]));
    assert_eq!(tape.summary()["operations"]["read"]["latency_ns"]["max"], 1_010_000);
}

#[test]
fn a_terminate_as_the_rfc_lays_it_out() {
    let mut tape = Tape::new();
    let mut server = connected(&mut tape, false, 1).server;
    let control = Terminate {
        error_type: 1,
        error_code: 2,
        length_valid: true,
        has_ddp_header: true,
        has_rdmap_header: true,
        ..Terminate::default()
    };
    let echoed = Fpdu {
        length: 46,
        last: true,
        ddp_version: 1,
        rdmap_version: 1,
        opcode: opcode::READ_REQUEST,
        ..Fpdu::default()
    };
    let read =
        ReadRequest { length: 64, source_stag: 0xbad, source_offset: 0x1000, ..ReadRequest::default() };
    let body =
        control.pack().to_vec().and(&echoed).and(&Untagged { queue: 1, ..Untagged::default() }).and(&read);
    let fpdu = server.untagged(opcode::TERMINATE, &body);
    let output = tape.send([server.segment(&fpdu)]).read(&[]);
    let request = json!({ "op": "read", "rkey": 0xbad, "remote_address": "0x1000", "length": 64 });
    let reason = "RDMAP remote protection error: access rights violation";
    assert_has(
        &output.events("terminate")[0],
        &json!({ "layer": 0, "error_type": 1, "error_code": 2, "reason": reason, "request": request }),
        "",
    );
}

#[test]
fn random_payloads_are_not_iwarp() {
    let (mut tape, mut random) = (Tape::new(), Random(11));
    for port in 0..50_000 {
        let mut payload: Vec<_> = (0..20 + 4 * random.below(30)).map(|_| random.next() as u8).collect();
        if port % 2 == 0 {
            // Half get the length and the control bytes of an FPDU right, which is not enough.
            let control = [[0x41, 0x43], [0xc1, 0x40]][random.below(2)];
            let length = (payload.len() as u16 - 6).to_be_bytes();
            payload[..4].copy_from_slice([length, control].as_flattened());
        }
        tape.send([IwarpConnection::new(path(), 1024 + port % 5000, 443).client.segment(&payload)]);
    }
    assert_has(&tape.summary(), &json!({ "rdma_frames": 0, "connections": [], "unpaired_flows": [] }), "");
}

#[test]
fn a_packet_of_too_many_fpdus_says_so_and_the_next_is_followed() {
    let mut tape = Tape::new();
    let mut client = connected(&mut tape, false, 1).client;
    let mut packet = |sends: usize| {
        let fpdus: Vec<_> = (0..sends).map(|_| client.untagged(opcode::SEND, &[])).collect();
        // As segmentation offload leaves a packet above 64 KiB: its IP length is 0.
        let mut frame = client.segment(&[]);
        frame[16..18].fill(0);
        frame.extend(fpdus.concat());
        client.sequence += frame.len() as u32 - 54;
        frame
    };
    let summary = tape.send([packet(5000), packet(10)]).summary();
    assert_has(
        &summary,
        &json!({ "unframed_segments": 1, "operations": { "send": { "count": 4095 + 10 } } }),
        "",
    );
}
