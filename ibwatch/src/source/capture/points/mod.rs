//! Makes one capture of several: the files of a ring, the interfaces of a file, and captures of the same
//! traffic at several points.
//!
//! A [`survey`] of each file gives its [`tap`]s, of which a [`doubled`] one is split. A [`comparison`] of the frames
//! that they share [`links`] them, and [`clocks`] aligns them by that. The second pass [`interleave`]s them, and
//! keeps one of each frame's [`copies`].

mod clocks;
mod comparison;
mod copies;
mod doubled;
mod interleave;
mod links;
mod rank;
mod route;
mod sighting;
mod survey;
mod tap;

use clocks::Overlap;
use copies::Copies;
use indicatif::ProgressBar;
use sighting::Recognizer;
use survey::{Survey, Surveyor};
use tap::{Correction, Tap};

use super::{batch::Batch, file::CaptureFile};
use crate::{
    model::{
        points::{ClockOffset, PointUpdate, SeveralPoints},
        time::SECOND,
    },
    units::count,
};

/// How many frames are sampled in all, and of one interface.
const SAMPLE_LIMIT: usize = 1 << 21;
const SAMPLES_PER_TAP: (usize, usize) = (128, 16_384);
const BATCH_BYTES: usize = 256 << 10;
/// Interfaces of one capture that begin further apart than this have different clocks.
const DAY: u64 = 24 * 3600 * SECOND;
/// So many clocks are named, those that are furthest off.
const CLOCK_LIMIT: usize = 8;

pub struct Plan {
    taps: Vec<Tap>,
    overlap: Option<Overlap>,
    /// The first two that share frames which are not known for copies.
    unaligned: Option<[String; 2]>,
    damaged_files: u64,
}

impl Plan {
    /// None if there is nothing to merge.
    pub fn of(files: &[CaptureFile], progress: &ProgressBar) -> Result<Option<Self>, String> {
        if files.iter().any(|file| file.is_stream) {
            return Ok(None);
        }
        let mut surveyor = Surveyor {
            recognizer: Recognizer::new(),
            progress,
            sample_limit: (SAMPLE_LIMIT / files.len().max(1)).clamp(SAMPLES_PER_TAP.0, SAMPLES_PER_TAP.1),
            is_lone_file: files.len() == 1,
            sought: foldhash::HashSet::default(),
            room: SAMPLE_LIMIT,
        };
        let mut by_size: Vec<_> = files.iter().enumerate().collect();
        by_size.sort_by_key(|(_, file)| file.size);
        let (mut taps, mut readable, mut damaged_files) = (Vec::new(), 0, 0);
        for (index, file) in by_size {
            let survey = surveyor.survey(file);
            match &survey.damage {
                Some(_)
                    if surveyor.is_lone_file && survey.interfaces.len() <= 1 && !survey.is_from_mergecap =>
                {
                    return Ok(None);
                }
                Some(cause) if survey.interfaces.is_empty() => {
                    log::warn!("cannot read {}: {cause}", file.name);
                }
                _ => readable += 1,
            }
            damaged_files += u64::from(survey.damage.is_some());
            taps.extend(taps_of(index, file, survey));
        }
        progress.reset();
        if readable == 0 {
            return Err("cannot read any of the files; see above for each".to_owned());
        }
        if surveyor.is_lone_file && taps.len() <= 1 {
            return Ok(None);
        }
        taps.sort_by_key(|tap| tap.file);
        let links = links::links(&taps);
        let overlap = clocks::align(&mut taps, &links);
        let unaligned = links.iter().filter(|link| clocks::is_unaligned(&taps, link, overlap.as_ref()));
        let unaligned: Vec<_> = unaligned.map(|link| link.taps).collect();
        unaligned.iter().flatten().for_each(|&tap| taps[tap].is_unaligned = true);
        let unaligned = unaligned.first().map(|pair| pair.map(|tap| taps[tap].name.clone()));
        if let Some([one, other]) = &unaligned {
            log::warn!(
                "{one} and {other} have the same frames at different times, and cannot be aligned; read each point by itself"
            );
        }
        Ok(Some(Self { taps, overlap, unaligned, damaged_files }))
    }

