//! What the capture may have missed. A command whose completion may be among that is not stuck.
//!
//! Times are steady nanoseconds.

use std::ops::Range;

use foldhash::HashMap;
use ibwatch_common::{
    layout::Counter,
    wire::{Address, Operation},
};

use crate::{
    measure::flows::{FlowId, PerFlow},
    model::{PackedCounters, time::SECOND},
};

/// A capture without a frame for this long may lack a file. A shorter pause makes no command overdue by itself.
const PAUSE: u64 = 2 * SECOND;
/// After a pause, the flows get this long to show by their PSNs whether frames have passed in it.
const RESUMPTION: u64 = SECOND;
/// So many missing PSNs after a pause are no chance loss.
const BURST: u64 = 2;
/// A gap on one of a server's queues casts doubt on the others' commands for this far back. Gaps are
/// counted once a tick, and reach the other queues a tick later.
const NEARBY: u64 = 3 * SECOND;

#[derive(Default)]
pub struct Gaps {
    flows: PerFlow<FlowGaps>,
    /// When the capture last missed frames of a server that was completing IO.
    servers: HashMap<Address, u64>,
    /// The pause that is yet to be judged, and how many PSNs have turned out to be missing since its end.
    pause: Option<(Range<u64>, u64)>,
    /// The end of the latest pause in which the capture missed all flows.
    pub blind_until: u64,
    /// The latest tick has judged a pause: whether the link was really quiet.
    pub was_quiet: Option<bool>,
}

#[derive(Default)]
struct FlowGaps {
    /// The latest gap in its PSNs lies before this.
    gap_until: u64,
    /// Its sends less its storage messages, up to the tick after the first of those.
    unread: i64,
    /// Its first storage message; until then, its latest send.
    unread_until: u64,
    is_recognised: bool,
    is_settled: bool,
}

impl Gaps {
    /// Takes a flow's counts, whose latest frame came at `until`.
    pub fn count(&mut self, flow: FlowId, counters: &PackedCounters, until: u64) {
        let missed = counters[Counter::SKIPPED].saturating_sub(counters[Counter::FILLED]);
        if missed != 0 {
            self.flows[flow].gap_until = until;
            self.note_missed(missed, until);
        }
        let sends = counters[Counter::operations(Operation::Send)];
        if sends != 0 && !self.flows[flow].is_settled {
            let state = &mut self.flows[flow];
            state.unread += sends as i64;
            if !state.is_recognised {
                state.unread_until = until;
            }
        }
    }

    /// The parser has read so many of the flow's sends as storage messages.
    pub fn note_messages(&mut self, flow: FlowId, count: u64, at: u64) {
        let state = &mut self.flows[flow];
        if !state.is_settled {
            state.unread -= count as i64;
        }
        if !std::mem::replace(&mut state.is_recognised, true) {
            state.unread_until = at;
        }
    }

    pub fn note_missed(&mut self, psns: u64, at: u64) {
        if let Some((_, missed)) = self.pause.as_mut().filter(|(pause, _)| at >= pause.end) {
            *missed += psns;
        }
    }

    /// The frames of a read's data are not counted by PSN. But a NIC answers at once, so a read that outlasts
    /// a pause shows that the time was not the server's.
    pub fn note_read(&mut self, read: Range<u64>) {
        if self.pause.as_ref().is_some_and(|(pause, _)| read.start <= pause.start) {
            self.note_missed(BURST, read.end);
        }
    }

    /// A queue has ended without a close. So it seems when its PSNs jump too far to be counted.
    pub fn note_restart(&mut self) {
        self.note_missed(BURST, u64::MAX);
    }

    pub fn forget(&mut self, flow: FlowId) {
        self.flows.take(flow);
    }

    pub fn gap_until(&self, flow: FlowId) -> u64 {
        self.flows[flow].gap_until
    }

    /// Up to when a server's flow has carried sends that were not read. The parser recognises it by a table of
    /// recent commands, in which another may have displaced the one that its first completions name.
    pub fn unread_until(&mut self, flow: FlowId) -> u64 {
        let state = &mut self.flows[flow];
        state.is_settled = state.is_recognised;
        if state.unread > 0 { state.unread_until } else { 0 }
    }

    pub fn note_server_gap(&mut self, server: Address, until: u64) {
        let latest = self.servers.entry(server).or_default();
        *latest = until.max(*latest);
    }

    /// When the commands were issued that a gap on any queue of this server casts doubt on.
    pub fn around(&self, server: Address) -> Range<u64> {
        self.servers.get(&server).map_or(0..0, |&until| until.saturating_sub(NEARBY)..until)
    }

    /// Whether the time that has lately passed may have been a gap in the capture.
    pub fn is_undecided(&self) -> bool {
        self.pause.is_some()
    }

    /// `pause` is from a capture's last frame to its next, if `now` lies between two.
    pub fn tick(&mut self, now: u64, pause: Option<Range<u64>>, is_last: bool) {
        self.was_quiet = None;
        if let Some((pause, missed)) =
            self.pause.take_if(|(pause, _)| is_last || now >= pause.end + RESUMPTION)
        {
            self.was_quiet = Some(missed == 0);
            if missed >= BURST {
                self.blind_until = pause.end;
            }
        }
        if let Some(pause) = pause.filter(|pause| pause.end.saturating_sub(pause.start) >= PAUSE && !is_last)
        {
            self.pause.get_or_insert((pause, 0));
        }
        self.servers.retain(|_, until| now.saturating_sub(*until) <= NEARBY);
    }
}
