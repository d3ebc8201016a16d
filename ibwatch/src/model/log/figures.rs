//! Traffic as a log gives it: counts, rates and percentiles.

use std::{borrow::Cow, collections::BTreeMap};

use ibwatch_common::{
    layout::{Counter, Counters, Protocol, Trouble},
    wire::{Address, Operation, storage::StorageProtocol},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::{Map, json};

use crate::{
    model::{
        End, Hex, HotAddress, Name, PairedBy, Percentiles, Row, Timestamp, TrafficStats,
        management::{MadCount, names},
        storage::{CommandRow, Parties, Unreadable},
        switches::{Hop, Uncertainty},
    },
    units::per_second,
};

#[derive(Serialize, JsonSchema)]
pub struct Figures {
    pub packets: u64,
    pub bytes: u64,
    pub packets_per_second: f64,
    pub bytes_per_second: f64,
    /// The kinds that were seen.
    pub operations: BTreeMap<Operation, OperationFigures>,
    pub cmp_swap_failed: u64,
    #[serde(flatten)]
    pub troubles: Troubles,
    pub stall_ns: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct OperationFigures {
    pub count: u64,
    pub bytes: u64,
    pub per_second: f64,
    pub latency_ns: Option<Percentiles>,
}

impl Figures {
    pub fn new(
        stats: &TrafficStats,
        elapsed: u64,
        latency: impl Fn(Operation) -> Option<Percentiles>,
    ) -> Self {
        let counters = &stats.counters.unpack();
        let operation = |operation: Operation| {
            let (count, bytes) =
                (counters[Counter::operations(operation)], counters.operation_bytes(operation));
            let figures = OperationFigures {
                count,
                bytes,
                per_second: per_second(count, elapsed),
                latency_ns: latency(operation),
            };
            (count + bytes != 0 || figures.latency_ns.is_some()).then_some((operation, figures))
        };
        Self {
            packets: counters[Counter::PACKETS],
            bytes: counters[Counter::BYTES],
            packets_per_second: per_second(counters[Counter::PACKETS], elapsed),
            bytes_per_second: per_second(counters[Counter::BYTES], elapsed),
            operations: Operation::ALL.into_iter().filter_map(operation).collect(),
            cmp_swap_failed: stats.fault_counts().cmp_swap_failed,
            troubles: Troubles(*counters),
            stall_ns: stats.stall_ns(),
        }
    }
}

/// A key for each [`Trouble`], with its count or with one for each of its kinds.
pub struct Troubles(pub Counters);

impl Serialize for Troubles {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Count<'a>(&'a Counters, &'a Trouble);

        impl Serialize for Count<'_> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self.1.kinds {
                    [] => serializer.serialize_u64(self.0.of(self.1)),
                    _ => serializer
                        .collect_map(self.0.by_kind(self.1).filter_map(|(kind, count)| Some((kind?, count)))),
                }
            }
        }
        serializer.collect_map(Trouble::ALL.iter().map(|trouble| (trouble.key, Count(&self.0, trouble))))
    }
}

impl JsonSchema for Troubles {
    fn schema_name() -> Cow<'static, str> {
        "Troubles".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let count = generator.subschema_for::<u64>().to_value();
        let property = |trouble: &Trouble| {
            let kinds: Map<_, _> = trouble.kinds.iter().map(|&kind| (kind.into(), count.clone())).collect();
            let mut schema = if kinds.is_empty() {
                count.clone()
            } else {
                json!({ "type": "object", "properties": kinds })
            };
            schema["description"] = trouble.help.into();
            (trouble.key.into(), schema)
        };
        json_schema!({ "type": "object", "properties": Trouble::ALL.iter().map(property).collect::<Map<_, _>>() })
    }
}

