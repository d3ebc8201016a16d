//! Connections, rejects and RMPP. What is expected of a lab capture comes from its application or from tshark.

use ibwatch_common::{
    build::{Append, Connection, Datagram, Handshake, IwarpConnection, Segmenter},
    wire::{
        Header, Psn,
        iwarp::{Mpa, MpaEnhanced, opcode},
        mad::Mad,
        network::Tcp,
    },
};
use serde_json::{Value, json};

use crate::support::{
    self,
    answers::assert_has,
    lab,
    tape::{MILLISECOND, Tape, path},
    watcher::Output,
};

fn read(name: &str) -> Output {
    support::read(&lab(name), &[])
}

fn decode(file: &std::path::Path, format: &str) -> Output {
    let (status, output) = support::run(&["decode", "--all", "--output", format, file.to_str().unwrap()]);
    assert_eq!(status, 0, "{:?}", output.stderr);
    output
}

fn datagrams(datagrams: impl IntoIterator<Item = Datagram>) -> Vec<Vec<u8>> {
    let mut path = path();
    (0..).zip(datagrams).map(|(psn, datagram)| path.roce(&datagram.packet(Psn::new(psn)))).collect()
}

/// The events of a type are these, and each has at least these keys and values.
#[track_caller]
fn assert_events(output: &Output, kind: &str, expected: &[Value]) {
    let events = output.events(kind);
    assert_eq!(events.len(), expected.len(), "{events:#?}");
    for (event, expected) in events.iter().zip(expected) {
        assert_has(event, expected, kind);
    }
}

fn counting_bytes(length: usize) -> String {
    hex::encode((0..length).map(|index| (index % 251) as u8).collect::<Vec<_>>())
}

#[test]
fn rping_is_followed_from_req_to_drep() {
    let output = read("rping");
    let established = json!({
        "state": "established", "service_port": 7174, "latency_ns": 24_839_000, "attempts": 1,
        "client": {"address": "192.0.2.1", "qp": 17}, "server": {"address": "192.0.2.2", "qp": 17},
        "transport": "rc", "path_mtu": 1024, "client_read_depth": 1, "server_read_depth": 1, "retry_count": 7,
        "client_rnr_retry_count": 7, "ack_timeout_ns": 4096 << 17, "traffic_class": 0,
    });
    let closed = json!({"state": "closed", "closed_by": "client", "lifetime_ns": 23_357_000});
    assert_events(&output, "connection", &[established, closed]);
    let summary = output.summary();
    assert_eq!(summary["cm_messages"], json!({"req": 1, "rep": 1, "rtu": 1, "dreq": 1, "drep": 1}));
    assert_eq!(summary["setup_latency_ns"]["p50"], 24_839_000);
    assert_eq!(summary["connections"][0]["closed"], true);
}

#[test]
fn each_reject_is_joined_to_its_request_and_explained() {
    let too_many = hex::encode("too many clients");
    let cases = [
        (
            "reject-no-listener",
            "nothing listens",
            json!({
                "reason_code": 8, "reason": "invalid_service_id", "rejected": "req", "service_port": 9999,
                "from": {"address": "192.0.2.2", "qp": null}, "private_data": "", "latency_ns": 2_830_000,
            }),
        ),
        (
            "reject-private-data",
            "\"too many clients\"",
            json!({
                "reason_code": 28, "service_port": 7471, "private_data": too_many, "source": "wire",
            }),
        ),
        (
            "reject-nvme",
            "status 4, invalid host send queue size",
            json!({
                "reason_code": 28, "service_port": 4420, "service": "NVMe-oF", "private_data": "000004",
            }),
        ),
        (
            "reject-client-gave-up",
            "CA GUID is 0x000000fffe000001",
            json!({
                "reason_code": 4, "rejected": "other", "ari": "000000fffe000001", "service_port": 7471,
                "from": {"address": "192.0.2.1", "qp": 31}, "by": "client",
            }),
        ),
        (
            "iwarp-reject-private-data",
            "\"too many clients\"",
            json!({
                "reason_code": null, "service_port": 7471, "private_data": too_many,
                "from": {"address": "192.0.2.2", "port": 7471},
            }),
        ),
    ];
    for (name, detail, expected) in cases {
        let output = read(name);
        assert_events(&output, "reject", &[expected]);
        assert_events(&output, "connection", &[]);
        assert!(output.events("reject")[0]["detail"].as_str().unwrap().contains(detail), "{name}");
        assert_eq!(output.summary()["rejects"], 1, "{name}");
    }
}

