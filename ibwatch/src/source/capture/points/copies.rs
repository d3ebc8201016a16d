//! Holds each frame until its copies from the other points have come, and hands on the one that was
//! captured nearest its requester.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use ibwatch_common::{parser::Arrival, wire::Address};

use super::{
    route::{Route, Visit},
    sighting::{Recognizer, Sighting},
    tap::Tap,
};
use crate::{
    model::{
        Table, TurnedAway,
        points::{Passage, PointUpdate, ROUTE_LIMIT},
        time::IDLE_LIMIT,
    },
    source::capture::batch::{Batch, Captured},
};

/// How many bytes are held, with what it takes to hold a frame. Beyond that, the first copy is handed on.
const HELD_BYTES_LIMIT: usize = 64 << 20;
const OVERHEAD: usize = 96;
/// How many frames are remembered. A copy of one that is not cannot be told from a resend.
const FRAME_LIMIT: usize = 1 << 20;
/// How many identical frames of one point may await their copies, as CNPs and resends do.
const REPEAT_LIMIT: usize = 64;
/// Added to a place, it gives one that no interface has.
const ELSEWHERE: u32 = 0x4000_0000;

/// One frame on the wire. They are numbered in the order in which they were first seen.
struct WireFrame {
    sighting: Sighting,
    visits: Vec<Visit>,
    /// The one before it with the same fingerprint.
    previous: Option<u64>,
    chosen: Option<usize>,
}

struct Held {
    tap: usize,
    captured: Captured,
    bytes: Box<[u8]>,
    frame: Option<u64>,
}

pub struct Copies<'a> {
    taps: &'a [Tap],
    spans: Vec<[u64; 2]>,
    wait: u64,
    recognizer: Recognizer,
    held: VecDeque<Held>,
    held_bytes: usize,
    frames: VecDeque<WireFrame>,
    first_number: u64,
    latest_by_fingerprint: HashMap<u64, u64>,
    routes: Table<[Address; 2], Route>,
    changed_routes: BTreeSet<[Address; 2]>,
    /// Frames that were forgotten while a copy might still come.
    pub forgotten: u64,
    /// Until when their copies may come.
    forgotten_until: u64,
}

impl<'a> Copies<'a> {
    pub fn new(taps: &'a [Tap], wait: u64) -> Self {
        Self {
            taps,
            spans: taps.iter().map(Tap::span).collect(),
            wait,
            recognizer: Recognizer::new(),
            held: VecDeque::new(),
            held_bytes: 0,
            frames: VecDeque::new(),
            first_number: 0,
            latest_by_fingerprint: HashMap::default(),
            routes: Table::new(TurnedAway::default(), ROUTE_LIMIT),
            changed_routes: BTreeSet::new(),
            forgotten: 0,
            forgotten_until: 0,
        }
    }

    pub fn add(&mut self, tap: usize, mut captured: Captured, bytes: &[u8], out: &mut Batch) {
        let visit = Visit { tap, time: captured.stamp };
        self.release(Some(visit.time), out);
        captured.may_be_copy |= visit.time < self.forgotten_until;
        let frame =
            self.recognizer.sighting(bytes, captured.arrival).map(|sighting| self.visit(sighting, visit));
        self.held_bytes += bytes.len() + OVERHEAD;
        self.held.push_back(Held { tap, captured, bytes: bytes.into(), frame });
    }

    fn frame(&self, number: u64) -> Option<&WireFrame> {
        self.frames.get(number.checked_sub(self.first_number)? as usize)
    }

