//! Packet buffers as frames. Bytes are read in place where they lie in the first buffer, and through
//! a helper where they do not: in a fragment, or in the pages of a socket buffer.

use core::{arch::asm, intrinsics::is_val_statically_known, mem::offset_of, ptr};

use aya_ebpf::{
    bindings::{__sk_buff, xdp_md},
    helpers::{bpf_skb_load_bytes, bpf_xdp_get_buff_len, bpf_xdp_load_bytes},
};
use ibwatch_common::wire::Frame;

use super::verifier::opaque;

/// The verifier proves packet bounds only for offsets below 64 KiB.
const DIRECT_LIMIT: usize = 1024;

/// The context of an XDP or TC program.
pub trait Context {
    const DATA: usize;
    const DATA_END: usize;

    /// # Safety
    /// `context` is the one that the program was called with.
    unsafe fn length(context: *mut Self) -> u32;

    /// # Safety
    /// The same; and `into` has room for `length` bytes.
    unsafe fn load(context: *mut Self, at: u32, into: *mut u8, length: u32) -> bool;
}

impl Context for xdp_md {
    const DATA: usize = offset_of!(Self, data);
    const DATA_END: usize = offset_of!(Self, data_end);

    #[inline(always)]
    unsafe fn length(context: *mut Self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { bpf_xdp_get_buff_len(context) as u32 }
    }

    #[inline(always)]
    unsafe fn load(context: *mut Self, at: u32, into: *mut u8, length: u32) -> bool {
        // SAFETY: the caller's promise; the helper checks the offset.
        unsafe { bpf_xdp_load_bytes(context, at, into.cast(), length) == 0 }
    }
}

impl Context for __sk_buff {
    const DATA: usize = offset_of!(Self, data);
    const DATA_END: usize = offset_of!(Self, data_end);

    #[inline(always)]
    unsafe fn length(context: *mut Self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { (*context).len }
    }

    #[inline(always)]
    unsafe fn load(context: *mut Self, at: u32, into: *mut u8, length: u32) -> bool {
        // SAFETY: the caller's promise; the helper checks the offset.
        unsafe { bpf_skb_load_bytes(context.cast(), at, into.cast(), length) == 0 }
    }
}

pub struct Packet<C>(*mut C);

impl<C> Packet<C> {
    /// # Safety
    /// `context` is the one that the program was called with.
    #[inline(always)]
    pub unsafe fn new(context: *mut C) -> Self {
        Self(context)
    }

    #[inline(always)]
    pub fn context(self) -> *mut C {
        self.0
    }
}

impl<C> Clone for Packet<C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Packet<C> {}

impl Packet<__sk_buff> {
    #[inline(always)]
    pub fn interface(self) -> u32 {
        // SAFETY: the program's own context.
        unsafe { (*self.0).ifindex }
    }
}

impl<C: Context> Packet<C> {
    /// One of the context's pointers into the first buffer. In assembly, because the compiler would
    /// take the 32-bit field for a number, and widen it in ways that the verifier refuses.
    #[inline(always)]
    fn bound(self, is_end: bool) -> usize {
        let bound;
        // SAFETY: it reads a field of the program's own context, which the probe never changes.
        unsafe {
            if is_end {
                asm!("{} = *(u32 *)({} + {})", lateout(reg) bound, in(reg) self.0.addr(), const C::DATA_END, options(pure, nomem, nostack));
            } else {
                asm!("{} = *(u32 *)({} + {})", lateout(reg) bound, in(reg) self.0.addr(), const C::DATA, options(pure, nomem, nostack));
            }
        }
        bound
    }

    /// Where `N` bytes at offset `at` lie, if that is in the first buffer.
    #[inline(always)]
    fn in_place<const N: usize>(self, at: u32) -> Option<*const u8> {
        // Opaque, so that the very registers which were compared are the ones that are used.
        let at = if is_val_statically_known(at) { at as usize } else { opaque(at as usize) };
        if at > DIRECT_LIMIT {
            return None;
        }
        let start = self.bound(false) + at;
        let start = if is_val_statically_known(at) { start } else { opaque(start) };
        (start + N <= self.bound(true)).then_some(ptr::with_exposed_provenance(start))
    }
}

#[repr(C, align(4))]
struct Aligned<const N: usize>([u8; N]);

impl<C: Context> Frame for Packet<C> {
    #[inline(always)]
    fn captured(self) -> u32 {
        // SAFETY: the program's own context.
        unsafe { C::length(self.0) }
    }

    #[inline(always)]
    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        if let Some(start) = self.in_place::<N>(at) {
            // SAFETY: the bytes lie within the packet.
            return Some(unsafe { words(start) });
        }
        core::hint::cold_path();
        let mut copy = core::mem::MaybeUninit::<Aligned<N>>::uninit();
        // SAFETY: `copy` has room for `N` bytes, and holds them once the helper has succeeded.
        unsafe {
            C::load(self.0, at, copy.as_mut_ptr().cast(), N as u32).then(|| words(copy.as_ptr().cast()))
        }
    }

    #[inline(always)]
    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        let length = self.captured().saturating_sub(at).min(wanted).min(N as u32);
        // The verifier needs to see that the length is between 1 and `N`.
        let evident = (opaque(length.wrapping_sub(1) as usize) % N + 1) as u32;
        // SAFETY: `into` has room for `N` bytes.
        if length != 0 && unsafe { C::load(self.0, at, into.as_mut_ptr(), evident) } { length } else { 0 }
    }

    #[inline(always)]
    fn window<const N: usize>(self, at: u32) -> Option<impl Frame> {
        self.in_place::<N>(at).map(Window::<N>)
    }

    #[inline(always)]
    fn opaque(self, at: u32) -> u32 {
        opaque(at as usize) as u32
    }
}

/// `SIZE` bytes of a packet's first buffer.
#[derive(Clone, Copy)]
struct Window<const SIZE: usize>(*const u8);

impl<const SIZE: usize> Frame for Window<SIZE> {
    #[inline(always)]
    fn captured(self) -> u32 {
        SIZE as u32
    }

    #[inline(always)]
    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        // SAFETY: the bytes lie within the window.
        (at as usize + N <= SIZE).then(|| unsafe { words(self.0.add(at as usize)) })
    }

    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        self.bytes::<SIZE>(0).map_or(0, |bytes| bytes.copy(at, wanted, into))
    }
}

/// Reads a header a word at a time, where the compiler would otherwise read it byte by byte.
///
/// # Safety
/// `start` points to `N` readable bytes, and `N` is even. It need not be aligned: BPF permits
/// unaligned packet access on x86-64 and arm64, and the verifier refuses it wherever it is not.
/// Rust itself does not permit it, so this relies on the pinned compiler emitting plain loads;
/// `read_unaligned` would go byte by byte.
#[inline(always)]
#[expect(clippy::cast_ptr_alignment, reason = "see the safety section")]
unsafe fn words<const N: usize>(start: *const u8) -> [u8; N] {
    let mut bytes = [0; N];
    let (whole, rest) = bytes.as_chunks_mut::<4>();
    // SAFETY: the caller's promise.
    unsafe {
        for (index, word) in whole.iter_mut().enumerate() {
            *word = start.cast::<u32>().add(index).read().to_ne_bytes();
        }
        if let Some(half) = rest.first_chunk_mut::<2>() {
            *half = start.add(N - 2).cast::<u16>().read().to_ne_bytes();
        }
    }
    bytes
}
