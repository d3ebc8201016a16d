//! Sums the NAKs that would fill the page.

use std::collections::BTreeMap;

use ibwatch_common::wire::{Address, transport::Nak};

use crate::{
    model::{End, Moment, NakEvent, Span, time::SECOND},
    units::{count, duration},
    view::wording::Naming,
};

/// For each kind of NAK, while it keeps coming: how many pairs of hosts are told apart, how many
/// other pairs of QPs among them have their first NAK shown, and how many repeats are shown.
const HOST_PAIR_LIMIT: usize = 16;
const QP_PAIR_LIMIT: usize = 16;
const REPEAT_LIMIT: usize = 10;
/// A sum covers the first span, and each later one twice as long as the last, up to the second.
const SUM_SPANS: (u64, u64) = (5 * SECOND, 320 * SECOND);
/// After this long without one, a NAK is news again.
const LAPSE: u64 = 60 * SECOND;

/// From one host to another; None for all those beyond the limit.
type Hosts = Option<[Address; 2]>;

#[derive(Default)]
pub struct NakSums {
    series: BTreeMap<(u8, Hosts), Series>,
}

/// NAKs of one kind with no lapse between them.
struct Series {
    kind: Nak,
    latest: Moment,
    /// The ends of those that were shown, and how many more were.
    shown: Vec<[End; 2]>,
    repeats: usize,
    /// Those that wait to be summed.
    unshown: Option<(u64, Span)>,
    sum_span: u64,
}

impl NakSums {
    /// Whether the NAK gets a line of its own. If not, it is added to a sum.
    pub fn shows(&mut self, nak: &NakEvent, at: Moment) -> bool {
        let (kind, ends) = (nak.kind as u8, [nak.from, nak.to]);
        let (mut host_pairs, mut qp_pairs, mut repeats) = (0, 0, 0);
        for (&(_, hosts), series) in self.series.range((kind, None)..(kind + 1, None)) {
            host_pairs += usize::from(hosts.is_some());
            qp_pairs += series.shown.len().saturating_sub(1);
            repeats += series.repeats;
        }
        let hosts = Some(ends.map(|end| end.address))
            .filter(|&hosts| host_pairs < HOST_PAIR_LIMIT || self.series.contains_key(&(kind, Some(hosts))));
        let series = self.series.entry((kind, hosts)).or_insert(Series {
            kind: nak.kind,
            latest: at,
            shown: Vec::new(),
            repeats: 0,
            unshown: None,
            sum_span: SUM_SPANS.0,
        });
        series.latest = at;
        let is_repeat = series.shown.contains(&ends);
        if is_repeat && repeats < REPEAT_LIMIT && series.unshown.is_none() {
            series.repeats += 1;
        } else if !is_repeat && hosts.is_some() && (series.shown.is_empty() || qp_pairs < QP_PAIR_LIMIT) {
            series.shown.push(ends);
        } else {
            let (number, span) = series.unshown.get_or_insert((0, Span::at(at)));
            (*number, *span) = (*number + 1, span.join(Span::at(at)));
            return false;
        }
        true
    }

    /// The sums that are due by `now`, or all, in words.
    pub fn take(&mut self, now: Option<Moment>, naming: Naming<'_>) -> Vec<String> {
        let has_passed = |since, time| now.is_none_or(|now| now.age_of(since) >= time);
        let mut sums = Vec::new();
        self.series.retain(|&(_, hosts), series| {
            let has_lapsed = has_passed(series.latest, LAPSE);
            let due =
                series.unshown.take_if(|(_, span)| has_lapsed || has_passed(span.first, series.sum_span));
            if let Some((number, span)) = due {
                sums.push(describe(series.kind, hosts, number, span, naming));
                series.sum_span = (2 * series.sum_span).min(SUM_SPANS.1);
            }
            !has_lapsed
        });
        sums
    }
}

fn describe(kind: Nak, hosts: Hosts, number: u64, span: Span, naming: Naming<'_>) -> String {
    let noun = match kind {
        Nak::Sequence => "more sequence NAK",
        Nak::Rnr => "more RNR NAK",
        Nak::InvalidRequest => "more invalid-request NAK",
        Nak::Access => "more access NAK",
        Nak::Operational => "more operational NAK",
    };
    let hosts = hosts.map_or("between other hosts".to_owned(), |[from, to]| {
        format!("from {} to {}", naming.of(from), naming.of(to))
    });
    let length = span.last.age_of(span.first);
    let within = if length == 0 { String::new() } else { format!(" in {}", duration(length)) };
    format!("{} {hosts}{within}", count(number, noun))
}
