//! The fault recorder: when a finding first appears, it saves the headers from before and after.

mod history;
mod pcapng;

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use history::{Headers, History};
use ibwatch_common::{layout::Record, wire::Address};

use super::wording;
use crate::model::{
    Event, EventKind, Moment,
    finding::{Finding, Kind},
    names::Names,
    time::SECOND,
};

/// How much the recordings in the folder may take, those of earlier runs included.
const DISK_LIMIT: u64 = 256 << 20;
/// A recording goes on for this long after its finding, or for this many frames.
const AFTER: (u64, usize) = (2 * SECOND, 1024);
const JOB_FRAMES_AFTER: usize = 100_000;
/// How many may be going on at once.
const OPEN_LIMIT: usize = 32;

const LIVE_REMARK: &str = "Recorded live: it holds only the frames that reached user space, which leaves out the middle of messages and whatever was sampled out.";

struct Recording {
    finding: Finding,
    raised: Moment,
    hosts: Vec<Address>,
    frames: Vec<Headers>,
    /// How many more frames it takes.
    room: usize,
}

pub struct Recorder {
    folder: PathBuf,
    names: Arc<Names>,
    pub is_live: bool,
    history: History,
    open: Vec<Recording>,
    latest_id: u64,
    disk_used: u64,
    /// Findings that got no recording.
    missed: u64,
}

impl Recorder {
    pub fn create(folder: &Path, names: &Arc<Names>) -> Result<Self> {
        let entries =
            DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| fs::read_dir(folder));
        let entries = entries.map_err(|error| {
            anyhow!("cannot record to {}: {error}; name a folder that you may write to", folder.display())
        })?;
        let recordings = entries
            .flatten()
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == "pcapng"));
        Ok(Self {
            folder: folder.to_owned(),
            names: names.clone(),
            is_live: false,
            history: History::default(),
            open: Vec::new(),
            latest_id: 0,
            disk_used: recordings
                .filter_map(|entry| entry.metadata().ok())
                .map(|metadata| metadata.len())
                .sum(),
            missed: 0,
        })
    }

    pub fn record(&mut self, record: Record<'_>, at: Moment) {
        let Record::Headers(record) = record else { return self.history.note(record) };
        let (headers, key) = (Headers::new(record, at), &record.head.key);
        for recording in &mut self.open {
            if recording.room != 0
                && recording.hosts.iter().all(|host| [key.source, key.destination].contains(host))
                && !headers.extends(recording.frames.iter_mut().rev())
            {
                recording.frames.push(headers.clone());
                recording.room -= 1;
            }
        }
        self.history.add(&record.head, headers);
    }

    pub fn event(&mut self, event: &Event) {
        let EventKind::Finding(finding) = &event.kind else { return };
        if let Some(recording) = self.open.iter_mut().find(|recording| recording.finding.id == finding.id) {
            recording.finding = (**finding).clone();
        }
        if finding.id <= self.latest_id {
            return;
        }
        self.latest_id = finding.id;
        let hosts: Vec<_> =
            finding.ends.iter().map(|end| end.address).filter(|_| !needs_its_job(finding)).collect();
        let frames = if needs_its_job(finding) { self.history.of_all() } else { self.history.of(&hosts) };
        if self.open.len() == OPEN_LIMIT {
            let oldest = self.open.remove(0);
            self.save(oldest);
        }
        // A job's recording is large, and one serves for all its verdicts.
        let is_covered =
            needs_its_job(finding) && self.open.iter().any(|other| needs_its_job(&other.finding));
        if !frames.is_empty() && !is_covered {
            self.open.push(Recording {
                finding: (**finding).clone(),
                raised: event.at,
                hosts,
                frames,
                room: if needs_its_job(finding) { JOB_FRAMES_AFTER } else { AFTER.1 },
            });
        }
    }

    pub fn advance(&mut self, now: Moment) {
        let is_over =
            |recording: &mut Recording| recording.room == 0 || now.age_of(recording.raised) >= AFTER.0;
        for recording in self.open.extract_if(.., is_over).collect::<Vec<_>>() {
            self.save(recording);
        }
    }

    pub fn finish(&mut self) {
        for recording in std::mem::take(&mut self.open) {
            self.save(recording);
        }
        if self.missed > 1 {
            log::warn!("{} findings went unrecorded", self.missed);
        }
    }

    fn save(&mut self, Recording { ref finding, raised, mut frames, .. }: Recording) {
        if needs_its_job(finding) && frames.last().is_some_and(|last| last.at.steady < raised.steady) {
            frames.push(Headers::end_mark(raised));
        }
        let remark = if self.is_live { LIVE_REMARK } else { "" };
        let wording::Words { message, hint } = wording::finding(finding, wording::Naming::new(&self.names));
        let comment = format!("ibwatch {} {}: {message}\n{hint}\n{remark}", finding.severity, finding.kind());
        let bytes = pcapng::file(comment.trim_end(), &frames);
        let time = humantime::format_rfc3339_seconds(raised.timestamp().system_time())
            .to_string()
            .replace([':', '-'], "");
        let stem = format!("{time}-{}-{}", finding.id, finding.kind());

        let saved = if self.disk_used + bytes.len() as u64 > DISK_LIMIT {
            Err(format!("its recordings have reached their limit of {} MiB", DISK_LIMIT >> 20))
        } else {
            self.write_new(&stem, &bytes).map_err(|error| error.to_string())
        };
        match saved {
            Ok(path) => {
                self.disk_used += bytes.len() as u64;
                let scope = if self.is_live { ", those that reached user space," } else { "" };
                log::info!("saved the headers of {} frames{scope} to {}", frames.len(), path.display());
            }
            Err(cause) => {
                self.missed += 1;
                if self.missed == 1 {
                    log::warn!(
                        "cannot record to {}: {cause}; make room there. The watch goes on",
                        self.folder.display()
                    );
                }
            }
        }
    }

    /// Never follows a link or replaces a file, and leaves no half-written one.
    fn write_new(&self, stem: &str, bytes: &[u8]) -> std::io::Result<PathBuf> {
        let names = std::iter::once(format!("{stem}.pcapng"))
            .chain((2..).map(|copy| format!("{stem}-{copy}.pcapng")));
        let path = names
            .map(|name| self.folder.join(name))
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(bytes).inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(path)
    }
}

/// Such a verdict comes from comparing all machines, over many steps.
fn needs_its_job(finding: &Finding) -> bool {
    matches!(
        finding.kind(),
        Kind::HostStalled | Kind::JobStalled | Kind::Straggler | Kind::JobSlowed | Kind::SlowNic
    )
}
