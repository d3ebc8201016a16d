//! One event may be seen three times: on the wire, and by both ends if both are on this host.

use crate::model::{
    End, Event, EventKind, Limit, Limits, Moment, Number, Table,
    management::{Side, State},
    time::{IDLE_LIMIT, SECOND},
};

const MARK_LIMIT: usize = 1 << 17;
/// How far apart the sightings of one event can be. A timeout is not seen but concluded, and the
/// wire may take much longer over that.
const MEMORY: u64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observer {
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
    /// By observer. QP numbers are reused, so one mark may stand for several events.
    counts: [u32; 3],
    forget_at: u64,
}

pub struct EventDedup {
    marks: Table<Mark, Sightings>,
}

impl EventDedup {
    pub fn new(limits: &Limits) -> Self {
        Self { marks: Table::new(limits.of(Limit::HostEvents), MARK_LIMIT) }
    }

    /// Notes a sighting, and returns whether it is the first of its event.
    pub fn is_first(&mut self, observer: Observer, event: &Event) -> bool {
        let is_timeout =
            matches!(&event.kind, EventKind::Connection(change) if change.state == State::TimedOut);
        let forget_at = event.at.steady + if is_timeout { IDLE_LIMIT } else { MEMORY };
        let mut is_first = true;
        for mark in marks(&event.kind).into_iter().flatten() {
            let Some(sightings) = self.marks.entry(&mark, event.at.steady, Sightings::default) else {
                continue;
            };
            let reported = sightings.counts.into_iter().max().unwrap_or(0);
            let own = &mut sightings.counts[match observer {
                Observer::Wire => 0,
                Observer::Host(side) => 1 + side as usize,
            }];
            // Both layers of the kernel tell of one reject, and it answers each repeat of a request.
            let is_once = matches!(mark, Mark::Attempt(_)) && observer != Observer::Wire;
            *own = if is_once { 1 } else { own.saturating_add(1) };
            is_first &= *own > reported;
            sightings.forget_at = forget_at;
        }
        is_first
    }

    pub fn expire(&mut self, now: Moment) {
        self.marks.expire_if(now.steady, |sightings, _| now.steady >= sightings.forget_at);
    }
}

fn marks(kind: &EventKind) -> [Option<Mark>; 2] {
    let numbered = |end: End| (end.number != Number::Unknown).then_some(end);
    match kind {
        EventKind::Reject(reject) => match reject.comm_ids {
            Some([sender, receiver]) => {
                [Some(Mark::Attempt(if reject.by == Side::Client { sender } else { receiver })), None]
            }
            None => [numbered(reject.client()).map(Mark::Refused), None],
        },
        // On iWARP the server's port is that of all its connections.
        EventKind::Connection(change) => {
            [Some(change.client), Some(change.server).filter(|end| matches!(end.number, Number::Qp(_)))]
                .map(|end| Some(Mark::Change(change.state as u8, numbered(end?)?)))
        }
        _ => [None; 2],
    }
}
