use alloc::{collections::BTreeSet, vec::Vec};
use core::cell::RefCell;

use bytemuck::Zeroable;

use super::{Admission, Bitmap, Circumstances, Pool, PoolAccess, RESTART_DISTANCE, Reliable, Span};
use crate::{
    layout::{TransportRecord, mix},
    parser::lock::Lock,
    wire::Psn,
};

const NEW: Admission = Admission { flags: 0, skipped: 0, filled: 0, is_uncertain: false };
const LATE: Admission = Admission { filled: 1, ..NEW };
const UNCERTAIN: Admission = Admission { is_uncertain: true, ..LATE };
const REPEAT: Admission = Admission { flags: TransportRecord::REPEAT, ..NEW };
const REWIND: Admission = Admission { flags: TransportRecord::REPEAT | TransportRecord::REWIND, ..NEW };
const RESTART: Admission = Admission { flags: TransportRecord::RESTART, ..NEW };

/// A pool of one.
impl Pool for RefCell<Bitmap> {
    fn lend(&self, _: usize) -> &impl Lock<Value = Bitmap> {
        self
    }
}

fn pool() -> RefCell<Bitmap> {
    RefCell::new(Bitmap::zeroed())
}

struct Flow<'a> {
    state: Reliable,
    borrower: PoolAccess<'a, RefCell<Bitmap>>,
}

impl<'a> Flow<'a> {
    fn new(pool: &'a RefCell<Bitmap>, fingerprint: u64) -> Self {
        Self { state: Reliable::zeroed(), borrower: PoolAccess { pool, fingerprint, now: 0 } }
    }

    /// As the parser does it: the fast path first.
    fn request(&mut self, psn: u32, remote_address: u64, read_length: Option<u32>) -> Admission {
        let dma_length = read_length.unwrap_or(0);
        let record =
            TransportRecord { psn: Psn::new(psn), remote_address, dma_length, ..TransportRecord::default() };
        let (Self { state: Reliable { psns: tracker, missing }, borrower }, is_read) =
            (self, read_length.is_some());
        if tracker.admit_in_order(&record, is_read, borrower.now) {
            return NEW;
        }
        let circumstances = Circumstances { now: borrower.now, ..Circumstances::default() };
        tracker.admit_as_first(missing, &record, is_read, circumstances, |_| false).unwrap_or_else(|| {
            let mut unmarked = Span::zeroed();
            let admission = tracker.admit(missing, &record, is_read, &mut unmarked, borrower);
            while unmarked.length() != 0 && missing.mark_block(&mut unmarked, borrower) {}
            admission
        })
    }

    /// Sends the even PSNs up to `last`.
    fn skip_odd(&mut self, last: u32) {
        for psn in (0..=last).step_by(2) {
            self.sends([psn]);
        }
    }

    fn sends<const N: usize>(&mut self, psns: [u32; N]) -> [Admission; N] {
        psns.map(|psn| self.request(psn, 0, None))
    }
}

#[test]
fn only_the_first_of_a_run_of_repeats_is_a_rewind() {
    assert_eq!(
        Flow::new(&pool(), 1).sends([0xff_fffe, 0xff_ffff, 0, 0xff_ffff, 0, 1]),
        [NEW, NEW, NEW, REWIND, REPEAT, NEW]
    );
}

#[test]
fn a_skipped_psn_is_late_once_and_then_a_repeat() {
    for gap in [1, 100, 5000] {
        let skip = Admission { skipped: gap, ..NEW };
        assert_eq!(Flow::new(&pool(), 1).sends([10, 11 + gap, 11, 11]), [NEW, skip, LATE, REWIND]);
    }
}

#[test]
fn a_read_consumes_a_psn_for_each_frame_of_its_response() {
    let pool = pool();
    let mut flow = Flow::new(&pool, 1);
    assert_eq!(flow.request(10, 0, Some(4096)), NEW);
    assert_eq!(flow.request(14, 0, Some(4096)), NEW);
    // The MTU is now known to be 1,024, so the second read ends at 17.
    assert_eq!(flow.sends([20]), [Admission { skipped: 2, ..NEW }]);
}

