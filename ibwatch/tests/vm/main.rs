//! ibwatch beside real RDMA applications, on the kernel's Soft-RoCE and Soft-iWARP.
//!
//! These tests rewire the network of the machine they run on, so they run only under `cargo xtask vm`.
//! Expected values come from the applications and the drivers' own counters.

mod applications;
mod atomics;
mod cluster;
mod connections;
mod explain;
mod fabric;
mod faults;
mod host;
mod host_devices;
mod iwarp;
mod latency;
mod metrics;
mod offloaded_jobs;
mod queues;
mod ranks;
mod settings;
mod setups;
mod shell;
mod storage;
#[path = "../support/subset.rs"]
mod subset;
#[path = "../support/watcher.rs"]
mod watcher;
