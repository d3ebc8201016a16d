//! A second of traffic as commit 3769783 logged it. Its balances and think times become waits.

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{
    Timestamp,
    switches::{DropRow, SwitchPortRow},
    tick::{Basis, LatestStep, PathRow, PauseRow, Tick, TimingRow, Waits},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Digest<'a> {
    time: Timestamp,
    #[serde(borrow)]
    paths: Option<&'a RawValue>,
    hosts: Vec<Host>,
    pauses: Vec<PauseRow>,
    drops: Vec<DropRow>,
    switch_ports: Vec<SwitchPortRow>,
}

/// What a path's row had beyond today's.
#[derive(Deserialize)]
struct Path {
    requests: Option<Requests>,
}

#[derive(Deserialize)]
struct Requests {
    /// How far the source had got in an exchange, beside the destination.
    balance: Option<Balance>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Balance {
    Ahead,
    Even,
    Behind,
}

#[derive(Deserialize)]
struct Host {
    address: Address,
    #[serde(default)]
    steps: Steps,
    #[serde(default)]
    received_together: u64,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Steps {
    count: u64,
    total_ns: u64,
    /// The steps with a long time from the host's last request, sent or received, to its next; and the sum of those times.
    thinking: u64,
    think_ns: u64,
    /// Those in which a peer had gone ahead of it.
    awaited: u64,
}

impl Digest<'_> {
    /// Every path with requests gets waits. Only those of a host whose step has just ended have a step.
    pub fn into_tick(self) -> serde_json::Result<Tick> {
        let Self { time, paths, hosts, pauses, drops, switch_ports } = self;
        let text = paths.map_or("[]", RawValue::get);
        let (mut paths, extras): (Vec<PathRow>, Vec<Path>) =
            (serde_json::from_str(text)?, serde_json::from_str(text)?);
        let steps: HashMap<_, _> = hosts.iter().map(|host| (host.address, host.steps)).collect();
        for (path, extra) in paths.iter_mut().zip(extras) {
            let balance = extra.requests.and_then(|requests| requests.balance);
            let length_ns = steps.get(&path.source).and_then(|steps| steps.total_ns.checked_div(steps.count));
            path.waits = path.requests.map(|requests| Waits {
                basis: Basis::Exchange,
                messages: requests.count,
                last: requests.last,
                open: (balance == Some(Balance::Behind)).into(),
                step: length_ns.map(|length_ns| LatestStep { length_ns, ..LatestStep::default() }),
                is_uncertain: balance.is_none(),
                ..Waits::default()
            });
        }
        paths.dedup_by_key(|path| (path.source, path.destination));
        let timing = |Host { address, steps, received_together }| TimingRow {
            address,
            received_together,
            idle_ns: steps.think_ns,
            held_ns: (steps.think_ns / steps.thinking.max(1)).saturating_mul(steps.awaited),
        };
        Ok(Tick {
            time,
            paths,
            timings: hosts.into_iter().map(timing).collect(),
            pauses,
            drops,
            switch_ports,
            ..Tick::default()
        })
    }
}
