//! The event loop, which joins applications, NICs and the network.

mod process;

use alloc::{collections::VecDeque, vec::Vec};
use core::mem;

use fastrand::Rng;

use self::process::Process;
use super::{
    encode::{self, Frame},
    fault::{Fault, Place},
    message::Messages,
    network::{self, Downlink, Spray},
    observer::Observer,
    packet::{Body, Cm, Packet, Request, Response},
    ports::Labeller,
    program::Programs,
    queue::Queue,
    rank::Rank,
    requester::Requester,
    responder::Responder,
    scenario::{Recovery, Scenario, SourcePorts},
    topology::{self, Pair},
    truth::{GaveUp, Truth},
};
use crate::wire::transport::{LARGEST_MTU, SMALLEST_MTU};

/// The frames at the point of capture, in order of time.
pub struct Simulator {
    scenario: Scenario,
    rng: Rng,
    now: u64,
    events: Queue<Event>,
    hosts: Vec<Host>,
    connections: Vec<Connection>,
    handshakes_left: usize,
    restarts: u32,
    /// Kept for its allocation.
    responses: Vec<Response>,
    truth: Truth,
}

#[derive(Clone, Copy)]
enum Event {
    StepDue { host: usize },
    Post { connection: usize },
    Resume { host: usize },
    Established { host: usize },
    LinkFree { host: usize },
    AtCapture(Packet),
    AtReceiver(Packet),
    RetryTimer { connection: usize },
    AckTimer { connection: usize },
    Restart,
}

#[derive(Default)]
struct Host {
    rank: Rank,
    process: Process,
    downlink: Downlink,
    /// Connections that may have a request to send. They take turns, a packet at a time.
    ready: VecDeque<usize>,
    /// When the link will have sent all that it was given.
    busy_until: u64,
    cm_psn: u32,
}

struct Connection {
    pair: Pair,
    /// The connection that uses the same QPs the other way round.
    reverse: Option<usize>,
    messages: Messages,
    /// Whether a job may post on it.
    established: bool,
    /// Messages that a job has taken from the responder.
    received: u64,
    requester: Requester,
    responder: Responder,
    forward: Labeller,
    backward: Labeller,
    spray: Spray,
    observer: Observer,
    /// Whether it is in its host's `ready`.
    ready: bool,
    /// When its `RetryTimer` event comes. The deadline moves with most packets, and the event
    /// catches up only when it fires, so that events do not pile up.
    timer: Option<u64>,
}

impl Scenario {
    /// Panics if the scenario makes no sense.
    pub fn run(&self) -> Simulator {
        let mtu = self.workload.mtu;
        assert!(self.hosts >= 2, "a fabric needs two hosts");
        assert!(mtu.is_power_of_two() && (SMALLEST_MTU..=LARGEST_MTU).contains(&mtu), "{mtu} is not an MTU");
        assert!(self.workload.in_flight > 0 && self.gigabits_per_second > 0, "nothing could be sent");
        let mut rng = Rng::with_seed(self.seed);
        let programs = (!self.jobs.is_empty()).then(|| Programs::new(self));
        let links =
            programs.as_ref().map_or_else(|| topology::links(self), |programs| programs.links.clone());
        let truth = Truth::new(self, topology::connect(self, &links, &mut rng));
        assert!(
            truth.culprits.iter().all(|&host| host < self.hosts),
            "a fault names a host that does not exist"
        );
        let mut simulator = Simulator {
            scenario: self.clone(),
            rng,
            now: 0,
            events: Queue::new(),
            hosts: Vec::new(),
            connections: Vec::new(),
            handshakes_left: 0,
            restarts: 0,
            responses: Vec::new(),
            truth,
        };
        match programs {
            Some(programs) => simulator.launch_jobs(programs),
            None => simulator.launch(),
        }
        simulator
    }
}

