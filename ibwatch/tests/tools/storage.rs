//! The decoded fields of storage commands against tshark's.

use std::{collections::BTreeSet, path::Path};

use serde_json::Value;

use crate::{
    support::{fault, run},
    tool,
    tshark::number,
};

/// Our header and field, and tshark's name for it.
const FIELDS: &[(&str, &str, &str)] = &[
    ("NVMe command", "opcode", "nvme.cmd.opc"),
    ("NVMe command", "command_id", "nvme.cmd.cid"),
    ("NVMe command", "namespace", "nvme.cmd.nsid"),
    ("NVMe command", "address", "nvme.cmd.sgl1.addr"),
    ("NVMe command", "length", "nvme.cmd.sgl1.len"),
    ("NVMe command", "key", "nvme.cmd.sgl1.key"),
    ("NVMe blocks", "first_block", "nvme.cmd.slba"),
    ("NVMe Connect", "queue", "nvme.fabrics.cmd.connect.qid"),
    ("NVMe Connect", "queue_size", "nvme.fabrics.cmd.connect.sqsize"),
    ("NVMe property", "offset", "nvme.fabrics.cmd.prop_get_set.offset"),
    ("NVMe completion", "queue_head", "nvme.cqe.sqhd"),
    ("NVMe completion", "queue", "nvme.cqe.sqid"),
    ("NVMe completion", "command_id", "nvme.cqe.cid"),
    ("NVMe completion", "status", "nvme.cqe.status"),
    ("RPC-over-RDMA", "xid", "rpcordma.xid"),
    ("RPC-over-RDMA", "credits", "rpcordma.flow_control"),
    ("RPC-over-RDMA", "procedure", "rpcordma.msg_type"),
    ("RPC-over-RDMA segment", "key", "rpcordma.rdma_handle"),
    ("RPC call", "program", "rpc.program"),
    ("RPC call", "procedure", "rpc.procedure"),
    ("NFSv4 operation", "opcode", "nfs.opcode"),
    ("NFS range", "offset", "nfs.offset3"),
    ("NFS range", "count", "nfs.count3"),
    ("NFS status", "status", "nfs.status"),
    ("iSER", "read_key", "iser.read_stag"),
    ("iSCSI", "opcode", "iscsi.opcode"),
    ("iSCSI", "data_length", "iscsi.datasegmentlength"),
    ("iSCSI task", "tag", "iscsi.initiatortasktag"),
    ("SCSI command", "first_block", "scsi_sbc.rdwr10.lba"),
];

/// Compares the fields that both have, and returns tshark's names of those.
pub fn compare(file: &Path) -> BTreeSet<&'static str> {
    let file = file.to_str().unwrap();
    let fields = FIELDS.iter().flat_map(|&(.., name)| ["-e", name]);
    let args: Vec<_> = ["-r", file, "-T", "fields", "-E", "occurrence=f"].into_iter().chain(fields).collect();
    let theirs = tool("tshark", &args);
    let theirs: Vec<Vec<_>> = theirs.lines().map(|line| line.split('\t').collect()).collect();
    let mut compared = BTreeSet::new();
    for frame in run(&["decode", "--all", "--output", "json", file]).1.events("frame") {
        let row = &theirs[frame["number"].as_u64().unwrap() as usize - 1];
        for (&(header, field, name), their) in FIELDS.iter().zip(row).filter(|(_, their)| !their.is_empty()) {
            let ours = match frame["headers"].as_array().unwrap().iter().find(|ours| ours["name"] == header) {
                Some(ours) => &ours["fields"][field],
                None => continue,
            };
            let ours = if let Value::String(hex) = ours { number(hex) } else { ours.as_u64().unwrap() };
            assert_eq!(ours, number(their), "{file}, frame {}: {name}", frame["number"]);
            compared.insert(name);
        }
    }
    compared
}

#[test]
#[ignore = "needs tshark"]
fn commands_decode_as_tshark_decodes_them() {
    let names = ["nvme-error-status", "nfs3-healthy", "nfs4-errors", "iser-slow-backend"];
    let compared: Vec<_> = names.into_iter().flat_map(|name| compare(&fault(name))).collect();
    let missing: Vec<_> = FIELDS.iter().filter(|(.., name)| !compared.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
