//! A `ConnectX`'s rings, as `mlx5dv.h` has them. All is big-endian.
//!
//! A QP's doorbell record counts what is posted. What has completed stands only in the entries of its CQs, each of which names a
//! QP and the place that it has reached. So the latest entries are enough, however often the ring has been lapped.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ibwatch_common::{
    host::{Queues, Ring},
    layout::Purpose,
};

use super::driver::Driver;
use crate::{
    model::{
        host::{PostedRequest, Progress},
        time::SECOND,
    },
    source::host::memory::{ProcessMemory, Words},
};

/// At which a QP's counts wrap, and a CQ's.
const QP_MASK: u32 = 0xffff;
const CQ_MASK: u32 = 0xff_ffff;
/// How many entries are searched back for the QPs that the latest do not name, and ahead in each second for those that a
/// hung owner has not polled.
const BACK_LIMIT: u32 = 4096;
const AHEAD_LIMIT: u32 = 8;

const WRITE: u8 = 0x08;
const WRITE_WITH_IMMEDIATE: u8 = 0x09;
const SIGNALLED: u8 = 0x08;
const INLINE: u32 = 1 << 31;

#[derive(Default)]
pub struct Mlx5 {
    /// By address.
    cqs: BTreeMap<u64, Cq>,
    /// By QP: its sends and its receives.
    completed: HashMap<u32, [Option<u32>; 2]>,
    /// For which those two were made.
    qps: Vec<Queues>,
}

#[derive(Default)]
struct Cq {
    ring: Ring,
    qps: u32,
    polled: Option<u32>,
    /// The entries before this one say nothing new.
    unseen: u32,
    /// Some of those were not read.
    has_gaps: bool,
    /// When it was last polled, or searched.
    looked: u64,
}

impl Cq {
    /// The first entry that is worth reading now, and how many.
    fn wanted(&mut self, polled: u32, now: u64) -> (u32, u32) {
        let (size, earlier) = (self.ring.mask + 1, self.polled.replace(polled));
        let (back, ahead) = match earlier.map(|earlier| polled.wrapping_sub(earlier) & CQ_MASK) {
            Some(0) if now - self.looked < SECOND => return (polled, 0),
            Some(0) if !self.has_gaps => {
                self.looked = now;
                let is_ahead = self.unseen.wrapping_sub(polled) & CQ_MASK <= size;
                return (if is_ahead { self.unseen } else { polled }, AHEAD_LIMIT);
            }
            Some(0) | None => {
                // The latest few of a CQ with one QP are all that QP's.
                let back = size.min(if self.qps == 1 { AHEAD_LIMIT } else { BACK_LIMIT });
                (self.has_gaps, self.unseen) = (false, polled.wrapping_sub(back));
                (back, AHEAD_LIMIT)
            }
            // One for each queue, as a rule.
            Some(moved) => {
                let back = moved.min(2 * self.qps).min(size);
                self.has_gaps |= back < moved && self.qps > 1;
                (back, 0)
            }
        };
        self.looked = now;
        (polled.wrapping_sub(back), back + ahead.min(size))
    }

    /// The last eight bytes of an entry: its QP, its place in that QP's queue, its kind and its owner.
    fn address(&self, index: u32) -> u64 {
        self.ring.entry(u64::from(self.ring.entry_size) - 8, index)
    }

    /// The QP, the queue and how many that has completed. None unless the card has written it in this lap.
    fn entry(&self, words: &Words, index: u32) -> Option<(u32, usize, u32)> {
        let [_, qp @ .., high, low, _, last] = words.get(self.address(index))?;
        let (is_of_this_lap, is_compressed) =
            ((last & 1 != 0) == (index & (self.ring.mask + 1) != 0), last & 0x0c == 0x0c);
        let queue = match last >> 4 {
            0 => 0,
            1..=4 => 1,
            _ => return None,
        };
        let count = (u32::from(u16::from_be_bytes([high, low])) + 1) & QP_MASK;
        (is_of_this_lap && !is_compressed)
            .then(|| (u32::from_be_bytes([0, qp[0], qp[1], qp[2]]), queue, count))
    }
}

impl Mlx5 {
    fn follow(&mut self, qps: &[Queues]) {
        let is_sound = |ring: &Ring| {
            matches!(ring.entry_size, 64 | 128)
                && ring.mask < CQ_MASK / 2
                && (ring.mask + 1).is_power_of_two()
        };
        let (mut cqs, completed) = (BTreeMap::<_, Cq>::new(), std::mem::take(&mut self.completed));
        for Queues { qp, completions: rings @ [sends, receives], .. } in qps {
            let known = completed.get(qp).copied();
            self.completed.insert(*qp, known.unwrap_or_default());
            for &ring in rings[..=usize::from(sends != receives)].iter().filter(|ring| is_sound(ring)) {
                let kept = || Cq { ring, qps: 0, ..self.cqs.remove(&ring.address).unwrap_or_default() };
                let cq = cqs.entry(ring.address).or_insert_with(kept);
                (cq.qps, cq.polled) = (cq.qps + 1, known.and(cq.polled));
            }
        }
        (self.cqs, self.qps) = (cqs, qps.to_vec());
    }