/// A pair of hosts, a connection or an unpaired flow.
#[derive(Serialize, JsonSchema)]
pub struct RowFigures {
    /// The one that makes more requests comes first.
    pub ends: [End; 2],
    pub protocol: Option<Protocol>,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    #[serde(flatten)]
    pub figures: Figures,
    pub sent_packets: [u64; 2],
    pub sent_bytes: [u64; 2],
    /// Its figures are estimated from sFlow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncertainty: Option<Uncertainty>,
    /// The switches that have sampled it, from its first end to its second.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<Hop>,
    #[serde(flatten)]
    pub connection: Option<ConnectionFigures>,
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectionFigures {
    pub paired_by: Option<PairedBy>,
    pub path_mtu: Option<u16>,
    pub dscp: [Option<u8>; 2],
    pub deepest_pipeline: Option<u16>,
    pub closed: bool,
    /// The storage protocol that it carries, and why some of its commands could not be read.
    pub service: Option<StorageProtocol>,
    pub unreadable: Option<Unreadable>,
}

impl RowFigures {
    pub fn new(row: &Row, elapsed: u64) -> Self {
        let sum = row.sum();
        let sent = |counter| row.directions.each_ref().map(|direction| direction.counters[counter]);
        Self {
            ends: row.ends,
            protocol: row.protocol,
            first_seen: row.seen.map(|[first, _]| first),
            last_seen: row.seen.map(|[_, last]| last),
            figures: Figures::new(&sum, elapsed, |operation| sum.latency(operation)?.percentiles()),
            sent_packets: sent(Counter::PACKETS),
            sent_bytes: sent(Counter::BYTES),
            estimated: row.uncertainty().is_some(),
            uncertainty: row.uncertainty(),
            path: row.sampled.as_ref().map(|sampled| sampled.path.clone()).unwrap_or_default(),
            connection: (!row.is_peer()).then(|| ConnectionFigures {
                paired_by: row.paired_by,
                path_mtu: row.path_mtu,
                dscp: row.dscp,
                deepest_pipeline: Some(row.deepest_pipeline).filter(|&depth| depth != 0),
                closed: row.closed,
                service: row.service.map(|service| service.protocol),
                unreadable: row.service.and_then(|service| service.unreadable),
            }),
        }
    }
}

/// One storage operation between a client and a server.
#[derive(Serialize, JsonSchema)]
pub struct CommandFigures {
    #[serde(flatten)]
    pub parties: Parties,
    pub op: Name,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    /// Issued, and the bytes that those asked to move.
    pub count: u64,
    pub bytes: u64,
    pub per_second: f64,
    /// Failures, without the routine ones.
    pub errors: u64,
    pub routine_errors: u64,
    /// Outstanding when their connection closed.
    pub abandoned: u64,
    /// At the line's time.
    pub outstanding: u64,
    /// The most commands that were outstanding on a queue when one of these was issued.
    pub deepest_queue: u64,
    pub latency_ns: Option<Percentiles>,
    pub network_ns: Option<Percentiles>,
    pub server_ns: Option<Percentiles>,
}

impl CommandFigures {
    pub fn new(row: &CommandRow, elapsed: u64) -> Self {
        let stats = &row.stats;
        Self {
            parties: row.parties,
            op: row.op.clone(),
            first_seen: row.seen.map(|[first, _]| first),
            last_seen: row.seen.map(|[_, last]| last),
            count: stats.count,
            bytes: stats.bytes,
            per_second: per_second(stats.count, elapsed),
            errors: stats.errors,
            routine_errors: stats.routine_errors,
            abandoned: stats.abandoned,
            outstanding: row.outstanding,
            deepest_queue: stats.deepest_queue,
            latency_ns: stats.latency.percentiles(),
            network_ns: stats.network.percentiles(),
            server_ns: stats.server.percentiles(),
        }
    }
}

/// A target of atomic operations. All but its rate is since the start.
#[derive(Serialize, JsonSchema)]
pub struct HotFigures {
    pub responder: Address,
    pub remote_address: Hex,
    pub rkey: Option<u32>,
    pub count: u64,
    pub cmp_swaps: u64,
    pub failed: u64,
    pub failure_share: Option<f64>,
    pub requesters: usize,
    pub per_second: f64,
    pub latency_ns: Option<Percentiles>,
}

impl HotFigures {
    pub fn new(hot: &HotAddress, per_second: f64) -> Self {
        Self {
            responder: hot.responder,
            remote_address: Hex(hot.remote_address),
            rkey: Some(hot.rkey),
            count: hot.count,
            cmp_swaps: hot.cmp_swaps,
            failed: hot.failed,
            failure_share: (hot.cmp_swaps != 0).then(|| hot.failed as f64 / hot.cmp_swaps as f64),
            requesters: hot.requesters.len(),
            per_second,
            latency_ns: hot.latency.percentiles(),
        }
    }
}

/// The management datagrams of one class and method.
#[derive(Serialize, JsonSchema)]
pub struct MadFigures {
    pub class: u8,
    pub class_name: Name,
    pub method: u8,
    pub method_name: Name,
    pub datagrams: u64,
    pub errors: BTreeMap<Name, u64>,
    pub latency_ns: Option<Percentiles>,
}

impl From<&MadCount> for MadFigures {
    fn from(count: &MadCount) -> Self {
        Self {
            class: count.class,
            class_name: names::class(count.class).into(),
            method: count.method,
            method_name: names::method(count.class, count.method).into(),
            datagrams: count.datagrams,
            errors: count.errors.clone(),
            latency_ns: count.latency.percentiles(),
        }
    }
}
