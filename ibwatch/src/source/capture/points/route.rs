//! The points between a requester and its responder: their order, and what goes missing between them.

/// So many are compared, the latest to have joined.
const POINT_LIMIT: usize = 8;

/// A frame at a tap, on the common clock.
#[derive(Clone, Copy)]
pub struct Visit {
    pub tap: usize,
    pub time: u64,
}

struct Point {
    tap: usize,
    /// For requests and for responses: the sum of how long after the first point it saw them, and their number.
    lags: [(f64, f64); 2],
}

impl Point {
    /// Its round trip, less one that is the same for all points. An error of its clock cancels.
    fn round_trip(&self) -> Option<f64> {
        let [requests, responses] = self.lags.map(|(sum, count)| (count > 0.0).then(|| sum / count));
        Some(responses? - requests?)
    }
}

#[derive(Default)]
pub struct Route {
    points: Vec<Point>,
    /// Requests and responses that one point saw and the next did not.
    pub missing: [u64; 2],
    /// The latest two between which that happened, or else the outermost. The requester's side comes first.
    pub between: Option<[usize; 2]>,
}

impl Route {
    /// Learns from a frame that several points have seen.
    pub fn add_lag(&mut self, tap: usize, is_response: bool, lag: f64) {
        let index = self.points.iter().position(|point| point.tap == tap).unwrap_or_else(|| {
            self.points.drain(..(self.points.len() + 1).saturating_sub(POINT_LIMIT));
            self.points.push(Point { tap, lags: Default::default() });
            self.points.len() - 1
        });
        let (sum, count) = &mut self.points[index].lags[usize::from(is_response)];
        (*sum, *count) = (*sum + lag, *count + 1.0);
    }

    /// The one nearest the requester.
    pub fn choose(&self, visits: &[Visit]) -> Option<usize> {
        let round_trip = |tap| self.points.iter().find(|point| point.tap == tap).and_then(Point::round_trip);
        let ranked = visits.iter().map(|visit| (round_trip(visit.tap).unwrap_or(f64::MIN), visit.tap));
        ranked.max_by(|one, other| one.0.total_cmp(&other.0).then(other.1.cmp(&one.1))).map(|(_, tap)| tap)
    }

    /// Counts a frame that did not get as far as it should. Returns whether there is anything new to tell.
    pub fn follow(&mut self, visits: &[Visit], is_response: bool, spans: &[[u64; 2]]) -> bool {
        let has_visited = |tap| visits.iter().any(|visit| visit.tap == tap);
        if self.between.is_some() && self.points.iter().all(|point| has_visited(point.tap)) {
            return false;
        }
        let Some(time) = visits.last().map(|visit| visit.time) else { return false };
        let capturing =
            self.points.iter().filter(|point| (spans[point.tap][0]..=spans[point.tap][1]).contains(&time));
        let mut order: Vec<_> =
            capturing.filter_map(|point| Some((point.round_trip()?, point.tap))).collect();
        order.sort_by(|one, other| other.0.total_cmp(&one.0));
        let &[(_, nearest), .., (_, furthest)] = &order[..] else { return false };
        let is_lost_between = |pair: &&[(f64, usize)]| {
            let (from, to) = if is_response { (pair[1].1, pair[0].1) } else { (pair[0].1, pair[1].1) };
            // It may have been on its way when the capture ended.
            let is_due = time.saturating_add((pair[0].0 - pair[1].0) as u64) <= spans[to][1];
            has_visited(from) && !has_visited(to) && is_due
        };
        let last_stretch = if is_response { order.windows(2).next() } else { order.windows(2).next_back() };
        let has_arrived = last_stretch.is_some_and(|pair| has_visited(pair[usize::from(!is_response)].1));
        let Some(pair) = order.windows(2).find(is_lost_between).filter(|_| !has_arrived) else {
            let is_new = self.between.is_none();
            self.between.get_or_insert([nearest, furthest]);
            return is_new;
        };
        self.missing[usize::from(is_response)] += 1;
        self.between = Some([pair[0].1, pair[1].1]);
        true
    }
}
