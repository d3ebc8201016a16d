//! sFlow's decoded fields against tshark's.

use std::{net::Ipv6Addr, path::Path};

use ibwatch_common::{
    build::SflowAgent,
    wire::sflow::{InterfaceCounters, PortCounters},
};
use serde_json::json;

use crate::{
    support::{
        fault, run,
        sflow::agent,
        tape::{SECOND, Tape, connection},
    },
    tool,
    tshark::number,
};

/// Our header and field, and tshark's names for it in compact and in expanded samples.
const FIELDS: &[(&str, &str, &[&str])] = &[
    ("sFlow sample", "sequence", &["sflow.flow_sample.sequence_number"]),
    ("sFlow sample", "sampling_rate", &["sflow.flow_sample.sampling_rate"]),
    ("sFlow sample", "pool", &["sflow.flow_sample.sample_pool"]),
    ("sFlow sample", "lost", &["sflow.flow_sample.dropped_packets"]),
    ("sFlow sample", "index", &["sflow.flow_sample.index", "sflow.flow_sample.source_id_index"]),
    (
        "sFlow sample",
        "input",
        &["sflow.flow_sample.input_interface", "sflow.flow_sample.input_interface_value"],
    ),
    ("sFlow sample", "output", &["sflow.flow_sample.output_interface_value"]),
    ("sFlow header", "frame_length", &["sflow_245.header.frame_length"]),
    ("sFlow header", "stripped", &["sflow_245.header.payload_stripped"]),
    ("BTH", "opcode", &["infiniband.bth.opcode"]),
    ("BTH", "destination_qp", &["infiniband.bth.destqp"]),
    ("BTH", "psn", &["infiniband.bth.psn"]),
];

/// Every value of these fields in a file, in order.
fn theirs(file: &str, names: &[&str]) -> Vec<u64> {
    let args: Vec<_> =
        ["-r", file, "-T", "fields"].into_iter().chain(names.iter().flat_map(|name| ["-e", name])).collect();
    tool("tshark", &args).split([',', '\t', '\n']).filter(|value| !value.is_empty()).map(number).collect()
}

fn compare(file: &Path, samples: usize) {
    let file = file.to_str().unwrap();
    let frames = run(&["decode", "--all", "--output", "json", file]).1.events("frame");
    assert_eq!(frames.len(), samples);
    for (name, field, names) in FIELDS {
        let headers = frames.iter().flat_map(|frame| frame["headers"].as_array().unwrap());
        let ours: Vec<_> = headers
            .filter(|header| header["name"] == *name)
            .map(|header| header["fields"][field].as_u64().unwrap())
            .collect();
        assert!(ours.len() == samples && ours == theirs(file, names), "{file}: {name} {field}");
    }
}

#[test]
#[ignore = "needs tshark"]
fn samples_decode_as_tshark_decodes_them() {
    compare(&fault("sflow-ovs"), 490);
    let (mut tape, mut agent) =
        (Tape::new(), SflowAgent::new(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)));
    agent.is_expanded = true;
    for (port, frame) in (1 << 25..).zip(connection(17, 18).write(0, 8192).request) {
        agent.sample(400_000, [port, port + 100], &frame, frame.len());
        tape.export(&mut agent);
    }
    compare(tape.file().path(), 8);
}

#[test]
#[ignore = "needs tshark"]
fn counters_are_read_as_tshark_reads_them() {
    let (mut tape, mut agent) = (Tape::new(), agent(1));
    for times in [1, 3] {
        let [in_discards, in_errors, out_discards, out_errors] = [3, 5, 7, 11].map(|count| times * count);
        let [in_octets, out_octets] = [13, 17].map(|count| u64::from(times * count) << 33);
        let interface = InterfaceCounters {
            index: 7,
            bits_per_second: 400_000_000_000,
            is_up: true,
            is_enabled: false,
            in_octets,
            in_discards,
            in_errors,
            out_octets,
            out_discards,
            out_errors,
        };
        agent.counters(7, &PortCounters { interface: Some(interface), ..PortCounters::default() });
        tape.export(&mut agent).wait(SECOND);
    }
    let (file, port) = (tape.file(), &tape.summary()["switch_ports"][0]);
    let theirs = |name| theirs(file.path().to_str().unwrap(), &[&format!("sflow_245.{name}")]);
    assert_eq!(
        json!([port["port"]["index"], port["bits_per_second"], port["up"]]),
        json!([theirs("ifindex")[0], theirs("ifspeed")[0], theirs("ifoper_status")[0] == 1])
    );
    for (key, name) in [
        ("received_bytes", "ifinoct"),
        ("in_discards", "ifindisc"),
        ("in_errors", "ifinerr"),
        ("sent_bytes", "ifoutoct"),
        ("out_discards", "ifoutdisc"),
        ("out_errors", "ifouterr"),
    ] {
        let readings = theirs(name);
        assert_eq!(port["counters"][key], readings[1] - readings[0], "{key}");
    }
}
