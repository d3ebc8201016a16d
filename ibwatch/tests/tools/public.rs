//! Other people's captures, many from Mellanox hardware. `SOURCES.tsv` beside them credits each.

use serde_json::json;

use crate::{
    support::{answers::assert_has, findings, public_folder, qp_pairs, read, run},
    tshark,
};

/// Each readable file, its frame count, and how many of its frames have a BTH.
fn sources() -> Vec<(String, u64, u64)> {
    let table = std::fs::read_to_string(public_folder().join("SOURCES.tsv")).unwrap();
    let rows = table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    let readable = rows.filter(|row| !["eth-pause-802.3x.cap", "ipoib-dlt242.pcap"].contains(&row[0]));
    readable.map(|row| (row[0].to_owned(), row[5].parse().unwrap(), row[6].parse().unwrap())).collect()
}

#[test]
#[ignore = "needs the public captures"]
fn each_has_its_frame_counts_and_no_false_alarm() {
    for (name, frames, with_bth) in sources() {
        let summary = read(&public_folder().join(&name), &[]).summary();
        assert_has(
            &summary,
            &json!({ "frames": frames, "malformed_frames": 0, "retransmitted_frames": 0 }),
            &name,
        );
        assert_eq!(summary["commands"] == json!([]), !name.contains("nvmeof"), "{name}");
        if !name.starts_with("iwarp") {
            assert_eq!(summary["rdma_frames"], with_bth, "{name}");
        }
        let alarms: Vec<_> =
            findings(&summary).into_iter().filter(|finding| !finding.ends_with(":note")).collect();
        assert_eq!(
            alarms,
            if name.contains("reject") { &["connect_rejected:error"][..] } else { &[] },
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs tshark, and the public captures"]
fn each_decodes_as_tshark_decodes_it() {
    for (name, ..) in sources().into_iter().filter(|&(_, _, with_bth)| with_bth != 0) {
        assert!(tshark::compare(&public_folder().join(&name)) > 0, "{name}");
    }
}

#[test]
#[ignore = "needs the public captures"]
fn the_awkward_ones() {
    let summary = |name: &str| read(&public_folder().join(format!("{name}.pcap")), &[]).summary();
    let found = findings(&summary("rocev1-and-v2-mlx-send"));
    assert!(found.contains(&"capture_loss:note".to_owned()), "{found:?}");
    assert!(
        !found.iter().any(|kind| ["packet_loss", "one_direction", "clock_jump"]
            .iter()
            .any(|false_alarm| kind.starts_with(false_alarm))),
        "{found:?}"
    );
    // The first ACKs, whose random PSNs leave no doubt, go to the QP that is 32 lower.
    let pairs: Vec<_> = (263..279).map(|qp| [qp, qp + 32]).collect();
    assert_eq!(qp_pairs(&summary("rocev1-and-v2-mlx-send")), pairs);
    assert_has(&summary("rocev2-dc-write-small"), &json!({ "unknown_opcode_frames": 19 }), "DC");
    assert_eq!(summary("rocev2-dc-write-small")["operations"], json!({}));

    let twenty =
        json!({ "read": { "count": 20, "latency_ns": { "samples": 20 } }, "write": { "count": 20 } });
    assert_has(&summary("iwarp-rdma-read-write-long-run")["operations"], &twenty, "long run");
    let drifting = summary("iwarp-rdma-read-write-long-run-mrkr");
    assert!(
        ["read", "write"]
            .iter()
            .all(|operation| drifting["operations"][operation]["count"].as_u64().unwrap() <= 20)
    );
    assert!(drifting["unframed_segments"].as_u64().unwrap() > 0);

    for name in ["eth-pause-802.3x.cap", "ipoib-dlt242.pcap"] {
        assert_eq!(run(&["--read", public_folder().join(name).to_str().unwrap()]).0, 1);
    }
}

/// Its NIC shows some commands after their completions, and the host gives all the same identifier.
#[test]
#[ignore = "needs tshark, and the public captures"]
fn the_nvme_discovery_is_followed_from_start_to_end() {
    let file = public_folder().join("rocev2-mlx-nvmeof-discover.pcap");
    let summary = read(&file, &[]).summary();
    for (op, count) in
        [("connect", 1), ("property_get", 5), ("property_set", 2), ("identify", 1), ("get_log_page", 2)]
    {
        let expected = json!({ "count": count, "errors": 0, "outstanding": 0, "abandoned": 0 });
        assert_has(crate::support::storage::row(&summary, op), &expected, op);
    }
    let controller = json!({ "nqn": "nqn.2014-08.org.nvmexpress.discovery", "queues": 0, "resets": 0 });
    assert_has(&summary["controllers"][0], &controller, "");
    assert!(crate::storage::compare(&file).len() >= 10);
}
