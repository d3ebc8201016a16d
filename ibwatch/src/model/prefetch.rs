//! With many flows, each frame's state is in main memory, and waiting for it is most of what a frame costs.
//! A replay knows the frames to come, so their state can be fetched ahead.

/// Up to here, the flows' state stays in the processor's cache, and fetching ahead costs more than it saves.
pub const CACHED_FLOWS: usize = 2048;

/// A replay fetches for so many frames at a time.
pub const GROUP: usize = 32;

/// A walk through all flows or pairs fetches for the entry that comes so much later.
pub const AHEAD: usize = 8;

const CACHE_LINE: usize = 64;

/// Asks the processor to bring the first bytes of a value, one at least, into its cache. It does not wait for them.
#[inline]
pub fn prefetch<T>(value: &T, bytes: usize) {
    let (start, bytes) = (std::ptr::from_ref(value).cast::<u8>(), bytes.min(size_of::<T>()));
    // Its last line may begin less than a line's length before its end.
    for line in 0..(bytes + CACHE_LINE - align_of::<T>().min(CACHE_LINE)).div_ceil(CACHE_LINE) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add((line * CACHE_LINE).min(bytes - 1)));
    }
}
