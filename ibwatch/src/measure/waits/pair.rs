//! The waits between two ports, in both directions.

use std::num::NonZeroU64;

use ibwatch_common::layout::Purpose;

use super::{exchange::Exchange, meter::WaitMeter, period::KEPT, timing::Timing};
use crate::{
    measure::flows::{FlowId, Message},
    model::{
        Instant, Moment,
        tick::{Basis, Waits},
    },
};

/// The gaps that all paths together keep: 16 bytes each.
const GAP_LIMIT: usize = 1 << 23;

/// What waits need of a [`Message`]. It is small, since under sampling a tick's worth of them wait to be sorted.
#[derive(Clone, Copy)]
pub struct SentMessage {
    /// On the steady clock.
    pub at: u64,
    bytes_per_second: Option<NonZeroU64>,
    flow: u32,
    pub count: u32,
    resolution_ns: u32,
    pub purpose: Purpose,
    side: u8,
}

impl SentMessage {
    pub fn new(side: usize, flow: FlowId, message: &Message) -> Self {
        let &Message { at, bytes_per_second, count, resolution_ns, purpose, .. } = message;
        let (flow, side) = (flow as u32, side as u8);
        Self { at: at.steady, bytes_per_second, flow, count, resolution_ns, purpose, side }
    }

    /// Of its sender.
    pub fn side(&self) -> usize {
        usize::from(self.side != 0)
    }
}

/// Each array is by the side that sends.
pub struct PairWaits {
    meters: [WaitMeter; 2],
    /// Until a delivery has answered a clear-to-send. While there is one every message counts, and afterwards only deliveries.
    exchange: Option<Exchange>,
}

impl PairWaits {
    /// `totals` are the messages so far.
    pub fn new(now: u64, totals: [u64; 2]) -> Self {
        Self { meters: [now; 2].map(WaitMeter::new), exchange: Some(Exchange::new(totals)) }
    }

    /// `timings` are the sender's and the receiver's, and `pairs` how many are followed.
    #[inline]
    pub fn add(&mut self, message: &SentMessage, timings: Option<[&mut Timing; 2]>, pairs: usize) {
        let &SentMessage { at, count, purpose, .. } = message;
        let (side, flow, resolution) = (message.side(), message.flow as FlowId, message.resolution_ns.into());
        if purpose == Purpose::ClearToSend
            && !self.meters[1 - side].clear_to_send(at, count)
            && self.exchange.is_none()
        {
            *self = Self::new(at, [0; 2]);
        }
        let cleared = self.meters[side].open_since();
        if purpose == Purpose::Delivery && cleared.is_some() && self.exchange.take().is_some() {
            self.meters.iter_mut().for_each(|meter| meter.restart(at));
        }
        let (meter, is_cleared) = (&mut self.meters[side], self.exchange.is_none());
        meter.note_request(flow, message.bytes_per_second.map(u64::from).filter(|_| is_cleared));
        if is_cleared && purpose != Purpose::Delivery {
            return;
        }
        if let Some([sender, receiver]) = timings {
            sender.sent(at, is_cleared, cleared);
            receiver.received(at, is_cleared);
        }
        match &mut self.exchange {
            Some(exchange) => {
                exchange.add(side, at, count);
                meter.count_messages(at, count, resolution);
            }
            None => meter.deliver(at, count, resolution, (GAP_LIMIT / 2 / pairs.max(1)).min(KEPT)),
        }
    }

    pub fn note_unseen(&mut self, side: usize, flow: FlowId) {
        self.meters[side].note_unseen(flow);
    }

    pub fn note_missed(&mut self, side: usize, messages: u32) {
        self.meters[side].note_missed(messages);
        self.exchange.iter_mut().for_each(Exchange::forget_counts);
    }

    pub fn note_pending_counts(&mut self, side: usize) {
        self.meters[1 - side].awaits_counts = true;
    }

