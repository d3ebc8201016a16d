//! The released results that were wrong, and what they are now.

/// Each is made to the released file as it is read, in this order. One that fits nothing fails the test.
///
/// ```text
/// Correction {
///     file: "ecn-marked.jsonl",
///     edit: Edit::Replace { was: r#""severity":"note""#, now: r#""severity":"warning""# },
///     why: "a sixth of the frames are marked",
/// },
/// ```
pub const CORRECTIONS: &[Correction] = &[
    Correction {
        file: "loss-requests.jsonl",
        edit: Edit::Replace { was: "276187000", now: "280331000" },
        why: STALL_ACROSS_DISORDER,
    },
    Correction {
        file: "loss-requests.jsonl",
        edit: Edit::Replace { was: "276 ms", now: "280 ms" },
        why: STALL_ACROSS_DISORDER,
    },
    Correction {
        file: "loss-requests.txt",
        edit: Edit::Replace { was: "276 ms", now: "280 ms" },
        why: STALL_ACROSS_DISORDER,
    },
];

const STALL_ACROSS_DISORDER: &str = "a frame that is stamped 2 ms out of order was taken for a jump of the clock, so a stall across it cost nothing";

pub struct Correction {
    /// Its path under `tests/released`.
    pub file: &'static str,
    pub edit: Edit,
    pub why: &'static str,
}

pub enum Edit {
    /// Wherever it stands in the file.
    Replace { was: &'static str, now: &'static str },
    /// Every line that has these words.
    RemoveLines { with: &'static str },
    /// Ahead of the first line that has the words `before`. A line of JSON needs only the keys that matter.
    AddLine { line: &'static str, before: &'static str },
}
