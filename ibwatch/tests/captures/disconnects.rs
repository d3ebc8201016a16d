//! A DREQ whose receiver goes on using the connection.

use ibwatch_common::{
    build::{Datagram, Handshake},
    wire::Psn,
};
use serde_json::json;

use crate::support::{
    answers::assert_has,
    findings,
    tape::{SECOND, Tape, connection, path},
};

/// Eight sends, the DREQ, a ninth send after `wait`, and after as long again perhaps the DREP.
fn ignored(wait: u64, has_handshake: bool, has_drep: bool) -> Tape {
    let (mut tape, mut sender, handshake) = (Tape::new(), connection(17, 18), Handshake::new(17, 18, 4420));
    let [mut from_client, mut from_server] = [path(), path().reversed()];
    let mut forth = |datagram: Datagram| from_client.roce(&datagram.packet(Psn::new(0)));
    let mut back = |datagram: Datagram| from_server.roce(&datagram.packet(Psn::new(0)));
    if has_handshake {
        tape.send([forth(handshake.req()), back(handshake.rep()), forth(handshake.rtu())]);
    }
    for _ in 0..8 {
        tape.exchange(sender.send(64));
    }
    let asked = tape.send([forth(handshake.dreq())]).now;
    tape.wait(wait).exchange(sender.send(64)).now = asked + 2 * wait;
    if has_drep {
        tape.add(back(handshake.drep()));
    }
    tape.idle(5 * SECOND);
    tape
}

#[test]
fn a_late_drep_makes_no_second_connection() {
    for (wait, has_handshake) in [(5 * SECOND, true), (5 * SECOND, false), (45 * SECOND, true)] {
        let output = ignored(wait, has_handshake, true).read(&[]);
        let summary = output.summary();
        assert_eq!(summary["connections"].as_array().unwrap().len(), 1);
        let connection = json!({ "closed": true, "operations": { "send": { "count": 9 } } });
        assert_has(&summary["connections"][0], &connection, "");
        assert_eq!(output.events("connection").len(), 1 + usize::from(has_handshake));
        assert_eq!(findings(&summary), ["slow_disconnect:note"]);
        let finding = json!({ "culprits": ["192.0.2.2"], "evidence": { "waited_ns": 2 * wait } });
        assert_has(&summary["findings"][0], &finding, "");
    }
}

#[test]
fn a_drep_that_is_prompt_or_not_captured_is_no_finding() {
    for tape in [ignored(SECOND / 100, true, true), ignored(5 * SECOND, true, false)] {
        let summary = tape.summary();
        assert_eq!((summary["connections"].as_array().unwrap().len(), findings(&summary).len()), (1, 0));
    }
}
