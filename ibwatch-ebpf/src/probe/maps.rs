//! The probe's maps. User space finds them by these names.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    macros::map,
    maps::{Array, HashMap, PerCpuArray, RingBuf},
};
use ibwatch_common::{
    layout::{FLOW_SLOTS, Flow, INTERFACE_LIMIT, Ring},
    step::{Scratch, Tables, sampling::CLASSES},
};

#[map]
pub static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// This and the next are global variables, whose address takes no look-up.
#[unsafe(no_mangle)]
static mut TABLES: Tables = bytemuck::zeroed();

/// In a section of its own, which makes it a map that user space can replace whole.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.sampling")]
static mut SAMPLING_LEVELS: [u8; CLASSES] = [0; CLASSES];

/// Says which flow is in each slot of `FLOWS`. Apart from them, so that a search stays in the cache.
#[map]
pub static TAGS: Array<u64> = Array::with_max_entries(FLOW_SLOTS as u32, BPF_F_MMAPABLE);

/// The extra slot, at the end, counts the flows that found no room.
#[map]
pub static FLOWS: Array<Flow> = Array::with_max_entries(FLOW_SLOTS as u32 + 1, BPF_F_MMAPABLE);

#[map]
pub static RARE: RingBuf = RingBuf::with_byte_size(Ring::Rare.size(), 0);

#[map]
pub static TIMING: RingBuf = RingBuf::with_byte_size(Ring::Timing.size(), 0);

/// Set once the user has been told that `FLOWS` is full.
#[map]
pub static HAS_WARNED: Array<u64> = Array::with_max_entries(1, 0);

/// The MAC address of each mirror port, by interface index.
#[map]
pub static OWN_MACS: HashMap<u32, u64> = HashMap::with_max_entries(INTERFACE_LIMIT as u32, 0);

pub trait Entries<T> {
    fn pointer(&self, index: u32) -> Option<*mut T>;
}

impl<T> Entries<T> for Array<T> {
    #[inline(always)]
    fn pointer(&self, index: u32) -> Option<*mut T> {
        self.get_ptr_mut(index)
    }
}

impl<T> Entries<T> for PerCpuArray<T> {
    #[inline(always)]
    fn pointer(&self, index: u32) -> Option<*mut T> {
        self.get_ptr_mut(index)
    }
}

#[inline(always)]
pub fn entry<T>(map: &impl Entries<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array entries live as long as the program and are plain data, valid whatever another
    // CPU writes. The step changes shared counters only atomically, and PSN state under a lock.
    map.pointer(index).map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
pub fn tables() -> &'static mut Tables {
    let tables = &raw mut TABLES;
    // SAFETY: as for an entry. What two CPUs write at once is a hint, or belongs to a locked flow.
    unsafe { &mut *tables }
}

#[inline(always)]
pub fn sampling_level(class: u8) -> u8 {
    // SAFETY: a byte is valid whatever user space writes meanwhile.
    unsafe { SAMPLING_LEVELS[usize::from(class)] }
}
