//! The benchmark's programs: two yardsticks, and a driver that turns the one frame which
//! `BPF_PROG_TEST_RUN` repeats into a stream whose PSNs advance. They are not part of ibwatch.

#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
#[expect(unsafe_code, reason = "this crate is the kernel boundary")]
#[expect(clippy::needless_pass_by_value, reason = "aya's macro fixes the signatures")]
mod programs {
    use aya_ebpf::{
        bindings::xdp_action::{XDP_ABORTED, XDP_PASS},
        macros::{map, xdp},
        maps::{Array, HashMap, ProgramArray},
        programs::XdpContext,
    };

    /// The first 56 bytes of an untagged RoCEv2 frame over IPv4, which end within a word of its BTH.
    const WORDS: usize = 7;

    /// Two frames that take turns; then how many frames there have been, and how many flows there are.
    #[map]
    static STREAM: Array<[u64; 2 * WORDS + 2]> = Array::with_max_entries(1, 0);

    #[map]
    static TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);

    #[map]
    static TABLE: HashMap<[u64; 2], u64> = HashMap::with_max_entries(1024, 0);

    #[unsafe(link_section = "license")]
    #[unsafe(no_mangle)]
    static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

    #[xdp(frags)]
    pub fn empty(_: XdpContext) -> u32 {
        XDP_PASS
    }

    #[xdp(frags)]
    pub fn one_lookup(_: XdpContext) -> u32 {
        TABLE.get_ptr([1, 2]).map_or(XDP_ABORTED, |_| XDP_PASS)
    }

    #[xdp(frags)]
    pub fn driver(context: XdpContext) -> u32 {
        let Some(stream) = STREAM.get_ptr_mut(0).filter(|_| context.data() + 8 * WORDS <= context.data_end())
        else {
            return XDP_ABORTED;
        };
        // SAFETY: the frame has these bytes, the entry is plain data, and one CPU runs this at a time.
        let (frame, stream) = unsafe { (&mut *(context.data() as *mut [u64; WORDS]), &mut *stream) };
        let (templates, [count, flows]) = stream.as_chunks_mut::<WORDS>() else { return XDP_ABORTED };
        let (turn, pair, flows) = (*count % 2, *count / 2, (*flows).max(1));
        *count += 1;
        *frame = if turn == 0 { templates[0] } else { templates[1] };

        // A frame and its ACK share a flow and a PSN. Frames that are alike each take the next.
        let serial = if templates[0][5] == templates[1][5] { 2 * pair + turn } else { pair };
        let (qp, psn) = ((100 + serial % flows).to_be_bytes(), (serial / flows).to_be_bytes());
        let bytes: &mut [u8; 8 * WORDS] = bytemuck::must_cast_mut(frame);
        bytes[18..20].copy_from_slice(&psn[6..]);
        bytes[47..50].copy_from_slice(&qp[5..]);
        bytes[51..54].copy_from_slice(&psn[5..]);
        // SAFETY: a tail call either does not return, or has had no effect.
        unsafe { TARGET.tail_call(&context, 0) };
        XDP_ABORTED
    }

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        loop {}
    }
}

#[cfg(not(target_arch = "bpf"))]
fn main() {}
