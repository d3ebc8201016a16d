//! Frames with their times: built by a test or read from a capture, and written as one.

use std::{io::Read, net::Ipv4Addr, path::Path as FilePath};

use ibwatch_common::{
    build::{Connection, Exchange, Path},
    sim::{Scenario, Truth},
};
use pcap_parser::{
    LegacyPcapBlock, Linktype, PcapHeader, ToVec, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_header,
};
use tempfile::NamedTempFile;

use super::{Random, watcher::Output};

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;
/// The syndrome of a remote access error.
pub const ACCESS_NAK: u8 = 0x62;

/// From 192.0.2.1 to 192.0.2.2.
pub fn path() -> Path {
    Path::new(Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2))
}

/// Between two hosts of 10.0.0.0/8, which no other `index` has.
pub fn path_of_pair(index: u32) -> Path {
    let host = |number: u32| Ipv4Addr::from_bits(0x0a00_0000 + number);
    Path::new(host(2 * index + 1), host(2 * index + 2))
}

pub fn connection_of_pair(index: u32) -> Connection {
    Connection::new(path_of_pair(index), 17, 18)
}

pub fn connection(requester_qp: u32, responder_qp: u32) -> Connection {
    Connection::new(path(), requester_qp, responder_qp)
}

#[derive(Clone)]
pub struct Frame {
    /// Nanoseconds since 1970.
    pub time: u64,
    pub bytes: Vec<u8>,
    /// On the wire.
    pub length: usize,
}

#[derive(Clone)]
pub struct Tape {
    pub frames: Vec<Frame>,
    pub now: u64,
    pub link_type: i32,
}

impl Tape {
    pub fn new() -> Self {
        Self { frames: Vec::new(), now: 1_800_000_000 * SECOND, link_type: 1 }
    }

    /// Reads a pcap file, plain or gzip.
    pub fn load(file: &FilePath) -> Self {
        let (mut bytes, mut tape) = (std::fs::read(file).unwrap(), Self::new());
        if file.extension().is_some_and(|extension| extension == "gz") {
            flate2::read::GzDecoder::new(&std::mem::take(&mut bytes)[..]).read_to_end(&mut bytes).unwrap();
        }
        let (mut rest, header) = parse_pcap_header(&bytes).unwrap();
        let tick = if header.is_nanosecond_precision() { 1 } else { MICROSECOND };
        let parse = if header.is_bigendian() { parse_pcap_frame_be } else { parse_pcap_frame };
        tape.link_type = header.network.0;
        while let Ok((after, frame)) = parse(rest) {
            (rest, tape.now) = (after, u64::from(frame.ts_sec) * SECOND + u64::from(frame.ts_usec) * tick);
            tape.frames.push(Frame {
                time: tape.now,
                bytes: frame.data.to_vec(),
                length: frame.origlen as usize,
            });
        }
        tape
    }

    /// What the simulator's point of capture sees.
    pub fn simulated(scenario: &Scenario) -> (Self, Truth) {
        let (mut tape, mut simulator) = (Self::new(), scenario.run());
        let start = tape.now;
        for frame in &mut simulator {
            tape.now = start + frame.time;
            tape.frames.push(Frame { time: tape.now, bytes: frame.bytes, length: frame.length });
        }
        (tape, simulator.finish())
    }

    pub fn wait(&mut self, nanoseconds: u64) -> &mut Self {
        self.now += nanoseconds;
        self
    }

    /// Lets time pass with a frame that is not RDMA every ten seconds, and one at the end.
    pub fn idle(&mut self, nanoseconds: u64) -> &mut Self {
        let end = self.now + nanoseconds;
        while self.now < end {
            self.wait((end - self.now).min(10 * SECOND)).add(vec![0; 60]);
        }
        self
    }

    /// Adds a frame now.
    pub fn add(&mut self, bytes: Vec<u8>) -> &mut Self {
        self.frames.push(Frame { time: self.now, length: bytes.len(), bytes });
        self
    }

    /// Adds frames, each a microsecond after the one before.
    pub fn send(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) -> &mut Self {
        frames.into_iter().fold(self, |tape, bytes| tape.wait(MICROSECOND).add(bytes))
    }

    /// Adds an operation whose last response frame comes `latency` after its last request frame.
    pub fn timed(&mut self, exchange: Exchange, latency: u64) -> &mut Self {
        self.send(exchange.request)
            .wait(latency - exchange.response.len() as u64 * MICROSECOND)
            .send(exchange.response)
    }

    pub fn exchange(&mut self, exchange: Exchange) -> &mut Self {
        self.timed(exchange, 100 * MICROSECOND)
    }

    /// Changes a few bytes among the headers of about one frame in three, and cuts some short.
    pub fn mutated(mut self, random: &mut Random) -> Self {
        for frame in &mut self.frames {
            for _ in 0..random.below(9).saturating_sub(5) {
                // Not the MAC addresses, by which a replay tells the directions apart.
                let at = 12 + random.below(frame.bytes.len().min(140) - 12);
                frame.bytes[at] = if random.below(2) == 0 {
                    random.next() as u8
                } else {
                    frame.bytes[at] ^ 1 << random.below(8)
                };
            }
            if random.below(20) == 0 {
                frame.length = 18 + random.below(frame.bytes.len() - 18);
                frame.bytes.truncate(frame.length);
            }
        }
        self
    }

    /// As a pcap file with nanosecond stamps.
    pub fn bytes(&self) -> Vec<u8> {
        let header = PcapHeader {
            magic_number: 0xa1b2_3c4d,
            snaplen: 262_144,
            network: Linktype(self.link_type),
            ..PcapHeader::new()
        };
        let mut file = header.to_vec_raw().unwrap();
        for frame in &self.frames {
            let block = LegacyPcapBlock {
                ts_sec: (frame.time / SECOND) as u32,
                ts_usec: (frame.time % SECOND) as u32,
                caplen: frame.bytes.len() as u32,
                origlen: frame.length as u32,
                data: &frame.bytes,
            };
            file.extend(&block.to_vec_raw().unwrap()[..16 + frame.bytes.len()]);
        }
        file
    }

    pub fn file(&self) -> NamedTempFile {
        file_of(&self.bytes())
    }

    /// What `ibwatch --read` makes of it.
    pub fn read(&self, args: &[&str]) -> Output {
        super::read(self.file().path(), args)
    }

    pub fn summary(&self) -> serde_json::Value {
        self.read(&[]).summary()
    }
}

pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    file
}
