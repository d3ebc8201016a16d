//! What other instances have logged or serve, for `explain`.

mod http;
mod lines;
mod long_line;
mod offloaded;
mod prometheus;
mod record;
mod released;
mod url;
mod window;

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, anyhow, ensure};
pub use http::Target;
pub use prometheus::targets;
pub use record::Record;
use record::{Builder, Quota};
use url::Url;

use crate::model::{Timestamp, log::SourceState, time::Bound};

const SOURCE_LIMIT: usize = 16_384;
/// How many files are read at once, and how many instances are asked. Most of those may never answer.
const FILE_THREADS: usize = 8;
const URL_THREADS: usize = 64;

pub enum Source {
    File(PathBuf),
    Url(Target),
}

impl Source {
    pub fn new(argument: PathBuf) -> Result<Self> {
        match argument.to_str().filter(|text| Url::is_meant(text) && !argument.exists()) {
            Some(url) => Target::new(url).map(Self::Url),
            None => Ok(Self::File(argument)),
        }
    }

    /// A file that is not there is a mistake. An instance that is not there is evidence.
    fn read(&self, quota: &Quota) -> Result<Record> {
        match self {
            Self::File(path) => {
                let cannot = |error| {
                    anyhow!(
                        "cannot read {}: {error}; give the logs of `ibwatch --output json`, or URLs",
                        path.display()
                    )
                };
                let input: Box<dyn Read> = match path.to_str() {
                    Some("-") => Box::new(io::stdin()),
                    _ if path.is_dir() => return Err(cannot(io::ErrorKind::IsADirectory.into())),
                    _ => Box::new(File::open(path).map_err(cannot)?),
                };
                Ok(lines::read_file(input, Builder::new(&path.to_string_lossy(), quota)))
            }
            Self::Url(target) => {
                let builder = Builder::new(&target.url.to_string(), quota);
                let mut record = match target.fetch() {
                    Ok(body) => lines::read(body, builder, |error| http::interruption(&error.into())),
                    Err((state, problem)) => builder.fail(state, &problem),
                };
                if record.report.state == SourceState::Unreachable {
                    record.report.host_name = Some(target.url.host.clone());
                    record.report.addresses.extend(target.rdma_address);
                }
                Ok(record)
            }
        }
    }
}

/// In the order of `sources`. Only what was logged between `since` and `until` is kept.
pub fn read(sources: &[Source], since: Option<Bound>, until: Option<Bound>) -> Result<Vec<Record>> {
    ensure!(
        sources.len() <= SOURCE_LIMIT,
        "cannot read {} sources: the limit is {SOURCE_LIMIT}; give those of one job",
        sources.len()
    );
    let window = window::window(since, until, || logged(sources))?;
    read_all(sources, &Quota::among(sources.len(), window))
}

/// The first and the last time of all sources. It takes a reading of its own.
fn logged(sources: &[Source]) -> Result<[Timestamp; 2]> {
    for source in sources {
        if let Source::File(path) = source {
            ensure!(
                path.as_os_str() != "-"
                    && path.metadata().map_or(true, |file| file.is_file() || file.is_dir()),
                "cannot find the date for a time of day, since {} can be read only once; give --since and --until with their date",
                path.display()
            );
        }
    }
    let records = read_all(sources, &Quota::among(usize::MAX, window::WHOLE))?;
    let times =
        || records.iter().flat_map(|record| [record.report.first_seen, record.report.last_seen]).flatten();
    Ok([times().min(), times().max()].map(Option::unwrap_or_default))
}

fn read_all(sources: &[Source], quota: &Quota) -> Result<Vec<Record>> {
    let (files, urls): (Vec<_>, Vec<_>) =
        sources.iter().enumerate().partition(|(_, source)| matches!(source, Source::File(_)));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut records = read_at_once(&urls, URL_THREADS, quota);
    records.extend(read_at_once(&files, cores.min(FILE_THREADS), quota));
    records.sort_by_key(|&(place, _)| place);
    records.into_iter().map(|(_, record)| record).collect()
}

fn read_at_once(sources: &[(usize, &Source)], threads: usize, quota: &Quota) -> Vec<(usize, Result<Record>)> {
    let next = AtomicUsize::new(0);
    let work = || {
        let taken = std::iter::from_fn(|| sources.get(next.fetch_add(1, Ordering::Relaxed)));
        taken.map(|&(place, source)| (place, source.read(quota))).collect::<Vec<_>>()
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
