//! The host probe: programs on the kernel's RDMA core, which sees connections and QPs come and go
//! even where the NIC keeps every packet to itself.
//!
//! For any target but BPF this crate is empty, so that it does not hinder `--workspace` commands.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(core_intrinsics))]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "the BPF target has atomic operations only as intrinsics"),
    expect(unsafe_code, reason = "this crate is the kernel boundary"),
    expect(clippy::inline_always, reason = "the verifier follows a ring's entry best within one function"),
    expect(clippy::trivially_copy_pass_by_ref, reason = "an offset must be read where the loader put it"),
    expect(clippy::needless_pass_by_value, reason = "aya's macros fix the signatures")
)]

#[cfg(target_arch = "bpf")]
mod calls;
#[cfg(target_arch = "bpf")]
mod connections;
#[cfg(target_arch = "bpf")]
mod kernel;
#[cfg(target_arch = "bpf")]
mod mlx5;
#[cfg(target_arch = "bpf")]
mod owners;
#[cfg(target_arch = "bpf")]
mod queue_pairs;
#[cfg(target_arch = "bpf")]
mod queues;
#[cfg(target_arch = "bpf")]
mod records;
#[cfg(target_arch = "bpf")]
mod traced;
#[cfg(target_arch = "bpf")]
mod verbs;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
