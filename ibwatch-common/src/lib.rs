//! What the ibwatch probe and the ibwatch program share: wire formats, map and record layouts, and
//! the parser that every frame takes, in the kernel and from a file alike.
//!
//! This crate is internal to ibwatch, which pins its exact version. Nothing in it is a stable interface.

#![no_std]
#![doc(hidden)]
#![forbid(unsafe_code)]
#![expect(
    clippy::inline_always,
    reason = "in the probe, inlining decides what folds to plain loads and what fits the 512-byte stack"
)]

#[cfg(any(test, feature = "build", feature = "serde"))]
extern crate alloc;

#[cfg(feature = "build")]
pub mod build;
pub mod host;
pub mod layout;
mod named;
pub mod parser;
#[cfg(feature = "build")]
pub mod sim;
pub mod wire;
