//! Reads another process's memory. That neither stops it nor can write to it.

use std::{fs, io, ops::Range};

use bytemuck::Pod;
use ibwatch_common::host::{Memory, Queues};

const SMALLEST_PAGE: u64 = 4096;
/// `UIO_MAXIOV`.
const RANGES_PER_CALL: usize = 1024;

#[derive(Clone, Copy)]
pub struct ProcessMemory(pub u32);

impl ProcessMemory {
    /// False unless all of `target` could be read.
    pub fn fill(self, address: u64, target: &mut [u8]) -> bool {
        let range = address..address.saturating_add(target.len() as u64);
        self.gather(&[range], target).is_ok_and(|read| read == target.len())
    }

    /// Reads one range after another, up to the first that fails. Returns the number of bytes.
    #[expect(unsafe_code, reason = "a system call")]
    fn gather(self, ranges: &[Range<u64>], target: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: target.as_mut_ptr().cast(), iov_len: target.len() };
        let vector = |range: &Range<u64>| libc::iovec {
            iov_base: range.start as *mut _,
            iov_len: (range.end - range.start) as usize,
        };
        let remote: Vec<_> = ranges.iter().map(vector).collect();
        // SAFETY: the kernel writes no more than the target's length, and checks the other addresses itself.
        let read = unsafe {
            libc::process_vm_readv(self.0 as i32, &raw const local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        usize::try_from(read).map_err(|_| io::Error::last_os_error())
    }

    /// Reads the eight bytes at each address. Those in one page are read as one range, and all ranges with one call.
    pub fn words(self, addresses: impl IntoIterator<Item = u64>) -> Words {
        let mut addresses: Vec<_> =
            addresses.into_iter().filter(|&address| address % 8 == 0 && address < u64::MAX - 8).collect();
        addresses.sort_unstable();
        let pages = addresses.chunk_by(|one, other| one / SMALLEST_PAGE == other / SMALLEST_PAGE);
        let ranges: Vec<_> = pages.map(|page| page[0]..page[page.len() - 1] + 8).collect();
        let length = |range: &Range<u64>| (range.end - range.start) as usize;
        let mut words = Words { ranges: Vec::new(), bytes: vec![0; ranges.iter().map(length).sum()] };
        let (mut left, mut filled) = (&ranges[..], 0);
        while !left.is_empty() {
            let asked = &left[..left.len().min(RANGES_PER_CALL)];
            let end = match self.gather(asked, &mut words.bytes[filled..]) {
                Ok(read) => filled + read,
                Err(error) if error.raw_os_error() == Some(libc::EFAULT) => filled,
                Err(_) => break,
            };
            for range in asked {
                left = &left[1..];
                if filled + length(range) > end {
                    break;
                }
                words.ranges.push((range.clone(), filled));
                filled += length(range);
            }
        }
        words
    }

    pub fn pointer(self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(address, &mut bytes).then(|| u64::from_ne_bytes(bytes))
    }

    /// A C string without its zero byte, or its first `limit` bytes.
    pub fn string(self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; limit];
        // The string may end with its page, and the next page be missing.
        let (near, far) = bytes.split_at_mut(limit.min((SMALLEST_PAGE - address % SMALLEST_PAGE) as usize));
        let is_read = self.fill(address, near)
            && (near.contains(&0) || self.fill(address.wrapping_add(near.len() as u64), far));
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(limit));
        is_read.then_some(bytes)
    }
}

impl Memory for ProcessMemory {
    fn read<T: Pod>(self, address: u64) -> T {
        let mut value = T::zeroed();
        if self.fill(address, bytemuck::bytes_of_mut(&mut value)) { value } else { T::zeroed() }
    }
}

pub struct Words {
    /// Those that could be read, in order, each with its place in `bytes`.
    ranges: Vec<(Range<u64>, usize)>,
    bytes: Vec<u8>,
}

impl Words {
    pub fn get(&self, address: u64) -> Option<[u8; 8]> {
        let (range, place) =
            self.ranges.get(self.ranges.partition_point(|(range, _)| range.end <= address))?;
        let offset = address.checked_sub(range.start).filter(|_| range.end - address >= 8)?;
        self.bytes[place + offset as usize..].first_chunk().copied()
    }
}

/// Where a process has mapped the rings of a Soft-RoCE device, which are the kernel's.
pub struct Mappings(Vec<[u64; 2]>);

impl Mappings {
    /// `verbs_file` names the device's file under /dev/infiniband.
    pub fn of(pid: u32, verbs_file: &str) -> Self {
        let (maps, file) = (
            fs::read(format!("/proc/{pid}/maps")).unwrap_or_default(),
            format!("/dev/infiniband/{verbs_file}"),
        );
        let mapping = |line: &str| {
            let [range, _, offset, _, _, path] = *line.split_whitespace().collect::<Vec<_>>() else {
                return None;
            };
            let number = |digits| u64::from_str_radix(digits, 16).ok();
            Some([number(offset).filter(|_| path == file)?, number(range.split('-').next()?)?])
        };
        Self(String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect())
    }

    /// A ring that is not mapped gets the address zero.
    pub fn locate(&self, queues: &mut Queues) {
        for ring in queues.completions.iter_mut().chain([&mut queues.send, &mut queues.receive]) {
            ring.address =
                self.0.iter().find(|&&[offset, _]| offset == ring.link).map_or(0, |&[_, start]| start);
        }
    }
}
