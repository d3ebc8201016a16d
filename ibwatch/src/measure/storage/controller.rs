//! The queues that belong together, and their resets.
//!
//! A reset begins when a queue closes with commands outstanding, or the last one closes without a shutdown.
//! It ends when IO completes on a new queue.

use ibwatch_common::wire::storage::Class;

use super::{
    pending::{Abandoned, Overdue, is_io},
    queue::Queue,
};
use crate::{
    measure::flows::FlowId,
    model::{
        Event, EventKind, Moment,
        storage::{self, Reset},
        time::SECOND,
    },
};

/// How many subsystems of one server a client may use. Queues of further ones join the last.
const CONTROLLER_LIMIT: usize = 256;
/// A client that has reconnected and issues no IO for this long had none waiting.
const RESUME_TIME: u64 = 5 * SECOND;
/// Linux tries to reconnect for this long.
const RECONNECT_TIME: u64 = 600 * SECOND;
const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";

/// Those between one client and one server.
#[derive(Default)]
pub struct Controllers {
    pub list: Vec<Controller>,
    /// Of them all, and those that have yet to join one.
    pub queues: Vec<FlowId>,
}

pub struct Controller {
    pub figures: storage::Controller,
    pub service_port: Option<u16>,
    /// The latest command that succeeded, and the latest that was IO.
    answered: Option<Moment>,
    io_completed: Option<Moment>,
    is_shut_down: bool,
    outage: Option<Outage>,
}

struct Outage {
    /// When IO came to a stop, and when the first queue closed.
    since: Moment,
    closed: Moment,
    queues: u64,
    abandoned: u64,
    delivered: Option<Overdue>,
    /// The first command that succeeded on a new queue, and when IO was last pending after it.
    reconnected: Option<[Moment; 2]>,
}

impl Controllers {
    /// The queue's controller, which it joins if it has none.
    pub fn of(&mut self, queue: &mut Queue, at: Moment) -> &mut Controller {
        if queue.controller.is_none() {
            let index = self.choose(queue);
            let controller = &mut self.list[index];
            let figures = &mut controller.figures;
            figures.nqn = figures.nqn.take().or(queue.nqn.take());
            figures.queues += 1;
            figures.most_queues = figures.most_queues.max(figures.queues);
            figures.last_seen = at.timestamp();
            (controller.is_shut_down, queue.controller) = (false, Some(index));
        }
        &mut self.list[queue.controller.unwrap_or_default()]
    }

    pub fn is_resetting(&self) -> bool {
        self.list.iter().any(Controller::is_resetting)
    }

    pub fn tick(&mut self, now: Moment, is_last: bool, events: &mut Vec<Event>) {
        events.extend(self.list.iter_mut().filter_map(|controller| controller.tick(now, is_last)));
    }

    fn choose(&mut self, queue: &Queue) -> usize {
        let is_discovery = |nqn: &Option<String>| nqn.as_deref() == Some(DISCOVERY_NQN);
        let position = |fits: &dyn Fn(&Controller) -> bool| self.list.iter().position(fits);
        let known = position(&|controller| controller.figures.nqn == queue.nqn).or_else(|| {
            if queue.nqn.is_some() {
                // The watch began in mid-connection, and a reconnect or a further queue now gives the name.
                let is_unnamed = |controller: &Controller| {
                    controller.figures.nqn.is_none() && (controller.is_resetting() || queue.has_joined)
                };
                return position(&is_unnamed).filter(|_| !is_discovery(&queue.nqn));
            }
            // A queue that was idle for long has been forgotten, and its Connect with it.
            let is_live = |controller: &Controller| {
                controller.figures.queues != 0 && !is_discovery(&controller.figures.nqn)
            };
            position(&is_live)
                .filter(|_| self.list.iter().filter(|controller| is_live(controller)).count() == 1)
        });
        known.unwrap_or_else(|| {
            if self.list.len() < CONTROLLER_LIMIT {
                self.list.push(Controller::new(queue));
            }
            self.list.len() - 1
        })
    }
}

impl Controller {
    fn new(queue: &Queue) -> Self {
        let figures = storage::Controller {
            parties: queue.parties,
            nqn: None,
            queues: 0,
            most_queues: 0,
            resets: 0,
            stood_still_ns: 0,
            first_seen: queue.opened.timestamp(),
            last_seen: queue.opened.timestamp(),
        };
        Self {
            figures,
            service_port: None,
            answered: None,
            io_completed: None,
            is_shut_down: false,
            outage: None,
        }
    }

    pub fn is_resetting(&self) -> bool {
        self.outage.is_some()
    }

