use ibwatch_common::{
    build::{Datagram, Handshake},
    wire::cm::{Rej, answers, attribute},
};

use super::{A, B, Outcome, Wire, only};
use crate::model::{
    End,
    management::{Reject, Side, Source},
};

fn rejected(handshake: &Handshake, reason: u16, ari: &[u8], private_data: &[u8]) -> Reject {
    let mut wire = Wire::new();
    wire.send(A, &handshake.req()).send(B, &handshake.rej(reason, ari, private_data));
    only(wire.rejects()).clone()
}

fn detail(reason: u16, ari: &[u8], private_data: &[u8]) -> String {
    rejected(&Handshake::new(17, 18, 9), reason, ari, private_data).detail.unwrap_or_default()
}

#[test]
fn every_defined_reason_has_a_name_of_its_own() {
    let name = |reason| rejected(&Handshake::new(17, 18, 9), reason, &[], &[]).reason;
    let names: std::collections::BTreeSet<_> = (1..=33).chain([35]).map(name).collect();
    assert_eq!((names.len(), names.contains("unknown"), &*name(34)), (34, false, "unknown"));
}

#[test]
fn the_ari_is_read_as_its_reason_says() {
    let gid = "2001:db8::7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let redirect = [&[0; 8][..], &gid, &[0, 0, 0, 0, 0, 5, 0xff, 0xff, 0, 0, 0, 9], &[0; 36]].concat();
    let cases: [(u16, &[u8], &str); 12] = [
        (4, &[2, 0, 0, 0, 0, 0, 0, 1], "it gave up waiting; its CA GUID is 0x0200000000000001"),
        (12, &gid, "it cannot resolve the path back; it names GID 2001:db8::7"),
        (13, &[1, 2], "it names LID 258"),
        (14, &[0x30], "it names service level 3"),
        (15, &[106], "it names traffic class 106"),
        (22, &[64], "it names hop limit 64"),
        (17, &[0x1c], "it names rate code 7"),
        (24, &redirect, "it redirects to GID 2001:db8::7, LID 5, QP 9"),
        (25, &gid, "it redirects to GID 2001:db8::7"),
        (26, &[0x30], "it names path MTU 1024"),
        (32, &[0x12, 0x34, 0x50], "it names flow label 0x12345"),
        (25, &[1, 2], "ARI 0102"),
    ];
    for (reason, ari, expected) in cases {
        assert_eq!(detail(reason, ari, &[]).split("; the client asked").next(), Some(expected));
    }
}

#[test]
fn a_reason_comes_with_the_value_that_it_objects_to() {
    let mut h = Handshake::new(17, 18, 9);
    (h.req.service_level, h.req.traffic_class, h.req.rate, h.req.flow_label) = (3, 106, 7, 0x12345);
    (h.req.path_mtu, h.req.initiator_depth) = (5, 32);
    for (reason, expected) in [
        (9, "transport rc"),
        (14, "service level 3"),
        (15, "traffic class 106"),
        (16, "hop limit 64"),
        (17, "rate code 7"),
        (26, "path MTU 4096"),
        (27, "initiator depth 32 and responder resources 16"),
        (29, "RNR retry count 7"),
        (31, "class version 2"),
        (32, "flow label 0x12345"),
    ] {
        let reject = rejected(&h, reason, &[], &[]);
        assert!(reject.blames_client(), "{reason}");
        assert!(reject.detail.unwrap().ends_with(&format!("the client asked for {expected}")), "{reason}");
    }
    assert!([3, 8, 12, 28].iter().all(|&reason| !rejected(&h, reason, &[], &[]).blames_client()));
}

#[test]
fn an_ari_length_beyond_the_field_is_clamped() {
    assert_eq!(rejected(&Handshake::new(17, 18, 9), 28, &[1; 127], b"xy").ari.unwrap().0, [1; 72]);
}

#[test]
fn private_data_is_text_only_if_it_is_printable() {
    assert_eq!(detail(28, &[], b"no \"room\"\n"), r#"it says "no \"room\"\n""#);
    assert_eq!(detail(28, &[], b"\x1b[2J"), "private data 1b5b324a");
    assert_eq!(detail(28, &[], &[0, 0, 4, 0]), "private data 000004");
}

#[test]
fn nvme_is_recognised_on_any_port_by_its_request() {
    let handshake = Handshake::new(17, 18, 4421).asking(&[0, 0, 2, 0, 0, 4, 0xff, 3, 1, 0]);
    let reject = rejected(&handshake, 28, &[], &[0, 0, 5, 0]);
    assert_eq!(reject.service.as_deref(), Some("NVMe-oF"));
    assert_eq!(
        reject.detail.unwrap(),
        "NVMe-oF status 5, invalid host receive queue size; \
         the host asked for queue 2 of controller 0x1, send queue size 1023, receive queue size 1024"
    );
}

#[test]
fn a_retried_attempt_has_one_reject_and_a_new_attempt_another() {
    let (mut wire, mut h) = (Wire::new(), Handshake::new(17, 18, 9));
    for _ in 0..16 {
        wire.send(A, &h.req()).send(B, &h.rej(8, &[], &[])).wait(4);
    }
    assert_eq!(wire.rejects().len(), 1);
    h.transaction_id += 1;
    wire.send(A, &h.req()).send(B, &h.rej(8, &[], &[])).wait(130).finish();
    assert_eq!((wire.rejects().len(), wire.changes().len()), (2, 0));
}

#[test]
fn a_client_may_reject_the_rep() {
    let (mut wire, h) = (Wire::new(), Handshake::new(17, 18, 9));
    let (sender_id, receiver_id) = (h.req.sender_id, h.rep.sender_id);
    let rej = Rej { sender_id, receiver_id, rejected: answers::REP, reason: 10, ..Rej::default() };
    wire.send(A, &h.req()).send(B, &h.rep()).send(A, &Datagram::cm(attribute::REJ, 1, &rej));
    let reject = only(wire.rejects());
    assert_eq!(
        (reject.from, reject.to, reject.rejected.as_deref()),
        (End::qp(A, 17), End::qp(B, 18), Some("rep"))
    );
    assert_eq!((reject.client(), reject.server()), (reject.from, reject.to));
    assert!(matches!(wire.outcomes.last(), Some(Outcome::Disconnected { .. })));
}

#[test]
fn a_rej_without_its_req_or_its_end_gives_what_it_can() {
    let (mut wire, h) = (Wire::new(), Handshake::new(17, 18, 9));
    let reject = only(wire.send(B, &h.rej(8, &[], &[])).rejects());
    assert_eq!((reject.reason_code, reject.server(), reject.service_port), (Some(8), End::host(B), None));

    let mut wire = Wire::new();
    wire.snap_length = 34;
    let reject = only(wire.send(A, &h.req()).send(B, &h.rej(8, &[], &[])).rejects());
    assert_eq!(
        (reject.reason_code, &*reject.reason, reject.rejected.as_deref()),
        (None, "unknown", Some("req"))
    );
}

#[test]
fn the_hosts_word_is_explained_as_the_wires_is() {
    let wire = rejected(&Handshake::new(17, 18, 4420), 28, &[], &[0, 0, 6, 0]);
    let host =
        Reject::from_host(Some(28), wire.client(), wire.server(), Side::Server, Some(4420), &[0, 0, 6, 0]);
    assert_eq!((host.to_string(), host.source), (wire.to_string(), Source::Host));
}
