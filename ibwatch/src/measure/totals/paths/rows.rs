//! Ends a tick: makes a row for each path that has changed, and for each port's timing.

use ibwatch_common::{
    layout::{Counter, Protocol},
    wire::Address,
};

use super::{Pair, Paths, figures::add_traffic};
use crate::{
    measure::totals::PeerTable,
    model::{
        AHEAD, ChangeSet, Hint, Moment, TrafficStats, prefetch,
        tick::{PathRow, Requests, Tick},
        time::IDLE_LIMIT,
    },
};

/// Twice the index of a pair, plus the side that sends.
type PathId = usize;

impl Paths {
    /// `lost_records` is the source's count so far.
    pub fn end_tick(&mut self, peers: &PeerTable, lost_records: u64, now: Moment, tick: &mut Tick) {
        let has_lost = std::mem::replace(&mut self.lost_records, lost_records) != lost_records;
        tick.pauses = self.pauses.take(now);
        self.follow_unsorted();
        let booked = self.note_traffic(peers, now);
        let changed = self.changed.take();
        let places = self.make_rows(&changed, booked.iter().map(|&(path, ..)| path), &mut tick.paths);
        let mut booked = booked.into_iter().peekable();
        for (turn, &index) in changed.iter().enumerate() {
            if let Some(&later) = changed.get(turn + AHEAD) {
                self.pairs[later].waits.iter().for_each(|waits| prefetch(&**waits, usize::MAX));
                let rows = places[turn + AHEAD].into_iter().flatten();
                rows.for_each(|place| prefetch(&tick.paths[place as usize], usize::MAX));
            }
            self.pairs.touch(index, now.steady);
            let (addresses, pair) = (*self.pairs.key(index), &mut self.pairs[index]);
            // A message whose record found the ring full would be waited for for ever.
            if has_lost {
                pair.forget_waits();
            }
            let waits = pair.waits.as_mut().map(|waits| waits.take(now)).unwrap_or_default();
            for side in 0..2 {
                if let Some(row) = places[turn][side].map(|place| &mut tick.paths[place as usize]) {
                    while let Some((_, protocol, stats)) =
                        booked.next_if(|&(path, ..)| path == 2 * index + side)
                    {
                        add_traffic(row, protocol, stats);
                    }
                    pair.complete(side, now, row);
                    row.waits = waits[side];
                }
                if let Some(host) = pair.hosts[side] {
                    self.hosts.touch(host, now.steady);
                    tick.timings.extend(self.hosts[host].take(addresses[side]));
                }
            }
        }
        tick.timings.sort_unstable_by_key(|host| host.address);
        self.pairs.expire(now.steady, IDLE_LIMIT);
        self.hosts.expire(now.steady, IDLE_LIMIT);
    }

    /// Returns what has been booked in this tick, in the order of its paths.
    fn note_traffic<'a>(
        &mut self,
        peers: &'a PeerTable,
        now: Moment,
    ) -> Vec<(PathId, Protocol, &'a TrafficStats)> {
        // Both tables have their pairs in much the same order.
        let (mut booked, mut latest) = (Vec::new(), Hint::default());
        for (hosts, traffic) in peers.booked() {
            let Some(protocol) = hosts.protocol else { continue };
            let Some((index, side)) =
                self.locate_at(&mut latest, [hosts.source, hosts.destination], now.steady)
            else {
                continue;
            };
            booked.push((2 * index + side, protocol, &traffic.stats));
            let Pair { directions, waits, .. } = &mut self.pairs[index];
            let direction = &mut directions[side];
            direction.last_packet =
                direction.last_packet.max(traffic.seen.span().map(|seen| seen.last.instant()));
            // A request that the capture has missed would look like one that a host has not sent.
            let counters = &traffic.stats.counters;
            let skipped = counters[Counter::SKIPPED].saturating_sub(counters[Counter::FILLED]);
            if let (Some(waits), missed @ 1..) = (waits, skipped.min(direction.doubt.into()) as u32) {
                waits.note_missed(side, missed);
            }
        }
        booked.sort_by_key(|&(path, ..)| path);
        booked
    }

    /// Gives an empty row to each path that has something to tell, in the order of their addresses. Returns the places of
    /// each pair's rows. The rows are large, so only their keys are sorted.
    fn make_rows(
        &self,
        pairs: &[usize],
        booked: impl Iterator<Item = PathId>,
        rows: &mut Vec<PathRow>,
    ) -> Vec<[Option<u32>; 2]> {
        let (mut has_traffic, mut keys) = (ChangeSet::default(), Vec::with_capacity(2 * pairs.len()));
        booked.for_each(|path| has_traffic.mark(path));
        for (turn, &index) in pairs.iter().enumerate() {
            let (addresses, Pair { directions, .. }) = (self.pairs.key(index), &self.pairs[index]);
            for side in 0..2 {
                if has_traffic.is_marked(2 * index + side) || directions[side].last_request.is_some() {
                    keys.push(([addresses[side], addresses[1 - side]], 2 * turn + side));
                }
            }
        }
        keys.sort_unstable_by_key(|(path, _)| path.map(Address::to_bits));
        *rows = keys
            .iter()
            .map(|&([source, destination], _)| PathRow { source, destination, ..PathRow::default() })
            .collect();
        let mut places = vec![[None; 2]; pairs.len()];
        (0..).zip(keys).for_each(|(place, (_, path))| places[path / 2][path % 2] = Some(place));
        places
    }
}

impl Pair {
    /// Adds to a path's counts what its single frames have shown.
    fn complete(&mut self, side: usize, now: Moment, row: &mut PathRow) {
        let wall = |earlier| now.timestamp_of(earlier);
        let heard = self.directions[1 - side].last_packet;
        let direction = &mut self.directions[side];
        direction.doubt = 0;
        if let Some(silence) = direction.silence.take() {
            row.loss.get_or_insert_default().silence = Some(*silence);
        }
        if row.round_trip.is_some() || row.loss().count != 0 {
            direction.last_answer = heard;
        }
        row.requests = direction.last_request.map(|last| Requests {
            count: std::mem::take(&mut direction.requests),
            last: wall(last),
            psn: direction.last_psn,
            unacknowledged: heard.is_none_or(|heard| heard < last),
        });
        (row.last_answer, row.dscp) =
            (direction.last_answer.map(wall), row.loss.as_ref().and(direction.dscp));
        row.last_packet = direction.last_packet.filter(|_| row.packets != 0).map(wall);
    }
}