    /// Returns the frame's number. What one point sees twice is two frames.
    fn visit(&mut self, sighting: Sighting, visit: Visit) -> u64 {
        let latest = self.latest_by_fingerprint.get(&sighting.fingerprint).copied();
        let alike = std::iter::successors(latest, |&number| self.frame(number)?.previous).take(REPEAT_LIMIT);
        let awaits = |&number: &u64| {
            self.frame(number).is_some_and(|frame| {
                frame.visits[0].time.abs_diff(visit.time) <= self.wait
                    && frame.visits.iter().all(|other| other.tap != visit.tap)
            })
        };
        let Some(number) = alike.take_while(awaits).last() else {
            let number = self.first_number + self.frames.len() as u64;
            self.latest_by_fingerprint.insert(sighting.fingerprint, number);
            self.frames.push_back(WireFrame {
                sighting,
                visits: vec![visit],
                previous: latest,
                chosen: None,
            });
            return number;
        };
        let visits = &mut self.frames[(number - self.first_number) as usize].visits;
        if self.routes.is_full() {
            self.routes.expire(visit.time, IDLE_LIMIT);
        }
        if let Some(route) = self.routes.entry(&sighting.hosts, visit.time, Route::default) {
            let first = visits[0];
            if visits.len() == 1 {
                route.add_lag(first.tap, sighting.is_response, 0.0);
            }
            route.add_lag(visit.tap, sighting.is_response, visit.time.wrapping_sub(first.time) as i64 as f64);
        }
        visits.push(visit);
        number
    }

    /// Hands on what has waited long enough by `now`, or all.
    pub fn release(&mut self, now: Option<u64>, out: &mut Batch) {
        let wait = self.wait;
        let has_waited = |since: u64, times: u64| now.is_none_or(|now| now.abs_diff(since) > times * wait);
        while let Some(held) = self
            .held
            .pop_front_if(|held| has_waited(held.captured.stamp, 1) || self.held_bytes > HELD_BYTES_LIMIT)
        {
            self.held_bytes -= held.bytes.len() + OVERHEAD;
            self.hand_on(&held, out);
        }
        // Its last copy may have come a wait after its first, and is held for another.
        let mut excess = self.frames.len().saturating_sub(FRAME_LIMIT);
        while let Some(frame) =
            self.frames.pop_front_if(|frame| has_waited(frame.visits[0].time, 2) || excess != 0)
        {
            let Sighting { fingerprint, hosts, is_response, .. } = frame.sighting;
            if self.latest_by_fingerprint.get(&fingerprint) == Some(&self.first_number) {
                self.latest_by_fingerprint.remove(&fingerprint);
            }
            (self.first_number, excess) = (self.first_number + 1, excess.saturating_sub(1));
            if frame.visits.len() == 1 && !has_waited(frame.visits[0].time, 1) {
                self.forgotten += 1;
                self.forgotten_until = frame.visits[0].time.saturating_add(wait);
            } else if let Some(route) = self.routes.get_mut(&hosts)
                && route.follow(&frame.visits, is_response, &self.spans)
            {
                self.changed_routes.insert(hosts);
            }
        }
    }

    fn hand_on(&mut self, held: &Held, out: &mut Batch) {
        let index = held.frame.and_then(|number| number.checked_sub(self.first_number));
        let Some(frame) = index.and_then(|index| self.frames.get_mut(index as usize)) else {
            return out.push(held.captured, &held.bytes);
        };
        let choose = || self.routes.get(&frame.sighting.hosts).and_then(|route| route.choose(&frame.visits));
        if held.tap == *frame.chosen.get_or_insert_with(|| choose().unwrap_or(held.tap)) {
            // Offloads cut a stream differently at each point, so the bytes of a segment may have come in others.
            let may_be_copy = held.captured.may_be_copy
                || frame.sighting.is_tcp
                    && frame.visits.len() == 1
                    && self.routes.get(&frame.sighting.hosts).is_some();
            // The parser counts the others as copies, since they come at once and at another place.
            for copy in 0..frame.visits.len() as u32 {
                let place = held.captured.arrival.place.wrapping_add(ELSEWHERE * copy.min(1));
                let arrival = Arrival { place, ..held.captured.arrival };
                out.push(Captured { arrival, may_be_copy, ..held.captured }, &held.bytes);
            }
        }
    }

    pub fn take_news(&mut self) -> impl Iterator<Item = PointUpdate> {
        std::mem::take(&mut self.changed_routes).into_iter().filter_map(|hosts| {
            let route = self.routes.get(&hosts)?;
            let [near, far] = route.between?.map(|tap| self.taps[tap].name.clone());
            let [requests_lost, responses_lost] = route.missing;
            Some(PointUpdate::Passage(hosts, Passage { near, far, requests_lost, responses_lost }))
        })
    }
}
