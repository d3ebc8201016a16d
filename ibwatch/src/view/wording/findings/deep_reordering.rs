//! Requests too far out of order to be judged.

use super::{Words, words};
use crate::units::count;

pub fn words_for(frames: u64) -> Words {
    words(
        format!(
            "counts are uncertain: {} came too far out of order to tell late from resent",
            count(frames, "request frame")
        ),
        "reordering is followed 2,048 PSNs deep, on some 4,000 flows at once; beyond that, resends may count as new operations, and no loss is reported from them",
    )
}
