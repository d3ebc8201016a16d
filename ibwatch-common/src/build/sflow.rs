//! An sFlow agent's datagrams.

use alloc::{collections::BTreeMap, vec::Vec};
use core::net::IpAddr;

use super::Append;
use crate::wire::{
    Header,
    sflow::{
        CompactCounterSample, CompactFlowSample, CounterSample, DatagramHeader, Discard, DropReason,
        FlowSample, PortCounters, SampledHeader, VERSION, tag,
    },
};

/// How much of a frame agents commonly keep.
const HEADER_BYTES: usize = 128;

#[derive(Clone)]
pub struct SflowAgent {
    pub address: IpAddr,
    pub is_expanded: bool,
    /// Of the latest datagram.
    pub sequence: u32,
    /// By the kind of sample and the port.
    sequences: BTreeMap<(u32, u32), u32>,
    samples: Vec<Vec<u8>>,
}

impl SflowAgent {
    pub fn new(address: impl Into<IpAddr>) -> Self {
        let (sequences, samples) = Default::default();
        Self { address: address.into(), is_expanded: false, sequence: 0, sequences, samples }
    }

    /// How many samples wait for the next datagram.
    pub fn waiting(&self) -> usize {
        self.samples.len()
    }

    /// Samples a frame of `length` bytes as it comes in.
    pub fn sample(&mut self, sampling_rate: u32, ports: [u32; 2], frame: &[u8], length: usize) {
        self.sample_at(ports[0], sampling_rate, ports, frame, length);
    }

    /// The same at either of its ports.
    pub fn sample_at(
        &mut self,
        index: u32,
        sampling_rate: u32,
        ports: [u32; 2],
        frame: &[u8],
        length: usize,
    ) {
        let ([input, output], sequence) = (ports, self.next_sequence(tag::FLOW, index));
        let pool = sequence.wrapping_mul(sampling_rate);
        let compact = CompactFlowSample {
            sequence,
            index,
            sampling_rate,
            pool,
            input,
            output,
            records: 1,
            ..CompactFlowSample::default()
        };
        let (kind, head) = if self.is_expanded {
            (tag::FLOW, Vec::new().and(&FlowSample::from(compact)))
        } else {
            (tag::COMPACT_FLOW, Vec::new().and(&compact))
        };
        self.samples.push(tagged(kind, &head.and_bytes(&header_record(frame, length))));
    }

    pub fn discard(&mut self, reason: DropReason, [input, output]: [u32; 2], frame: &[u8], length: usize) {
        let sequence = self.next_sequence(tag::DISCARD, input);
        let discard = Discard {
            sequence,
            index: input,
            input,
            output,
            reason: reason.0,
            records: 1,
            ..Discard::default()
        };
        self.samples
            .push(tagged(tag::DISCARD, &Vec::new().and(&discard).and_bytes(&header_record(frame, length))));
    }

    /// Leaves out so many notifications about a port, as a rate limit does.
    pub fn suppress_discards(&mut self, port: u32, count: u32) {
        *self.sequences.entry((tag::DISCARD, port)).or_default() += count;
    }

    pub fn counters(&mut self, index: u32, port: &PortCounters<'_>) {
        let records = [
            port.interface.map(|counters| tagged(tag::INTERFACE, &counters.pack())),
            port.ethernet.map(|counters| tagged(tag::ETHERNET, &counters.pack())),
            port.pfc.map(|counters| tagged(tag::PFC, &counters.pack())),
            port.name.map(|name| tagged(tag::PORT_NAME, &opaque(name))),
        ];
        let records: Vec<_> = records.into_iter().flatten().collect();
        let sequence = self.next_sequence(tag::COUNTERS, index);
        let compact = CompactCounterSample { sequence, class: 0, index, records: records.len() as u32 };
        let (kind, head) = if self.is_expanded {
            (tag::COUNTERS, Vec::new().and(&CounterSample::from(compact)))
        } else {
            (tag::COMPACT_COUNTERS, Vec::new().and(&compact))
        };
        self.samples.push(tagged(kind, &head.and_bytes(&records.concat())));
    }

    /// With the samples that wait.
    pub fn datagram(&mut self, uptime_ms: u32) -> Vec<u8> {
        self.sequence = self.sequence.wrapping_add(1);
        let address = match self.address {
            IpAddr::V4(address) => word(1).and_bytes(&address.octets()),
            IpAddr::V6(address) => word(2).and_bytes(&address.octets()),
        };
        let samples = core::mem::take(&mut self.samples);
        let header = DatagramHeader {
            sub_agent: 0,
            sequence: self.sequence,
            uptime_ms,
            samples: samples.len() as u32,
        };
        word(VERSION).and_bytes(&address).and(&header).and_bytes(&samples.concat())
    }

    fn next_sequence(&mut self, kind: u32, port: u32) -> u32 {
        let sequence = self.sequences.entry((kind, port)).or_default();
        *sequence += 1;
        *sequence
    }
}

fn header_record(frame: &[u8], length: usize) -> Vec<u8> {
    const FCS: u32 = 4;
    let header = SampledHeader { protocol: 1, frame_length: length as u32 + FCS, stripped: FCS };
    tagged(
        tag::SAMPLED_HEADER,
        &Vec::new().and(&header).and_bytes(&opaque(&frame[..frame.len().min(HEADER_BYTES)])),
    )
}

fn word(value: u32) -> Vec<u8> {
    value.to_be_bytes().into()
}

fn opaque(bytes: &[u8]) -> Vec<u8> {
    let mut padded = word(bytes.len() as u32).and_bytes(bytes);
    padded.resize(padded.len().next_multiple_of(4), 0);
    padded
}

fn tagged(tag: u32, body: &[u8]) -> Vec<u8> {
    word(tag).and_bytes(&opaque(body))
}
