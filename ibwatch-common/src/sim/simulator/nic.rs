//! Takes each packet from its sender's NIC, past the point of capture, to its receiver's.

use core::mem;

use super::{Connection, Event, Simulator};
use crate::sim::{
    encode::{self, Frame},
    fault::Place,
    network,
    packet::{Body, Cm, Packet, Request},
    ports::Labeller,
    scenario::{Recovery, SourcePorts},
    truth::GaveUp,
};

impl Simulator {
    pub(super) fn post_message(&mut self, id: usize) {
        let Connection { requester, messages, .. } = &mut self.connections[id];
        self.truth.of_mut(messages.operation(requester.posted)).posted += 1;
        requester.posted += 1;
    }

    /// Gives a connection a turn on its host's link.
    pub(super) fn wake(&mut self, id: usize) {
        let connection = &mut self.connections[id];
        if mem::replace(&mut connection.ready, true) {
            return;
        }
        let host = connection.pair.requester.host;
        if self.hosts[host].ready.is_empty() {
            self.events.push(self.now.max(self.hosts[host].busy_until), Event::LinkFree { host });
        }
        self.hosts[host].ready.push_back(id);
    }

    pub(super) fn send_request(&mut self, host: usize) {
        if self.is_dead(host) {
            return;
        }
        // Responses go first, and may have taken the link since this was scheduled.
        while self.hosts[host].busy_until <= self.now {
            let Some(id) = self.hosts[host].ready.pop_front() else { return };
            let Connection { requester, observer, ready, messages, .. } = &mut self.connections[id];
            let Some(request) = requester.send(self.now, &self.scenario, messages) else {
                *ready = false;
                continue;
            };
            observer.sent(&request, messages, &mut self.truth);
            if self.scenario.faults.iter().any(|fault| fault.cuts_messages(self.now)) {
                requester.stopped = !request.resent && request.psn == messages.at(request.psn).start;
            }
            self.hosts[host].ready.push_back(id);
            self.transmit(id, Body::Request(request));
            self.schedule_retry_timer(id);
        }
        self.events.push(self.hosts[host].busy_until, Event::LinkFree { host });
    }

    pub(super) fn send_cm(&mut self, id: usize, message: Cm) {
        let (from, _) = network::ends(&self.connections[id].pair, &Body::Cm { message, psn: 0 });
        let psn = self.hosts[from.host].cm_psn;
        self.hosts[from.host].cm_psn += 1;
        self.transmit(id, Body::Cm { message, psn });
    }

    pub(super) fn transmit(&mut self, id: usize, body: Body) {
        let labeller = labeller(&mut self.connections, id, body.is_from_requester());
        let (source_port, ip_id) = labeller.label(&self.scenario, &mut self.rng);
        let Connection { pair, spray, messages, .. } = &mut self.connections[id];
        let length = encode::length(&body, messages);
        let packet = Packet { connection: id, body, source_port, ip_id, length };

        let host = &mut self.hosts[network::ends(pair, &body).0.host];
        let departure = host.busy_until.max(self.now);
        let (ends, usual) =
            ([pair.requester.host, pair.responder.host], network::serialisation_time(&self.scenario, length));
        let duration =
            self.scenario.faults.iter().fold(usual, |time, fault| fault.sending_time(ends, departure, time));
        host.busy_until = departure + duration;
        if network::drops(&self.scenario, Place::Before, &packet, pair, departure, &mut self.rng) {
            return;
        }
        let mut arrival = host.busy_until + network::delays(&self.scenario, &body).0;
        if let (Recovery::Spraying { depth }, Body::Request(request)) = (self.scenario.recovery, body) {
            // The connection's packets are this far apart, since it shares the link.
            let spacing = duration * host.ready.len() as u64;
            arrival = spray.arrival(request.psn, arrival + self.rng.u64(..=(depth + 1) * spacing), depth);
        }
        self.events.push(arrival, Event::AtCapture(packet));
    }

