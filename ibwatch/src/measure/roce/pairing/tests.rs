use ibwatch_common::{build::Connection, wire::Psn};

use crate::{
    measure::roce::testing::{SEQUENCE_NAK, Transport, connection},
    model::{Number, PairedBy, time::SECOND},
};

/// The requesters' QPs, which are below 100, each with its partner's.
fn pairs(transport: &Transport) -> Vec<[u32; 2]> {
    let numbers = |id| match transport.flows.ends(id).map(|end| end.number) {
        [Number::Qp(requester @ ..100), Number::Qp(responder)] => Some([requester, responder]),
        _ => None,
    };
    let mut pairs: Vec<_> = transport.flows.newest_first().filter_map(numbers).collect();
    pairs.sort_unstable();
    pairs
}

/// Of each flow.
fn bases(transport: &Transport) -> Vec<PairedBy> {
    transport.flows.newest_first().filter_map(|id| transport.flows.paired_by(id)).collect()
}

fn completions(transport: &Transport) -> usize {
    transport.emitted.completions.len()
}

/// All make a request, and are answered in reverse.
fn lockstep(transport: &mut Transport, qps: &mut [Connection]) {
    let sends: Vec<_> = qps.iter_mut().map(|qp| qp.send(8)).collect();
    transport.see(sends.iter().flat_map(|send| send.request.clone()));
    transport.see(sends.into_iter().rev().flat_map(|send| send.response));
}

#[test]
fn the_only_flow_that_asked_is_the_partner() {
    let mut transport = Transport::new();
    lockstep(&mut transport, &mut [connection(1, 101)]);
    transport.wait(SECOND).tick();
    assert_eq!((pairs(&transport), completions(&transport)), (vec![[1, 101]], 1));
    assert_eq!(bases(&transport), [PairedBy::Psn; 2]);
}

#[test]
fn different_psns_tell_flows_apart() {
    let (mut transport, mut qps) = (Transport::new(), [connection(1, 101), connection(2, 102)]);
    qps[1].psn = Psn::new(70_000);
    lockstep(&mut transport, &mut qps);
    assert_eq!(pairs(transport.wait(SECOND).tick()), [[1, 101], [2, 102]]);
}

#[test]
fn an_ambiguous_response_is_held_until_one_flow_goes_further() {
    let (mut transport, mut qps) = (Transport::new(), [connection(1, 101), connection(2, 102)]);
    lockstep(&mut transport, &mut qps);
    assert_eq!((pairs(&transport), completions(&transport)), (vec![], 0));
    assert!(transport.roce.holding_since().is_some());

    lockstep(&mut transport, &mut qps[..1]);
    transport.wait(SECOND).tick();
    assert_eq!((pairs(&transport), completions(&transport)), (vec![[1, 101], [2, 102]], 3));
    assert!(transport.roce.holding_since().is_none());
}

#[test]
fn a_wrong_guess_is_corrected_by_a_response_to_what_was_never_asked() {
    let (mut transport, mut qps) = (Transport::new(), [connection(1, 101), connection(2, 102)]);
    lockstep(&mut transport, &mut qps);
    assert_eq!(pairs(transport.wait(SECOND).tick()), [[1, 102], [2, 101]]);
    assert_eq!(bases(&transport), [PairedBy::Order; 4]);
    (0..3).for_each(|_| lockstep(&mut transport, &mut qps[..1]));
    assert_eq!(pairs(transport.wait(SECOND).tick()), [[1, 101], [2, 102]]);
}

#[test]
fn a_nak_and_the_rewind_after_it_prove_a_pair_against_the_guess() {
    let (mut transport, mut qps) = (Transport::new(), [connection(1, 101), connection(2, 102)]);
    lockstep(&mut transport, &mut qps);
    transport
        .wait(SECOND)
        .tick()
        .see(qps.iter_mut().flat_map(|qp| [qp.send(8).request, qp.send(8).request].concat()));
    qps[0].psn = Psn::new(1);
    transport.see([qps[0].acknowledge(Psn::new(1), SEQUENCE_NAK)]).see(qps[0].send(8).request);
    assert_eq!(pairs(transport.wait(SECOND).tick()), [[1, 101], [2, 102]]);
    assert_eq!(bases(&transport).iter().filter(|&&by| by == PairedBy::Psn).count(), 2);
}
