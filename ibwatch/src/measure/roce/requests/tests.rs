use ibwatch_common::wire::{Operation, Psn};

use super::{QUEUE_LIMIT, Requests, Response, Spares};
use crate::measure::roce::testing::{ACK, SEQUENCE_NAK, Wire, connection};

struct Requester {
    wire: Wire,
    requests: Requests,
    dropped: u64,
}

impl Requester {
    fn new() -> Self {
        Self { wire: Wire::new(), requests: Requests::default(), dropped: 0 }
    }

    fn request(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) {
        for (record, at) in self.wire.records(frames) {
            self.dropped += self.requests.add(&record, at, false, &mut Spares::default());
        }
    }

    /// The operation and first PSN of each request that the frames complete, and whether it can be timed.
    fn answer(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<(Operation, u32, bool)> {
        let mut completed = Vec::new();
        for (record, at) in self.wire.records(frames) {
            self.requests.answer(&Response::new(&record, at), |request, is_first_to_cover| {
                completed.push((request.operation, request.first_psn.get(), is_first_to_cover));
            });
        }
        completed
    }
}

#[test]
fn an_ack_completes_every_whole_message_up_to_its_psn() {
    let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
    requester
        .request([qp.send(8), qp.write(0, 3000), qp.write(0, 3000)].into_iter().flat_map(|all| all.request));
    assert_eq!(
        requester.answer([qp.acknowledge(Psn::new(5), ACK)]),
        [(Operation::Send, 0, true), (Operation::Write, 1, true)]
    );
    assert_eq!(requester.answer([qp.acknowledge(Psn::new(6), ACK)]), [(Operation::Write, 4, true)]);
    assert_eq!(requester.requests.len(), 0);
}

#[test]
fn a_nak_completes_only_what_came_before_it() {
    let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
    requester.request([qp.send(8), qp.send(8)].into_iter().flat_map(|all| all.request));
    assert_eq!(requester.answer([qp.acknowledge(Psn::new(1), SEQUENCE_NAK)]), [(Operation::Send, 0, true)]);
    assert_eq!(requester.requests.containing(Psn::new(1)).map(|request| request.first_psn.get()), Some(1));
}

#[test]
fn a_read_waits_for_its_own_response_even_after_a_later_ack() {
    let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
    let (read, send) = (qp.read(0, 3000), qp.send(8));
    requester.request([read.request, send.request].concat());
    assert_eq!(requester.requests.depth(), 1);
    assert_eq!(requester.answer(send.response), [(Operation::Send, 3, true)]);
    assert_eq!(requester.answer(read.response), [(Operation::Read, 0, true)]);
}

#[test]
fn a_message_is_joined_across_the_wrap_whichever_end_comes_first() {
    for is_reordered in [false, true] {
        let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
        qp.psn = Psn::new(0xff_fffe);
        let mut write = qp.write(0, 4096);
        if is_reordered {
            write.request.reverse();
        }
        requester.request(write.request);
        assert_eq!(requester.answer(write.response), [(Operation::Write, 0xff_fffe, true)]);
    }
}

#[test]
fn a_request_whose_own_ack_made_no_record_is_not_timed_by_the_next() {
    let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
    let (first, second) = (qp.send(8), qp.send(8));
    requester.request([first.request, second.request].concat());
    requester.wire.records(first.response);
    assert_eq!(requester.answer(second.response), [(Operation::Send, 0, false), (Operation::Send, 1, true)]);
}

#[test]
fn a_full_queue_drops_its_oldest_and_says_so() {
    let (mut requester, mut qp) = (Requester::new(), connection(1, 2));
    requester.request((0..QUEUE_LIMIT + 3).flat_map(|_| qp.send(0).request));
    assert_eq!((requester.requests.len(), requester.dropped), (QUEUE_LIMIT, 3));
    assert_eq!(requester.answer([qp.acknowledge(Psn::new(3), ACK)]), [(Operation::Send, 3, true)]);
}
