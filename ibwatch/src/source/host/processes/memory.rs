//! Reads another process's memory. That neither stops it nor can write to it.

use bytemuck::Pod;
use ibwatch_common::host::Memory;

#[derive(Clone, Copy)]
pub struct ProcessMemory(pub u32);

impl ProcessMemory {
    /// False unless all of `target` could be read.
    #[expect(unsafe_code, reason = "a system call")]
    pub fn fill(self, address: u64, target: &mut [u8]) -> bool {
        let local = libc::iovec { iov_base: target.as_mut_ptr().cast(), iov_len: target.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: target.len() };
        // SAFETY: the kernel writes no more than the target's length, and checks the other address itself.
        let read =
            unsafe { libc::process_vm_readv(self.0 as i32, &raw const local, 1, &raw const remote, 1, 0) };
        read == target.len() as isize
    }

    pub fn pointer(self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(address, &mut bytes).then(|| u64::from_ne_bytes(bytes))
    }

    /// A C string without its zero byte, or its first `limit` bytes.
    pub fn string(self, address: u64, limit: usize) -> Option<Vec<u8>> {
        const SMALLEST_PAGE: u64 = 4096;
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