#[test]
fn transfers_give_back_what_the_kernel_segmented() {
    for (name, bytes, segments, repeats) in [("rmpp", 1000, 5, 0), ("rmpp-lossy", 4000, 19, 14)] {
        let expected = json!({
            "outcome": "complete", "class": 0x30, "attribute": 0x42, "bytes": bytes, "segments": segments,
            "repeated_segments": repeats, "breach": null, "data": counting_bytes(bytes),
        });
        assert_events(&read(name), "rmpp", &[expected]);
    }
}

#[test]
fn a_sender_that_repeats_its_first_segment_has_stalled() {
    let expected = json!({
        "outcome": "stalled", "segments": 1, "repeated_segments": 6, "expected_segment": 2,
        "expected_bytes": 1000, "data": null,
    });
    assert_events(&read("rmpp-stalled"), "rmpp", &[expected]);
}

#[test]
fn an_sa_table_has_its_records_counted_and_its_query_timed() {
    let output = read("ib-sa-table");
    let expected = json!({
        "outcome": "complete", "from": {"address": "lid:1", "qp": 1}, "transaction_id": "0x77",
        "attribute_name": "path_record", "records": 17, "bytes": 1088, "segments": 6, "repeated_segments": 1,
    });
    assert_events(&output, "rmpp", &[expected]);
    let count = &output.summary()["mads"][0];
    assert_eq!([&count["datagrams"], &count["latency_ns"]["max"]], [10, 5000]);
}

#[test]
fn an_mpa_handshake_is_a_connection() {
    let established = json!({
        "state": "established", "latency_ns": 17_741_000, "service_port": 7174, "client_read_depth": 1,
        "client": {"address": "192.0.2.1", "port": 59502}, "mpa": {"revision": 2, "crc": false, "markers": false},
    });
    assert_events(&read("iwarp-rping"), "connection", &[established, json!({"state": "closed"})]);
}

#[test]
fn an_mpa_end_may_read_as_deep_as_the_other_accepts() {
    let IwarpConnection { mut client, mut server } = IwarpConnection::new(path(), 40_000, 7471);
    let frame = |key_end, ird, ord| {
        let (key_start, private_length) = (Mpa::KEY_START, MpaEnhanced::SIZE as u16);
        let mpa = Mpa { key_start, key_end, enhanced: true, revision: 2, private_length, ..Mpa::default() };
        Vec::new().and(&mpa).and(&MpaEnhanced { ird, ord, ..MpaEnhanced::default() })
    };
    let frames = [
        client.segment(&frame(Mpa::REQUEST_KEY_END, 2, 32)),
        server.segment(&frame(Mpa::REPLY_KEY_END, 8, 16)),
    ];
    let expected = json!({"client_read_depth": 8, "server_read_depth": 2});
    assert_events(&Tape::new().send(frames).read(&[]), "connection", &[expected]);
}

#[test]
fn an_mpa_request_times_out_unless_data_follows_it() {
    for (sends, states) in [(0, &["timed_out"][..]), (1, &["established", "closed"])] {
        let connection = IwarpConnection::new(path(), 40_000, 7471);
        let ([request, _], mut client) = (connection.handshake(false, &[]), connection.client);
        let mut frames = vec![client.segment(&request)];
        for _ in 0..sends {
            let send = client.untagged(opcode::SEND, &[0; 8]);
            frames.push(client.segment(&send));
        }
        frames.push(client.segment_with_flags(Tcp::FIN, &[]));
        let expected: Vec<_> = states.iter().map(|state| json!({"state": state})).collect();
        assert_events(&Tape::new().send(frames).read(&[]), "connection", &expected);
    }
}

#[test]
fn a_retried_req_has_timed_out_but_one_in_flight_has_not() {
    let reqs = |count| {
        let mut tape = Tape::new();
        for req in datagrams(vec![Handshake::new(17, 18, 4420).req(); count]) {
            tape.wait(4600 * MILLISECOND).add(req);
        }
        tape.read(&[])
    };
    let expected = json!({"state": "timed_out", "attempts": 16, "service_port": 4420, "latency_ns": null});
    assert_events(&reqs(16), "connection", &[expected]);
    assert_events(&reqs(1), "connection", &[]);
}

