//! Frames that could not be told from resends.

use super::{Words, words};
use crate::units::count;

pub fn deep_reordering(frames: u64) -> Words {
    words(
        format!(
            "counts are uncertain: {} came too far out of order to tell late from resent",
            count(frames, "request frame")
        ),
        "reordering is followed 2,048 PSNs deep, on some 4,000 flows at once; beyond that, resends may count as new operations, and no loss is reported from them",
    )
}

pub fn possible_copies(frames: u64, unaligned: Option<&[String; 2]>) -> Words {
    let again = format!(
        "{} came again and may have been copies, so no loss is inferred from them",
        count(frames, "frame")
    );
    match unaligned {
        Some([one, other]) => words(
            format!(
                "counts are uncertain: {one} and {other} have the same frames at different times, and cannot be aligned{}",
                if frames == 0 { String::new() } else { format!("; {again}") }
            ),
            "unless a job ran twice, counts are too high: read each point's captures by themselves, or correct a clock with `editcap -t`",
        ),
        None => words(
            format!("counts are uncertain: {again}"),
            "copies come over 5 ms late or among more frames than are remembered, or two captures cut a TCP stream differently; capture each frame only once, or narrow the watch with --peer",
        ),
    }
}