    /// None for a direction in which nobody is known to wait.
    pub fn take(&mut self, now: Moment) -> [Option<Waits>; 2] {
        let has_unseen = self.meters.iter().any(WaitMeter::has_unseen);
        [0, 1].map(|side| {
            let meter = &mut self.meters[side];
            let last = now.timestamp_of(Instant::from_nanos(meter.last_message()?));
            let Some(exchange) = &self.exchange else {
                return Some(Waits { last, step: meter.latest_step(), ..meter.take(now.steady) });
            };
            let (step, is_behind) =
                (Some(exchange.latest_step(side)?), exchange.is_behind(side).filter(|_| !has_unseen));
            let (open, is_uncertain) = ((is_behind == Some(true)).into(), is_behind.is_none());
            Some(Waits {
                basis: Basis::Exchange,
                last,
                step,
                open,
                is_uncertain,
                waited_ns: 0,
                ..meter.take(now.steady)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Clock, time::MILLISECOND};

    /// Plays a script of one symbol for each millisecond. `c` is a clear-to-send from side 1, `d` a delivery from side 0, a
    /// digit another message from that side, and a space a quiet of 100 ms.
    fn played(script: &str, resolution_ns: u32) -> (PairWaits, u64) {
        let (mut pair, mut now) = (PairWaits::new(0, [0; 2]), 0);
        for symbol in script.chars() {
            let (side, purpose) = match symbol {
                'c' => (1, Purpose::ClearToSend),
                'd' => (0, Purpose::Delivery),
                _ => (u8::from(symbol == '1'), Purpose::Other),
            };
            now += if symbol == ' ' { 100 * MILLISECOND } else { MILLISECOND };
            let message = SentMessage {
                at: now,
                bytes_per_second: None,
                flow: 0,
                count: 1,
                resolution_ns,
                purpose,
                side,
            };
            if symbol != ' ' {
                pair.add(&message, None, 1);
            }
        }
        (pair, now)
    }

    fn open((mut pair, now): (PairWaits, u64)) -> [Option<u32>; 2] {
        pair.take(Clock::default().at(now)).map(|row| Some(row?.open))
    }

    #[test]
    fn each_cleared_message_is_waited_for_until_it_comes() {
        let (mut pair, now) = played("cdcc d ", 0);
        let [Some(row), None] = pair.take(Clock::default().at(now)) else { panic!() };
        assert_eq!((row.messages, row.open, row.waited_ns / MILLISECOND), (2, 1, 102 + 201));
    }

    #[test]
    fn small_writes_alone_may_be_anything() {
        assert_eq!(open(played("cc c ccc", 0)), [None; 2]);
    }

    #[test]
    fn a_message_that_the_capture_missed_is_not_waited_for() {
        let (mut pair, now) = played("cccd", 0);
        pair.note_missed(0, 1);
        assert_eq!(open((pair, now)), [Some(1), None]);
        let (mut pair, now) = played("ccd", 0);
        pair.note_unseen(0, 7);
        assert_eq!(open((pair, now)), [Some(0), None]);
    }

    #[test]
    fn a_missed_clear_to_send_is_made_up_for_but_not_one_that_sampling_has_told_late() {
        let quantum = 4 * MILLISECOND as u32;
        for (script, resolution, expected) in [("cddc", 0, 1), ("cddc", quantum, 0), ("cdd c", quantum, 1)] {
            assert_eq!(open(played(script, resolution))[0], Some(expected), "{script} {resolution}");
        }
    }

    #[test]
    fn without_clearing_an_unfinished_exchange_shows_who_waits() {
        for (start, end, expected) in
            [("", "", [0, 0]), ("1 ", "", [0, 0]), ("", "0", [0, 1]), ("11 ", "1", [1, 0])]
        {
            let script = format!("{start}{}{end}", "0011 ".repeat(12));
            assert_eq!(open(played(&script, 0)), expected.map(Some), "{script}");
        }
    }
}
