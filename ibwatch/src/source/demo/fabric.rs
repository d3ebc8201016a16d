//! The simulated traffic. Beside a training job, one host writes to a replica, reads from storage over
//! RoCE and over iWARP, fights over a lock, and has a connect rejected now and then.

use std::{collections::VecDeque, iter::Peekable, net::Ipv4Addr};

use ibwatch_common::{
    build::{Connection, Exchange, Handshake, IwarpConnection, Path, nvme},
    sim::Simulator,
    wire::{
        Psn,
        iwarp::{ReadRequest, opcode},
    },
};

use super::{bulk::Bulk, job};
use crate::model::time::MILLISECOND;

const MICROSECOND: u64 = 1000;
/// The traffic is made a round at a time.
const ROUND: u64 = 20 * MILLISECOND;
const ROUNDS_PER_REJECT: u64 = 1000;
const LOCK: u64 = 0x7f3a_0000_1000;

pub struct Frame {
    /// Nanoseconds since the start.
    pub time: u64,
    pub is_outgoing: bool,
    pub bytes: Vec<u8>,
}

pub struct Fabric {
    job: Peekable<Simulator>,
    replication: Bulk,
    /// The client, and the server.
    storage: [Connection; 2],
    lockers: [Connection; 4],
    iwarp: IwarpConnection,
    management: [Path; 2],
    round: u64,
    timeline: Timeline,
}

fn hosts_with(peer: u8) -> [Ipv4Addr; 2] {
    [1, peer].map(|host| Ipv4Addr::new(192, 0, 2, host))
}

fn path_to(peer: u8) -> Path {
    let [own, peer] = hosts_with(peer);
    Path::new(own, peer)
}

impl Fabric {
    pub fn new() -> Self {
        let client = Connection::new(path_to(10), 110, 410);
        let server = client.reversed();
        Self {
            job: job::training().peekable(),
            replication: Bulk::replication(hosts_with(2)),
            storage: [client, server],
            lockers: [0, 1, 2, 3].map(|index| Connection::new(path_to(20), 121 + index, 421 + index)),
            iwarp: IwarpConnection::new(path_to(30), 40_001, 4420),
            management: [path_to(10), path_to(10).reversed()],
            round: 0,
            timeline: Timeline { frames: VecDeque::new(), time: 0, noise: 1 },
        }
    }

    fn play_round(&mut self) {
        self.timeline.time = self.timeline.time.max(self.round * ROUND);
        // The load swells and ebbs.
        let bursts = 1 + (self.round / 100 % 6).abs_diff(3);
        (0..bursts).for_each(|_| self.timeline.step(&mut self.replication));
        self.read_a_block();
        self.fight_over_the_lock();
        self.use_iwarp();
        if self.round % ROUNDS_PER_REJECT == 60 {
            self.get_rejected();
        }
        self.round += 1;
    }

    /// Over NVMe-oF.
    fn read_a_block(&mut self) {
        const SIZE: u32 = 8 << 10;
        let ([client, server], id) = (&mut self.storage, self.round as u16);
        self.timeline
            .exchange(client.send_bytes(&nvme::command(nvme::READ, id, 16 * self.round, SIZE, 0x100)), 20);
        self.timeline.time += 80 * MICROSECOND * self.timeline.eighths() / 8;
        for answer in [server.write(0, SIZE), server.send_bytes(&nvme::completion(id, 0))] {
            self.timeline.exchange_from(false, answer, 5);
        }
    }

    /// One takes the lock, the others try in vain, and then it counts and lets go.
    fn fight_over_the_lock(&mut self) {
        let holder = self.round as usize % self.lockers.len();
        let token = holder as u64 + 1;
        self.timeline.exchange(self.lockers[holder].cmp_swap(LOCK, 0, token, 0), 5);
        for other in (0..2 * self.lockers.len()).map(|turn| turn % 4).filter(|&other| other != holder) {
            self.timeline.exchange(self.lockers[other].cmp_swap(LOCK, 0, other as u64 + 1, token), 5);
        }
        self.timeline.exchange(self.lockers[holder].fetch_add(LOCK + 8, 1, self.round), 5);
        self.timeline.exchange(self.lockers[holder].cmp_swap(LOCK, token, 0, token), 5);
    }

    fn use_iwarp(&mut self) {
        if self.round == 0 {
            let [request, reply] = self.iwarp.handshake(false, &[]);
            let IwarpConnection { client, server } = &mut self.iwarp;
            self.timeline.exchange(
                Exchange { request: vec![client.segment(&request)], response: vec![server.segment(&reply)] },
                300,
            );
        }
        let IwarpConnection { client, server } = &mut self.iwarp;
        let read = ReadRequest {
            sink_stag: 0x100,
            sink_offset: 0,
            length: 8 << 10,
            source_stag: 0x200,
            source_offset: 0x1000,
        };
        let requests = [client.untagged(opcode::SEND, &[0; 64]), client.read_request(&read)];
        let request = requests.iter().map(|fpdu| client.segment(fpdu)).collect();
        let response = server.read_response(&read).iter().map(|fpdu| server.segment(fpdu)).collect();
        self.timeline.exchange(Exchange { request, response }, 140);
    }

    fn get_rejected(&mut self) {
        const CONSUMER_REJECT: u16 = 28;
        let handshake = Handshake { transaction_id: self.round, ..Handshake::new(130, 0, 7471) };
        let (psn, [out, back]) = (Psn::new(self.round as u32), &mut self.management);
        let request = vec![out.roce(&handshake.req().packet(psn))];
        let response = vec![back.roce(&handshake.rej(CONSUMER_REJECT, &[], b"too many clients").packet(psn))];
        self.timeline.exchange(Exchange { request, response }, 400);
    }
}

impl Iterator for Fabric {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        if self.timeline.frames.is_empty() {
            self.play_round();
        }
        let next = self.timeline.frames.front()?.time;
        match self.job.next_if(|frame| frame.time < next) {
            Some(frame) => Some(Frame { time: frame.time, is_outgoing: false, bytes: frame.bytes }),
            None => self.timeline.frames.pop_front(),
        }
    }
}

struct Timeline {
    frames: VecDeque<Frame>,
    time: u64,
    noise: u64,
}

impl Timeline {
    /// How long something takes, in eighths of its least: with rising rarity several times as long.
    fn eighths(&mut self) -> u64 {
        self.noise = self.noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        8 + (self.noise >> 61) + u64::from((self.noise >> 20).trailing_zeros()).pow(2) / 2
    }

    /// The simulated fabric never queues, so each step is stretched to give the latencies a spread.
    fn step(&mut self, bulk: &mut Bulk) {
        let (start, eighths) = (self.time, self.eighths());
        for frame in bulk.step() {
            self.time = start + frame.time * eighths / 8;
            self.frames.push_back(Frame {
                time: self.time,
                is_outgoing: frame.source == 0,
                bytes: frame.bytes,
            });
        }
    }

    /// The response takes at least `microseconds`.
    fn exchange(&mut self, exchange: Exchange, microseconds: u64) {
        self.exchange_from(true, exchange, microseconds);
    }

    fn exchange_from(&mut self, is_own: bool, exchange: Exchange, microseconds: u64) {
        let eighths = self.eighths();
        for (is_outgoing, frames, delay) in [
            (is_own, exchange.request, 0),
            (!is_own, exchange.response, microseconds * MICROSECOND * eighths / 8),
        ] {
            self.time += delay;
            for bytes in frames {
                self.time += MICROSECOND;
                self.frames.push_back(Frame { time: self.time, is_outgoing, bytes });
            }
        }
    }
}
