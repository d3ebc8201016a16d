//! The middle of a message, which takes no lock.

use alloc::vec::Vec;

use super::{Rig, WRITES, path};
use crate::{
    build::{Connection, Tunnel},
    layout::{Counter, Counters},
    wire::{Operation, Psn},
};

const FRAMES: u32 = 12;

/// A write whose PSNs wrap in its middle.
fn write() -> (Vec<Vec<u8>>, u64) {
    let mut connection = Connection::new(path(), 17, 18);
    connection.psn = Psn::new(0xff_fffb);
    let length = FRAMES * connection.mtu;
    (connection.write(0, length).request, length.into())
}

/// A microsecond apart, unless they come after a timeout.
fn play<'a>(rig: &mut Rig, frames: impl IntoIterator<Item = &'a Vec<u8>>) -> Counters {
    rig.memory.now += 100_000_000;
    for frame in frames {
        rig.memory.now += 1000;
        rig.run(frame);
    }
    rig.counts()
}

fn assert_whole(counts: &Counters) {
    let (frames, length) = write();
    let bytes: usize = frames.iter().map(Vec::len).sum();
    assert_eq!(
        [
            counts[Counter::PACKETS],
            counts[Counter::BYTES],
            counts[WRITES],
            counts.operation_bytes(Operation::Write)
        ],
        [FRAMES.into(), bytes as u64, 1, length]
    );
    assert_eq!(counts[Counter::RETRANSMITTED], 0);
}

#[test]
fn counts_are_exact_wherever_they_are_collected() {
    let (frames, _) = write();
    for at in 0..frames.len() {
        let mut rig = Rig::new();
        let mut counts = play(&mut rig, &frames[..at]);
        assert_eq!(counts[Counter::PACKETS], at as u64);
        counts += &play(&mut rig, &frames[at..]);
        assert_whole(&counts);
    }
}

#[test]
fn a_run_needs_no_lock_bare_or_mirrored() {
    for tunnel in [None, Some(Tunnel::Erspan1), Some(Tunnel::Erspan2), Some(Tunnel::Everflow)] {
        let wrapped = |frame: Vec<u8>| tunnel.map(|tunnel| path().tunnel(tunnel, &frame)).unwrap_or(frame);
        let (mut rig, frames): (_, Vec<_>) = (Rig::new(), write().0.into_iter().map(wrapped).collect());
        for (index, frame) in frames.iter().enumerate() {
            if (1..frames.len() - 1).contains(&index) { rig.run_locked_out(frame) } else { rig.run(frame) }
        }
        assert_eq!(rig.scratch.totals.contended, 0);
        assert_whole(&rig.counts());
    }
}

#[test]
fn frames_of_a_run_are_known_when_they_are_resent() {
    let (mut rig, (frames, length)) = (Rig::new(), write());
    let mut counts = play(&mut rig, &frames[..9]);
    counts += &play(&mut rig, &frames[4..]);
    assert_eq!((counts[Counter::RETRANSMITTED], counts[WRITES]), (5, 1));
    assert_eq!(counts.operation_bytes(Operation::Write), length);
}

#[test]
fn a_frame_that_a_run_passed_over_is_late_and_not_resent() {
    let (frames, _) = write();
    let counts = play(&mut Rig::new(), [0, 1, 2, 3, 5, 6, 7, 8, 4, 9, 10, 11].map(|index| &frames[index]));
    assert_whole(&counts);
    assert_eq!((counts[Counter::SKIPPED], counts[Counter::FILLED]), (1, 1));
}

#[test]
fn a_copy_of_a_frame_in_a_run_counts_once() {
    let counts = play(&mut Rig::new(), write().0.iter().flat_map(|frame| [frame, frame]));
    assert_whole(&counts);
    assert_eq!(counts[Counter::COPIES], u64::from(FRAMES));
}
