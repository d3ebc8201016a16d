use ibwatch_common::{build::Connection, wire::Psn};

use crate::{
    measure::{
        flows::{Emission, Heard, Retries, StallCause},
        roce::testing::{ACK, MICROSECOND, RNR_NAK, SEQUENCE_NAK, Transport, connection},
    },
    model::{
        LossCause,
        time::{MILLISECOND, SECOND},
    },
};

/// A connection whose first write, at PSN 0, has been answered.
fn working(length: u32) -> (Transport, Connection) {
    let (mut transport, mut qp) = (Transport::new(), connection(1, 2));
    let write = qp.write(0, length);
    transport.see(write.request).see(write.response).wait(SECOND).tick();
    (transport, qp)
}

/// Sends one write `tries` times, a second apart.
fn try_in_vain(transport: &mut Transport, qp: &mut Connection, length: u32, tries: u32) {
    let psn = qp.psn;
    for _ in 0..tries {
        transport.see(qp.write(0, length).request).wait(SECOND);
        qp.psn = psn;
    }
}

fn retries(transport: &mut Transport) -> Option<Retries> {
    transport.tick().emitted.rare.iter().rev().find_map(|emission| match emission {
        Emission::Retrying(_, retries) => Some(retries.as_deref().copied()),
        _ => None,
    })?
}

fn stalled(transport: &Transport, cause: StallCause) -> u64 {
    let cost = |emission: &Emission| match emission {
        Emission::Stalled(_, stall) if stall.cause == cause => stall.cost,
        _ => 0,
    };
    transport.emitted.rare.iter().map(cost).sum()
}

fn losses(transport: &Transport) -> Vec<Option<LossCause>> {
    let cause = |emission: &Emission| match emission {
        Emission::Recovered { cause, .. } => Some(*cause),
        _ => None,
    };
    transport.emitted.rare.iter().filter_map(cause).collect()
}

#[test]
fn a_loss_costs_the_time_from_the_first_try_to_the_ack() {
    let (mut transport, mut qp) = working(8);
    transport
        .see(qp.write(0, 8).request)
        .see(qp.write(0, 8).request)
        .see([qp.acknowledge(Psn::new(1), SEQUENCE_NAK)]);
    qp.psn = Psn::new(1);
    transport.wait(MILLISECOND).see(qp.write(0, 8).request).see(qp.write(0, 8).request);
    transport.see([qp.acknowledge(Psn::new(2), ACK)]).wait(SECOND).tick();
    assert_eq!(stalled(&transport, StallCause::Loss), MILLISECOND + 5 * MICROSECOND);
    assert_eq!(losses(&transport), [Some(LossCause::RequestLost)]);
}

#[test]
fn a_response_that_is_lost_after_it_was_seen_ends_no_stall() {
    let (mut transport, mut qp) = working(8);
    for _ in 0..3 {
        qp.psn = Psn::new(1);
        let write = qp.write(0, 8);
        transport.see(write.request).see(write.response).wait(SECOND).tick();
    }
    assert_eq!(losses(&transport), []);
    transport.wait(2 * SECOND).tick();
    assert_eq!(stalled(&transport, StallCause::Loss), 2 * SECOND + 5 * MICROSECOND);
    assert_eq!(losses(&transport), [Some(LossCause::ResponseLost)]);
}

#[test]
fn a_frame_that_was_only_overtaken_is_late_and_not_lost() {
    let (mut transport, mut qp) = working(8);
    let (first, second) = (qp.write(0, 8), qp.write(0, 8));
    transport.see(second.request).see(first.request).see([qp.acknowledge(Psn::new(1), SEQUENCE_NAK)]);
    qp.psn = Psn::new(1);
    transport.see(qp.write(0, 8).request).see(qp.write(0, 8).request).see([qp.acknowledge(Psn::new(2), ACK)]);
    assert_eq!(losses(transport.wait(SECOND).tick()), [Some(LossCause::RequestLate)]);
}

#[test]
fn rnr_retries_cost_their_time_as_they_go_and_are_no_resends_in_vain() {
    let (mut transport, mut qp) = working(8);
    for _ in 0..5 {
        transport.see(qp.send(8).request).see([qp.acknowledge(Psn::new(1), RNR_NAK)]).wait(SECOND);
        qp.psn = Psn::new(1);
    }
    let costs = [StallCause::Rnr, StallCause::Loss].map(|cause| stalled(&transport, cause));
    assert_eq!(costs, [4 * SECOND + 9 * MICROSECOND, 0]);
    assert_eq!(retries(&mut transport).unwrap().resends, 0);
}

#[test]
fn resends_count_until_an_answer_comes() {
    let (mut transport, mut qp) = working(8);
    try_in_vain(&mut transport, &mut qp, 8, 4);
    let Retries { psn, resends, heard, timeout, backs_off, .. } = retries(&mut transport).unwrap();
    assert_eq!((psn, resends, timeout, backs_off), (Some(Psn::new(1)), 3, SECOND + MICROSECOND, false));
    assert!(matches!(heard, Heard::Answer(_)));
    assert_eq!(stalled(&transport, StallCause::Loss), 3 * (SECOND + MICROSECOND));

    transport.see([qp.acknowledge(Psn::new(1), ACK)]);
    assert_eq!(retries(&mut transport).unwrap().resends, 0);
    assert!(retries(transport.wait(3 * SECOND)).is_none());
}

#[test]
fn size_can_be_at_fault_only_until_full_frames_have_been_answered() {
    for (answered, expected) in [(200, Some(200)), (3000, None)] {
        let (mut transport, mut qp) = working(answered);
        try_in_vain(&mut transport, &mut qp, 3000, 4);
        let retries = retries(&mut transport).unwrap();
        assert_eq!((retries.payload, retries.largest_answered), (Some(1024), expected));
    }
}
