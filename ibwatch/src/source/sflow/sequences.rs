//! Tells apart the sequences of datagrams that come under one agent's address, and counts what is missing from them.
//!
//! The specification gives each sub-agent one sequence. Real switches interleave several, each with its own numbers,
//! uptime and data sources. A jump may therefore be loss, a restart or another sequence, and only the later datagrams
//! tell which: what a jump has counted is taken back if the sequence before it goes on.

use ibwatch_common::wire::sflow::DatagramHeader;

use crate::model::{
    sflow::SflowStats,
    time::{MILLISECOND, SECOND},
};

pub const IDLE_LIMIT: u64 = 600 * SECOND;
/// A longer gap is an outage, and what follows it says nothing of what it held.
pub const GAP_LIMIT: u32 = 1024;
/// Of one sub-agent, with those that seem to have ended.
const SEQUENCE_LIMIT: usize = 32;
/// No datagram is overtaken by more, or by one that was sent so much later.
const REORDERING: i64 = 64;
const REORDERING_MS: i64 = 2000;
/// A larger jump is another sequence: no agent sends this many datagrams between two that arrive.
const LOSS_LIMIT: i64 = 1 << 20;

/// The sequences of one sub-agent, each with a state of type `T`.
#[derive(Default)]
pub struct Sequences<T>(Vec<Sequence<T>>);

#[derive(Clone, Copy)]
struct Sequence<T> {
    /// Of its latest datagram.
    number: u32,
    uptime_ms: u32,
    heard: u64,
    end: Option<End>,
    state: T,
}

/// What was counted when a sequence seemed to end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Restart,
    /// So many numbers were skipped, and so many of them have not come late.
    Gap {
        length: u32,
        lost: u32,
    },
}

/// How well a datagram fits a sequence, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Next,
    Late,
    After {
        missing: u32,
    },
    /// The number is the next, though the uptime has jumped.
    NextByNumber,
}

impl<T> Sequence<T> {
    /// The time since its latest datagram, by the agent's clock and by ours.
    fn elapsed_ms(&self, header: &DatagramHeader, now: u64) -> [i64; 2] {
        let by_agent = header.uptime_ms.wrapping_sub(self.uptime_ms) as i32;
        [by_agent.into(), (now.saturating_sub(self.heard) / MILLISECOND) as i64]
    }

    fn fit(&self, header: &DatagramHeader, now: u64) -> Option<Fit> {
        let ahead = i64::from(header.sequence.wrapping_sub(self.number) as i32);
        let [by_agent, by_us] = self.elapsed_ms(header, now);
        // Datagrams that waited in the socket were heard late, so the agent's clock may be well ahead of ours.
        let is_on_time = (-REORDERING_MS..=by_us + (IDLE_LIMIT / MILLISECOND) as i64).contains(&by_agent);
        let is_late = (-REORDERING_MS..=0).contains(&by_agent)
            && (ahead == 0 || (-REORDERING..0).contains(&ahead) && header.sequence != 1);
        let reach = match self.end {
            None => LOSS_LIMIT,
            Some(End::Restart) => GAP_LIMIT.into(),
            Some(End::Gap { length, .. }) => length.into(),
        };
        match self.end {
            None if ahead == 1 => Some(if is_on_time { Fit::Next } else { Fit::NextByNumber }),
            None if is_late => Some(Fit::Late),
            _ => {
                (is_on_time && (1..=reach).contains(&ahead)).then(|| Fit::After { missing: ahead as u32 - 1 })
            }
        }
    }
}

impl<T: Copy> Sequences<T> {
    pub fn state(&mut self, place: usize) -> Option<&mut T> {
        self.0.get_mut(place).map(|sequence| &mut sequence.state)
    }

    pub fn are_interleaved(&self) -> bool {
        self.0.iter().filter(|sequence| sequence.end.is_none()).count() > 1
    }

    /// Returns the place of the datagram's sequence, and whether a later datagram or the same one has come already.
    /// The state is `new` wherever the data sources may be others than before.
    pub fn hear(
        &mut self,
        header: &DatagramHeader,
        now: u64,
        stats: &mut SflowStats,
        new: T,
    ) -> (usize, bool) {
        self.0.retain(|sequence| now.saturating_sub(sequence.heard) <= IDLE_LIMIT);
        let fits = self.0.iter().enumerate().filter_map(|(place, sequence)| {
            let [by_agent, by_us] = sequence.elapsed_ms(header, now);
            Some((sequence.fit(header, now)?, by_agent.abs_diff(by_us), place))
        });
        let mut latest = Sequence {
            number: header.sequence,
            uptime_ms: header.uptime_ms,
            heard: now,
            end: None,
            state: new,
        };
        let Some((fit, skew_ms, place)) = fits.min() else {
            self.count_restart(header, now, stats);
            return (self.add(latest), false);
        };
        if fit == Fit::Late {
            self.fill_gap(header.sequence, stats);
            return (place, true);
        }
        let before = &mut self.0[place];
        match before.end.take() {
            Some(End::Restart) => stats.restarts -= 1,
            Some(End::Gap { lost, .. }) => {
                (stats.lost_datagrams, before.state) = (stats.lost_datagrams - u64::from(lost), new);
            }
            None => {}
        }
        if let Fit::After { missing: missing @ 1.. } = fit {
            stats.lost_datagrams += u64::from(missing);
            // Beyond a burst, an agent sends about one datagram a millisecond at most.
            let could_have_sent = i64::from(missing) <= REORDERING + before.elapsed_ms(header, now)[0];
            before.end = Some(End::Gap { length: missing, lost: missing });
            if missing <= GAP_LIMIT && could_have_sent && skew_ms <= REORDERING_MS as u64 {
                latest.state = before.state;
            }
            return (self.add(latest), false);
        }
        *before = Sequence { state: before.state, ..latest };
        (place, false)
    }

    /// A new sequence is a restart if it is at its first number, or its uptime began after the agent was last heard.
    fn count_restart(&mut self, header: &DatagramHeader, now: u64, stats: &mut SflowStats) {
        let running = self.0.iter_mut().filter(|sequence| sequence.end.is_none());
        if let Some(last) = running.max_by_key(|sequence| sequence.heard) {
            let [_, by_us] = last.elapsed_ms(header, now);
            if header.sequence == 1 || i64::from(header.uptime_ms) <= by_us + REORDERING_MS {
                last.end = Some(End::Restart);
                stats.restarts += 1;
            }
        }
    }

    fn fill_gap(&mut self, number: u32, stats: &mut SflowStats) {
        for sequence in &mut self.0 {
            if let Some(End::Gap { length, lost: lost @ 1.. }) = &mut sequence.end
                && (1..=*length).contains(&number.wrapping_sub(sequence.number))
            {
                *lost -= 1;
                stats.lost_datagrams -= 1;
                return;
            }
        }
    }

    /// A short gap is the first to give way, since it is the least likely to hide another sequence.
    fn add(&mut self, new: Sequence<T>) -> usize {
        if self.0.len() == SEQUENCE_LIMIT {
            let worth =
                |&place: &usize| (self.0[place].end.is_none(), self.0[place].end, self.0[place].heard);
            self.0.swap_remove((0..SEQUENCE_LIMIT).min_by_key(worth).unwrap_or_default());
        }
        self.0.push(new);
        self.0.len() - 1
    }
}