    pub(super) fn capture(&mut self, packet: Packet) -> Option<Frame> {
        let Connection { pair, observer, messages, .. } = &mut self.connections[packet.connection];
        let to = network::ends(pair, &packet.body).1.host;
        let arrival = self.now + network::delays(&self.scenario, &packet.body).1;
        let arrival = if network::drops(&self.scenario, Place::Behind, &packet, pair, arrival, &mut self.rng)
        {
            None
        } else {
            self.hosts[to].downlink.arrival(&self.scenario, to, &packet, arrival, &mut self.rng)
        };
        if let Some(arrival) = arrival {
            self.events.push(arrival, Event::AtReceiver(packet));
        }
        if network::drops(&self.scenario, Place::Capture, &packet, pair, self.now, &mut self.rng) {
            return None;
        }
        self.truth.frames += 1;
        self.truth.bytes += u64::from(packet.length);
        match &packet.body {
            Body::Request(request) => observer.saw_request(request, self.now, &mut self.truth),
            Body::Response(response) => observer.saw_response(response, self.now, &mut self.truth),
            Body::Cm { .. } => {}
        }
        let frame = encode::frame(&packet, self.now, pair, self.restarts, &self.scenario, messages);
        Some(Frame { is_dropped: arrival.is_none(), ..frame })
    }

    pub(super) fn deliver(&mut self, packet: &Packet) {
        let id = packet.connection;
        match &packet.body {
            Body::Request(request) => self.deliver_request(id, request),
            Body::Response(response) => {
                let Connection { pair, requester, observer, messages, .. } = &mut self.connections[id];
                let host = pair.requester.host;
                requester.receive(response, self.now, &self.scenario, messages);
                observer.completed(requester.oldest, &mut self.truth);
                self.schedule_retry_timer(id);
                self.wake(id);
                self.advance(host);
            }
            Body::Cm { message: Cm::Req, .. } => self.send_cm(id, Cm::Rep),
            Body::Cm { message: Cm::Rep, .. } => self.send_cm(id, Cm::Rtu),
            Body::Cm { message: Cm::Rtu, .. } if !self.scenario.jobs.is_empty() => self.establish(id),
            Body::Cm { message: Cm::Rtu, .. } => {
                self.handshakes_left -= 1;
                if self.handshakes_left == 0 {
                    self.start_steps();
                }
            }
        }
    }

    fn deliver_request(&mut self, id: usize, request: &Request) {
        // A QP that has given up no longer answers either.
        if self.connections[id].reverse.is_some_and(|reverse| self.connections[reverse].requester.stopped) {
            return;
        }
        let Connection { pair, responder, messages, .. } = &mut self.connections[id];
        let (host, executed, deadline) = (pair.responder.host, responder.executed, responder.deadline);
        let mut responses = mem::take(&mut self.responses);
        responder.receive(request, self.now, &self.scenario, messages, &mut responses);
        if let Some(time) = responder.deadline.filter(|&time| Some(time) != deadline) {
            self.events.push(time, Event::AckTimer { connection: id });
        }
        self.hosts[host].rank.delivered(&self.scenario.workload, executed, responder.executed);
        for response in responses.drain(..) {
            self.transmit(id, Body::Response(response));
        }
        self.responses = responses;
        self.try_step(host);
        self.advance(host);
    }

    fn schedule_retry_timer(&mut self, id: usize) {
        let Connection { requester, timer, .. } = &mut self.connections[id];
        if let Some(deadline) = requester.deadline
            && timer.is_none_or(|time| deadline < time)
        {
            *timer = Some(deadline);
            self.events.push(deadline, Event::RetryTimer { connection: id });
        }
    }

    pub(super) fn retry_timer(&mut self, id: usize) {
        let dead = self.is_dead(self.connections[id].pair.requester.host);
        let Connection { pair, requester, messages, timer, .. } = &mut self.connections[id];
        if dead || requester.stopped || *timer != Some(self.now) {
            return;
        }
        *timer = None;
        if requester.deadline != Some(self.now) {
            return self.schedule_retry_timer(id);
        }
        self.truth.timeouts += 1;
        requester.time_out(&self.scenario, messages);
        if requester.stopped {
            return self.truth.gave_up.push(GaveUp { pair: *pair, at: self.now });
        }
        if self.scenario.source_ports == SourcePorts::Repathing {
            labeller(&mut self.connections, id, true).change_port(&mut self.rng);
        }
        self.wake(id);
    }

    fn is_dead(&self, host: usize) -> bool {
        self.scenario.faults.iter().any(|fault| fault.kills(host, self.now))
    }
}

/// A QP labels its requests and its responses alike, so two connections on the same QPs share these.
fn labeller(connections: &mut [Connection], id: usize, from_requester: bool) -> &mut Labeller {
    let first = connections[id].reverse.map_or(id, |reverse| reverse.min(id));
    let Connection { forward, backward, .. } = &mut connections[first];
    if from_requester == (first == id) { forward } else { backward }
}
