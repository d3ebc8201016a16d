//! Where frames come from. Each source runs them through the same step, and hands on its records and counters.

pub mod capture;
pub mod demo;
pub mod host;
pub mod live;
pub mod replay;

use anyhow::Result;
use ibwatch_common::layout::Record;

use crate::analysis::{Analysis, Capture, Clock, Moment, Vantage};

/// Takes the step's records, in the order of their frames.
pub trait Consumer {
    fn record(&mut self, record: Record<'_>, clock: Clock);

    /// Takes the headers of every FPDU. Only a replay has them.
    fn fpdu(&mut self, _headers: &[u8]) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Running,
    Ended,
}

pub trait Source {
    fn vantages(&self) -> Vec<Vantage>;

    /// Whether frames come in their own time, and so cannot wait for a slow reader.
    fn is_live(&self) -> bool;

    /// Whether it may go on for a long time, so that a person wants to hear of it meanwhile.
    fn is_stream(&self) -> bool {
        true
    }

    fn now(&self) -> Moment;

    /// Hands on a bounded batch of records from before steady time `until`. Waits briefly if there are none.
    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress>;

    /// Hands on what has been counted on each flow since the last call.
    fn collect(&mut self, analysis: &mut Analysis) -> Capture;

    /// Stops looking, and hands on the records that are left. Returns how many frames were seen in all.
    fn stop(&mut self, consumer: &mut dyn Consumer) -> u64;
}
