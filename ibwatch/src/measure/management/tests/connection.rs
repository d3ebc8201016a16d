use ibwatch_common::{
    build::{Datagram, Handshake},
    wire::cm::{self, Dreq, SidrRep, SidrReq, attribute},
};

use super::{A, B, Limit, MILLISECOND, Outcome, SECOND, Wire, only};
use crate::model::{
    End,
    management::{
        Side,
        State::{Closed, Established, TimedOut},
    },
};

fn handshake() -> Handshake {
    Handshake::new(17, 18, 7174)
}

fn connect<'a>(wire: &'a mut Wire, handshake: &Handshake) -> &'a mut Wire {
    wire.send(A, &handshake.req()).send(B, &handshake.rep()).send(A, &handshake.rtu())
}

/// What the rest of the analysis is told: true for connected, false for disconnected.
fn pairings(wire: &Wire) -> Vec<(bool, End, End)> {
    let pairing = |outcome: &Outcome| match *outcome {
        Outcome::Connected { client, server, .. } => Some((true, client, server)),
        Outcome::Disconnected { client, server, .. } => Some((false, client, server)),
        _ => None,
    };
    wire.outcomes.iter().filter_map(pairing).collect()
}

#[test]
fn a_connection_is_followed_from_req_to_drep() {
    let (mut wire, mut h) = (Wire::new(), handshake());
    (h.req.traffic_class, h.req.rnr_retry_count, h.rep.responder_resources) = (106, 6, 4);
    connect(&mut wire, &h).wait(300).send(A, &h.dreq()).send(B, &h.drep()).finish();

    let (client, server) = (End::qp(A, 17), End::qp(B, 18));
    assert_eq!(pairings(&wire), [(true, client, server), (false, client, server)]);
    assert_eq!(wire.states(), [Established, Closed]);
    let [established, closed] = wire.changes()[..] else { unreachable!() };
    assert_eq!(
        established.to_string(),
        "192.0.2.1 qp 17 → 192.0.2.2 qp 18 port 7174 (rping): established in 2.00 ms, MTU 1024, \
         read depth 4/16, 7 retries of 537 ms, traffic class 106"
    );
    let terms = &established.terms;
    assert_eq!((terms.client_rnr_retry_count, terms.server_rnr_retry_count), (Some(7), Some(6)));
    assert_eq!(
        (closed.closed_by, closed.lifetime_ns),
        (Some(Side::Client), Some(300 * SECOND + MILLISECOND))
    );
}

#[test]
fn retried_messages_are_one_attempt() {
    let (mut wire, h) = (Wire::new(), handshake());
    let messages = [(A, h.req()), (B, h.rep()), (A, h.rtu()), (A, h.req()), (A, h.dreq()), (B, h.drep())];
    for (from, message) in &messages {
        wire.send(*from, message).wait(4).send(*from, message);
    }
    assert_eq!(wire.finish().states(), [Established, Closed]);
    assert_eq!((wire.changes()[0].attempts, pairings(&wire).len()), (2, 2));
}

#[test]
fn an_unanswered_req_times_out_once_its_retries_are_spent() {
    let (mut wire, h) = (Wire::new(), handshake());
    for _ in 0..16 {
        wire.send(A, &h.req()).wait(5);
    }
    assert_eq!(wire.states(), []);
    assert_eq!(wire.wait(2).states(), [TimedOut]);
    assert_eq!(only(wire.wait(200).finish().changes()).attempts, 16);
}

#[test]
fn at_the_end_of_the_input_only_a_retried_message_has_timed_out() {
    let h = handshake();
    assert_eq!(Wire::new().send(A, &h.req()).wait(2).finish().states(), []);
    assert_eq!(Wire::new().send(A, &h.req()).send(B, &h.rep()).finish().states(), []);
    assert_eq!(Wire::new().send(A, &h.req()).wait(4).send(A, &h.req()).finish().states(), [TimedOut]);
    let mut wire = Wire::new();
    wire.send(A, &h.req()).send(B, &h.rep()).wait(4).send(B, &h.rep());
    assert_eq!(wire.finish().states(), [TimedOut]);
}

#[test]
fn an_mra_buys_time() {
    let (mut wire, mut h) = (Wire::new(), handshake());
    h.req.max_cm_retries = 1;
    wire.send(A, &h.req()).wait(4).send(A, &h.req()).send(B, &h.mra(24)).wait(60);
    assert_eq!(wire.send(B, &h.rep()).send(A, &h.rtu()).states(), [Established]);
}

