//! Decoded fields against tshark's.

use std::path::Path;

use serde_json::Value;

use crate::{
    support::{answers, lab, run},
    tool,
};

/// Our header and field, and tshark's name for it.
const FIELDS: &[(&str, &str, &str)] = &[
    ("BTH", "opcode", "infiniband.bth.opcode"),
    ("BTH", "solicited", "infiniband.bth.se"),
    ("BTH", "migrated", "infiniband.bth.m"),
    ("BTH", "pad", "infiniband.bth.padcnt"),
    ("BTH", "partition_key", "infiniband.bth.p_key"),
    ("BTH", "destination_qp", "infiniband.bth.destqp"),
    ("BTH", "ack_request", "infiniband.bth.a"),
    ("BTH", "psn", "infiniband.bth.psn"),
    ("RETH", "remote_address", "infiniband.reth.va"),
    ("RETH", "rkey", "infiniband.reth.r_key"),
    ("RETH", "length", "infiniband.reth.dmalen"),
    ("AtomicETH", "remote_address", "infiniband.reth.va"),
    ("AtomicETH", "rkey", "infiniband.reth.r_key"),
    ("AtomicETH", "operand", "infiniband.atomiceth.swapdt"),
    ("AtomicETH", "compare", "infiniband.atomiceth.cmpdt"),
    ("AtomicAckETH", "original", "infiniband.atomicacketh.origremdt"),
    ("AETH", "syndrome", "infiniband.aeth.syndrome"),
    ("AETH", "msn", "infiniband.aeth.msn"),
    ("DETH", "queue_key", "infiniband.deth.q_key"),
    ("DETH", "source_qp", "infiniband.deth.srcqp"),
    ("LRH", "source_lid", "infiniband.lrh.slid"),
    ("LRH", "destination_lid", "infiniband.lrh.dlid"),
    ("LRH", "length_words", "infiniband.lrh.pktlen"),
    ("GRH", "payload_length", "infiniband.grh.paylen"),
    ("GRH", "traffic_class", "infiniband.grh.tclass"),
    ("MAD", "class", "infiniband.mad.mgmtclass"),
    ("MAD", "transaction_id", "infiniband.mad.transactionid"),
    ("MAD", "attribute", "infiniband.mad.attributeid"),
    ("CM REQ", "qp", "infiniband.cm.req.localqpn"),
    ("CM REQ", "starting_psn", "infiniband.cm.req.startpsn"),
    ("CM REP", "qp", "infiniband.cm.rep.localqpn"),
    ("CM REJ", "reason", "infiniband.cm.rej.reason"),
    ("VLAN", "id", "vlan.id"),
    ("VXLAN", "network", "vxlan.vni"),
    ("ERSPAN II", "session", "erspan.spanid"),
    ("ERSPAN III", "timestamp", "erspan.timestamp"),
];

pub fn number(text: &str) -> u64 {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .unwrap_or_else(|_| panic!("{text:?}"))
}

/// Compares every listed field that we decode, and returns how many that were.
pub fn compare(file: &Path) -> usize {
    let mut names: Vec<_> = FIELDS.iter().map(|&(_, _, name)| name).collect();
    names.sort_unstable();
    names.dedup();
    let file = file.to_str().unwrap();
    let args: Vec<_> = ["-r", file, "-T", "fields", "-E", "occurrence=f"]
        .into_iter()
        .chain(names.iter().flat_map(|name| ["-e", name]))
        .collect();
    let theirs = tool("tshark", &args);
    let theirs: Vec<Vec<_>> = theirs.lines().map(|line| line.split('\t').collect()).collect();

    let mut compared = 0;
    for frame in run(&["decode", "--all", "--output", "json", file]).1.events("frame") {
        let row = &theirs[frame["number"].as_u64().unwrap() as usize - 1];
        for header in frame["headers"].as_array().unwrap() {
            for (_, field, name) in FIELDS.iter().filter(|(name, ..)| header["name"] == *name) {
                let ours = match &header["fields"][field] {
                    Value::Bool(flag) => u64::from(*flag),
                    Value::String(hex) => number(hex),
                    other => other.as_u64().unwrap(),
                };
                let their = row[names.binary_search(name).unwrap()];
                assert!(!their.is_empty(), "{file}, frame {}: tshark has no {name}", frame["number"]);
                assert_eq!(ours, number(their), "{file}, frame {}: {name}", frame["number"]);
                compared += 1;
            }
        }
    }
    compared
}

#[test]
#[ignore = "needs tshark"]
fn the_lab_captures_decode_as_tshark_decodes_them() {
    for answer in answers::all().into_iter().filter(|answer| !answer.name.starts_with("iwarp")) {
        assert!(compare(&lab(answer.name)) > 0, "{}", answer.name);
    }
}
