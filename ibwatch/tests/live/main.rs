//! The loaded probe, on veth pairs in network namespaces of the tests' own. These need root.

mod errors;
mod faults;
mod hooks;
mod iwarp_peer;
mod overload;
mod privileges;
mod replay;
mod sflow;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod two_cpus;
mod waits;
