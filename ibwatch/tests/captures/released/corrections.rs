//! The released results that were wrong, and what they are now.

/// Each is made to the released file as it is read, in this order. One that fits nothing fails the test.
pub const CORRECTIONS: &[Correction] = &[
    replace("loss-requests.jsonl", "276187000", "280331000", STALL_ACROSS_DISORDER),
    replace("loss-requests.jsonl", "276 ms", "280 ms", STALL_ACROSS_DISORDER),
    replace("loss-requests.txt", "276 ms", "280 ms", STALL_ACROSS_DISORDER),
    replace("loss-requests.jsonl", "to or from", "to", DIRECTION),
    replace("loss-requests.txt", "to or from", "to", DIRECTION),
    stalled("mtu-black-hole.jsonl", 5, r#""stall_ns":851678000"#),
    stalled("mtu-black-hole.jsonl", 6, r#""stall_ns":864057000"#),
    stalled("mtu-black-hole.jsonl", 7, r#""stall_ns":1715735000"#),
    replace(
        "mtu-black-hole.txt",
        "retransmitted frames",
        "retransmitted frames, 1.72 s stalled",
        ENDLESS_STALL,
    ),
    stalled("peer-went-silent.jsonl", 7, r#""stall_ns":857614000"#),
    stalled("peer-went-silent.jsonl", 8, r#""stall_ns":864011000"#),
    stalled("peer-went-silent.jsonl", 9, r#""stall_ns":1721625000"#),
    replace(
        "peer-went-silent.txt",
        "retransmitted frames",
        "retransmitted frames, 1.72 s stalled",
        ENDLESS_STALL,
    ),
    stalled("never-answered.jsonl", 2, r#""stall_ns":857051000"#),
    stalled("never-answered.jsonl", 3, r#""stall_ns":864020000"#),
    stalled("never-answered.jsonl", 4, r#""stall_ns":1721071000"#),
    replace(
        "never-answered.txt",
        "retransmitted frames",
        "retransmitted frames, 1.72 s stalled",
        ENDLESS_STALL,
    ),
    Correction {
        file: "never-answered.jsonl",
        edit: Edit::RemoveLines { with: "3 times in 857 ms" },
        why: JOINED_LATE,
    },
    Correction {
        file: "never-answered.jsonl",
        edit: Edit::AddLine {
            line: r#"{"type":"finding","kind":"never_answered"}"#,
            before: r#""duration_ns":721071000"#,
        },
        why: JOINED_LATE,
    },
    replace(
        "never-answered.jsonl",
        "has never answered",
        "has not answered since the watch began",
        JOINED_LATE,
    ),
    replace(
        "never-answered.txt",
        "has never answered",
        "has not answered since the watch began",
        JOINED_LATE,
    ),
    replace("never-answered.txt", "10:29:05.345559  ERROR", "10:29:06.066630  ERROR", JOINED_LATE),
    replace("never-answered.txt", "3 times in 857 ms", "6 times in 1.72 s", JOINED_LATE),
    replace(
        "mixed-sampled.jsonl",
        r#"{"samples":4,"min":2267000,"p50":2437119,"p99":3461000,"max":3461000}"#,
        "null",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.jsonl",
        r#"{"samples":4,"min":2267000,"p50":2450000,"p99":3450000,"max":3461000}"#,
        "null",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.jsonl",
        r#"{"samples":4,"min":472000,"p50":584191,"p99":1241000,"max":1241000}"#,
        "null",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.jsonl",
        r#"{"samples":4,"min":472000,"p50":585000,"p99":1241000,"max":1241000}"#,
        "null",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.txt",
        "TIMED      MIN      P50      P99      MAX",
        "TIMED  MIN  P50  P99  MAX",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.txt",
        "0        -        -        -        -",
        "0    -    -    -    -",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.txt",
        "4  2.27 ms  2.44 ms  3.46 ms  3.46 ms",
        "0    -    -    -    -",
        MISSED_ACKS,
    ),
    replace(
        "mixed-sampled.txt",
        "4   472 µs   584 µs  1.24 ms  1.24 ms",
        "0    -    -    -    -",
        MISSED_ACKS,
    ),
    replace("mixed-sampled.txt", "OPS      P50      P99", "OPS  P50  P99", MISSED_ACKS),
    replace("mixed-sampled.txt", "16  1.25 ms  3.45 ms", "16    -    -", MISSED_ACKS),
    replace("never-answered.jsonl", GUESSES, UNSEEN_PAST, JOINED_LATE),
    replace("never-answered.txt", GUESSES, UNSEEN_PAST, JOINED_LATE),
];

const GUESSES: &str = "the frames or their answers do not arrive, or that QP is not ready to receive: check the route both ways, UDP port 4791 in firewalls, and the GID index and QP number at both ends";
const UNSEEN_PAST: &str = "what came before was not seen: if this connection had worked, look at the logs on 192.0.2.2 first; if not, check the route both ways, UDP port 4791 in firewalls, and the GID index at both ends";

const STALL_ACROSS_DISORDER: &str = "a frame that is stamped 2 ms out of order was taken for a jump of the clock, so a stall across it cost nothing";
const DIRECTION: &str = "the sequence NAKs show that requests were lost";
const ENDLESS_STALL: &str = "a stall from which the requester never recovered cost nothing";
const JOINED_LATE: &str = "the file starts with the first try that it has, which may have been a resend";
const MISSED_ACKS: &str = "these were timed against the ACKs of later messages, which made them too long";

const fn replace(file: &'static str, was: &'static str, now: &'static str, why: &'static str) -> Correction {
    Correction { file, edit: Edit::Replace { was, now }, why }
}

const fn stalled(file: &'static str, line: usize, now: &'static str) -> Correction {
    Correction { file, edit: Edit::ReplaceInLine { line, was: r#""stall_ns":0"#, now }, why: ENDLESS_STALL }
}

pub struct Correction {
    /// Its path under `tests/released`.
    pub file: &'static str,
    pub edit: Edit,
    pub why: &'static str,
}

pub enum Edit {
    /// Wherever it stands in the file.
    Replace { was: &'static str, now: &'static str },
    /// The same in one line, counted from 1.
    ReplaceInLine { line: usize, was: &'static str, now: &'static str },
    /// Every line that has these words.
    RemoveLines { with: &'static str },
    /// Ahead of the first line that has the words `before`. A line of JSON needs only the keys that matter.
    AddLine { line: &'static str, before: &'static str },
}