impl Iterator for Simulator {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        loop {
            let (now, event) = self.events.pop()?;
            self.now = now;
            match event {
                Event::StepDue { host } => {
                    self.hosts[host].rank.due = true;
                    self.try_step(host);
                }
                Event::Post { connection } => self.post(connection),
                Event::Resume { host } => self.resume(host),
                Event::Established { host } => self.advance(host),
                Event::LinkFree { host } => self.send_request(host),
                Event::AtCapture(packet) => {
                    if let Some(frame) = self.capture(packet) {
                        return Some(frame);
                    }
                }
                Event::AtReceiver(packet) => self.deliver(&packet),
                Event::RetryTimer { connection } => self.retry_timer(connection),
                Event::AckTimer { connection } => {
                    let responder = &mut self.connections[connection].responder;
                    if responder.deadline == Some(now) {
                        let ack = responder.ack();
                        self.transmit(connection, Body::Response(ack));
                    }
                }
                Event::Restart => {
                    self.restarts += 1;
                    self.launch();
                }
            }
        }
    }
}

impl Simulator {
    /// Up to the latest frame. It is final once the iterator has ended.
    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    /// Runs to the end.
    pub fn finish(mut self) -> Truth {
        self.by_ref().for_each(drop);
        self.truth
    }

    /// Makes the hosts and connections, with nothing left of an earlier run.
    fn reset(&mut self, messages: impl Fn(usize) -> Messages) {
        self.events = Queue::new();
        self.hosts = (0..self.scenario.hosts).map(|_| Host::default()).collect();
        self.connections.clear();
        for (id, &pair) in self.truth.pairs.iter().enumerate() {
            self.hosts[pair.requester.host].rank.outgoing.push(id);
            self.hosts[pair.responder.host].rank.incoming.push(id);
            self.connections.push(Connection {
                pair,
                reverse: None,
                messages: messages(id),
                established: false,
                received: 0,
                requester: Requester::default(),
                responder: Responder::default(),
                forward: Labeller::new(&self.scenario, &pair, &mut self.rng),
                backward: Labeller::new(&self.scenario, &pair, &mut self.rng),
                spray: Spray::default(),
                observer: Observer::default(),
                ready: false,
                timer: None,
            });
        }
    }

    fn launch_jobs(&mut self, Programs { links, cycles, actions }: Programs) {
        let restarts = self.scenario.faults.iter().any(|fault| matches!(fault, Fault::Restart { .. }));
        assert!(!restarts, "only a uniform workload restarts");
        let mtu = self.scenario.workload.mtu;
        self.reset(|id| Messages::new(cycles[id].operations, cycles[id].size, mtu));
        for (id, link) in links.iter().enumerate() {
            if let Some(reverse) = link.reverse_of {
                self.connections[id].reverse = Some(reverse);
                self.connections[reverse].reverse = Some(id);
            }
        }
        for (host, actions) in actions.into_iter().enumerate() {
            self.spawn(host, actions);
        }
    }

    /// Starts the uniform workload.
    fn launch(&mut self) {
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

    fn start_steps(&mut self) {
        (0..self.hosts.len()).for_each(|host| self.events.push(self.now, Event::StepDue { host }));
    }

    fn try_step(&mut self, host: usize) {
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

    fn post(&mut self, id: usize) {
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

    fn post_message(&mut self, id: usize) {
        let Connection { requester, messages, .. } = &mut self.connections[id];
        self.truth.of_mut(messages.operation(requester.posted)).posted += 1;
        requester.posted += 1;
    }

    /// Gives a connection a turn on its host's link.
    fn wake(&mut self, id: usize) {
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

    fn send_request(&mut self, host: usize) {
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

    fn send_cm(&mut self, id: usize, message: Cm) {
        let (from, _) = network::ends(&self.connections[id].pair, &Body::Cm { message, psn: 0 });
        let psn = self.hosts[from.host].cm_psn;
        self.hosts[from.host].cm_psn += 1;
        self.transmit(id, Body::Cm { message, psn });
    }

    fn transmit(&mut self, id: usize, body: Body) {
        let labeller = labeller(&mut self.connections, id, body.is_from_requester());
        let (source_port, ip_id) = labeller.label(&self.scenario, &mut self.rng);
        let Connection { pair, spray, messages, .. } = &mut self.connections[id];
        let length = encode::length(&body, messages);
        let packet = Packet { connection: id, body, source_port, ip_id, length };

        let host = &mut self.hosts[network::ends(pair, &body).0.host];
        let departure = host.busy_until.max(self.now);
        let duration = network::serialisation_time(&self.scenario, length);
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

    fn capture(&mut self, packet: Packet) -> Option<Frame> {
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

    fn deliver(&mut self, packet: &Packet) {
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

    fn retry_timer(&mut self, id: usize) {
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
