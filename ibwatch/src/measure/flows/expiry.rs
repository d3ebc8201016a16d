//! Which flows to let go: those that are closed or long idle, and when the table fills up, as many more
//! as it takes. A flow that waits for an answer goes last, since its resends are the sign of a dead peer.

use foldhash::HashSet;

use super::{FlowId, Flows};
use crate::model::{
    Moment,
    time::{IDLE_LIMIT, SECOND, TROUBLE_LIMIT},
};

/// How long a disconnected flow waits for frames still on their way.
const CLOSING_TIME: u64 = 2 * SECOND;
/// In sixteenths of the table. Eviction starts when as many new flows as came in the latest tick would fill it this
/// far. It then frees one more than that takes, so that it is not needed at every tick.
const NEARLY_FULL: usize = 15;
/// It goes further once flows have been refused, which the probe's table may do before it is full.
const AFTER_REFUSALS: usize = 10;
/// A flow that was active in the latest tick is never evicted.
const IN_USE: u64 = SECOND / 2;

/// Outlasts an ACK timeout of 275 s, the longest for which a flow that may never be answered is kept.
const FIRST_RESEND: u64 = 300 * SECOND;

/// Whether an idle flow waits for an answer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiting {
    No,
    /// Unless the answers only pass out of sight.
    Perhaps,
    Yes,
}

#[derive(Default)]
pub struct Pressure {
    /// Since the latest tick.
    pub arrivals: usize,
    /// As of the latest tick.
    refused: u64,
    is_evicting: bool,
}

impl Flows {
    /// The flows to end at this tick. `untracked` is how many frames have found the parser's table full.
    pub fn finished(
        &mut self,
        now: Moment,
        untracked: u64,
        waiting: impl Fn(&Self, FlowId) -> Waiting,
    ) -> Vec<FlowId> {
        let (now, mut finished) = (now.steady, Finished::default());
        for id in self.closing.take() {
            if self.table.contains(id) && self.table[id].is_closed {
                self.closing.mark(id);
                let is_done = |id| !self.table[id].awaits_drep && self.table.idle(id, now) > CLOSING_TIME;
                if self.with_partner(id).all(is_done) {
                    finished.add(self, id);
                }
            }
        }
        let given_up = self.table.protected().take_while(|&id| self.table.idle(id, now) > TROUBLE_LIMIT);
        given_up.for_each(|id| finished.add(self, id));
        self.take_idle(now, IDLE_LIMIT, 0, &waiting, &mut finished);

        let refused = untracked + self.table.turned_away.count();
        let has_refused = refused != std::mem::replace(&mut self.pressure.refused, refused);
        let expired = finished.ids.len();
        let sixteenth = self.limit() / 16;
        let most = (NEARLY_FULL * sixteenth).saturating_sub(std::mem::take(&mut self.pressure.arrivals));
        self.pressure.is_evicting = has_refused || self.table.len() - expired > most;
        if self.pressure.is_evicting {
            let left = most.saturating_sub(sixteenth).min(if has_refused {
                AFTER_REFUSALS * sixteenth
            } else {
                usize::MAX
            });
            self.take_idle(now, IN_USE, left, &waiting, &mut finished);
        }
        for id in self.table.protected().take_while(|_| has_refused) {
            if self.table.len() - finished.ids.len() <= NEARLY_FULL * sixteenth {
                break;
            }
            finished.add(self, id);
        }
        self.evicted.add((finished.ids.len() - expired) as u64);
        finished.ids
    }

    /// The shortest time for which a flow was idle that the latest tick has let go, closed ones aside.
    pub fn idle_limit(&self) -> u64 {
        if self.pressure.is_evicting { IN_USE } else { IDLE_LIMIT }
    }

    /// Takes flows that have been idle for longer than `idle`, the oldest first, until `left` remain.
    fn take_idle(
        &mut self,
        now: u64,
        idle: u64,
        left: usize,
        waiting: impl Fn(&Self, FlowId) -> Waiting,
        finished: &mut Finished,
    ) {
        let mut protected = Vec::new();
        for id in self.table.oldest_first().take_while(|&id| self.table.idle(id, now) > idle) {
            if self.table.len() - finished.ids.len() <= left {
                break;
            }
            match self.with_partner(id).map(|id| waiting(self, id)).max() {
                Some(Waiting::Yes) => protected.push(id),
                Some(Waiting::Perhaps) if idle == IDLE_LIMIT && self.table.idle(id, now) <= FIRST_RESEND => {}
                _ if self.with_partner(id).all(|id| self.table.idle(id, now) > idle) => {
                    finished.add(self, id);
                }
                _ => {}
            }
        }
        for id in protected {
            self.table.protect(id);
        }
    }
}

/// Whole connections, each flow once.
#[derive(Default)]
struct Finished {
    ids: Vec<FlowId>,
    known: HashSet<FlowId>,
}

impl Finished {
    fn add(&mut self, flows: &Flows, id: FlowId) {
        self.ids.extend(flows.with_partner(id).filter(|&id| self.known.insert(id)));
    }
}
