//! What other instances have logged or serve, for `explain`.
//!
//! Each source is read once, in any order, into the [`spool`]. Its [`segment`]s are then joined into runs, the runs'
//! [`clocks`] compared, and the lines sorted into [`ticks`].

mod clocks;
mod envelopes;
pub mod follow;
mod host_list;
mod http;
mod last_requests;
mod lines;
mod logs;
mod long_line;
mod prometheus;
mod reading;
mod released;
mod resolver;
mod segment;
mod shared;
mod spool;
mod ticks;
mod url;
mod window;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, anyhow, ensure};
pub use http::{Client, Target};
use logs::Logs;
pub use prometheus::Prometheus;
use reading::Reading;
use segment::Segment;
use shared::Shared;
use url::Url;

use crate::model::{
    following::Question,
    log::{SourceReport, SourceState},
    time::Bound,
};

pub const NO_ROOM: &str =
    "cannot sort the logs in a temporary file; set TMPDIR to a folder with room for twice their ticks";

const SOURCE_LIMIT: usize = 16_384;
/// How many files are read at once, and how many instances are asked. Most of those may never answer.
const FILE_THREADS: usize = 8;
const URL_THREADS: usize = 64;

type Contents = (SourceReport, Vec<Segment>);

pub enum Source {
    File(PathBuf),
    Url(Target),
}

impl Source {
    /// A folder stands for the files in and below it, and a host list for its hosts.
    pub fn of_argument(argument: &Path) -> Result<Vec<Self>> {
        if argument.is_dir() {
            return Ok(files_in(argument)?.into_iter().map(Self::File).collect());
        }
        Ok(match targets_in(argument)? {
            Some(targets) => targets.into_iter().map(Self::Url).collect(),
            None => vec![Self::File(argument.to_owned())],
        })
    }

    /// A file that is not there is a mistake. An instance that is not there is evidence.
    fn read(&self, client: &Client, shared: &Shared) -> Result<Contents> {
        match self {
            Self::File(path) => {
                let cannot = |error| {
                    anyhow!(
                        "cannot read {}: {error}; give the logs of `ibwatch --output json`, or URLs",
                        path.display()
                    )
                };
                let input: Box<dyn Read + Send> = match path.to_str() {
                    Some("-") => Box::new(io::stdin()),
                    _ => Box::new(File::open(path).map_err(cannot)?),
                };
                let mut reading = Reading::new(&path.to_string_lossy(), shared);
                lines::read_file(input, &mut reading);
                Ok(reading.finish())
            }
            Self::Url(target) => {
                let mut reading = Reading::new(&target.url.to_string(), shared);
                match client.summary(&target.url, Question::default()) {
                    Ok(body) => lines::read(body, &mut reading, |error| http::interruption(&error.into())),
                    Err((state, problem)) => reading.fail(state, &problem),
                }
                if reading.report.state == SourceState::Unreachable {
                    let SourceReport { host_name, addresses, .. } = target.report();
                    (reading.report.host_name, reading.report.addresses) = (host_name, addresses);
                }
                Ok(reading.finish())
            }
        }
    }
}

/// None for what is meant as a file.
fn targets_in(argument: &Path) -> Result<Option<Vec<Target>>> {
    let is_meant = |text: &&str| (Url::is_meant(text) || host_list::is_meant(text)) && !argument.exists();
    argument.to_str().filter(is_meant).map(host_list::targets).transpose()
}

/// Hidden files are an editor's, or a copy's that is under way.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry.with_context(|| format!("cannot read the logs in {}", folder.display()))?;
        files.extend(Some(entry.into_path()).filter(|path| path.is_file()));
        ensure!(
            files.len() <= SOURCE_LIMIT,
            "cannot read {}: it has over {SOURCE_LIMIT} files; give those of one job",
            folder.display()
        );
    }
    ensure!(
        !files.is_empty(),
        "cannot read {}: it has no files; give a folder with logs of `ibwatch --output json`",
        folder.display()
    );
    Ok(files)
}

pub fn read(sources: &[Source], client: &Client, since: Option<Bound>, until: Option<Bound>) -> Result<Logs> {
    ensure!(
        sources.len() <= SOURCE_LIMIT,
        "cannot read {} sources: the limit is {SOURCE_LIMIT}; give those of one job",
        sources.len()
    );
    let shared = Shared::new();
    let (files, urls): (Vec<_>, Vec<_>) =
        sources.iter().enumerate().partition(|(_, source)| matches!(source, Source::File(_)));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut read = read_at_once(&urls, URL_THREADS, client, &shared);
    read.extend(read_at_once(&files, cores.min(FILE_THREADS), client, &shared));
    read.sort_by_key(|&(place, _)| place);
    joined(read.into_iter().map(|(_, read)| read).collect::<Result<_>>()?, shared, since, until)
}

/// One file, from memory.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_bytes(bytes: Vec<u8>) -> Result<Logs> {
    let shared = Shared::new();
    let mut reading = Reading::new("memory", &shared);
    lines::read_file(Box::new(io::Cursor::new(bytes)), &mut reading);
    joined(vec![reading.finish()], shared, None, None)
}

fn joined(read: Vec<Contents>, shared: Shared, since: Option<Bound>, until: Option<Bound>) -> Result<Logs> {
    let spool = shared.spool.into_inner().unwrap_or_else(PoisonError::into_inner).context(NO_ROOM)?;
    Logs::new(read, spool, since, until)
}

fn read_at_once(
    sources: &[(usize, &Source)],
    threads: usize,
    client: &Client,
    shared: &Shared,
) -> Vec<(usize, Result<Contents>)> {
    let next = AtomicUsize::new(0);
    let work = || {
        let taken = std::iter::from_fn(|| sources.get(next.fetch_add(1, Ordering::Relaxed)));
        taken.map(|&(place, source)| (place, source.read(client, shared))).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        // Where no more threads can be had, fewer do the work.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads.min(sources.len())).map_while(spawn).collect();
        let mut records = work();
        for other in others {
            records.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        records
    })
}
