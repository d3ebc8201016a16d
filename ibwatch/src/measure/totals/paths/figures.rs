//! What a path's row says of the traffic that was booked on it.

use std::{borrow::Cow, cmp::max_by_key};

use ibwatch_common::{
    layout::{Counter, Protocol, Transport},
    wire::transport::Nak,
};

use crate::model::{
    LossCause, TrafficStats,
    tick::{Loss, PathRow, RoundTrip},
};

pub fn add_traffic(path: &mut PathRow, protocol: Protocol, stats: &TrafficStats) {
    let (counters, fault_counts) = (&stats.counters, stats.fault_counts());
    path.packets += counters[Counter::PACKETS];
    path.bytes += counters[Counter::BYTES];
    path.round_trip =
        max_by_key(path.round_trip, round_trip(stats), |trip| trip.map(|trip| (trip.samples, trip.min_ns)));
    path.rnr_naks += counters[Counter::naks(Nak::Rnr)];
    path.marked |= [Counter::MARKED_REQUESTS, Counter::MARKED_RESPONSES, Counter::CNPS]
        .iter()
        .any(|&mark| counters[mark] != 0);
    let count = match protocol.transport() {
        Transport::Bth => fault_counts.losses,
        // TCP also resends to a dead host, and whether it recovers is not followed.
        Transport::Tcp => 0,
    };
    if count + fault_counts.loss_ns != 0 {
        **path.loss.get_or_insert_default() += Loss {
            count,
            requests_lost: fault_counts.losses_by(LossCause::RequestLost),
            responses_lost: fault_counts.losses_by(LossCause::ResponseLost),
            requests_late: fault_counts.losses_by(LossCause::RequestLate),
            responses_late: fault_counts.losses_by(LossCause::ResponseLate),
            stall_ns: fault_counts.loss_ns,
            silence: None,
        };
    }
}

/// A read's latency grows with its size, so reads count only where nothing else does.
fn round_trip(stats: &TrafficStats) -> Option<RoundTrip> {
    let of = |is_acknowledged: bool| {
        let kinds = stats.latencies().filter(|(operation, _)| operation.is_acknowledged() == is_acknowledged);
        let sum = kinds.map(|(_, latencies)| Cow::Borrowed(latencies)).reduce(|mut sum, other| {
            *sum.to_mut() += &other;
            sum
        });
        let all = sum?.percentiles()?;
        Some(RoundTrip {
            samples: all.samples,
            min_ns: all.min,
            median_ns: all.p50,
            of_reads: !is_acknowledged,
        })
    };
    of(true).or_else(|| of(false))
}
