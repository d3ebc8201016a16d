//! The probe's maps. User space finds them by these names.

use core::ptr;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    macros::map,
    maps::{Array, HashMap, PerCpuArray, RingBuf},
};
use ibwatch_common::{
    layout::{FlowBody, FlowHead, FlowState, INTERFACE_LIMIT, Settings, Shared},
    parser::{
        BITMAPS, Bitmap, OPENING_BUCKETS, Openings, PARKING_SLOTS, Parked, Scratch, Tables, sampling::CLASSES,
    },
};

use super::{atomic, lock::SpinLock, verifier::opaque};

type Body = FlowBody<SpinLock<FlowState>>;

// User space finds a body's fields by the layout of a plain `FlowBody`.
const _: () = assert!(size_of::<Body>() == size_of::<FlowBody>());

/// Lets a map or a global variable hold [`Shared`] words.
#[repr(transparent)]
pub struct AllCpus<T>(pub T);

// SAFETY: the tables hold only `Shared` words, which the probe accesses only through `atomic`.
unsafe impl Sync for AllCpus<Tables> {}
// SAFETY: the same, and a slot's state is behind its lock.
unsafe impl Sync for AllCpus<Body> {}
// SAFETY: as for the tables.
unsafe impl Sync for AllCpus<FlowHead> {}
// SAFETY: as for the tables.
unsafe impl Sync for AllCpus<Shared<u64>> {}
// SAFETY: as for the tables.
unsafe impl Sync for AllCpus<[Shared<u8>; CLASSES]> {}

/// Filled in by user space before the program is loaded.
#[unsafe(no_mangle)]
static SETTINGS: Settings = bytemuck::zeroed();

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// This and the next four are global variables, whose address takes no look-up.
#[unsafe(no_mangle)]
pub static TABLES: AllCpus<Tables> = AllCpus(Tables::empty());

#[unsafe(no_mangle)]
pub static PARKING: [SpinLock<Parked>; PARKING_SLOTS] =
    [const { SpinLock::new(bytemuck::zeroed()) }; PARKING_SLOTS];

#[unsafe(no_mangle)]
pub static POOL: [SpinLock<Bitmap>; BITMAPS] = [const { SpinLock::new(bytemuck::zeroed()) }; BITMAPS];

#[unsafe(no_mangle)]
pub static OPENINGS: [SpinLock<Openings>; OPENING_BUCKETS] =
    [const { SpinLock::new(bytemuck::zeroed()) }; OPENING_BUCKETS];

/// In a section of its own, which makes it a map that user space can replace whole.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.sampling")]
static SAMPLING_LEVELS: AllCpus<[Shared<u8>; CLASSES]> = AllCpus([const { Shared::new(0) }; CLASSES]);

/// The two parts of each slot. An extra one, at the end, counts the flows that found no room. User space sizes these
/// maps and the next two.
#[map]
pub static HEADS: Array<AllCpus<FlowHead>> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static BODIES: Array<AllCpus<Body>> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static RARE: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
pub static TIMING: RingBuf = RingBuf::with_byte_size(1, 0);

/// Set once the user has been told that the flow table is full.
#[map]
pub static HAS_WARNED: Array<AllCpus<Shared<u64>>> = Array::with_max_entries(1, 0);

/// The MAC address of each mirror port, by interface index.
#[map]
pub static OWN_MACS: HashMap<u32, u64> = HashMap::with_max_entries(INTERFACE_LIMIT as u32, 0);

/// An entry of `HEADS`, `BODIES` or `HAS_WARNED`, which other CPUs use at the same time.
#[inline(always)]
pub fn entry<T>(map: &'static Array<AllCpus<T>>, index: u32) -> Option<&'static T> {
    // SAFETY: entries live as long as the program, and start as zeros, which are valid in these maps.
    // The probe changes them only through `atomic` or under the slot's lock. User space clears a slot
    // without the lock, but 100 ms after hiding it: that relies on no program running for so long.
    map.get_ptr_mut(index).map(|entry| unsafe { &(*entry).0 })
}

/// This CPU's. None only in the verifier's eyes: the map has its one entry.
///
/// # Safety
/// Call it once in a run of the program, and pass the reference on.
#[inline(always)]
pub unsafe fn scratch() -> Option<&'static mut Scratch> {
    // SAFETY: XDP and TC programs run with soft interrupts off, so no other run on this CPU overlaps
    // this one. User space only has the kernel copy it.
    SCRATCH.get_ptr_mut(0).map(|scratch| unsafe { &mut *scratch })
}

#[inline(always)]
pub fn sampling_level(class: u8) -> u8 {
    atomic::load(&SAMPLING_LEVELS.0[usize::from(class)])
}

#[inline(always)]
pub fn settings() -> &'static Settings {
    // SAFETY: it is still the address of `SETTINGS`, though the compiler can no longer assume that
    // they are the zeros above.
    unsafe { &*ptr::with_exposed_provenance(opaque((&raw const SETTINGS).expose_provenance())) }
}
