//! What the machines of a simulated job would tell if their NICs hid its frames: their ports, ranks and QPs, and samples of the queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::Peekable,
    net::IpAddr,
};

use ibwatch_common::{
    sim::{Frame, Job, Machines, Scenario, Simulator},
    wire::{Address, Psn},
};

use crate::model::{
    host::{
        Count, Indices, LinkLayer, Listing, Observation, Owner, Peer, Placement, PortCounter, PortInfo,
        PortReading, PostedRequest, ProcessUpdate, Progress, QpReading, QpState, QpType, QueuePair,
        QueueSample, Stall, Threads,
    },
    time::{MILLISECOND, SECOND},
};

pub const PERIOD: u64 = 10 * MILLISECOND;
const FIRST_JOB: usize = 4711;
const MASK: u32 = 0xffff;
/// The links are a thousandth as fast as real ones, so that small messages keep them as busy. Each byte counts that much more.
const SCALE: u32 = 1000;
pub const MEGABITS_PER_SECOND: u64 = 10;

const OPCODE_AT: usize = 42;
const WRITE_FIRST: u8 = 0x06;
const WRITE_LAST: u8 = 0x08;
const WRITE_LAST_WITH_IMMEDIATE: u8 = 0x09;
const WRITE_ONLY: u8 = 0x0a;

/// A host, its peer, and whether it is the QP that receives.
type QpId = (usize, usize, bool);

/// Messages must have several frames.
pub struct Hosts {
    frames: Peekable<Simulator>,
    machines: Machines,
    jobs: Vec<Job>,
    /// By sender and receiver: the messages that are cleared, posted and delivered.
    counts: BTreeMap<[usize; 2], [u32; 3]>,
    moved: BTreeSet<[usize; 2]>,
    told: BTreeSet<QpId>,
    /// The steady time at which the simulation began, and the time since then of the latest sample.
    pub start: u64,
    pub now: u64,
    /// Between two samples. It divides half a second, and is less.
    pub period: u64,
}

impl Hosts {
    pub fn new(scenario: &Scenario, machines: Machines, start: u64) -> Self {
        let (counts, moved, told, now) = Default::default();
        Self {
            frames: scenario.run().peekable(),
            machines,
            jobs: scenario.jobs.clone(),
            counts,
            moved,
            told,
            start,
            now,
            period: PERIOD,
        }
    }

    pub fn address(&self, host: usize) -> Address {
        IpAddr::from(self.machines.address(host)).into()
    }

    /// Its job's identifier, and its rank in that job.
    pub fn placement(&self, host: usize) -> Placement {
        let (machine, rail) = (host % self.machines.count, host / self.machines.count);
        let rank = |job: &Job| {
            let [first_machine, first_rail] =
                [job.hosts.start % self.machines.count, job.hosts.start / self.machines.count];
            let place = machine.checked_sub(first_machine).filter(|&place| place < job.hosts.len())?;
            Some((place * job.rails + rail.checked_sub(first_rail).filter(|&rail| rail < job.rails)?) as u32)
        };
        let (job, rank) = (FIRST_JOB..)
            .zip(&self.jobs)
            .find_map(|(number, job)| Some((number.to_string(), rank(job)?)))
            .unzip();
        Placement { rank, job, ..Placement::default() }
    }

    /// Nobody looks until then.
    pub fn skip_to(&mut self, time: u64) {
        self.now = time;
        while let Some(frame) = self.frames.next_if(|frame| frame.time < time) {
            self.count(&frame);
        }
    }

    /// What the next sample finds, each with its host.
    pub fn sample(&mut self) -> Vec<(usize, Observation)> {
        self.skip_to(self.now + self.period);
        let (mut found, mut samples) = (Vec::new(), BTreeMap::<usize, Vec<_>>::new());
        if self.now % (SECOND / 2) == self.period {
            for host in 0..self.machines.count * self.machines.ports {
                samples.entry(host).or_default();
                found.extend(self.listed(host).map(|observation| (host, observation)));
            }
        }
        for [sender, receiver] in std::mem::take(&mut self.moved) {
            for id @ (host, ..) in [(sender, receiver, false), (receiver, sender, true)] {
                if self.told.insert(id) {
                    let update = ProcessUpdate::Placed(self.placement(host));
                    found.extend([
                        (host, Observation::Modified(self.reading(id))),
                        (host, Observation::Process { pid: pid(host), update }),
                    ]);
                }
                samples.entry(host).or_default().push((number(id), self.indices(id)));
            }
        }
        let sample = |(host, moved)| {
            (
                host,
                Observation::Queues(QueueSample {
                    pid: pid(host),
                    device: self.device(host).into(),
                    period_ns: self.period,
                    moved,
                }),
            )
        };
        found.into_iter().chain(samples.into_iter().map(sample)).collect()
    }