#[test]
fn a_connection_whose_rtu_was_missed_is_established_but_not_timed() {
    let h = handshake();
    let mut wire = Wire::new();
    assert_eq!(wire.send(A, &h.req()).send(B, &h.rep()).wait(130).states(), [Established]);
    assert_eq!(wire.changes()[0].latency_ns, None);
    let mut wire = Wire::new();
    assert_eq!(wire.send(A, &h.req()).send(B, &h.rep()).send(A, &h.dreq()).states(), [Established, Closed]);
}

#[test]
fn one_direction_is_enough() {
    let h = handshake();
    let mut wire = Wire::new();
    assert_eq!(wire.send(A, &h.req()).send(A, &h.rtu()).send(A, &h.dreq()).states(), [Established, Closed]);
    assert_eq!(pairings(&wire), [(false, End::qp(A, 17), End::qp(B, 18))]);
    assert_eq!(Wire::new().send(B, &h.rep()).send(B, &h.drep()).states(), [Established, Closed]);
}

#[test]
fn a_connection_older_than_the_capture_still_closes() {
    let (mut wire, h) = (Wire::new(), handshake());
    assert_eq!(wire.send(A, &h.dreq()).send(B, &h.drep()).states(), [Closed]);
    assert_eq!(pairings(&wire), [(false, End::host(A), End::qp(B, 18))]);
}

#[test]
fn two_hosts_may_pick_the_same_id() {
    let (mut wire, ours, theirs) = (Wire::new(), Handshake::new(17, 18, 1), Handshake::new(17, 19, 2));
    connect(&mut wire, &ours).send(B, &theirs.req()).send(A, &theirs.rep()).send(B, &theirs.rtu());
    let dreq = Dreq { sender_id: ours.rep.sender_id, receiver_id: ours.req.sender_id, ..Dreq::default() };
    wire.send(B, &Datagram::cm(attribute::DREQ, 9, &dreq)).send(B, &theirs.dreq());
    let closed: Vec<_> =
        wire.changes()[2..].iter().map(|change| (change.service_port, change.closed_by)).collect();
    assert_eq!(closed, [(Some(1), Some(Side::Server)), (Some(2), Some(Side::Client))]);
}

#[test]
fn sidr_resolves_or_rejects() {
    let service_id = (0x0111 << 16) + 7000;
    let exchange = |status| {
        let (mut wire, req) = (Wire::new(), SidrReq { request_id: 3, service_id, ..SidrReq::default() });
        let rep = SidrRep { request_id: 3, status, qp: 99, ..SidrRep::default() };
        let (req, rep) =
            (Datagram::cm(attribute::SIDR_REQ, 1, &req), Datagram::cm(attribute::SIDR_REP, 1, &rep));
        wire.send(A, &req).send(B, &rep).send(A, &req).send(B, &rep).wait(130);
        wire
    };
    let (resolved, refused) = (exchange(0), exchange(1));
    let change = only(resolved.changes());
    assert_eq!((change.state, change.server, change.service_port), (Established, End::qp(B, 99), Some(7000)));
    assert_eq!(
        only(refused.rejects()).to_string(),
        "192.0.2.1 → 192.0.2.2 port 7000: rejected by the server, sidr unsupported service: nothing listens there"
    );
}

#[test]
fn a_cut_handshake_invents_nothing() {
    let (mut wire, h) = (Wire::new(), handshake());
    wire.snap_length = 34;
    assert_eq!(connect(&mut wire, &h).send(A, &h.dreq()).states(), [Established, Closed]);
    let change = wire.changes()[0];
    assert_eq!((change.client, change.service_port, change.terms.path_mtu), (End::host(A), None, None));
    assert_eq!(change.latency_ns, Some(2 * MILLISECOND));
}

#[test]
fn a_flood_of_reqs_is_bounded_and_hides_nothing() {
    let (mut wire, old, new) = (Wire::new(), Handshake::new(1, 2, 1), Handshake::new(3, 4, 2));
    connect(&mut wire, &old);
    for qp in 100..20_100 {
        wire.send(A, &Handshake::new(qp, 0, 9).req());
    }
    connect(&mut wire, &new).send(A, &old.dreq());
    let seen: Vec<_> = wire.changes().iter().map(|change| (change.state, change.service_port)).collect();
    assert_eq!(seen, [(Established, Some(1)), (Established, Some(2)), (Closed, Some(1))]);

    let timed_out = wire.wait(100).changes().len() as u64 - 3;
    assert!(timed_out <= 16_384);
    assert_eq!(timed_out + wire.turned_away(Limit::Handshakes), 20_000);
}

#[test]
fn only_the_port_spaces_of_rdma_cm_have_ports() {
    let ipoib_connected_mode = 1 << 60 | 0x48;
    assert_eq!([0x0106_1144, ipoib_connected_mode].map(cm::service_port), [Some(4420), None]);
}
