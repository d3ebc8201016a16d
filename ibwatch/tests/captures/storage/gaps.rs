//! Nothing that a capture or a table has missed is a stuck command, and a hung server is still found.

use ibwatch_common::build::nvme;
use serde_json::json;

use crate::support::{
    Random, fault, findings,
    logs::verdicts,
    storage::{Queue, iser_request, iser_response, sum},
    tape::{MILLISECOND, SECOND, Tape, connection, connection_of_pair, path},
};

const NONE: [&str; 0] = [];
const STUCK: [&str; 1] = ["commands_stuck 192.0.2.2"];

fn client(index: u32) -> Queue {
    let mut connection = connection_of_pair(index);
    (connection.forward.destination, connection.backward.source) = (path().destination, path().destination);
    Queue::new(connection)
}

/// Of any time in the run, even if it was resolved or explained.
fn was_stuck(tape: &Tape) -> bool {
    tape.read(&[]).events("finding").iter().any(|finding| finding["kind"] == "commands_stuck")
}

#[test]
fn first_completions_that_the_parser_does_not_recognise() {
    // A thousand commands in a table of 16,384 displace about thirty.
    let (mut tape, mut queues) = (Tape::new(), (0..500).map(client).collect::<Vec<_>>());
    let issue = |queue: &mut Queue| [(); 2].map(|()| queue.issue(&mut tape, 4096));
    let ids: Vec<_> = queues.iter_mut().map(issue).collect();
    for (queue, ids) in queues.iter_mut().zip(ids) {
        for id in ids {
            queue.complete(&mut tape, id, 0);
        }
    }
    queues[0].issue(tape.wait(2 * SECOND), 4096);
    let summary = tape.idle(10 * SECOND).summary();
    assert_eq!(sum(&summary, "outstanding"), 1);
    assert_eq!(summary["findings"][0]["evidence"]["commands"], 1);
}

#[test]
fn a_missing_file_of_a_ring() {
    // In a command's transfer, between commands, and in the data of one read, which no PSN counts.
    for (name, at, has_note) in
        [("nvme-healthy", 618, true), ("nfs4-healthy", 1400, true), ("nfs4-healthy", 410, false)]
    {
        let mut tape = Tape::load(&fault(name));
        tape.frames.truncate(at + 300);
        tape.frames.drain(at..at + 30);
        tape.frames[at..].iter_mut().for_each(|frame| frame.time += 15 * SECOND);
        let output = tape.read(&[]);
        let raised = output.events("finding");
        assert!(raised.iter().all(|finding| finding["kind"] == "capture_loss"), "{name} at {at}: {raised:?}");
        assert!(!has_note || !raised.is_empty(), "{name} at {at}");
    }
}

#[test]
fn a_pause_in_which_only_another_flow_shows_a_gap_or_psns_jump_far() {
    for is_far in [false, true] {
        let (mut tape, mut idle, mut busy) = (Tape::new(), client(0), Queue::new(connection_of_pair(1)));
        idle.round(&mut tape, 4, MILLISECOND);
        busy.round(&mut tape, 4, MILLISECOND);
        idle.issue(&mut tape, 4096);
        tape.wait(15 * SECOND);
        if is_far {
            idle.client.psn = idle.client.psn.plus(1 << 20);
            tape.exchange(idle.client.send_bytes(&[0; 8]));
        } else {
            busy.round(&mut Tape::new(), 4, MILLISECOND);
            busy.round(&mut tape, 4, MILLISECOND);
        }
        assert!(!was_stuck(tape.idle(20 * SECOND)), "{is_far}");
    }
}

#[test]
fn a_server_that_hangs_throughout_a_pause_is_found_after_it() {
    let (mut tape, mut queue) = (Tape::new(), client(0));
    queue.round(&mut tape, 4, MILLISECOND);
    queue.round(&mut tape, 4, 15 * SECOND);
    queue.round(&mut tape, 4, MILLISECOND);
    assert_eq!(verdicts(&tape.summary()), STUCK, "at the end of the capture");
    let summary = tape.idle(20 * SECOND).summary();
    assert_eq!((findings(&summary).len(), &summary["findings"][0]["active"]), (1, &json!(false)));
    assert_eq!(verdicts(&summary), STUCK);
}

#[test]
fn a_last_completion_that_is_missed_with_its_ack_among_other_gaps() {
    let (mut tape, mut one, mut other) = (Tape::new(), client(0), client(1));
    one.round(&mut tape, 4, MILLISECOND);
    other.round(&mut tape, 4, MILLISECOND);
    let id = one.issue(&mut tape, 4096);
    one.complete(&mut Tape::new(), id, 0);
    other.round(&mut Tape::new(), 1, MILLISECOND);
    other.round(&mut tape, 4, MILLISECOND);
    assert!(!was_stuck(tape.idle(20 * SECOND)));
}

#[test]
fn a_hung_server_is_found_though_one_frame_in_fifty_is_missing() {
    for seed in 1..4 {
        let (mut tape, mut queue, mut random) = (Tape::new(), client(0), Random(seed));
        (0..50).for_each(|_| queue.round(&mut tape, 4, MILLISECOND));
        tape.frames.retain(|_| random.below(50) != 0);
        queue.round(&mut tape, 1, MILLISECOND);
        assert_eq!(verdicts(&tape.clone().idle(20 * SECOND).summary()), NONE);
        queue.issue(&mut tape, 4096);
        assert_eq!(verdicts(&tape.idle(20 * SECOND).summary()), STUCK);
    }
}

#[test]
fn a_failure_that_the_capture_shows_before_its_command() {
    let (mut tape, mut queue) = (Tape::new(), client(0));
    queue.round(&mut tape, 4, MILLISECOND);
    let command = queue.client.send_bytes(&nvme::command(nvme::READ, 9, 8, 4096, 1));
    queue.complete(tape.send(command.response), 9, 0x303);
    let summary = tape.send(command.request).idle(20 * SECOND).summary();
    assert_eq!((verdicts(&summary), sum(&summary, "routine_errors")), (vec![], 1));
}

#[test]
fn a_scsi_command_that_task_management_has_aborted() {
    let (mut tape, mut queue) = (Tape::new(), Queue::new(connection(17, 18)));
    tape.exchange(queue.client.send_bytes(&iser_request(1, 1, 0x28)));
    tape.exchange(queue.server.send_bytes(&iser_response(1, 1, 0, 0)));
    tape.exchange(queue.client.send_bytes(&iser_request(1, 2, 0x28)));
    assert!(was_stuck(tape.clone().idle(20 * SECOND)));
    tape.exchange(queue.client.send_bytes(&iser_request(2, 3, 0)));
    tape.exchange(queue.server.send_bytes(&iser_response(2, 3, 0, 0)));
    assert!(!was_stuck(tape.idle(20 * SECOND)));
}
