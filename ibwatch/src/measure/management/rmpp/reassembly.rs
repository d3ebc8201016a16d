//! The segments of one transfer, in whatever order and however often they come.
//!
//! Memory grows by the segments that arrive, never by what a length or a number claims.

use std::collections::BTreeMap;

use ibwatch_common::wire::rmpp::{Layout, PAYLOAD_SIZE, Rmpp, status};

/// The data of one transfer.
const DATA_LIMIT: usize = 16 << 20;

pub struct Reassembly {
    layout: Layout,
    segments: BTreeMap<u32, Box<[u8]>>,
    /// The bytes that `segments` stand for, whether or not the capture had them all.
    pub held: usize,
    /// A limit was reached. From then on only the highest segment is remembered.
    pub cut: bool,
    pub distinct: u32,
    pub repeats: u64,
    /// Every segment up to this one has been seen.
    pub in_sequence: u32,
    pub highest: u32,
    announced: Option<Extent>,
    ended: Option<Extent>,
}

/// The size of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Extent {
    segments: u32,
    /// Of the last segment.
    payload_length: u32,
}

impl Reassembly {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            segments: BTreeMap::new(),
            held: 0,
            cut: false,
            distinct: 0,
            repeats: 0,
            in_sequence: 0,
            highest: 0,
            announced: None,
            ended: None,
        }
    }

    /// Takes a DATA segment, while holding no more than `room` bytes. Returns the status of the
    /// breach, if the segment contradicts others.
    pub fn add(&mut self, rmpp: Rmpp, datagram: &[u8], room: usize) -> Option<u8> {
        let (number, length) = (rmpp.segment, rmpp.length_or_window);
        if self.ended.is_some_and(|ended| number > ended.segments) {
            return Some(status::SEGMENT_TOO_BIG);
        }
        if self.segments.contains_key(&number) || (self.cut && number <= self.highest) {
            self.repeats += 1;
            return None;
        }
        if rmpp.first && length != 0 {
            let segments = length.div_ceil(PAYLOAD_SIZE);
            self.announced =
                Some(Extent { segments, payload_length: length - (segments - 1) * PAYLOAD_SIZE });
        }
        let overshot = rmpp.last && self.highest > number;
        if rmpp.last {
            self.end(Extent { segments: number, payload_length: length });
        }
        self.keep(number, datagram.get(self.layout.data_at()..).unwrap_or_default(), room);

        let consistent = match (self.announced, self.ended) {
            (Some(announced), None) => self.highest < announced.segments,
            (announced, Some(ended)) => {
                announced.is_none_or(|announced| announced == ended)
                    && (self.layout.class_header..=PAYLOAD_SIZE).contains(&ended.payload_length)
            }
            (None, None) => true,
        };
        (overshot || !consistent).then_some(status::INCONSISTENT_LAST)
    }

    /// By the last segment, which has the final word; until then, by the first.
    pub fn expected_segments(&self) -> Option<u32> {
        self.ended.or(self.announced).map(|extent| extent.segments)
    }

    pub fn expected_bytes(&self) -> Option<u64> {
        self.ended.or(self.announced).map(|extent| self.bytes_in(extent))
    }

    pub fn bytes_seen(&self) -> u64 {
        let payload_length = self.ended.map_or(PAYLOAD_SIZE, |ended| ended.payload_length);
        if self.distinct == 0 { 0 } else { self.bytes_in(Extent { segments: self.distinct, payload_length }) }
    }

    pub fn is_whole(&self) -> bool {
        self.ended.is_some_and(|ended| self.distinct >= ended.segments)
    }

    /// Frees the data, and returns it if every byte is there and it is no longer than `limit`.
    pub fn take_data(&mut self, limit: usize) -> Option<Vec<u8>> {
        let (segments, held) = (std::mem::take(&mut self.segments), std::mem::take(&mut self.held));
        let available = self.is_whole() && !self.cut && held <= limit;
        available
            .then(|| segments.into_values().flatten().collect())
            .filter(|data: &Vec<u8>| data.len() == held)
    }

    fn bytes_in(&self, extent: Extent) -> u64 {
        u64::from(extent.segments - 1) * u64::from(self.layout.data_per_segment())
            + u64::from(self.layout.data_in_last(extent.payload_length))
    }

    fn size_of(&self, number: u32) -> usize {
        let last = self.ended.filter(|ended| ended.segments == number);
        self.layout.data_in_last(last.map_or(PAYLOAD_SIZE, |last| last.payload_length)) as usize
    }

    /// Whatever came with a higher number is not part of the message.
    fn end(&mut self, extent: Extent) {
        for beyond in self.segments.split_off(&extent.segments).into_keys() {
            self.held -= self.size_of(beyond);
            self.distinct -= 1;
        }
        (self.ended, self.highest) = (Some(extent), extent.segments);
    }

    fn keep(&mut self, number: u32, data: &[u8], room: usize) {
        let size = self.size_of(number);
        self.cut |= self.held + size > DATA_LIMIT.min(room);
        if self.cut {
            (self.segments, self.held) = (BTreeMap::new(), 0);
        } else {
            self.segments.insert(number, data[..size.min(data.len())].into());
            self.held += size;
        }
        (self.distinct, self.highest) = (self.distinct + 1, self.highest.max(number));
        if number - 1 == self.in_sequence {
            let following = self.segments.range(number..).skip(1).zip(number..);
            self.in_sequence = number + following.take_while(|&((&next, _), n)| next - 1 == n).count() as u32;
        }
    }
}
