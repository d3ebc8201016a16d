//! What must hold for any sFlow at all.

use ibwatch_common::layout::Settings;

use super::observer::Observer;
use crate::{
    measure::InputState,
    model::{Clock, SourceStats, time::MILLISECOND},
    source::{
        replay::Replay,
        sflow::{Collector, Received},
    },
};

/// Each datagram follows a byte with its pause in units of 50 ms, and two with its length.
pub fn sflow(mut input: &[u8]) {
    let (mut collector, mut parser, mut observer) =
        (Collector::new(&[]), Replay::new(Settings::default()), Observer::of(input));
    let (mut now, mut datagrams) = (Clock::default().at(1), 0);
    while let Some((&[pause, high, low], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        (now, datagrams) = (now.after(u64::from(pause) * 50 * MILLISECOND), datagrams + 1);
        if pause >= 20 {
            observer.engine.tick(now, InputState::Flowing);
            collector.expire(now.steady);
        }
        let received =
            Received { sender: "127.0.0.1".parse().expect("it is an address"), bytes, is_cut: false };
        collector.datagram(received, now, &mut parser, &mut |input| observer.engine.measure.take(input));
    }
    let stats = collector.stats();
    assert!(stats.datagrams <= datagrams && stats.datagrams + stats.malformed >= datagrams);
    observer.engine.measure.set_source_stats(SourceStats { sflow: Some(stats), ..SourceStats::default() });
    observer.engine.tick(now, InputState::Ended);
    if let Some(summary) = observer.finish(now) {
        assert!(summary.latencies.iter().all(Option::is_none) && summary.overall.fault_counts().losses == 0);
    }
}
