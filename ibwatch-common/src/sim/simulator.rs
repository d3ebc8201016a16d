//! The event loop, which joins applications, NICs and the network.

mod nic;
mod process;
mod uniform;

use alloc::{
    collections::{BTreeMap, VecDeque},
    vec::Vec,
};

use fastrand::Rng;

use self::process::Process;
use super::{
    encode::Frame,
    fault::Fault,
    message::Messages,
    network::{Downlink, Spray},
    observer::Observer,
    packet::{Body, Packet, Response},
    ports::Labeller,
    program::{Group, Programs},
    queue::Queue,
    rank::Rank,
    requester::Requester,
    responder::Responder,
    scenario::Scenario,
    topology::{self, Pair},
    truth::Truth,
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
    /// How many ranks of each group wait for the rest.
    barriers: BTreeMap<Group, usize>,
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
        assert!(self.workload.in_flight > 0 && self.megabits_per_second > 0, "nothing could be sent");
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
            barriers: BTreeMap::new(),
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
        self.reset(|id| {
            Messages::new(cycles[id].operations, cycles[id].size, mtu)
                .with_immediate(cycles[id].has_immediate)
        });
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
}