#[test]
fn a_dreq_closes_a_connection_that_is_older_than_the_capture() {
    let exchange = Connection::new(path(), 17, 18).send(64);
    let dreq = datagrams([Handshake::new(17, 18, 4420).dreq()]);
    let output = Tape::new().exchange(exchange).send(dreq).read(&[]);
    assert_events(&output, "connection", &[json!({"state": "closed", "service_port": null, "attempts": 0})]);
    assert_eq!(output.summary()["connections"][0]["closed"], true);
}

#[test]
fn decode_has_the_data_that_an_event_leaves_out() {
    let data = counting_bytes(70_000);
    let message = Segmenter::new(Mad { base_version: 1, class: 0x30, ..Mad::default() }).unwrap();
    let file = Tape::new().send(datagrams(message.segments(&hex::decode(&data).unwrap()))).file();
    assert_events(
        &support::read(file.path(), &[]),
        "rmpp",
        &[json!({"outcome": "complete", "bytes": 70_000, "data": null})],
    );
    assert_events(&decode(file.path(), "json"), "rmpp", &[json!({"data": data})]);
}

#[test]
fn decode_says_what_each_datagram_means() {
    let cases = [
        ("rping", "port 7174 (rping)  from qp 17"),
        ("rping", "path_mtu              3: 1024 bytes"),
        ("reject-private-data", "consumer reject (28)  \"too many clients\""),
        ("reject-client-gave-up", "rejected              2: other"),
        ("reject-nvme", "NVMe-oF queue 0"),
        (
            "ib-sa-table",
            "get table response  path record  transaction 0x77  RMPP DATA 1  first of 6, 1088 bytes",
        ),
        ("ib-sa-table", "RMPP ACK 6  window 65"),
        ("rmpp", &format!("000000  {}", counting_bytes(32))),
    ];
    for (name, text) in cases {
        let lines = decode(&lab(name), "text").stdout;
        assert!(lines.iter().any(|line| line.contains(text)), "{name} lacks {text}");
    }
}

#[test]
fn decode_takes_every_cm_message_and_rmpp_header_at_every_length() {
    let cm = (0x10..0x1b).map(|attribute| Mad { class: 7, attribute, ..Mad::default() });
    let mads = cm.chain([0x03, 0x06, 0x30].map(|class| Mad { class, ..Mad::default() }));
    let whole = mads.flat_map(|mad| [0, 1, 0x1b, 0xff].map(|byte| Datagram { mad, body: vec![byte; 232] }));
    let frames = datagrams(whole);
    let cut: Vec<_> =
        frames.iter().flat_map(|frame| (62..=322).step_by(5).map(|n| frame[..n].to_vec())).collect();
    let file = Tape::new().send(cut.clone()).file();
    let lines = decode(file.path(), "text").stdout;
    assert_eq!(lines.iter().filter(|line| line.contains("qp 1  ")).count(), cut.len());
    assert!(!lines.concat().contains(char::is_control));
}

#[test]
fn an_nvme_status_comes_with_the_depths_that_were_asked_for() {
    let mut handshake = Handshake::new(17, 18, 4420).asking(&[0, 0, 0, 0, 32, 0, 31, 0]);
    (handshake.req.initiator_depth, handshake.req.responder_resources) = (1, 16);
    let rejected = |status| {
        let rej = path().reversed().roce(&handshake.rej(28, &[], &[0, 0, status, 0]).packet(Psn::new(0)));
        Tape::new().send(datagrams([handshake.req()])).send([rej]).read(&[])
    };
    let output = rejected(8);
    let facts = json!({ "nvme_status": 8, "requested": { "initiator_depth": 1, "responder_resources": 16 } });
    assert_events(&output, "reject", std::slice::from_ref(&facts));
    let finding = &output.summary()["findings"][0];
    assert_has(finding, &json!({ "evidence": facts, "culprits": ["192.0.2.1"] }), "");
    assert!(finding["message"].as_str().unwrap().contains("initiator depth 1 and responder resources 16"));

    // A target without resources is not the host's fault.
    assert_eq!(rejected(6).summary()["findings"][0]["culprits"], json!([]));
}
