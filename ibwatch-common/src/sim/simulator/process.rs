//! Runs each host's part of a job, action by action.

use alloc::collections::VecDeque;

use super::{Event, Simulator};
use crate::sim::{packet::Cm, program::Action, truth::Step};

#[derive(Default)]
pub struct Process {
    actions: VecDeque<Action>,
    joined: bool,
    /// Whether it waits for its `Resume` event.
    asleep: bool,
}

impl Simulator {
    pub(super) fn spawn(&mut self, host: usize, actions: VecDeque<Action>) {
        self.hosts[host].process.actions = actions;
        self.sleep(host, 0);
    }

    pub(super) fn resume(&mut self, host: usize) {
        self.hosts[host].process.asleep = false;
        self.advance(host);
    }

    /// Goes on until the process has to wait.
    pub(super) fn advance(&mut self, host: usize) {
        if self.scenario.faults.iter().any(|fault| fault.stops_posting(host, self.now)) {
            return;
        }
        while !self.hosts[host].process.asleep
            && let Some(action) = self.hosts[host].process.actions.pop_front()
        {
            if self.must_wait(&action) {
                return self.hosts[host].process.actions.push_front(action);
            }
            self.perform(host, action);
        }
    }

    /// Lets both ends use a pair of QPs.
    pub(super) fn establish(&mut self, id: usize) {
        let (pair, reverse) = (self.connections[id].pair, self.connections[id].reverse);
        for id in [id].into_iter().chain(reverse) {
            self.connections[id].established = true;
        }
        for end in [pair.requester, pair.responder] {
            self.events.push(self.now, Event::Established { host: end.host });
        }
    }

    fn must_wait(&self, action: &Action) -> bool {
        match *action {
            Action::Post(id) => !self.connections[id].established,
            Action::Receive(id) => self.connections[id].received == self.connections[id].responder.executed,
            Action::Complete(id) => {
                let connection = &self.connections[id];
                connection.messages.at(connection.requester.oldest).index < connection.requester.posted
            }
            _ => false,
        }
    }

    fn perform(&mut self, host: usize, action: Action) {
        match action {
            Action::Join => self.join(host),
            Action::Compute(usual) | Action::Work(usual) => {
                let faults = self.scenario.faults.iter();
                let time = faults.fold(usual, |time, fault| fault.compute_time(host, self.now, time));
                if matches!(action, Action::Compute(_)) {
                    self.truth.steps[host].push(Step { began: self.now, computed: self.now + time });
                }
                self.sleep(host, time);
            }
            Action::Sleep(time) => self.sleep(host, time),
            Action::Post(id) => {
                self.post_message(id);
                self.wake(id);
            }
            Action::Receive(id) => self.connections[id].received += 1,
            Action::Complete(_) => {}
            Action::Barrier(group) => {
                self.hosts[host].process.asleep = true;
                let waiting = self.barriers.entry(group).or_default();
                *waiting = (*waiting + 1) % group.count;
                if *waiting == 0 {
                    group.hosts().for_each(|host| self.sleep(host, 0));
                }
            }
            Action::Exit => self.truth.finished += 1,
        }
    }

    fn join(&mut self, host: usize) {
        self.hosts[host].process.joined = true;
        let rank = &self.hosts[host].rank;
        for id in [&rank.outgoing[..], &rank.incoming].concat() {
            let connection = &self.connections[id];
            let ends = [connection.pair.requester, connection.pair.responder];
            if connection.reverse.is_some_and(|reverse| reverse < id)
                || ends.iter().any(|end| !self.hosts[end.host].process.joined)
            {
                continue;
            }
            if self.scenario.handshakes {
                self.send_cm(id, Cm::Req);
            } else {
                self.establish(id);
            }
        }
    }

    fn sleep(&mut self, host: usize, time: u64) {
        self.hosts[host].process.asleep = true;
        self.events.push(self.now + time, Event::Resume { host });
    }
}
