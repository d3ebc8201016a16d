//! Writes pcapng block by block, in little-endian order and with stamps in microseconds.

use super::tape::Frame;

pub struct Pcapng(pub Vec<u8>);

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

impl Pcapng {
    /// With so many Ethernet interfaces.
    pub fn new(interfaces: usize) -> Self {
        let mut file = Self(Vec::new());
        file.block(0x0a0d_0d0a, &words(&[0x1a2b_3c4d, 1, u32::MAX, u32::MAX]));
        (0..interfaces).for_each(|_| file.block(1, &words(&[1, 0])));
        file
    }

    pub fn block(&mut self, kind: u32, body: &[u8]) {
        let size = body.len().next_multiple_of(4) + 12;
        let start = self.0.len();
        self.0.extend([&words(&[kind, size as u32]), body].concat());
        self.0.resize(start + size - 4, 0);
        self.0.extend(words(&[size as u32]));
    }

    pub fn enhanced(&mut self, interface: u32, frame: &Frame) {
        self.timed(6, interface, frame);
    }

    /// It says that seven frames were dropped.
    pub fn obsolete(&mut self, frame: &Frame) {
        self.timed(2, 7 << 16, frame);
    }

    pub fn simple(&mut self, frame: &Frame) {
        self.block(3, &[&words(&[frame.length as u32]), &frame.bytes[..]].concat());
    }

    fn timed(&mut self, kind: u32, first_word: u32, Frame { time, bytes, length }: &Frame) {
        let time = time / 1000;
        let header =
            words(&[first_word, (time >> 32) as u32, time as u32, bytes.len() as u32, *length as u32]);
        self.block(kind, &[&header, &bytes[..]].concat());
    }
}
