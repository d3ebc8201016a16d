//! ibwatch on captures: the lab's real ones, and built ones whose answers are known by construction.

mod atomic_targets;
mod clock;
mod command_line;
mod copies;
mod counting;
mod disconnects;
mod display;
mod explain;
mod exports;
mod fabric;
mod failures;
mod faults;
mod files;
mod findings;
mod folding;
mod iwarp;
mod lab;
mod limits;
mod management;
mod merging;
mod metric_labels;
mod names;
mod pairing;
mod recorder;
mod released;
mod reordering;
mod restarts;
mod sflow;
mod share;
mod storage;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod times;
mod verdicts;
mod wrappers;
