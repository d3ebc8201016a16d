//! Reads the first frames of a file ahead, since every line of its log is to bear their hash.

use std::collections::VecDeque;

use anyhow::Result;

use super::reader::Next;
use crate::model::Fingerprint;

/// How many frames, with their times, tell a file from others.
const FRAMES: usize = 1024;

#[derive(Default)]
pub struct FileStart {
    ahead: VecDeque<Result<Next>>,
    hashes: Vec<Fingerprint>,
    is_whole: bool,
    /// It does not depend on how the frames are split into files or batches.
    pub fingerprint: Option<Fingerprint>,
}

impl FileStart {
    pub fn next(&mut self, mut read: impl FnMut() -> Result<Next>) -> Result<Next> {
        while !self.is_whole {
            let next = read();
            match &next {
                Ok(Next::NothingYet(_)) => return next,
                Ok(Next::Batch(batch)) => {
                    let frames = batch.frames().take(FRAMES - self.hashes.len());
                    self.hashes.extend(frames.map(|(frame, bytes)| Fingerprint::of((frame.stamp, bytes))));
                    self.is_whole = self.hashes.len() == FRAMES || self.ahead.len() == FRAMES;
                }
                Ok(Next::End) | Err(_) => self.is_whole = true,
            }
            self.fingerprint = self.is_whole.then(|| Fingerprint::of(&self.hashes));
            self.ahead.push_back(next);
        }
        self.ahead.pop_front().unwrap_or_else(read)
    }
}
