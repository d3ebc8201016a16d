//! An array map of the probe, mapped into this process.

use std::{
    os::fd::{AsFd, AsRawFd},
    sync::atomic::AtomicU64,
};

use anyhow::{Context, Result, bail};
use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};

use super::probe::Probe;

pub struct SharedArray {
    memory: MmapRaw,
    /// The programs refer to the map by this descriptor until they are loaded.
    _map: Map,
}

impl SharedArray {
    /// Maps the first `size` bytes.
    pub fn map(probe: &mut Probe, name: &str, size: usize) -> Result<Self> {
        let map = probe.take_map(name)?;
        let Map::Array(data) = &map else { bail!("the probe's map {name} is not an array") };
        let memory = MmapOptions::new().len(size).map_raw(data.fd().as_fd().as_raw_fd());
        Ok(Self {
            memory: memory.with_context(|| format!("cannot map the probe's array {name}"))?,
            _map: map,
        })
    }

    #[expect(unsafe_code, reason = "memory that the kernel shares")]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is only ever accessed
        // through these atomics, which is what the probe's concurrent writes call for.
        unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / size_of::<u64>())
        }
    }
}
