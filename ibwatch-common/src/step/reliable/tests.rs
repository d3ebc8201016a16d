use alloc::{collections::BTreeSet, vec::Vec};

use bytemuck::Zeroable;

use super::{Admission, PsnTracker, RESTART_DISTANCE};
use crate::{
    layout::{TransportRecord, mix},
    wire::Psn,
};

const NEW: Admission = Admission { flags: 0, skipped: 0, filled: 0 };
const LATE: Admission = Admission { filled: 1, ..NEW };
const REPEAT: Admission = Admission { flags: TransportRecord::REPEAT, ..NEW };
const REWIND: Admission = Admission { flags: TransportRecord::REPEAT | TransportRecord::REWIND, ..NEW };
const RESTART: Admission = Admission { flags: TransportRecord::RESTART, ..NEW };

impl PsnTracker {
    /// As the step does it: the fast path first.
    fn request(&mut self, psn: u32, remote_address: u64, read_length: Option<u32>) -> Admission {
        let dma_length = read_length.unwrap_or(0);
        let record =
            TransportRecord { psn: Psn::new(psn), remote_address, dma_length, ..TransportRecord::default() };
        let is_read = read_length.is_some();
        if self.admit_in_order(&record, is_read) { NEW } else { self.admit(&record, is_read) }
    }

    fn sends<const N: usize>(&mut self, psns: [u32; N]) -> [Admission; N] {
        psns.map(|psn| self.request(psn, 0, None))
    }
}

#[test]
fn only_the_first_of_a_run_of_repeats_is_a_rewind() {
    assert_eq!(
        PsnTracker::zeroed().sends([0xff_fffe, 0xff_ffff, 0, 0xff_ffff, 0, 1]),
        [NEW, NEW, NEW, REWIND, REPEAT, NEW]
    );
}

#[test]
fn a_skipped_psn_is_late_once_and_then_a_repeat() {
    for gap in [1, 100, 5000] {
        let skip = Admission { skipped: gap, ..NEW };
        assert_eq!(PsnTracker::zeroed().sends([10, 11 + gap, 11, 11]), [NEW, skip, LATE, REWIND]);
    }
}

#[test]
fn a_read_consumes_a_psn_for_each_frame_of_its_response() {
    let mut tracker = PsnTracker::zeroed();
    assert_eq!(tracker.request(10, 0, Some(4096)), NEW);
    assert_eq!(tracker.request(14, 0, Some(4096)), NEW);
    // The MTU is now known to be 1,024, so the second read ends at 17.
    assert_eq!(tracker.sends([20]), [Admission { skipped: 2, ..NEW }]);
}

#[test]
fn asking_for_the_rest_of_a_read_is_a_rewind() {
    let mut tracker = PsnTracker::zeroed();
    tracker.request(10, 0x1000, Some(4096));
    assert_eq!(tracker.request(12, 0x1800, Some(2048)), REWIND);
}

#[test]
fn a_reused_qp_number_starts_afresh() {
    let mut tracker = PsnTracker::zeroed();
    let far = 12 + 2 * RESTART_DISTANCE;
    assert_eq!(tracker.sends([10, 11, far, far + 1]), [NEW, NEW, RESTART, NEW]);
    assert_eq!(tracker.request(far, 0x1000, None), RESTART, "another request at the first PSN");
    tracker.forget();
    assert_eq!(tracker.sends([far]), [NEW]);
}

/// PSNs are skipped, come late and are repeated, across the wrap, within the window that is remembered.
#[test]
fn agrees_with_a_set_of_the_psns_seen() {
    const WINDOW: u32 = 400;
    for seed in 1..=40 {
        let mut draws = (0..).map(|draw: u64| mix(mix(seed << 32 | draw)) as u32);
        let mut below = |limit: u32| draws.next().unwrap() % limit;
        let first = 0xff_ffff - below(3000);
        let (mut tracker, mut seen, mut highest) = (PsnTracker::zeroed(), BTreeSet::from([first]), first);
        let mut history = Vec::from([first]);
        tracker.sends([first]);
        for _ in 0..2000 {
            let psn = match below(10) {
                0 => highest + 1 + below(70),
                1..=4 => (highest - below(WINDOW)).max(first),
                _ => highest + 1,
            };
            let expected = match (seen.insert(psn), psn > highest) {
                (true, true) => Admission { skipped: psn - highest - 1, ..NEW },
                (true, false) => LATE,
                (false, _) if Some(&psn) <= history.last() => REWIND,
                (false, _) => REPEAT,
            };
            assert_eq!(tracker.sends([psn]), [expected], "seed {seed}, request {}", history.len());
            history.push(psn);
            highest = highest.max(psn);
        }
    }
}
