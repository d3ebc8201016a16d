//! The probe: entry points that hand each frame to the parser, with maps and rings to work on.
//!
//! For any target but BPF this crate is empty, so that it does not hinder `--workspace` commands.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "the BPF target has atomic operations only as intrinsics"),
    expect(unsafe_code, reason = "this crate is the kernel boundary"),
    expect(clippy::inline_always, reason = "the verifier loses track of packet bounds across calls")
)]

#[cfg(target_arch = "bpf")]
mod probe;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
