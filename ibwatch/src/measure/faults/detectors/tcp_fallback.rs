//! Jobs that move their data by TCP, where RDMA was looked for.

use super::{Detector, Round, warning_if};
use crate::{
    measure::faults::thresholds::LAPSE,
    model::{
        Span,
        finding::{Detection, Evidence, host::TcpFallback},
    },
};

pub struct Fallbacks;

impl Detector for Fallbacks {
    fn tick(&mut self, &Round { context, .. }: &Round<'_>) -> Vec<Detection> {
        let (host, source, now) = (context.host, context.source, context.now);
        let report = |evidence, is_certain, seen| {
            Detection::new(Evidence::TcpFallback(Box::new(evidence)), warning_if(is_certain), seen)
        };
        // A job may well talk by TCP before its first RDMA frame. One sender alone may be copying a file.
        let of_capture =
            source.bulk_tcp.filter(|_| context.is_last || source.duration >= LAPSE).map(|bulk| {
                let seen = Span { first: now.before(source.duration), last: now };
                report(TcpFallback::Capture(bulk), bulk.senders > 1, seen).counting(bulk.senders as u64)
            });
        let processes = host.on_tcp.len();
        let process = host.on_tcp.iter().max_by_key(|process| process.moves_bulk);
        let of_host = process.filter(|_| host.ports().any(|port| port.info.is_active())).map(|process| {
            let evidence = TcpFallback::Process { process: process.clone(), processes };
            report(evidence, process.moves_bulk, Span::at(now))
                .counting(processes as u64)
                .blaming(host.addresses())
        });
        of_capture.into_iter().chain(of_host).collect()
    }
}
