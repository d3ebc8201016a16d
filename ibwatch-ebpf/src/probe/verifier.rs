//! Ways to write what the verifier would otherwise refuse.

use core::{arch::asm, ffi::c_void, ptr};

use aya_ebpf::helpers::bpf_loop;

/// The verifier checks the body of `bpf_loop` once or twice, not once for each turn.
#[inline(always)]
pub fn repeat(limit: u32, mut body: impl FnMut() -> bool) -> bool {
    extern "C" fn turn<B: FnMut() -> bool>(_index: u32, body: &mut B) -> i64 {
        i64::from(!body())
    }
    fn turn_of<B: FnMut() -> bool>(_: &B) -> *mut c_void {
        turn::<B> as *mut c_void
    }
    // SAFETY: the helper calls `turn` with the pointer to `body`, which outlives the call.
    let turns = unsafe { bpf_loop(limit, turn_of(&body), ptr::from_mut(&mut body).cast(), 0) };
    turns < i64::from(limit)
}

#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: it changes nothing. (An empty statement would get line information that the kernel refuses.)
    unsafe { asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}
