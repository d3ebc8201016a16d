mod atomic;
mod env;
mod flows;
mod frame;
mod lock;
mod maps;
mod stages;
mod verifier;

use aya_ebpf::{
    bindings::{TC_ACT_UNSPEC, xdp_action},
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use ibwatch_common::{
    parser::{Arrival, Link, Verdict},
    wire::{Frame, Header, network::Ethernet},
};

use self::{
    env::{Stages, parser_for},
    flows::FlowTable,
    frame::Packet,
};

/// The kernel offers some helpers only to programs that name a licence compatible with its own.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Marked `frags` so that drivers accept it with an MTU above a page.
#[xdp(frags)]
#[expect(clippy::needless_pass_by_value, reason = "aya's macro fixes the signature")]
pub fn ibwatch_xdp(context: XdpContext) -> u32 {
    // SAFETY: the kernel passed this context.
    let frame = unsafe { Packet::new(context.ctx) };
    let interface = context.ingress_ifindex() as u32;
    let verdict = parser(frame, interface << 1);
    let is_copy = maps::settings().drop_mirrored != 0
        && (verdict == Verdict::Mirrored
            || (verdict == Verdict::Rdma && is_for_another_host(frame, interface)));
    if is_copy { xdp_action::XDP_DROP } else { xdp_action::XDP_PASS }
}

#[classifier]
#[expect(clippy::needless_pass_by_value, reason = "aya's macro fixes the signature")]
pub fn ibwatch_in(context: TcContext) -> i32 {
    classify(&context, 0)
}

#[classifier]
#[expect(clippy::needless_pass_by_value, reason = "aya's macro fixes the signature")]
pub fn ibwatch_out(context: TcContext) -> i32 {
    classify(&context, 1)
}

#[inline(always)]
fn classify(context: &TcContext, outgoing: u32) -> i32 {
    // SAFETY: the kernel passed this context.
    let frame = unsafe { Packet::new(context.skb.skb) };
    parser(frame, frame.interface() << 1 | outgoing);
    // No verdict, so that the programs after this one still run.
    TC_ACT_UNSPEC
}

#[inline(always)]
fn parser(frame: Packet<impl Stages>, place: u32) -> Verdict {
    let arrival = Arrival { link: Link::ETHERNET, place, cut: false };
    // SAFETY: each entry point comes here once, and the stages are lent this reference.
    let Some(scratch) = (unsafe { maps::scratch() }) else { return Verdict::Other };
    parser_for(frame, scratch).run(arrival, &mut FlowTable)
}

/// Whether the frame is addressed to a single MAC that is not the interface's.
#[inline(always)]
fn is_for_another_host(frame: impl Frame, interface: u32) -> bool {
    const GROUP_BIT: u64 = 1 << 40;
    // SAFETY: the value is read at once, and user space only ever replaces it whole.
    let own = unsafe { maps::OWN_MACS.get(interface) }.copied();
    let destination = Ethernet::read(frame, 0).map(|ethernet| ethernet.destination);
    own.zip(destination).is_some_and(|(own, destination)| destination != own && destination & GROUP_BIT == 0)
}

/// Never reached: the verifier refuses a program with a path into this loop.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
