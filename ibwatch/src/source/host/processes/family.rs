//! Which process started which.

use std::{fs, iter};

use foldhash::HashMap;

use super::stat::Stat;

/// Also ends a circle, which PIDs that are reused during the listing could make.
const DEPTH_LIMIT: usize = 32;

pub fn pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each process's parent, at one time.
pub struct Family(HashMap<u32, u32>);

impl Family {
    pub fn read() -> Self {
        Self(pids().filter_map(|pid| Some((pid, Stat::of(pid)?.parent?))).collect())
    }

    pub fn parent(&self, pid: u32) -> Option<u32> {
        self.0.get(&pid).copied()
    }

    /// The parent comes first.
    pub fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> {
        iter::successors(self.parent(pid), |&pid| self.parent(pid)).take(DEPTH_LIMIT)
    }

    pub fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        self.0.iter().filter(move |&(_, &own)| own == parent).map(|(&pid, _)| pid)
    }

    /// The process and all its descendants.
    pub fn tree(&self, root: u32) -> impl Iterator<Item = u32> {
        let descendants = self.0.keys().copied().filter(move |&pid| self.descends(pid, root));
        iter::once(root).chain(descendants)
    }

    pub fn descends(&self, pid: u32, root: u32) -> bool {
        self.ancestors(pid).any(|ancestor| ancestor == root)
    }
}