    /// A command has succeeded.
    pub fn completed(&mut self, queue: &Queue, class: Class, at: Moment) -> Option<Event> {
        (self.answered, self.figures.last_seen) = (Some(at), at.timestamp());
        if is_io(class) {
            self.io_completed = Some(at);
        }
        let outage = self.outage.as_mut().filter(|outage| queue.opened.steady >= outage.closed.steady)?;
        outage.reconnected.get_or_insert([at; 2]);
        self.end_outage(is_io(class).then_some(at)?, at)
    }

    pub fn note_pending(&mut self, now: Moment) {
        if let Some([_, pending]) = self.outage.as_mut().and_then(|outage| outage.reconnected.as_mut()) {
            *pending = now;
        }
    }

    /// An NVMe host closes its IO queues first, so what seemed to be a reset may turn out to be none.
    pub fn shut_down(&mut self, at: Moment) -> Option<Event> {
        self.is_shut_down = true;
        self.outage.take_if(|outage| outage.reconnected.is_none());
        self.end_outage(self.outage.as_ref()?.reconnected?[1], at)
    }

    pub fn close(&mut self, queue: &Queue, abandoned: Abandoned, at: Moment) -> Option<Event> {
        self.figures.queues -= 1;
        self.figures.last_seen = at.timestamp();
        let is_unannounced = self.figures.queues == 0 && self.figures.parties.protocol.announces_close();
        if self.is_shut_down || self.answered.is_none() && abandoned.delivered.is_none() {
            return None;
        }
        let is_lost = abandoned.commands != 0 || is_unannounced;
        let has_failed_again =
            |outage: &Outage| outage.reconnected.is_some() && queue.opened.steady >= outage.closed.steady;
        let earlier = self.outage.as_ref().is_some_and(has_failed_again) && is_lost;
        let event = earlier.then(|| self.end_outage(at, at)).flatten();
        if is_lost && self.outage.is_none() {
            let queues = self.figures.most_queues;
            self.outage = Some(Outage {
                since: at,
                closed: at,
                queues,
                abandoned: 0,
                delivered: None,
                reconnected: None,
            });
        }
        let delivered = abandoned.delivered.map(|overdue| self.describe(overdue));
        let outage = self.outage.as_mut()?;
        outage.abandoned += abandoned.commands;
        if let Some(issued) = abandoned.io_since.filter(|_| !earlier) {
            let stopped = self.io_completed.filter(|last| last.steady > issued.steady).unwrap_or(issued);
            outage.since = std::cmp::min_by_key(outage.since, stopped, |moment| moment.steady);
        }
        let commands = outage.delivered.iter().chain(&delivered).map(|overdue| overdue.commands).sum();
        let oldest =
            outage.delivered.take().into_iter().chain(delivered).min_by_key(|overdue| overdue.issued.steady);
        outage.delivered = oldest.map(|oldest| Overdue { commands, is_abandoned: true, ..oldest });
        event
    }

    /// Adds what the controller knows.
    pub fn describe(&self, overdue: Overdue) -> Overdue {
        let answers_others = self.answered.is_some_and(|answered| answered.age_of(overdue.issued) >= SECOND);
        Overdue { nqn: self.figures.nqn.clone(), answers_others, ..overdue }
    }

    /// What was overdue when the reset under way began.
    pub fn overdue(&self, patience: impl Fn(Class) -> Option<u64>) -> Option<Overdue> {
        let outage = self.outage.as_ref()?;
        let overdue = outage.delivered.as_ref()?;
        (outage.closed.age_of(overdue.issued) >= patience(overdue.class)?).then(|| overdue.clone())
    }

    fn tick(&mut self, now: Moment, is_last: bool) -> Option<Event> {
        let outage = self.outage.as_ref()?;
        let (until, is_due) = match outage.reconnected {
            Some([_, pending]) => (pending, now.age_of(pending) >= RESUME_TIME),
            None => (now, now.age_of(outage.closed) >= RECONNECT_TIME),
        };
        (is_due || is_last).then(|| self.end_outage(until, now))?
    }

    fn end_outage(&mut self, until: Moment, at: Moment) -> Option<Event> {
        let outage = self.outage.take()?;
        let stood_still_ns = until.age_of(outage.since);
        self.figures.resets += 1;
        self.figures.stood_still_ns = self.figures.stood_still_ns.saturating_add(stood_still_ns);
        let reset = Reset {
            parties: self.figures.parties,
            nqn: self.figures.nqn.clone(),
            service_port: self.service_port,
            queues: outage.queues,
            abandoned: outage.abandoned,
            since: outage.since.timestamp(),
            stood_still_ns,
            reconnected: outage.reconnected.is_some(),
        };
        Some(Event { at, kind: EventKind::Reset(Box::new(reset)) })
    }
}
