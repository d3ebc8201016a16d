use ibwatch_common::{build::Connection, wire::Psn};

use crate::{
    analysis::{
        flows::{Emission, Silence, StallCause},
        roce::testing::{ACK, MICROSECOND, RNR_NAK, SEQUENCE_NAK, Transport, connection},
    },
    model::time::{MILLISECOND, SECOND},
};

/// A connection whose first write, at PSN 0, has been answered.
fn working(length: u32) -> (Transport, Connection) {
    let (mut transport, mut qp) = (Transport::new(), connection(1, 2));
    let write = qp.write(0, length);
    transport.see(write.request).see(write.response);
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

fn silence(transport: &mut Transport) -> Option<Silence> {
    transport.emitted.clear();
    transport.tick().emitted.iter().find_map(|emission| match emission {
        Emission::Silent(_, silence) => Some(*silence),
        _ => None,
    })
}

fn stalls(transport: &Transport) -> Vec<(StallCause, u64)> {
    let stall = |emission: &Emission| match emission {
        Emission::Stalled(_, stall) => Some((stall.cause, stall.cost)),
        _ => None,
    };
    transport.emitted.iter().filter_map(stall).collect()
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
    assert_eq!(stalls(&transport), []);
    transport.see([qp.acknowledge(Psn::new(2), ACK)]);
    assert_eq!(stalls(&transport), [(StallCause::Loss, MILLISECOND + 5 * MICROSECOND)]);
}

#[test]
fn rnr_retries_cost_their_time_as_they_go_and_are_no_silence() {
    let (mut transport, mut qp) = working(8);
    for _ in 0..5 {
        transport.see(qp.send(8).request).see([qp.acknowledge(Psn::new(1), RNR_NAK)]).wait(SECOND);
        qp.psn = Psn::new(1);
    }
    let stalls = stalls(&transport);
    assert!(stalls.iter().all(|&(cause, _)| cause == StallCause::Rnr));
    assert_eq!(stalls.iter().map(|&(_, cost)| cost).sum::<u64>(), 4 * SECOND + 9 * MICROSECOND);
    assert!(silence(&mut transport).is_none());
}

#[test]
fn three_resends_are_silence_until_an_answer_comes() {
    let (mut transport, mut qp) = working(8);
    try_in_vain(&mut transport, &mut qp, 8, 3);
    assert!(silence(&mut transport).is_none());
    try_in_vain(&mut transport, &mut qp, 8, 1);
    let silent = silence(&mut transport).unwrap();
    assert_eq!((silent.psn.get(), silent.resends, silent.has_answered, silent.too_large), (1, 3, true, None));

    transport.see([qp.acknowledge(Psn::new(1), ACK)]);
    assert!(silence(&mut transport).is_none());
    assert!(matches!(transport.emitted[..], [Emission::Answered(_)]));
}

#[test]
fn only_a_frame_larger_than_any_that_was_answered_is_too_large() {
    for (answered, expected) in [(200, Some((1024, 200))), (3000, None)] {
        let (mut transport, mut qp) = working(answered);
        try_in_vain(&mut transport, &mut qp, 3000, 4);
        assert_eq!(silence(&mut transport).unwrap().too_large, expected);
    }
}
