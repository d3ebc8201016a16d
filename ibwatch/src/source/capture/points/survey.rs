//! A first pass over a file: its interfaces, when they begin and end, and a sample of their frames.

use std::collections::BTreeMap;

use foldhash::HashSet;
use indicatif::ProgressBar;

use super::sighting::{Recognizer, Sighting, hash};
use crate::{
    model::time::SECOND,
    source::capture::{batch::Captured, file::CaptureFile},
};

/// A lone file is surveyed only this far, unless it has several interfaces or comes from mergecap.
const HEAD_FRAMES: usize = 1 << 19;
/// Each interface costs a pass over the file. With more, the file is taken in its own order.
const INTERFACE_LIMIT: usize = 16;
/// One in so many of a file's samples is sought in the larger files.
const SOUGHT_SHARE: usize = 4;
/// Stamps that are earlier by more than this are another clock's, such as the uptime.
const OTHER_CLOCK: u64 = 365 * 24 * 3600 * SECOND;

#[derive(Clone, Copy)]
pub struct Sample {
    pub stamp: u64,
    pub fingerprint: u64,
    pub exchange: u64,
    /// Stands for the requester and the responder.
    pub hosts: u64,
    pub is_response: bool,
    pub has_ip_id: bool,
}

impl Sample {
    fn new(
        stamp: u64,
        Sighting { fingerprint, exchange, hosts, is_response, has_ip_id, .. }: Sighting,
    ) -> Self {
        Self { stamp, fingerprint, exchange, hosts: hash(hosts), is_response, has_ip_id }
    }
}

/// The samples are the frames whose exchange is below a bound, so all points keep the same ones.
#[derive(Clone)]
pub struct Coverage {
    pub first: u64,
    pub last: u64,
    pub samples: Vec<Sample>,
    /// The frames that a smaller file has sampled. A long capture's own samples are too sparse to meet a short one's.
    pub sought: Vec<Sample>,
    bound: u64,
}

impl Coverage {
    fn new(stamp: u64) -> Self {
        Self { first: stamp, last: stamp, samples: Vec::new(), sought: Vec::new(), bound: u64::MAX }
    }

    fn extend(&mut self, stamp: u64) {
        if stamp > self.first.saturating_add(OTHER_CLOCK) {
            self.first = stamp;
        }
        if stamp >= self.first.saturating_sub(OTHER_CLOCK) {
            (self.first, self.last) = (self.first.min(stamp), self.last.max(stamp));
        }
    }

    fn add(&mut self, sample: Sample, limit: usize) {
        self.samples.push(sample);
        if self.samples.len() >= limit {
            let middle =
                self.samples.select_nth_unstable_by_key(limit / 2, |sample| sample.exchange).1.exchange;
            // Where thousands of QPs are in lockstep, half of the frames may have one PSN.
            self.samples.truncate(limit / 2);
            self.bound = middle.saturating_sub(1);
        }
    }

    pub fn join(mut self, other: Self) -> Self {
        self.extend(other.first);
        self.extend(other.last);
        self.samples.extend(other.samples);
        self.sought.extend(other.sought);
        self
    }
}

#[derive(Default)]
pub struct Survey {
    /// None stands for all of them.
    pub interfaces: BTreeMap<Option<u32>, Coverage>,
    pub is_from_mergecap: bool,
    /// The whole file was read.
    pub is_complete: bool,
    /// The cause and the remedy. The frames before it are covered.
    pub damage: Option<String>,
}

pub struct Surveyor<'a> {
    pub recognizer: Recognizer,
    pub progress: &'a ProgressBar,
    pub sample_limit: usize,
    pub is_lone_file: bool,
    /// The fingerprints of some samples of each file so far, and how many more of their frames may be kept.
    pub sought: HashSet<u64>,
    pub room: usize,
}

impl Surveyor<'_> {
    /// The smaller files must come first.
    pub fn survey(&mut self, file: &CaptureFile) -> Survey {
        let mut survey = Survey::default();
        survey.damage = self.read(file, &mut survey).err();
        for coverage in survey.interfaces.values_mut().filter(|_| !self.is_lone_file) {
            // In this order, a request and its response stay together.
            coverage.samples.sort_unstable_by_key(|sample| (sample.exchange, sample.stamp));
            let some = coverage.samples.iter().take(self.sample_limit / SOUGHT_SHARE);
            self.sought.extend(some.map(|sample| sample.fingerprint));
        }
        survey
    }

    fn read(&mut self, file: &CaptureFile, survey: &mut Survey) -> Result<(), String> {
        let (mut frames, mut count) = (file.frames(self.progress)?, 0);
        while let Some(batch) = frames.next_batch()? {
            let mut next = 0;
            while let Some((first, _)) = batch.frame(next) {
                let interface = Some(first.interface).filter(|_| !survey.interfaces.contains_key(&None));
                let coverage =
                    survey.interfaces.entry(interface).or_insert_with(|| Coverage::new(first.stamp));
                while let Some((captured, bytes)) = batch.frame(next)
                    && captured.interface == first.interface
                {
                    self.sample(captured, bytes, coverage);
                    next += 1;
                }
                if survey.interfaces.len() > INTERFACE_LIMIT {
                    survey.join_interfaces();
                }
            }
            (count, survey.is_from_mergecap) = (count + batch.len(), frames.is_from_mergecap());
            frames.recycle(batch);
            if self.is_lone_file
                && count >= HEAD_FRAMES
                && survey.interfaces.len() == 1
                && !survey.is_from_mergecap
            {
                survey.join_interfaces();
                return Ok(());
            }
        }
        survey.is_complete = true;
        Ok(())
    }

    #[inline]
    fn sample(
        &mut self,
        Captured { stamp, arrival, is_timed, .. }: Captured,
        bytes: &[u8],
        coverage: &mut Coverage,
    ) {
        coverage.extend(stamp);
        let is_wanted = |exchange| is_timed && (exchange <= coverage.bound || !self.sought.is_empty());
        let Some(sighting) = self.recognizer.sighting_if(bytes, arrival, is_wanted) else { return };
        if self.room != 0 && self.sought.contains(&sighting.fingerprint) {
            self.room -= 1;
            coverage.sought.push(Sample::new(stamp, sighting));
        }
        if sighting.exchange <= coverage.bound {
            coverage.add(Sample::new(stamp, sighting), self.sample_limit);
        }
    }
}

impl Survey {
    pub fn join_interfaces(&mut self) {
        let all = std::mem::take(&mut self.interfaces).into_values().reduce(Coverage::join);
        self.interfaces.extend(all.map(|all| (None, all)));
    }
}
