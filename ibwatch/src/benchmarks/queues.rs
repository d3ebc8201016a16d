//! The sampler by itself.

use std::time::{Duration, Instant};

use ibwatch_common::{host::Queues, wire::Address};

use crate::{
    measure::{InputState, Measure, Options},
    model::{
        Clock, Input, Limits,
        host::{Observation, Owner, Peer, QueuePair},
        time::SECOND,
    },
    source::{
        host::sampler::{Request, Sampler},
        sysfs::Sysfs,
    },
};

/// Samples the QPs of these processes as `--inspect` does, as far as the ticks. Returns the last time between two samples.
///
/// # Errors
/// If the thread cannot be started.
pub fn sample_queues(owners: &[(u32, Vec<Queues>)], time: Duration) -> anyhow::Result<Duration> {
    let options = Options { watches_host: true, has_no_frames: true, ..Options::default() };
    let (mut measure, mut sampler, clock) =
        (Measure::new(&Limits::default(), options), Sampler::new(Sysfs::default()), Clock::default());
    for &(pid, ref qps) in owners {
        for &queues in qps {
            let (device, address) =
                (format!("mlx5_{pid}"), |number: u32| Some(Address::from_bits(number.into())));
            let (owner, peer) = (
                Some(Owner::new("rank".into(), Some(pid))),
                Peer { address: address(queues.qp / 8), qp: None },
            );
            sampler.ask(Request::Follow((pid, device.as_str().into()), queues));
            let qp =
                QueuePair { device, qp: queues.qp, owner, peer, gid: address(pid), ..QueuePair::default() };
            measure.take(Input::Host(Observation::Described(qp).into(), clock.at(0)));
        }
    }
    sampler.start()?;
    let (start, mut ticked, mut period) = (Instant::now(), 0, 0);
    while start.elapsed() < time {
        std::thread::sleep(Duration::from_millis(20));
        for (at, sample) in sampler.take() {
            measure.take(Input::Host(sample.into(), clock.at(at)));
            if at - ticked >= SECOND {
                let (tick, _) = measure.tick(clock.at(at), InputState::Flowing);
                (ticked, period) = (at, tick.queues.first().map_or(period, |row| row.period_ns));
            }
        }
    }
    Ok(Duration::from_nanos(period))
}
