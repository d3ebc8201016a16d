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

    /// Enough of a frame for a BTH in a tunnel.
    const WORDS: usize = 14;

    /// Two frames that take turns; then how many frames there have been, how many flows there are,
    /// where the BTH lies, whether neither answers the other, where each has a command's identifier, and
    /// the opcodes of a message of four frames, if that is what each flow sends.
    #[map]
    static STREAM: Array<[u64; 2 * WORDS + 7]> = Array::with_max_entries(1, 0);

    #[map]
    static TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);

    /// The flow of the frame in hand.
    #[unsafe(no_mangle)]
    static mut FLOW: u64 = 0;

    /// It has a key for each flow. User space sizes it.
    #[map]
    static TABLE: HashMap<[u64; 2], u64> = HashMap::with_max_entries(1, 0);

    #[unsafe(link_section = "license")]
    #[unsafe(no_mangle)]
    static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

    #[xdp(frags)]
    pub fn empty(_: XdpContext) -> u32 {
        XDP_PASS
    }

    #[xdp(frags)]
    pub fn one_lookup(_: XdpContext) -> u32 {
        // SAFETY: each driver has programs of its own, and one CPU runs them at a time.
        TABLE.get_ptr([1, unsafe { FLOW }]).map_or(XDP_ABORTED, |_| XDP_PASS)
    }

    #[xdp(frags)]
    pub fn driver(context: XdpContext) -> u32 {
        let Some(stream) = STREAM.get_ptr_mut(0).filter(|_| context.data() + 8 * WORDS <= context.data_end())
        else {
            return XDP_ABORTED;
        };
        // SAFETY: the frame has these bytes, the entry is plain data, and one CPU runs this at a time.
        let (frame, stream) = unsafe { (&mut *(context.data() as *mut [u64; WORDS]), &mut *stream) };
        let (templates, [count, flows, bth_at, is_unanswered, first_id_at, second_id_at, opcodes]) =
            stream.as_chunks_mut::<WORDS>()
        else {
            return XDP_ABORTED;
        };
        // A frame and its ACK share a flow and a PSN. Other frames each take the next.
        let (serial, flows) = (if *is_unanswered != 0 { *count } else { *count / 2 }, (*flows).max(1));
        let place = serial / flows % 4;
        // Only the first frame of a write has a RETH.
        let turn = if *opcodes == 0 { *count % 2 } else { place.min(1) };
        *count += 1;
        // SAFETY: as in `one_lookup`.
        unsafe { FLOW = serial % flows };

        let template = &mut templates[turn as usize];
        let bytes: &mut [u8; 8 * WORDS] = bytemuck::must_cast_mut(template);
        if let at @ ..=100 = *bth_at as usize {
            let bth = &mut bytes[at..at + 12];
            bth[5..8].copy_from_slice(&(100 + serial % flows).to_be_bytes()[5..]);
            bth[9..].copy_from_slice(&(serial / flows).to_be_bytes()[5..]);
            if *opcodes != 0 {
                bth[0] = (*opcodes >> (8 * place)) as u8;
            }
        }
        if let at @ 1..=100 = if turn == 0 { *first_id_at } else { *second_id_at } as usize {
            bytes[at..at + 2].copy_from_slice(&(serial as u16).to_le_bytes());
        }
        *frame = *template;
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