    fn count(&mut self, &Frame { source, destination, ref bytes, .. }: &Frame) {
        let (pair, count) = match bytes[OPCODE_AT] {
            WRITE_ONLY => ([destination, source], 0),
            WRITE_FIRST => ([source, destination], 1),
            WRITE_LAST | WRITE_LAST_WITH_IMMEDIATE => ([source, destination], 2),
            _ => return,
        };
        self.counts.entry(pair).or_default()[count] += 1;
        self.moved.insert(pair);
    }

    fn counts(&self, (host, peer, is_receiver): QpId) -> [u32; 3] {
        self.counts[&if is_receiver { [peer, host] } else { [host, peer] }]
    }

    fn indices(&self, id @ (.., is_receiver): QpId) -> Indices {
        let [cleared, posted, delivered] = self.counts(id).map(|count| count & MASK);
        let progress = |posted| Progress { posted, completed: Some(delivered), mask: MASK };
        if is_receiver {
            Indices {
                send: progress(cleared),
                receive: progress(cleared),
                request: Some(PostedRequest::write(false, 64)),
            }
        } else {
            Indices {
                send: progress(posted),
                request: Some(PostedRequest::write(true, self.jobs[0].size * SCALE)),
                ..Indices::default()
            }
        }
    }

    fn device(&self, host: usize) -> String {
        format!("{}_{}", Machines::name(host % self.machines.count), host / self.machines.count)
    }

    /// Its packets, sent and received.
    fn packets(&self, id @ (.., is_receiver): QpId) -> [u32; 2] {
        let [cleared, _, delivered] = self.counts(id);
        let data = delivered.wrapping_mul(self.jobs[0].size * SCALE / 4096);
        if is_receiver { [cleared, data] } else { [data, cleared] }
    }

    fn reading(&self, id @ (host, peer, is_receiver): QpId) -> QpReading {
        let facts = QueuePair {
            device: self.device(host),
            port: Some(1),
            qp: number(id),
            kind: QpType::Rc,
            state: Some(QpState::Rts),
            owner: Some(Owner::new("python3".to_owned(), Some(pid(host)))),
            peer: Peer { address: Some(self.address(peer)), qp: Some(number((peer, host, !is_receiver))) },
            gid: Some(self.address(host)),
            path_mtu: Some(4096),
            ..QueuePair::default()
        };
        QpReading { facts, psns: self.packets(id).map(Psn::new).map(Some), ..QpReading::default() }
    }

    fn listed(&self, host: usize) -> [Observation; 2] {
        let qps: Vec<_> = self.told.range((host, 0, false)..(host + 1, 0, false)).copied().collect();
        let count = |(way, counter): (usize, PortCounter)| {
            let value = qps.iter().map(|&id| u64::from(self.packets(id)[way])).sum();
            Count { counter, origin: <&str>::from(counter).to_owned(), value, is_saturated: false }
        };
        let info = PortInfo {
            device: self.device(host),
            port: 1,
            state: "active".to_owned(),
            link_layer: Some(LinkLayer::Roce),
            addresses: vec![self.address(host)],
            ..PortInfo::default()
        };
        let counts = [PortCounter::SentPackets, PortCounter::ReceivedPackets]
            .into_iter()
            .enumerate()
            .map(count)
            .collect();
        let queue_pairs = qps.iter().map(|&id| self.reading(id)).collect();
        let listing = Listing {
            device: self.device(host),
            began: self.start + self.now,
            queue_pairs,
            has_live_psns: true,
            sees_calls: true,
        };
        [Observation::Port(PortReading { info, counts }), Observation::Listing(listing)]
    }
}

pub fn pid(host: usize) -> u32 {
    5000 + host as u32
}

/// What an examination of that host's rank finds.
pub fn waiting_on_a_mount(host: usize) -> Observation {
    let threads = Threads::WaitOnMount { mount: "/data".to_owned(), file_system: "nfs4".to_owned() };
    Observation::Process {
        pid: pid(host),
        update: ProcessUpdate::Examined(Some(Stall { threads, logged: Vec::new() })),
    }
}

fn number((_, peer, is_receiver): QpId) -> u32 {
    200 + 2 * peer as u32 + u32::from(is_receiver)
}
