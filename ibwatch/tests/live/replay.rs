//! The same frames give the same answers through the probe as from a file.

use ibwatch_common::{
    sim::{Fault, Recovery, Scenario, Workload},
    wire::Operation,
};
use serde_json::json;

use crate::support::{
    Random, answers, counts, lab, public_folder,
    tape::{MICROSECOND, SECOND, Tape},
    timeless,
    wire::{NEAR, Wire},
};

fn assert_same_as_file(wire: &Wire, tape: &Tape, name: &str) -> crate::support::watcher::Output {
    let (file, watcher) = (tape.read(&[]), wire.watch(&[]));
    if file.summary()["duplicate_frames"] == 0 {
        wire.play(tape);
    } else {
        wire.play_without_preemption(tape);
    }
    let live = watcher.stop();
    assert_eq!(counts(&live.summary()), counts(&file.summary()), "{name}");
    for kind in ["atomic", "reject", "nak", "terminate"] {
        assert_eq!(timeless(&live, kind), timeless(&file, kind), "{name}");
    }
    live
}

#[test]
#[ignore = "needs root"]
fn each_lab_capture_gets_its_right_answer() {
    let wire = Wire::new();
    for answer in answers::all().into_iter().filter(|answer| answer.is_replayable) {
        answer.check_replay(&assert_same_as_file(&wire, &Tape::load(&lab(answer.name)), answer.name));
    }
}

mod public {
    use super::*;

    #[test]
    #[ignore = "needs root, and the public captures"]
    fn each_ethernet_capture_is_counted_as_from_its_file() {
        let wire = Wire::new();
        let files = std::fs::read_dir(public_folder()).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "pcap"));
        let tapes: Vec<_> =
            files.map(|file| (Tape::load(&file), file)).filter(|(tape, _)| tape.link_type == 1).collect();
        assert!(tapes.len() > 25);
        for (tape, file) in tapes {
            assert_same_as_file(&wire, &tape, &file.display().to_string());
        }
    }
}

/// Each capture gets hosts of its own, so that all can share one probe.
fn all_in_one(mut change: impl FnMut(Tape) -> Tape) -> Tape {
    let mut all = Tape::new();
    for (index, answer) in answers::all().into_iter().enumerate() {
        // Whether those are copies depends on the speed of the replay.
        if !answer.is_replayable || answer.name == "mixed-doubled" {
            continue;
        }
        let mut tape = Tape::load(&lab(answer.name));
        tape.frames.truncate(300);
        let first_sender = tape.frames[0].bytes[6..12].to_vec();
        for frame in &mut tape.frames {
            for at in 0..frame.bytes.len().min(110) - 3 {
                if frame.bytes[at..].starts_with(&[192, 0, 2]) {
                    frame.bytes[at + 2] = 10 + index as u8;
                }
            }
            let is_outgoing = frame.bytes[6..12] == first_sender;
            frame.bytes[6..12].copy_from_slice(&[2, 0, 0, 0, 0, is_outgoing.into()]);
        }
        for frame in change(tape).frames {
            all.wait(20 * MICROSECOND).add(frame.bytes);
        }
    }
    all
}

#[test]
#[ignore = "needs root"]
fn the_lab_captures_in_one_go() {
    let tape = all_in_one(|tape| tape);
    let (live, file) = (Wire::new().replay(&tape, &[]), tape.read(&[]));
    assert_eq!(counts(&live.summary()), counts(&file.summary()));
    assert_eq!(timeless(&live, "atomic"), timeless(&file, "atomic"));
}

#[test]
#[ignore = "needs root"]
fn mutated_frames_are_counted_alike_and_pass_unchanged() {
    let mut random = Random(5);
    let mut tape = all_in_one(|tape| tape.mutated(&mut random));
    // The kernel moves a VLAN tag out of the frame before a listener sees it.
    tape.frames.retain(|frame| !matches!(frame.bytes[12..14], [0x81, 0x00] | [0x88, 0xa8]));

    let wire = Wire::new();
    let (watcher, listener) = (wire.watch(&[]), wire.listener(NEAR));
    wire.play(&tape);
    assert_eq!(counts(&watcher.stop().summary()), counts(&tape.summary()));

    let (mut passed, mut sent) =
        (listener.received(), tape.frames.into_iter().map(|frame| frame.bytes).collect::<Vec<_>>());
    passed.sort();
    sent.sort();
    assert!(passed == sent, "{} frames were sent, and {} passed", sent.len(), passed.len());
}

#[test]
#[ignore = "needs root"]
fn deep_reordering_and_a_restart_are_counted_exactly() {
    let sprayed = Scenario {
        recovery: Recovery::Spraying { depth: 2048 },
        workload: Workload { steps: 1, messages: 3000, size: 8, in_flight: 3000, ..Workload::default() },
        ..Scenario::pair()
    };
    let restarted = Scenario {
        workload: Workload { size: 8, ..Workload::default() },
        faults: vec![Fault::Restart { at: 9500 * MICROSECOND, pause: SECOND, mid_message: false }],
        ..Scenario::pair()
    };
    for scenario in [sprayed, restarted] {
        let (tape, truth) = Tape::simulated(&scenario);
        let write = json!({ "count": truth.of(Operation::Write).posted });
        answers::assert_has(
            &Wire::new().replay(&tape, &[]).summary(),
            &json!({ "retransmitted_frames": 0, "operations": { "write": write }, "turned_away": { "reordering": 0 } }),
            "",
        );
    }
}
