//! A real process whose memory holds mlx5's rings, and moves them between samples.

use ibwatch_common::host::driver;

use super::{PERIOD, SECOND, fixture::Fixture, owner::OwnedQueues};
use crate::model::host::Indices;

struct Watch {
    fixture: Fixture,
    queues: OwnedQueues,
    /// The sender's, and the receiver's.
    indices: [Indices; 2],
    now: u64,
}

impl Watch {
    fn after(commands: &str) -> Self {
        let mut fixture = Fixture::start(1);
        fixture.tell(commands);
        let mut queues = OwnedQueues::new(fixture.process.id(), driver::MLX5);
        fixture.qps.iter().for_each(|&qp| queues.add(qp));
        Self { fixture, queues, indices: Default::default(), now: 0 }
    }

    /// The sends that are not acknowledged, and the messages that are waited for.
    fn sample(&mut self, time: u64) -> [Option<u32>; 2] {
        self.now += time;
        for (qp, indices) in self.queues.sample(self.now) {
            self.indices[usize::from(qp != self.fixture.qps[0].qp)] = indices;
        }
        [self.indices[0].unacknowledged(), self.indices[1].open()]
    }

    fn then(&mut self, commands: &str) -> [Option<u32>; 2] {
        self.fixture.tell(commands);
        self.sample(PERIOD)
    }
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn counts_are_exact_at_400_gigabits_through_laps_and_wraps() {
    // Messages of 128 KiB in 10 ms. They lap a CQ seven times, and wrap the counts in every 18th sample.
    const MESSAGES: u32 = 3815;
    let mut watch = Watch::after("move 1, clear 5, send 2");
    assert_eq!(watch.sample(PERIOD), [Some(2), Some(5)]);
    for round in 1..=60 {
        assert_eq!(watch.then(&format!("move {MESSAGES}")), [Some(2), Some(5)], "{round}");
        let completed = [watch.indices[0].send.completed, watch.indices[1].receive.completed];
        assert_eq!(completed, [Some((1 + round * MESSAGES) % 65_536); 2]);
    }
    assert_eq!(watch.indices[0].request.unwrap().bytes, 128 << 10);
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn a_hang_that_began_before_the_watch_shows_in_the_first_sample() {
    for (history, expected) in [
        ("move 70000, clear 8", [Some(0), Some(8)]),
        // The latest completion is that of a clear-to-send.
        ("move 255, clear 3", [Some(0), Some(3)]),
        ("clear 8", [None, Some(8)]),
        ("move 1000", [Some(0), Some(0)]),
    ] {
        assert_eq!(Watch::after(history).sample(PERIOD), expected, "{history}");
    }
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn messages_that_a_frozen_owner_has_not_polled_are_not_waited_for() {
    let mut watch = Watch::after("move 1000, clear 8");
    assert_eq!(watch.sample(PERIOD), [Some(0), Some(8)]);
    watch.then("poll 0, send 8, deliver 8");
    assert_eq!(watch.sample(SECOND), [Some(0), Some(0)]);
    assert_eq!(watch.then("poll 1, move 1"), [Some(0), Some(0)]);
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn receives_that_are_posted_in_advance_are_no_waits() {
    let mut watch = Watch::after("receive 200, move 1000");
    assert_eq!(watch.sample(PERIOD), [Some(0), Some(0)]);
    assert_eq!(watch.then("ask 3"), [Some(0), Some(3)]);
    assert_eq!(Watch::after("receive 8").sample(PERIOD), [None; 2]);
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn garbage_and_a_process_that_unmaps_or_exits_yield_nothing() {
    let mut watch = Watch::after("move 1000, clear 8, send 1");
    assert_eq!(watch.sample(PERIOD), [Some(1), Some(8)]);
    for round in 0..200 {
        assert_eq!(watch.then("garbage 1"), [None; 2], "{round}");
    }
    for has_exited in [false, true] {
        let mut watch = Watch::after("move 1000, clear 8, send 1");
        assert_eq!(watch.sample(PERIOD), [Some(1), Some(8)]);
        if has_exited {
            watch.fixture.process.kill().unwrap();
            watch.fixture.process.wait().unwrap();
        } else {
            watch.fixture.tell("unmap 1");
        }
        assert_eq!(watch.sample(PERIOD), [None; 2]);
    }
}
