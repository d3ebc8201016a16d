//! What must hold for any log or `/summary` at all.

use std::sync::Arc;

use super::observer::assert_printable;
use crate::{
    model::{names::Names, tick::Tick},
    session::replay,
    source::instances::{self, follow::answer},
    view::{
        Detail,
        explain::{self, Report},
        export::{Activity, Page},
    },
};

/// A number with a byte from here on stands for one of [`EXTREMES`], which a fuzzer would take long to spell.
const FIRST_EXTREME: u8 = 0xfc;
const EXTREMES: [u64; 4] = [0, u32::MAX as u64, i64::MAX as u64, u64::MAX];

/// The input is a file for `explain`, and an answer to a follower.
pub fn log(input: &[u8]) {
    let text = with_extremes(input);
    if let Ok(answer) = answer::read(&text) {
        assert!(answer.ticks.is_sorted_by_key(|tick| tick.place));
    }
    let Ok(logs) = instances::read_bytes(text) else { return };
    let (mut names, mut activity) = (Names::default(), Activity::of_ticks());
    logs.add_names(&mut names);
    let ticks = logs.ticks.chain([Ok(Tick { time: *logs.window.end(), ..Tick::default() })]);
    let (explanation, _) =
        replay(ticks, logs.window, Arc::default(), |diagnosis, _| activity.add_tick(diagnosis.traffic()))
            .expect("the spool can be read back");

    let (report, mut printed) =
        (Report { explanation, sources: logs.reports, names, run: logs.run }, Vec::new());
    explain::write_text(&mut printed, &report, Detail::All).expect("memory takes any text");
    assert_printable(&printed);
    Page::of_explanation(&report, &activity).write(&mut printed).expect("memory takes any page");
    explain::write_json(&mut printed, report).expect("a report is JSON");
}

fn with_extremes(input: &[u8]) -> Vec<u8> {
    let is_of_number = |byte: &u8| byte.is_ascii_digit() || *byte >= FIRST_EXTREME;
    let expanded = |word: &[u8]| match word.iter().find_map(|byte| byte.checked_sub(FIRST_EXTREME)) {
        Some(extreme) => EXTREMES[usize::from(extreme)].to_string().into_bytes(),
        None => word.to_vec(),
    };
    input.chunk_by(|one, other| is_of_number(one) == is_of_number(other)).flat_map(expanded).collect()
}
