//! Frames without an IP identification that come twice within microseconds, against the simulator's truth.

use alloc::{vec, vec::Vec};
use core::net::Ipv6Addr;

use super::Rig;
use crate::{
    build::{Connection, Path},
    layout::Counter,
    parser::tables::{DISPLACED_WAYS, RECENT_FRAMES},
    sim::{Frame, Loss, MICROSECOND, MILLISECOND, Place, Recovery, Scenario, Workload},
    wire::{Operation, Psn},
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

/// Each try of one write is displaced by another flow's before its copy comes, and meets the try before it in its set.
#[test]
fn a_copy_is_of_the_latest_among_the_displaced_tries() {
    const TRIES: u64 = 2 * DISPLACED_WAYS as u64;
    let host = |last| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last);
    let write = |qp, psn| {
        let mut writer = Connection::new(Path::new(host(1), host(2)), 17, qp);
        writer.psn = Psn::new(psn);
        writer.write(0, 64).request.remove(0)
    };
    let entry_of = |frame: &[u8]| {
        let mut rig = Rig::new();
        rig.run(frame);
        rig.scratch.sighting.entry
    };
    let own = write(18, 0);
    let distances = (19..).map(|qp| (qp, entry_of(&own).wrapping_sub(entry_of(&write(qp, 0)))));
    let rival = distances
        .filter(|(_, distance)| distance % 2 == 0)
        .map(|(qp, distance)| write(qp, distance / 2))
        .next()
        .unwrap();
    assert_eq!(entry_of(&own), entry_of(&rival));

    let sightings = [(0, &own), (200, &rival), (600, &own), (800, &rival)];
    let frames = (0..TRIES).flat_map(|round| {
        sightings.map(|(at, bytes)| {
            let time = round * 70 * MILLISECOND + at;
            Frame {
                time,
                bytes: bytes.clone(),
                length: bytes.len(),
                source: 0,
                destination: 1,
                is_dropped: false,
            }
        })
    });
    let counted = Rig::new().play(frames);
    assert_eq!(
        [Counter::PACKETS, Counter::COPIES, Counter::RETRANSMITTED].map(|counter| counted[counter]),
        [2 * TRIES, 2 * TRIES, 2 * (TRIES - 1)]
    );
}
