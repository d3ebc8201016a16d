//! Another process's environment. /proc/PID/environ would take a further capability, as it is its user's
//! alone, and `setproctitle` blanks what it shows.

use std::ops::Range;

use super::{stat::Stat, symbols};
use crate::source::host::memory::ProcessMemory;
use crate::source::sysfs::text;

const SIZE_LIMIT: u64 = 1 << 20;
/// Kubernetes adds some seven variables for each service of the pod's namespace.
const VARIABLE_LIMIT: u64 = 8192;
/// Of a name and its value together.
const ENTRY_LIMIT: usize = 192;
const VALUE_LIMIT: usize = 128;

/// `NAME=VALUE` entries, with a zero byte between them.
#[derive(Default, PartialEq, Eq)]
pub struct Environment(pub Vec<u8>);

impl Environment {
    /// As it is now, or else as the process started. Empty if neither can be read.
    pub fn of(pid: u32) -> Self {
        let memory = ProcessMemory(pid);
        let current = symbols::address_of(pid, "__environ").and_then(|environ| {
            // The process may call `setenv` between two reads.
            Self::current(memory, environ)
                .filter(|first| Self::current(memory, environ).as_ref() == Some(first))
        });
        let initial = Stat::of(pid).and_then(|stat| Self::initial(memory, stat.environment));
        match (current, initial) {
            (Some(current), Some(initial)) if !initial.is_blanked() => current.with_mpi_of(&initial),
            (current, initial) => current.or(initial).unwrap_or_default(),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let value =
            self.entries().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(text(&value[..value.len().min(VALUE_LIMIT)])).filter(|value| !value.is_empty())
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == 0)
    }

    fn is_blanked(&self) -> bool {
        self.entries().any(<[u8]>::is_empty)
    }

    /// Outside mpirun, `MPI_Init` may make each process rank 0 of a job of its own.
    fn with_mpi_of(&self, initial: &Self) -> Self {
        let is_mpi = |entry: &&[u8]| entry.starts_with(b"PMI") || entry.starts_with(b"OMPI_");
        let entries = self.entries().filter(|entry| !is_mpi(entry)).chain(initial.entries().filter(is_mpi));
        Self(entries.collect::<Vec<_>>().join(&0))
    }

    /// libc's `environ` points to a list of strings, which a null pointer ends.
    fn current(memory: ProcessMemory, environ: u64) -> Option<Self> {
        let (list, mut entries) = (memory.pointer(environ)?, Vec::new());
        for index in 0..VARIABLE_LIMIT {
            match memory.pointer(list.wrapping_add(8 * index))? {
                0 => return Some(Self(entries)),
                entry => entries.extend(memory.string(entry, ENTRY_LIMIT)?.into_iter().chain([0])),
            }
        }
        None
    }

    fn initial(memory: ProcessMemory, range: Range<u64>) -> Option<Self> {
        let mut entries = vec![0; range.end.saturating_sub(range.start).min(SIZE_LIMIT) as usize];
        memory.fill(range.start, &mut entries).then_some(())?;
        // The limit may have cut the last value short.
        entries.truncate(entries.iter().rposition(|&byte| byte == 0)?);
        Some(Self(entries))
    }
}