    fn read_completions(&mut self, memory: ProcessMemory, doorbells: &Words, now: u64) {
        let polled =
            |cq: &Cq| Some(u32::from_be_bytes(*doorbells.get(cq.ring.link)?.first_chunk()?) & CQ_MASK);
        let wanted = self.cqs.values_mut().filter_map(|cq| Some((cq.wanted(polled(cq)?, now), cq)));
        let wanted: Vec<_> = wanted.filter(|&((_, count), _)| count != 0).collect();
        let indices = |(first, count): (u32, u32)| (0..count).map(move |offset| first.wrapping_add(offset));
        let entries =
            memory.words(wanted.iter().flat_map(|(span, cq)| indices(*span).map(|index| cq.address(index))));
        for (span, cq) in wanted {
            for index in indices(span) {
                let is_new = index.wrapping_sub(cq.unseen) & CQ_MASK <= CQ_MASK / 2;
                if let Some((qp, queue, count)) = cq.entry(&entries, index).filter(|_| is_new) {
                    self.completed.entry(qp).and_modify(|counts| counts[queue] = Some(count));
                    cq.unseen = index.wrapping_add(1);
                }
            }
        }
    }
}

impl Driver for Mlx5 {
    fn progress(&mut self, memory: ProcessMemory, qps: &[Queues], now: u64) -> Vec<Option<[Progress; 2]>> {
        if self.qps != qps {
            self.follow(qps);
        }
        let doorbells =
            memory.words(qps.iter().map(|qp| qp.send.link).chain(self.cqs.values().map(|cq| cq.ring.link)));
        self.read_completions(memory, &doorbells, now);
        let progress = |qp: &Queues| {
            let [_, _, of_receives @ .., _, _, high, low] = doorbells.get(qp.send.link)?;
            let posted = [[high, low], of_receives].map(|count| u32::from(u16::from_be_bytes(count)));
            let [sent, received] = *self.completed.get(&qp.qp)?;
            let [send_cq, receive_cq] = qp.completions.map(|ring| self.cqs.get(&ring.address));
            // An owner that never says how far it has polled, as UCX, leaves the latest entries unknown.
            let is_polled = send_cq.is_some_and(|cq| cq.polled > Some(0));
            let sent = sent.filter(|&sent| {
                is_polled && posted[0].wrapping_sub(sent) & QP_MASK <= qp.send.mask.saturating_add(1)
            });
            // A CQ in its first lap still has all that ever completed.
            let is_whole = receive_cq.is_some_and(|cq| {
                !cq.has_gaps && cq.polled.is_some_and(|polled| polled <= cq.ring.mask.min(BACK_LIMIT))
            });
            let completed = [sent, received.or(is_whole.then_some(0))];
            Some([0, 1].map(|queue| Progress {
                posted: posted[queue],
                completed: completed[queue],
                mask: QP_MASK,
            }))
        };
        qps.iter().map(progress).collect()
    }

    /// Only requests of one block are followed, since others would leave the counts of blocks and of messages apart.
    fn request(&self, memory: ProcessMemory, qp: &Queues, posted: u32) -> Option<(PostedRequest, bool)> {
        let read = |back: u32| {
            let (index, mut block) = (posted.wrapping_sub(back) & QP_MASK, [0; 36]);
            memory.fill(qp.send.entry(0, index), &mut block).then_some(())?;
            let number = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| block[at + byte]));
            let (opcode, has_data) = (block[3], block[7] & 0x3f > 2);
            let request = match opcode {
                WRITE | WRITE_WITH_IMMEDIATE => {
                    PostedRequest::write(opcode != WRITE, if has_data { number(32) & !INLINE } else { 0 })
                }
                _ => PostedRequest { purpose: Purpose::Other, bytes: 0 },
            };
            (number(0) >> 8 & QP_MASK == index && number(4) >> 8 == qp.qp)
                .then_some((request, block[11] & SIGNALLED != 0))
        };
        let (mut request, is_signalled) = read(1)?;
        // With adaptive routing, a message is a write of its data and an empty one with immediate.
        if (request.purpose, request.bytes) == (Purpose::Delivery, 0) {
            request.bytes = read(2).map_or(0, |(data, _)| data.bytes / 2);
        }
        Some((request, is_signalled))
    }
}
