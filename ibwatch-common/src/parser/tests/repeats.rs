//! Frames without an IP identification that come twice within microseconds, against the simulator's truth.

use alloc::{vec, vec::Vec};
use core::net::Ipv6Addr;

use super::Rig;
use crate::{
    build::{Connection, Path},
    layout::Counter,
    parser::tables::RECENT_FRAMES,
    sim::{Frame, Loss, MICROSECOND, Place, Recovery, Scenario, Workload},
    wire::Operation,
};

/// Lossy, with a round trip of 4 µs.
fn scenarios() -> impl Iterator<Item = Scenario> {
    use Operation::{FetchAdd, Read, Send, Write};
    let kinds = [vec![Write], vec![Read], vec![Send, FetchAdd, Write]].into_iter();
    let recoveries =
        kinds.flat_map(|kind| [(kind.clone(), Recovery::GoBackN), (kind, Recovery::SelectiveRepeat)]);
    (0..).zip(recoveries.cycle().take(18)).map(|(seed, (operations, recovery))| Scenario {
        seed,
        recovery,
        ip_ids: false,
        qps_per_link: 1 + seed as usize / 6,
        requester_delay: MICROSECOND,
        responder_delay: MICROSECOND,
        workload: Workload {
            operations,
            messages: 20,
            size: if seed < 6 { 64 } else { 4096 },
            ..Workload::default()
        },
        losses: vec![Loss::new(Place::Behind, 0.02)],
        ..Scenario::pair()
    })
}

#[test]
fn quick_resends_and_their_acks_are_no_copies() {
    scenarios().for_each(|scenario| Rig::new().assert_exact(&scenario));
}

#[test]
fn a_mirror_shows_each_of_them_again() {
    for scenario in scenarios() {
        for lags in [&[0, 700][..], &[0, 0], &[0, 200, 500]] {
            let single = Rig::new().play(scenario.run());
            let sightings =
                |frame: Frame| lags.iter().map(move |lag| Frame { time: frame.time + lag, ..frame.clone() });
            let mut frames: Vec<_> = scenario.run().flat_map(sightings).collect();
            frames.sort_by_key(|frame| frame.time);
            let mut expected = single;
            expected[Counter::COPIES] = (lags.len() as u64 - 1) * single[Counter::PACKETS];
            assert_eq!(Rig::new().play(frames), expected, "{lags:?} {scenario:?}");
        }
    }
}

/// Each write takes another entry among the recent frames, and so one may displace the CNP, whose entry never changes.
#[test]
fn a_repeating_cnp_that_was_displaced_still_counts_once_on_a_mirror() {
    let host = |last| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last);
    let mut writer = Connection::new(Path::new(host(1), host(2)), 17, 18);
    let mut frames = Vec::new();
    for round in 0..RECENT_FRAMES as u64 {
        let mut write = writer.write(0, 64);
        for (at, bytes) in
            [(0, write.request.remove(0)), (1000, write.response.remove(0)), (3000, writer.cnp())]
        {
            let (time, length) = (round * 4100 + at, bytes.len());
            let frame = Frame { time, bytes, length, source: 0, destination: 1, is_dropped: false };
            frames.extend([frame.clone(), Frame { time: time + 600, ..frame }]);
        }
    }
    for seed in 0..16 {
        let mut rig = Rig::new();
        rig.memory.settings.seed = seed;
        let (counted, sent) = (rig.play(frames.clone()), 3 * RECENT_FRAMES as u64);
        assert_eq!([counted[Counter::PACKETS], counted[Counter::COPIES]], [sent, sent], "seed {seed}");
    }
}