#[test]
fn asking_for_the_rest_of_a_read_is_a_rewind() {
    let pool = pool();
    let mut flow = Flow::new(&pool, 1);
    flow.request(10, 0x1000, Some(4096));
    assert_eq!(flow.request(12, 0x1800, Some(2048)), REWIND);
}

#[test]
fn a_reused_qp_number_starts_afresh() {
    let pool = pool();
    let mut flow = Flow::new(&pool, 1);
    let far = 12 + 2 * RESTART_DISTANCE;
    assert_eq!(flow.sends([10, 11, far, far + 1]), [NEW, NEW, RESTART, NEW]);
    assert_eq!(flow.request(far, 0x1000, None), RESTART, "another request at the first PSN");
    flow.state.psns.forget();
    assert_eq!(flow.sends([far]), [NEW]);
}

/// PSNs are skipped, come late and are repeated, across the wrap, within the window that is remembered.
#[test]
fn agrees_with_a_set_of_the_psns_seen() {
    const WINDOW: u32 = 2500;
    for seed in 1..=40 {
        let mut draws = (0..).map(|draw: u64| mix(mix(seed << 32 | draw)) as u32);
        let mut below = |limit: u32| draws.next().unwrap() % limit;
        let first = 0xff_ffff - below(3000);
        let pool = pool();
        let (mut flow, mut seen, mut highest) = (Flow::new(&pool, 1), BTreeSet::from([first]), first);
        let mut history = Vec::from([first]);
        flow.sends([first]);
        for _ in 0..2000 {
            let psn = match below(10) {
                0 => highest + 1 + below(if seed % 2 == 0 { 70 } else { 1500 }),
                1..=4 => (highest - below(WINDOW)).max(first),
                _ => highest + 1,
            };
            let expected = match (seen.insert(psn), psn > highest) {
                (true, true) => Admission { skipped: psn - highest - 1, ..NEW },
                (true, false) => LATE,
                (false, _) if Some(&psn) <= history.last() => REWIND,
                (false, _) => REPEAT,
            };
            assert_eq!(flow.sends([psn]), [expected], "seed {seed}, request {}", history.len());
            history.push(psn);
            highest = highest.max(psn);
        }
    }
}

#[test]
fn no_more_requests_are_uncertain_than_psns_were_forgotten() {
    let pool = pool();
    let mut flow = Flow::new(&pool, 1);
    // 80 blocks and one more, which displaces the first.
    flow.skip_odd(81 * 32);
    assert_eq!(flow.sends([33, 33]), [LATE, REWIND]);
    assert!((1..32).step_by(2).all(|psn| flow.sends([psn]) == [UNCERTAIN]));
    assert_eq!(flow.sends([1]), [REWIND]);
}

#[test]
fn a_timeout_into_what_was_forgotten_is_a_rewind() {
    let pool = pool();
    let mut flow = Flow::new(&pool, 1);
    flow.skip_odd(4000);
    flow.borrower.now += 65_536;
    assert_eq!(flow.sends([2, 3]), [Admission { is_uncertain: true, ..REWIND }, REPEAT]);
}

#[test]
fn a_bitmap_is_lent_until_it_is_empty() {
    let pool = pool();
    let [mut holder, mut refused, mut next] = [1, 2, 3].map(|fingerprint| Flow::new(&pool, fingerprint));
    holder.skip_odd(1000);
    refused.skip_odd(1000);
    assert_eq!(refused.sends([1, 999]), [UNCERTAIN, LATE]);
    assert!((1..1000).step_by(2).all(|psn| holder.sends([psn]) == [LATE]));
    next.skip_odd(1000);
    assert_eq!(next.sends([1]), [LATE]);
}

#[test]
fn an_idle_bitmap_goes_to_a_flow_that_needs_it() {
    let pool = pool();
    let [mut idle, mut busy] = [1, 2].map(|fingerprint| Flow::new(&pool, fingerprint));
    idle.skip_odd(1000);
    busy.borrower.now = 2_000_000;
    busy.sends([0, 1, 2]);
    busy.skip_odd(1000);
    assert_eq!(busy.sends([3, 1]), [LATE, REWIND]);
    assert_eq!(idle.sends([1]), [UNCERTAIN]);
}
