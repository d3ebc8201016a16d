//! Reads the kernel's memory at the offsets that user space has found, and hands records back.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_ktime_get_ns, bpf_probe_read_kernel},
    macros::map,
    maps::{Array, RingBuf},
};
use bytemuck::Pod;
use ibwatch_common::host::{Offsets, Path, RING_SIZE};

/// The kernel lets only programs with a licence compatible with its own read its memory.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
pub static OFFSETS: Offsets = bytemuck::zeroed();

#[map]
static RECORDS: RingBuf = RingBuf::with_byte_size(RING_SIZE, 0);

/// How many records found the ring full.
#[map]
static LOST: Array<u64> = Array::with_max_entries(1, 0);

/// The value of one of the [`OFFSETS`].
#[inline(always)]
pub fn setting(offset: &'static u32) -> u32 {
    // SAFETY: it is a reference. The read is volatile since the loader replaces what the compiler saw.
    unsafe { core::ptr::read_volatile(offset) }
}

/// The address of something in the kernel. Reading through a null or stale one gives zeros.
#[derive(Clone, Copy)]
pub struct Pointer(pub u64);

impl Pointer {
    /// Argument `index` of the function that a kprobe is on.
    #[inline(always)]
    pub fn argument(context: &impl EbpfContext, index: usize) -> Self {
        Self(context.as_ptr() as u64).at(&OFFSETS.arguments[index]).follow()
    }

    /// What the function that a return probe is on has returned.
    #[inline(always)]
    pub fn result(context: &impl EbpfContext) -> i32 {
        Self(context.as_ptr() as u64).at(&OFFSETS.result).follow().0 as i32
    }

    /// The field at one of the [`OFFSETS`].
    #[inline(always)]
    pub fn at(self, offset: &'static u32) -> Self {
        Self(self.0.wrapping_add(setting(offset).into()))
    }

    #[inline(always)]
    pub fn follow(self) -> Self {
        Self(self.get())
    }

    #[inline(always)]
    pub fn get<T: Pod>(self) -> T {
        let mut value = T::zeroed();
        self.copy_to(&mut value);
        value
    }

    #[inline(always)]
    pub fn copy_to<T: Pod>(self, target: &mut T) {
        self.fill(bytemuck::bytes_of_mut(target));
    }

    #[inline(always)]
    pub fn fill(self, target: &mut [u8]) {
        // SAFETY: the helper writes no more than the target's length, and checks the source itself.
        unsafe { bpf_probe_read_kernel(target.as_mut_ptr().cast(), target.len() as u32, self.0 as *const _) };
    }
}

/// Copies an `rdma_ah_attr`.
#[inline(always)]
pub fn read_path(ah: Pointer, path: &mut Path) {
    ah.at(&OFFSETS.ah_local_gid).follow().at(&OFFSETS.gid_value).copy_to(&mut path.local_gid);
    ah.at(&OFFSETS.ah_remote_gid).copy_to(&mut path.remote_gid);
    ah.at(&OFFSETS.ah_remote_lid).copy_to(&mut path.remote_lid);
    ah.at(&OFFSETS.ah_gid_index).copy_to(&mut path.gid_index);
    ah.at(&OFFSETS.ah_traffic_class).copy_to(&mut path.traffic_class);
    ah.at(&OFFSETS.ah_flags).copy_to(&mut path.flags);
}

/// Has `fill` complete a zeroed record, given the time, and passes it on. False if the ring is full.
#[inline(always)]
pub fn emit<T: Pod>(fill: impl FnOnce(&mut T, u64)) -> bool {
    let Some(mut entry) = RECORDS.reserve::<T>(0) else {
        if let Some(lost) = LOST.get_ptr_mut(0) {
            // SAFETY: an array's entry lives as long as the program.
            unsafe { atomic_xadd::<_, _, { AtomicOrdering::Relaxed }>(lost, 1_u64) };
        }
        return false;
    };
    // SAFETY: the entry has room for one `T`, for which all zeros are valid. The clock has no conditions.
    unsafe {
        entry.as_mut_ptr().write_bytes(0, 1);
        fill(entry.assume_init_mut(), bpf_ktime_get_ns());
    }
    entry.submit(0);
    true
}

/// Never reached: the verifier refuses a program with a path into this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
