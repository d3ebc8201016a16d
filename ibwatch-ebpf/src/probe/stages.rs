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

/// None only in the verifier's eyes: both maps have their one entry.
#[inline(always)]
pub fn step_for<C: Stages>(frame: Packet<C>) -> Option<Step<'static, Packet<C>, Kernel<C>>> {
    let (scratch, tables) = (maps::entry(&maps::SCRATCH, 0)?, maps::entry(&maps::TABLES, 0)?);
    Some(Step { frame, env: Kernel(frame), scratch, tables })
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

stages!(xdp_md: Tunnel => xdp_tunnel, Transport => xdp_transport, OutOfOrder => xdp_out_of_order, Segment => xdp_segment, Walk => xdp_walk, Turn => xdp_turn, Message => xdp_message);
stages!(__sk_buff: Tunnel => tc_tunnel, Transport => tc_transport, OutOfOrder => tc_out_of_order, Segment => tc_segment, Walk => tc_walk, Turn => tc_turn, Message => tc_message);
