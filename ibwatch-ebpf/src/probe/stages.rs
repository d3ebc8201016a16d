//! The step's stages as global functions, which the verifier checks one by one. Followed as one
//! program, their paths multiply.

use aya_ebpf::bindings::{__sk_buff, xdp_md};
use ibwatch_common::step::{Stage, Step};

use super::{
    env::{Kernel, opaque},
    flows::FlowTable,
    frame::{Context, Packet},
    maps,
};

pub trait Stages: Context + Sized {
    fn enter(packet: Packet<Self>, stage: Stage) -> bool;
}

/// None only in the verifier's eyes: the map has its one entry.
#[inline(always)]
pub fn step_for<C: Stages>(frame: Packet<C>) -> Option<Step<'static, Packet<C>, Kernel<C>>> {
    Some(Step { frame, env: Kernel(frame), scratch: maps::entry(&maps::SCRATCH, 0)?, tables: maps::tables() })
}

macro_rules! stages {
    ($context:ty: $($stage:ident => $function:ident),*) => {
        impl Stages for $context {
            #[inline(always)]
            fn enter(packet: Packet<Self>, stage: Stage) -> bool {
                match stage {
                    // Opaque, since the verifier does not know that the result is 0 or 1.
                    $(Stage::$stage => opaque($function(packet.0) as usize) & 1 != 0,)*
                }
            }
        }

        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $function(context: *mut $context) -> i32 {
                // SAFETY: it changes nothing. The verifier wants a context even where a stage reads
                // no frame, and the compiler would not pass one that goes unused.
                unsafe { core::arch::asm!("{0} = {0}", in(reg) context.addr(), options(nomem, nostack)) };
                step_for(Packet(context)).is_some_and(|mut step| step.run_stage(Stage::$stage, &mut FlowTable)).into()
            }
        )*
    };
}

stages!(xdp_md: Layer => xdp_layer, Identify => xdp_identify, Record => xdp_record, Headers => xdp_headers, Management => xdp_management, OutOfOrder => xdp_out_of_order, Segment => xdp_segment, Walk => xdp_walk, NextFpdu => xdp_next_fpdu, Message => xdp_message);
stages!(__sk_buff: Layer => tc_layer, Identify => tc_identify, Record => tc_record, Headers => tc_headers, Management => tc_management, OutOfOrder => tc_out_of_order, Segment => tc_segment, Walk => tc_walk, NextFpdu => tc_next_fpdu, Message => tc_message);
