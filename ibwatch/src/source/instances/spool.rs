//! Sorts any number of lines in bounded memory, through temporary files.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
};

use tempfile::{SpooledTempFile, spooled_tempfile};

/// In bytes: what is sorted at once, and what is read ahead of each such batch. Less than a batch needs no file.
const BATCH: usize = 16 << 20;
const READ_AHEAD: u64 = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub key: [u64; 4],
    pub text: Vec<u8>,
}

impl Record {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(bytemuck::bytes_of(&self.key))?;
        out.write_all(&self.text.len().to_ne_bytes())?;
        out.write_all(&self.text)
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        let (mut key, mut length) = ([0; 4], 0_usize);
        input.read_exact(bytemuck::bytes_of_mut(&mut key))?;
        input.read_exact(bytemuck::bytes_of_mut(&mut length))?;
        let mut text = vec![0; length];
        input.read_exact(&mut text)?;
        Ok(Self { key, text })
    }

    fn size(&self) -> usize {
        size_of_val(&self.key) + size_of::<usize>() + self.text.len()
    }
}

pub struct Spool(BufWriter<SpooledTempFile>);

impl Spool {
    pub fn new() -> Self {
        Self(BufWriter::new(spooled_tempfile(BATCH)))
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        record.write(&mut self.0)
    }

    /// By the keys that `rekey` gives them; without one a record is left out. So is one that equals another.
    pub fn sorted(self, mut rekey: impl FnMut([u64; 4]) -> Option<[u64; 4]>) -> io::Result<Sorted> {
        let mut input = BufReader::new(self.0.into_inner()?);
        input.rewind()?;
        let (mut out, mut batches, mut position) = (Self::new(), Vec::new(), 0);
        while !input.fill_buf()?.is_empty() {
            let (mut records, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH && !input.fill_buf()?.is_empty() {
                let Record { key, text } = Record::read(&mut input)?;
                records.extend(
                    rekey(key).map(|key| Record { key, text }).inspect(|record| bytes += record.size()),
                );
            }
            records.sort_unstable();
            records.iter().try_for_each(|record| out.push(record))?;
            batches.push(position..position + bytes as u64);
            position += bytes as u64;
        }
        let mut sorted =
            Sorted { file: out.0.into_inner()?, ahead: BinaryHeap::new(), batches, latest: None };
        (0..sorted.batches.len()).try_for_each(|batch| sorted.read_ahead(batch))?;
        Ok(sorted)
    }
}

pub struct Sorted {
    file: SpooledTempFile,
    /// What is left of each in the file.
    batches: Vec<std::ops::Range<u64>>,
    /// The last that was read of a batch has its index.
    ahead: BinaryHeap<Reverse<(Record, Option<usize>)>>,
    latest: Option<Record>,
}

impl Sorted {
    pub fn next(&mut self) -> io::Result<Option<&Record>> {
        while let Some(Reverse((record, batch))) = self.ahead.pop() {
            batch.map_or(Ok(()), |batch| self.read_ahead(batch))?;
            if self.latest.as_ref() != Some(&record) {
                return Ok(Some(self.latest.insert(record)));
            }
        }
        Ok(None)
    }

    fn read_ahead(&mut self, batch: usize) -> io::Result<()> {
        let left = &mut self.batches[batch];
        let enough = left.end.min(left.start + READ_AHEAD);
        self.file.seek(SeekFrom::Start(left.start))?;
        let mut input = BufReader::new(&mut self.file);
        while left.start < enough {
            let record = Record::read(&mut input)?;
            left.start += record.size() as u64;
            self.ahead.push(Reverse((record, (left.start >= enough).then_some(batch))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_than_a_batch_comes_back_in_order_and_once() {
        const RECORDS: u64 = 10_007;
        let mut spool = Spool::new();
        for index in 0..2 * RECORDS {
            spool.push(&Record { key: [index * 7919 % RECORDS, 0, 0, 0], text: vec![b'x'; 2000] }).unwrap();
        }
        let mut sorted = spool.sorted(|key| Some(key).filter(|key| key[0] != 5)).unwrap();
        assert_eq!(sorted.batches.len(), 3);
        let keys: Vec<_> = std::iter::from_fn(|| Some(sorted.next().unwrap()?.key[0])).collect();
        assert!(keys.into_iter().eq((0..RECORDS).filter(|&key| key != 5)));
    }
}
