//! One event may be seen three times: on the wire, and by both ends if both are on this host.

use foldhash::HashMap;

use crate::analysis::{
    End, Event, Moment, Number, What,
    management::{Side, State},
    time::{IDLE_LIMIT, SECOND},
};

const MARK_LIMIT: usize = 1 << 17;
/// How far apart the sightings of one event can be. A timeout is not seen but concluded, and the
/// wire may take much longer over that.
const MEMORY: u64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Wire,
    Host(Side),
}

/// What all sightings of an event have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    /// A REJ, by the client's communication ID, which is new for each attempt.
    Attempt(u32),
    /// An MPA reject, by its client.
    Refused(End),
    Change(u8, End),
}

#[derive(Default)]
struct Sightings {
    /// By witness. QP numbers are reused, so one mark may stand for several events.
    counts: [u32; 3],
    forget_at: u64,
}

#[derive(Default)]
pub struct Witnesses {
    marks: HashMap<Mark, Sightings>,
    pub turned_away: u64,
}

impl Witnesses {
    /// Notes a sighting, and returns whether it is the first of its event.
    pub fn is_first(&mut self, witness: Witness, event: &Event) -> bool {
        let is_timeout = matches!(&event.what, What::Connection(change) if change.state == State::TimedOut);
        let forget_at = event.at.steady + if is_timeout { IDLE_LIMIT } else { MEMORY };
        let mut is_first = true;
        for mark in marks(&event.what).into_iter().flatten() {
            if self.marks.len() >= MARK_LIMIT && !self.marks.contains_key(&mark) {
                self.turned_away += 1;
                continue;
            }
            let sightings = self.marks.entry(mark).or_default();
            let reported = sightings.counts.into_iter().max().unwrap_or(0);
            let own = &mut sightings.counts[match witness {
                Witness::Wire => 0,
                Witness::Host(side) => 1 + side as usize,
            }];
            // Both layers of the kernel tell of one reject, and it answers each repeat of a request.
            let is_once = matches!(mark, Mark::Attempt(_)) && witness != Witness::Wire;
            *own = if is_once { 1 } else { own.saturating_add(1) };
            is_first &= *own > reported;
            sightings.forget_at = forget_at;
        }
        is_first
    }

    pub fn expire(&mut self, now: Moment) {
        self.marks.retain(|_, sightings| now.steady < sightings.forget_at);
    }
}

fn marks(what: &What) -> [Option<Mark>; 2] {
    let numbered = |end: End| (end.number != Number::Unknown).then_some(end);
    match what {
        What::Reject(reject) => match reject.comm_ids {
            Some([sender, receiver]) => {
                [Some(Mark::Attempt(if reject.by == Side::Client { sender } else { receiver })), None]
            }
            None => [numbered(reject.client()).map(Mark::Refused), None],
        },
        // On iWARP the server's port is that of all its connections.
        What::Connection(change) => {
            [Some(change.client), Some(change.server).filter(|end| matches!(end.number, Number::Qp(_)))]
                .map(|end| Some(Mark::Change(change.state as u8, numbered(end?)?)))
        }
        _ => [None; 2],
    }
}
