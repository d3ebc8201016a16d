//! Runs the uniform workload, in which every host posts the same messages, step by step.

use super::{Connection, Event, Simulator};
use crate::sim::{fault::Fault, message::Messages, packet::Cm};

impl Simulator {
    pub(super) fn launch(&mut self) {
        let workload = &self.scenario.workload;
        let messages = Messages::new(&workload.operations, workload.size, workload.mtu);
        self.reset(|_| messages.clone());
        for fault in &self.scenario.faults {
            if let Fault::Restart { at, pause, .. } = *fault
                && at + pause > self.now
            {
                self.events.push(at + pause, Event::Restart);
            }
        }
        if self.scenario.handshakes {
            self.handshakes_left = self.connections.len();
            (0..self.connections.len()).for_each(|id| self.send_cm(id, Cm::Req));
        } else {
            self.start_steps();
        }
    }

    pub(super) fn start_steps(&mut self) {
        (0..self.hosts.len()).for_each(|host| self.events.push(self.now, Event::StepDue { host }));
    }

    pub(super) fn try_step(&mut self, host: usize) {
        let (rank, workload) = (&mut self.hosts[host].rank, &self.scenario.workload);
        if !rank.begin_step(workload, |id| self.connections[id].responder.executed) {
            return;
        }
        let delay: u64 = self.scenario.faults.iter().map(|fault| fault.posting_delay(host, self.now)).sum();
        for &connection in &rank.outgoing {
            self.events.push(self.now + delay + self.rng.u64(..=workload.jitter), Event::Post { connection });
        }
        self.events.push(self.now + workload.period, Event::StepDue { host });
    }

    pub(super) fn post(&mut self, id: usize) {
        let Connection { pair, requester, .. } = &self.connections[id];
        let host = pair.requester.host;
        if requester.stopped || self.scenario.faults.iter().any(|fault| fault.stops_posting(host, self.now)) {
            return;
        }
        (0..self.scenario.workload.messages).for_each(|_| self.post_message(id));
        self.hosts[host].rank.posted(&self.scenario.workload);
        self.wake(id);
        self.try_step(host);
    }
}
