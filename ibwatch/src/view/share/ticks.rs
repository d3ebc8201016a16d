//! The lines of the latest ticks that fit.

use std::{collections::VecDeque, sync::Arc};

use serde_json::value::RawValue;

use super::allowed::allowed;
use crate::model::{
    log::Line,
    tick::{Place, Tick},
};

/// A tick is kept whole or not at all.
#[derive(Clone, Default)]
pub struct Ticks {
    kept: VecDeque<(Place, Arc<[Box<RawValue>]>)>,
    bytes: usize,
    /// The latest that has been pushed out.
    pub dropped: Option<Place>,
}

impl Ticks {
    pub fn push(&mut self, place: Place, parts: Vec<Tick>, limit: usize) {
        let size = |lines: &[Box<RawValue>]| lines.iter().map(|line| line.get().len() + 1).sum::<usize>();
        let lines: Arc<[_]> = parts.into_iter().filter_map(line).collect();
        self.bytes += size(&lines);
        self.kept.extend((!lines.is_empty()).then_some((place, lines)));
        while self.bytes > limit
            && let Some((place, oldest)) = self.kept.pop_front()
        {
            (self.bytes, self.dropped) = (self.bytes - size(&oldest), Some(place));
        }
    }

    /// `is_earlier` holds for the ticks that are not wanted. Returns the latest that is missing, and the lines.
    pub fn after(&self, is_earlier: impl Fn(Place) -> bool) -> (Option<Place>, Vec<&RawValue>) {
        let first = self.kept.partition_point(|&(place, _)| is_earlier(place));
        let missing = first.checked_sub(1).map(|before| self.kept[before].0).or(self.dropped);
        (missing, self.kept.range(first..).flat_map(|(_, lines)| lines.iter().map(|line| &**line)).collect())
    }
}

pub fn line(mut part: Tick) -> Option<Box<RawValue>> {
    let reports: Vec<_> = part.reports.drain(..).filter_map(|report| allowed(&report)).collect();
    let line = <Line>::Tick(part.into());
    if reports.is_empty() {
        return serde_json::value::to_raw_value(&line).ok();
    }
    let mut keys = serde_json::to_value(line).ok()?;
    keys["reports"] = reports.into();
    serde_json::value::to_raw_value(&keys).ok()
}
