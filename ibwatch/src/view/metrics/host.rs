//! The metrics of what the host's kernel tells. They take under 600 series on any host, its peers and processes aside.

use strum::EnumCount;

use super::{OTHER, families, series::Series};
use crate::model::{
    host::{HostSnapshot, PortCounter},
    management::State,
};

/// How many ports have labels of their own. Later ones are summed under `other`.
const PORT_LIMIT: usize = 16;
/// Each port's counters and two gauges, and those of connections with their histogram.
const _: () = assert!((PORT_LIMIT + 1) * (PortCounter::COUNT + 2) + State::ALL.len() + 23 < 600);

pub fn add(series: &mut Series, host: &HostSnapshot) {
    for (index, port) in host.ports.iter().enumerate() {
        let number = port.info.port.to_string();
        let [device, number] =
            if index < PORT_LIMIT { [port.info.device.as_str(), &number] } else { [OTHER; 2] };
        series.add(&families::PORT_ACTIVE, &[device, number], u8::from(port.info.is_active()).into());
        series.add(&families::PORT_QUEUE_PAIRS, &[device, number], port.open_queue_pairs as f64);
        for (counter, count) in port.counters.iter() {
            let (family, label) = match counter {
                PortCounter::SentBytes => (&families::PORT_BYTES, "sent"),
                PortCounter::ReceivedBytes => (&families::PORT_BYTES, "received"),
                PortCounter::SentPackets => (&families::PORT_PACKETS, "sent"),
                PortCounter::ReceivedPackets => (&families::PORT_PACKETS, "received"),
                other => (&families::PORT_EVENTS, other.into()),
            };
            series.add(family, &[device, number, label], count as f64);
        }
    }
    if !host.ports.is_empty() {
        // NCCL makes its connections without the connection manager.
        if host.connections.setup_latency.samples != 0 {
            series.observe(&families::HOST_SETUP_LATENCY, &[], &host.connections.setup_latency);
        }
        for state in State::ALL {
            let count = host.connections.events.get(&state).copied().unwrap_or(0);
            series.add(&families::HOST_CONNECTION_EVENTS, &[state.name()], count as f64);
        }
    }
}
