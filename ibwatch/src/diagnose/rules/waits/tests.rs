//! Jobs without steps, in which every machine sends to every other.

use crate::{
    diagnose::testing::{Bench, words},
    model::{Timestamp, tick::Waits, time::SECOND},
};

const MACHINES: u32 = 4;
/// The last message of a job that is [`running`].
const STOPPED: Timestamp = Timestamp(1_800_000_009 * SECOND + SECOND / 2);

/// One second. `open` says how many messages of a path are left open; such a path moves none.
fn work(bench: &mut Bench, open: impl Fn([u32; 2]) -> u32) {
    let now = bench.now;
    bench.all_to_all(MACHINES, |ends, path| {
        let (open, working) =
            (open(ends), Waits { messages: 100, last: now.after(SECOND / 2), ..Waits::default() });
        path.waits =
            Some(if open == 0 { working } else { Waits { open, last: STOPPED, ..Waits::default() } });
    });
}

fn running() -> Bench {
    let mut bench = Bench::new();
    (0..10).for_each(|_| work(&mut bench, |_| 0));
    bench
}

/// The job's last second, after which these messages stay open.
fn stop(bench: &mut Bench, open: impl Fn([u32; 2]) -> u32) {
    let last = bench.now.after(SECOND / 2);
    bench.all_to_all(MACHINES, |ends, path| {
        path.waits = Some(Waits { messages: 1, last, open: open(ends), ..Waits::default() });
    });
}

fn findings(bench: &Bench) -> Vec<String> {
    bench.findings().iter().map(words).collect()
}

#[test]
fn the_culprit_is_waited_for_and_waits_for_nobody() {
    type Open = fn([u32; 2]) -> bool;
    let cases: [(Open, &[&str]); 4] = [
        (|_| false, &[]),
        (|[from, to]| from == 2 || [from, to] == [0, 1], &["warning host_stalled 10.0.0.3"]),
        (|[from, to]| to == (from + 1) % MACHINES, &["warning job_stalled"]),
        (|[from, to]| from < 2 && to >= 2, &["note job_stalled"]),
    ];
    for (is_open, expected) in cases {
        let mut bench = running();
        stop(&mut bench, |ends| is_open(ends).into());
        bench.pass(15);
        assert_eq!(findings(&bench), expected);
    }
}

#[test]
fn a_pause_ends_as_a_note_and_the_next_one_raises_nothing() {
    let mut bench = running();
    for _ in 0..2 {
        stop(&mut bench, |[from, _]| (from == 0).into());
        bench.pass(40);
        (0..10).for_each(|_| work(&mut bench, |_| 0));
    }
    assert_eq!(findings(&bench), ["note host_stalled 10.0.0.1"]);
}

#[test]
fn a_machine_that_sends_nothing_is_named_while_the_others_go_on() {
    let mut bench = running();
    (0..15).for_each(|_| work(&mut bench, |[from, _]| (from == 1).into()));
    assert_eq!(bench.verdicts(), ["warning host_stalled 10.0.0.2"]);
}

#[test]
fn a_job_whose_waits_are_no_longer_counted_does_not_seem_to_hang() {
    let mut bench = running();
    stop(&mut bench, |[from, _]| (from == 0).into());
    (0..30).for_each(|_| bench.all_to_all(MACHINES, |_, _| {}));
    assert_eq!(findings(&bench), [""; 0]);
}
