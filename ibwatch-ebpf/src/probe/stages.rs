//! The parser's stages as global functions, which the verifier checks one by one. Followed as one
//! program, their paths multiply.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use ibwatch_common::{
    layout::{FlowState, SharedCounters},
    parser::{LockedStage, Scratch, Stage},
};

use super::{
    env::{Stages, parser_for},
    flows::FlowTable,
    frame::Packet,
    verifier::opaque,
};

/// The verifier takes a global function's pointers, but for the context, to be possibly null. So
/// they are raw, and each function checks them.
macro_rules! stages {
    ($context:ty: $($stage:ident => $function:ident),*; $($locked:ident => $locked_function:ident),*) => {
        impl Stages for $context {
            #[inline(always)]
            fn enter(packet: Packet<Self>, stage: Stage, scratch: &mut Scratch) -> bool {
                is_true(match stage {
                    // SAFETY: the arguments are a packet's context and a reference.
                    $(Stage::$stage => unsafe { $function(packet.context(), scratch) },)*
                })
            }

            #[inline(always)]
            fn enter_locked(
                packet: Packet<Self>,
                which: LockedStage,
                scratch: &mut Scratch,
                counters: &SharedCounters,
                state: &mut FlowState,
            ) -> bool {
                is_true(match which {
                    // SAFETY: the arguments are a packet's context and references.
                    $(LockedStage::$locked => unsafe {
                        $locked_function(packet.context(), scratch, counters, state)
                    },)*
                })
            }
        }

        $(
            /// # Safety
            /// `context` is the program's own, and `scratch` is lent exclusively for the call.
            #[unsafe(no_mangle)]
            #[inline(never)]
            unsafe extern "C" fn $function(context: *mut $context, scratch: *mut Scratch) -> i32 {
                keep(context);
                // SAFETY: the caller's promise.
                let lent = unsafe { (Packet::new(context), scratch.as_mut()) };
                let (packet, Some(scratch)) = lent else { return 0 };
                parser_for(packet, scratch).run_stage(Stage::$stage, &mut FlowTable).into()
            }
        )*

        $(
            /// # Safety
            /// As for a stage. `counters` is lent for the call too, and `state` exclusively.
            #[unsafe(no_mangle)]
            #[inline(never)]
            unsafe extern "C" fn $locked_function(
                context: *mut $context,
                scratch: *mut Scratch,
                counters: *const SharedCounters,
                state: *mut FlowState,
            ) -> i32 {
                keep(context);
                // SAFETY: the caller's promise.
                let lent = unsafe { (Packet::new(context), scratch.as_mut(), counters.as_ref(), state.as_mut()) };
                let (packet, Some(scratch), Some(counters), Some(state)) = lent else { return 0 };
                parser_for(packet, scratch).run_locked_stage(LockedStage::$locked, counters, state).into()
            }
        )*
    };
}

/// Opaque, since the verifier does not know that a stage returns 0 or 1.
#[inline(always)]
fn is_true(result: i32) -> bool {
    opaque(result as usize) & 1 != 0
}

/// The verifier wants a context even where a stage reads no frame, and the compiler would not pass
/// one that goes unused.
#[inline(always)]
fn keep<C>(context: *mut C) {
    // SAFETY: it changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", in(reg) context.addr(), options(nomem, nostack)) };
}

stages!(xdp_md:
    Layer => xdp_layer, Identify => xdp_identify, Record => xdp_record, Headers => xdp_headers,
    Management => xdp_management, Segment => xdp_segment, Walk => xdp_walk,
    Storage => xdp_storage, Parse => xdp_parse, Command => xdp_command,
    FindDisplaced => xdp_find_displaced, Displace => xdp_displace,
    SecondSighting => xdp_second_sighting, Cause => xdp_cause, SecondAnswer => xdp_second_answer;
    FirstRequest => xdp_first_request, MissingBlock => xdp_missing_block, SecondMessage => xdp_second_message,
    OutOfOrder => xdp_out_of_order, NextFpdu => xdp_next_fpdu, Message => xdp_message
);

stages!(__sk_buff:
    Layer => tc_layer, Identify => tc_identify, Record => tc_record, Headers => tc_headers,
    Management => tc_management, Segment => tc_segment, Walk => tc_walk,
    Storage => tc_storage, Parse => tc_parse, Command => tc_command,
    FindDisplaced => tc_find_displaced, Displace => tc_displace,
    SecondSighting => tc_second_sighting, Cause => tc_cause, SecondAnswer => tc_second_answer;
    FirstRequest => tc_first_request, MissingBlock => tc_missing_block, SecondMessage => tc_second_message,
    OutOfOrder => tc_out_of_order, NextFpdu => tc_next_fpdu, Message => tc_message
);
