//! The ticks of all runs, in order and on one clock.

use std::{collections::BTreeMap, io};

use super::{
    released::Playback,
    segment::Segment,
    spool::{Record, Sorted, Spool},
};
use crate::model::{Fingerprint, Timestamp, tick::Tick};

/// A run, for as long as its lines have no gap. After one it counts as another run, since anything may have happened.
pub struct Run {
    pub whole: Segment,
    pub clock_offset: i64,
    playback: Playback,
    is_introduced: bool,
}

impl Run {
    pub fn new(whole: Segment, clock_offset: i64) -> Self {
        Self { whole, clock_offset, playback: Playback::default(), is_introduced: false }
    }

    /// On the common clock.
    pub fn time_at(&self, steady: u64) -> Timestamp {
        Timestamp(self.whole.began.after(steady).0.saturating_add_signed(self.clock_offset))
    }

    pub fn span(&self) -> [Timestamp; 2] {
        [self.whole.first, self.whole.last].map(|place| self.time_at(place.steady_ns.nanos()))
    }
}

pub struct Ticks {
    lines: Sorted,
    runs: Vec<Run>,
}

impl Ticks {
    /// `places` has the index among `runs` for each segment that is wanted.
    pub fn new(
        mut spool: Spool,
        runs: Vec<Run>,
        places: &BTreeMap<u64, usize>,
        end: Timestamp,
    ) -> io::Result<Self> {
        // A record without text stands for the end of its run.
        for run in runs.iter().filter(|run| places.contains_key(&run.whole.id)) {
            let key = [run.whole.last.steady_ns.nanos(), run.whole.id, u64::MAX, 0];
            spool.push(&Record { key, text: Vec::new() })?;
        }
        let lines = spool.sorted(|[steady, segment, number, part]| {
            let &index = places.get(&segment)?;
            let time = runs[index].time_at(steady.min(runs[index].whole.last.steady_ns.nanos()));
            (time <= end).then_some([time.0, index as u64, number, part])
        })?;
        Ok(Self { lines, runs })
    }

    fn read(&mut self) -> io::Result<Option<Tick>> {
        let Some(record) = self.lines.next()? else { return Ok(None) };
        let (time, run) = (Timestamp(record.key[0]), &mut self.runs[record.key[1] as usize]);
        let own = run.whole.instance.as_ref().map_or(&[][..], |instance| &instance.addresses);
        let mut tick = match (&record.text[..], run.whole.is_released) {
            ([], _) => {
                run.playback = Playback::default();
                Tick { is_last: true, ..Tick::default() }
            }
            (text, true) => run.playback.tick(
                text,
                Timestamp(time.0.saturating_add_signed(run.clock_offset.saturating_neg())),
                own,
            )?,
            (text, false) => serde_json::from_slice(text)?,
        };
        tick.move_to(time);
        tick.run = Fingerprint::of((run.whole.run, record.key[1]));
        tick.instance =
            run.whole.instance.clone().filter(|_| !std::mem::replace(&mut run.is_introduced, true));
        Ok(Some(tick))
    }
}

impl Iterator for Ticks {
    type Item = io::Result<Tick>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
