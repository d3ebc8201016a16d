//! What other instances have logged or serve, for `explain`.

mod http;
mod lines;
mod offloaded;
mod prometheus;
mod record;
mod released;

use std::{
    fs::File,
    io::{self, Read},
    ops::RangeInclusive,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, anyhow, ensure};
pub use http::Target;
pub use prometheus::targets;
pub use record::Record;
use record::{Builder, Quota};

use crate::model::{Timestamp, log::SourceState};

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
        let is_url = |text: &&str| {
            let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            text.contains("://") || has_port && !text.contains('/') && !argument.exists()
        };
        match argument.to_str().filter(is_url) {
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
                Ok(lines::read(input, Builder::new(&path.to_string_lossy(), quota)))
            }
            Self::Url(target) => {
                let builder = Builder::new(&target.label(), quota);
                let mut record = match target.fetch() {
                    Ok(body) => lines::read(Box::new(body), builder),
                    Err((state, problem)) => builder.fail(state, &problem),
                };
                if record.report.state == SourceState::Unreachable {
                    record.report.host_name = Some(target.host());
                    record.report.addresses.extend(target.rdma_address);
                }
                Ok(record)
            }
        }
    }
}

/// In the order of `sources`. Only what was logged within `window` is kept.
pub fn read(sources: &[Source], window: RangeInclusive<Timestamp>) -> Result<Vec<Record>> {
    ensure!(
        sources.len() <= SOURCE_LIMIT,
        "cannot read {} sources: the limit is {SOURCE_LIMIT}; give those of one job",
        sources.len()
    );
    let threads = if sources.iter().any(|source| matches!(source, Source::Url(_))) {
        URL_THREADS
    } else {
        std::thread::available_parallelism().map_or(1, usize::from).min(FILE_THREADS)
    };
    let (quota, next) = (Quota::among(sources.len(), window), AtomicUsize::new(0));
    let work = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        places.map_while(|place| Some((place, sources.get(place)?.read(&quota)))).collect::<Vec<_>>()
    };
    let mut records = std::thread::scope(|scope| {
        // Where no more threads can be had, fewer do the work.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads.min(sources.len())).map_while(spawn).collect();
        let mut records = work();
        for other in others {
            records.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        records
    });
    records.sort_by_key(|&(place, _)| place);
    records.into_iter().map(|(_, record)| record).collect()
}
