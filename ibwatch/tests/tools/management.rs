//! Management traffic, against other programs and other people's captures.

use serde_json::Value;

use crate::{
    support::{lab, read, tape::file_of},
    tool,
};

#[test]
#[ignore = "needs sha256sum"]
fn a_reassembled_sa_table_has_its_makers_digest() {
    let truth: Value = serde_json::from_str(include_str!("../data/ib-sa-table.truth.json")).unwrap();
    let transfer = &read(&lab("ib-sa-table"), &[]).events("rmpp")[0];
    let file = file_of(&hex::decode(transfer["data"].as_str().unwrap()).unwrap());
    let digest = tool("sha256sum", &[file.path().to_str().unwrap()]);
    assert_eq!(truth["sha256"], digest[..64]);
}

/// The expected values are tshark's.
mod public {
    use serde_json::{Value, json};

    use crate::support::{self, public_folder, watcher::Output};

    fn read(name: &str) -> Output {
        support::read(&public_folder().join(format!("{name}.pcap")), &[])
    }

    /// The values at `pointers` of each event of a type.
    fn rows(name: &str, kind: &str, pointers: &[&str]) -> Value {
        let row =
            |event: Value| pointers.iter().map(|pointer| event.pointer(pointer).unwrap().clone()).collect();
        read(name).events(kind).into_iter().map(row).collect::<Vec<Value>>().into()
    }

    const CM: [&str; 6] =
        ["/state", "/client/qp", "/server/qp", "/service_port", "/path_mtu", "/server_read_depth"];

    #[test]
    #[ignore = "needs the public captures"]
    fn mellanox_connections_are_followed_from_start_to_end() {
        assert_eq!(
            rows("rocev2-mlx-cm-read", "connection", &CM),
            json!([["established", 0x139, 0x169, 12345, 1024, 3], ["closed", 0x139, 0x169, 12345, 1024, 3]])
        );
        assert_eq!(
            rows("rocev2-mlx-nvmeof-discover", "connection", &CM),
            json!([["established", 0xdc, 0x8d, 4420, 1024, 16], ["closed", 0xdc, 0x8d, 4420, 1024, 16]])
        );
    }

    #[test]
    #[ignore = "needs the public captures"]
    fn native_infiniband_has_three_connections_and_timed_queries() {
        let expected = json!([
            ["established", 0x87_0408, 0xfc_0407, null, 2048, 0],
            ["established", 0x6c_004a, 0x89_0407, null, 2048, 0],
            ["established", 0x89_0408, 0x6c_004b, null, 2048, 0],
        ]);
        assert_eq!(rows("ib-erf-wiki", "connection", &CM), expected);

        let summary = read("ib-erf-wiki").summary();
        let row = |kind: &Value| {
            json!([kind["class"], kind["datagrams"], kind["latency_ns"]["samples"], kind["errors"]])
        };
        let kinds: Value = summary["mads"].as_array().unwrap().iter().map(row).collect();
        assert_eq!(kinds, json!([[0x03, 2, 1, {}], [0x07, 9, null, {}], [0x81, 6, 3, {}]]));
    }

    #[test]
    #[ignore = "needs the public captures"]
    fn mpa_handshakes_have_their_terms() {
        for (name, crc, markers) in [
            ("c00-m00", false, false),
            ("c00-m11", false, true),
            ("c11-m00", true, false),
            ("c11-m11", true, true),
        ] {
            assert_eq!(
                rows(&format!("iwarp-connect-{name}"), "connection", &["/state", "/mpa/crc", "/mpa/markers"]),
                json!([["established", crc, markers], ["closed", crc, markers]])
            );
        }
        assert_eq!(
            rows(
                "iwarp-connect-c00-m00-reject",
                "reject",
                &["/service_port", "/private_data", "/latency_ns"]
            ),
            json!([[4210, hex::encode("passive"), 54_000]])
        );
    }
}
