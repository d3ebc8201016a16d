use super::*;

const START: u64 = 1_800_000_000 * SECOND;
const STEP: u64 = MILLISECOND / 10;

/// The time since the first frame and the epoch of each stamp, and the number of jumps.
fn placed(stamps: impl IntoIterator<Item = u64>) -> (Vec<(i64, u16)>, u64) {
    let mut clock = CaptureClock::new();
    let place = |stamp| (clock.place(stamp).wrapping_sub(ORIGIN) as i64, clock.current().epoch);
    (stamps.into_iter().map(place).collect(), clock.jumps)
}

/// 2,000 evenly spaced stamps, each moved by `shift` of its number.
fn shifted(shift: impl Fn(u64) -> i64) -> Vec<u64> {
    (0..2000).map(|frame| (START + frame * STEP).wrapping_add_signed(shift(frame))).collect()
}

#[track_caller]
fn assert_taken_as_they_are(stamps: &[u64]) {
    let expected = stamps.iter().map(|stamp| (stamp.wrapping_sub(stamps[0]) as i64, 0)).collect();
    assert!(placed(stamps.iter().copied()) == (expected, 0));
}

#[test]
fn a_pause_keeps_its_length() {
    for pause in [21, 34, 137, 3600, 86_000] {
        assert_taken_as_they_are(&[START, START + pause * SECOND, START + 2 * pause * SECOND]);
    }
}

#[test]
fn a_few_frames_out_of_order_keep_their_stamps() {
    for shift in [1, 9, 30, 100, -1, -9, -30, -100].map(|shift| shift * MILLISECOND as i64) {
        for burst in [1, 5] {
            assert_taken_as_they_are(&shifted(|frame| if frame % 300 >= 300 - burst { shift } else { 0 }));
        }
    }
}

#[test]
fn queues_that_are_captured_in_turns_are_one_clock() {
    assert_taken_as_they_are(&shifted(|frame| (frame / 64 % 2 * 8 * MILLISECOND) as i64));
}

#[test]
fn a_step_is_one_jump() {
    for step in [-20, -100, -1000, -3_600_000, 200_000_000].map(|step| step * MILLISECOND as i64) {
        let (frames, jumps) = placed(shifted(|frame| if frame >= 100 { step } else { 0 }));
        assert_eq!(jumps, 1, "{step}");
        let is_even = |pair: &[(i64, u16)]| pair[1] == (pair[0].0 + STEP as i64, 1);
        assert!(frames[110..].windows(2).all(is_even), "{step}");
    }
}

#[test]
fn a_pause_after_a_step_back_keeps_its_length() {
    let (frames, jumps) = placed([START, START - SECOND, START + 4 * SECOND, START + 4 * SECOND + STEP]);
    assert_eq!((frames[3], jumps), (((5 * SECOND + STEP) as i64, 1), 1));
}

#[test]
fn two_clocks_that_take_turns_are_two_epochs() {
    for apart in [30, -30, 600_000, -600_000, -1_700_000_000_000].map(|apart| apart * MILLISECOND as i64) {
        let (frames, jumps) = placed(shifted(|frame| if frame % 2 == 1 { apart } else { 0 }));
        assert_eq!(jumps, 1, "{apart}");
        assert!(frames[20..].windows(2).all(|pair| pair[0].1 != pair[1].1), "{apart}");
    }
}

#[test]
fn no_stamps_overflow_steady_time() {
    let pauses = (0..300_000).map(|day: u64| day.wrapping_mul(LONGEST_PAUSE));
    let (frames, _) = placed(pauses.chain([u64::MAX, 0, u64::MAX, 1 << 63]));
    assert!(frames.iter().all(|&(time, _)| time < HORIZON as i64));
}