    /// Until `emit` returns false.
    pub fn play(&self, files: &[CaptureFile], progress: &ProgressBar, emit: &mut dyn FnMut(Batch) -> bool) {
        let mut copies = self.overlap.as_ref().map(|overlap| Copies::new(&self.taps, overlap.wait));
        let news = self
            .points()
            .map(PointUpdate::Points)
            .into_iter()
            .chain(self.unaligned.clone().map(PointUpdate::Unaligned))
            .collect();
        let mut batch = Batch { news, unread_files: self.damaged_files, ..Batch::default() };
        batch.cut_files = interleave::interleave(&self.taps, files, progress, |tap, captured, bytes| {
            match &mut copies {
                Some(copies) => copies.add(tap, captured, bytes, &mut batch),
                None => batch.push(captured, bytes),
            }
            batch.bytes.len() + batch.len() < BATCH_BYTES || {
                batch.news.extend(copies.iter_mut().flat_map(Copies::take_news));
                emit(std::mem::take(&mut batch))
            }
        });
        if let Some(copies) = &mut copies {
            copies.release(None, &mut batch);
            batch.news.extend(copies.take_news());
            batch.late_copies = copies.forgotten;
            if copies.forgotten != 0 {
                log::warn!(
                    "the copies of up to {} came too late to be told from resends; read each point by itself",
                    count(copies.forgotten, "frame")
                );
            }
        }
        emit(batch);
    }

    /// None where one capture has merely seen frames on several of its interfaces.
    fn points(&self) -> Option<SeveralPoints> {
        let taps: Vec<_> = self.overlap.as_ref()?.taps.iter().map(|&tap| &self.taps[tap]).collect();
        let reference = *taps.first()?;
        if taps.iter().all(|tap| tap.file == reference.file && !tap.has_own_clock) {
            return None;
        }
        let clock = |tap: &&Tap| ClockOffset {
            capture: tap.name.clone(),
            ahead_ns: tap.correction.at(tap.coverage.first).saturating_neg(),
        };
        let mut clocks: Vec<_> = taps[1..].iter().map(clock).collect();
        clocks.sort_by_key(|clock| std::cmp::Reverse(clock.ahead_ns.unsigned_abs()));
        clocks.truncate(CLOCK_LIMIT);
        Some(SeveralPoints {
            captures: taps.len(),
            reference: reference.name.clone(),
            clocks,
            may_be_resends: taps.iter().any(|tap| tap.rank.is_some_and(|rank| !rank.is_certain)),
        })
    }
}

fn taps_of(index: usize, file: &CaptureFile, mut survey: Survey) -> Vec<Tap> {
    let firsts = || survey.interfaces.values().map(|coverage| coverage.first);
    if survey.interfaces.len() == 1
        || !survey.is_from_mergecap && firsts().max() > firsts().min().map(|first| first.saturating_add(DAY))
    {
        survey.join_interfaces();
    }
    let Survey { interfaces, is_from_mergecap, is_complete, .. } = survey;
    let tap = |(interface, mut coverage): (Option<u32>, survey::Coverage)| {
        coverage.last = if is_complete { coverage.last } else { u64::MAX / 2 };
        Tap {
            file: index,
            name: interface
                .map_or(file.name.clone(), |interface| format!("interface {interface} of {}", file.name)),
            interface,
            rank: None,
            coverage,
            has_own_clock: is_from_mergecap,
            correction: Correction::default(),
            is_unaligned: false,
        }
    };
    interfaces.into_iter().map(tap).flat_map(|tap| doubled::split(tap, is_from_mergecap)).collect()
}
