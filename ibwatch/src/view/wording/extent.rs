//! What a run has left unread.

use super::date;
use crate::{
    model::Snapshot,
    units::{bytes, count, percent},
};

/// How far the run got, if it was stopped before the end of its captures.
pub fn interruption(summary: &Snapshot) -> Option<String> {
    let extent = Some(summary.source.extent).filter(|extent| extent.is_interrupted)?;
    let share = extent.total_bytes.map_or("before the end of its input".to_owned(), |total| {
        format!("after about {} of its {}", percent(extent.read_bytes, total), bytes(total))
    });
    let time = match summary.source.totals.frames {
        0 => String::new(),
        _ => format!("; nothing after {} UTC was read", date(summary.at)),
    };
    Some(format!("the run was interrupted {share}{time}"))
}

/// Why a lack of findings does not speak for all of the captures.
pub fn unread(summary: &Snapshot) -> Option<String> {
    let files = summary.source.extent.unread_files;
    interruption(summary)
        .or((files != 0).then(|| format!("{} could not be read in full", count(files, "file"))))
}
