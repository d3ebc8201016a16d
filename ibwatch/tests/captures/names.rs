//! `--names`: where names show, and the ways in which people save the file.

use tempfile::NamedTempFile;

use crate::support::{lab, read, run};

const HOSTS: &str =
    "# the lab\n127.0.0.1\tlocalhost\n\n  192.0.2.1 gpu01.example.org  first # rack 1\n192.0.2.2\tgpu02\n";

fn saved(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn text(names: &NamedTempFile, args: &[&str]) -> (i32, String, String) {
    let capture = lab("peer-went-silent");
    let common = ["--read", capture.to_str().unwrap(), "--names", names.path().to_str().unwrap()];
    let (status, output) = run(&[&common, args].concat());
    (status, output.stdout.join("\n"), output.stderr.join("\n"))
}

#[test]
fn names_are_in_tables_messages_and_json() {
    let names = saved(HOSTS);
    let (_, text, warnings) = text(&names, &[]);
    assert!(
        text.contains("\n  gpu01.example.org  gpu02 ") && text.contains("the logs on gpu02 first"),
        "{text}"
    );
    assert!(text.contains("gpu02 (192.0.2.2) qp ") && warnings.is_empty(), "{text}{warnings}");

    let summary = read(&lab("peer-went-silent"), &["--names", names.path().to_str().unwrap()]).summary();
    for ends in [&summary["peers"][0]["ends"], &summary["findings"][0]["ends"]] {
        assert_eq!([&ends[1]["address"], &ends[1]["name"]], ["192.0.2.2", "gpu02"]);
    }
}

#[test]
fn the_file_is_read_as_people_save_it() {
    let marked = format!("\u{feff}{}", HOSTS.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let expected = text(&saved(HOSTS), &[]);
    for bytes in [
        marked.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        HOSTS.replace('\n', "\r").into_bytes(),
        [b"# Z\xfcrich\n", HOSTS.trim_end().as_bytes()].concat(),
        b"\"192.0.2.1\",\"gpu01.example.org\"\n192.0.2.2;gpu02\n192.0.2.2 later\n".to_vec(),
    ] {
        assert_eq!(text(&saved(&bytes), &[]), expected, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_peer_may_be_a_name_an_alias_or_the_start_of_a_domain_name() {
    let names = saved(format!("{HOSTS}192.0.2.9 absent"));
    for peer in ["gpu01", "FIRST", "gpu02"] {
        assert_eq!(text(&names, &["--peer", peer]), text(&names, &[]));
    }
    assert!(text(&names, &["--peer", "absent"]).1.contains(" 0 of them RDMA"));
    let (status, _, error) = text(&names, &["--peer", "gpu0"]);
    assert!(status == 2 && error.contains("'gpu0'") && error.contains("--names"), "{error}");
}

#[test]
fn a_bad_line_is_named_and_never_steers_the_terminal() {
    let (status, text, warning) = text(&saved("192.0.2.2 a\x1b[2Jb\n192.0.2 \x1b[2J\n"), &[]);
    assert!(status == 0 && warning.contains("line 2") && !(text + &warning).contains('\x1b'), "{warning}");
}

/// The names of the capture's two hosts, and the warnings.
fn named_by(file: &str) -> (Vec<String>, Vec<String>) {
    let output = read(&lab("peer-went-silent"), &["--names", saved(file).path().to_str().unwrap()]);
    let ends = output.summary()["peers"][0]["ends"].take();
    ([0, 1].map(|end| ends[end]["name"].as_str().unwrap_or("none").to_owned()).into(), output.stderr)
}

#[test]
fn the_name_is_found_in_any_column_with_or_without_a_header() {
    let columns = [
        ["Rack", "rack1", "rack2"],
        ["Host name", "gpu01", "GPU02"],
        ["IP address", "192.0.2.1", "192.0.2.2/24"],
        ["MAC", "b8:ce:f6:00:00:01", "b8:ce:f6:00:00:02"],
        ["Notes", "\"new, on loan\"", "\"has a\nnew fan\""],
        ["Slots", "8", "8"],
    ];
    for (turn, delimiter) in [",", ";", "\t", ",", "|", ";"].into_iter().enumerate() {
        let mut columns = columns;
        columns.rotate_left(turn);
        columns.swap(0, turn / 2);
        let rows = [0, 1, 2].map(|row| columns.map(|column| column[row]).join(delimiter));
        for file in [rows.join("\r\n"), rows[1..].join("\n"), format!("Our nodes\n\n{}", rows.join("\n"))] {
            assert_eq!(named_by(&file), (vec!["gpu01".into(), "GPU02".into()], vec![]), "{file}");
        }
    }
}

#[test]
fn only_names_become_names() {
    for (file, expected) in [
        ("192.0.2.1,\"GPU node 3\"\n192.0.2.2,GPU #4", ["GPU node 3", "GPU #4"]),
        ("192.0.2.1 \"GPU node 3\"\n192.0.2.2 b #2 of 2", ["GPU node 3", "b"]),
        ("192.0.2.1 'GPU node 3'\n192.0.2.2 b # it's the second", ["GPU node 3", "b"]),
        ("gpu03: 192.0.2.1\ngpu04: 192.0.2.2", ["gpu03", "gpu04"]),
        ("192.0.2.1\tGPU node 3\n192.0.2.2\tGPU node 4", ["GPU node 3", "GPU node 4"]),
        ("192.0.2.1 slots=8 a\n192.0.2.2 b8:ce:f6:00:00:02 b", ["a", "b"]),
        ("10.1.0.1 192.0.2.1 a\n10.1.0.2 192.0.2.2 b", ["a", "b"]),
        ("a 192.0.2.1 slots=8\nb:8 192.0.2.2", ["a", "b"]),
        ("[gpus]\na ansible_host=192.0.2.1\nNodeName=b NodeAddr=192.0.2.2 CPUs=96", ["a", "b"]),
        (
            "NAME  STATUS  INTERNAL-IP  OS\na  Ready  192.0.2.1  Rocky 9\nb  Down  192.0.2.2  Debian",
            ["a", "b"],
        ),
        ("#,node,ib0,ib1\n1,17,10.1.0.1,192.0.2.1\n2,18,,192.0.2.2", ["17", "18"]),
        ("name,host\na,192.0.2.1\nb,\"10.1.0.2, 192.0.2.2\"", ["a", "b"]),
        ("ip,gateway,name\n192.0.2.1,192.0.2.2,a", ["a", "none"]),
        ("a,192.0.2.1,192.0.2.2\nb,192.0.2.3,192.0.2.2", ["a", "none"]),
        ("mlx5_0,a,192.0.2.1\nmlx5_1,a,192.0.2.2", ["a", "a"]),
    ] {
        assert_eq!(named_by(file), (expected.map(str::to_owned).into(), vec![]), "{file}");
    }
}

#[test]
fn a_file_without_names_is_refused_with_the_cause() {
    for (file, cause) in [
        ("192.0.2.1 slots=8\n192.0.2.2 slots=8", "line 1, \"192.0.2.1 slots=8\", has no name"),
        ("# job 7\ngpu01 slots=8", "line 2, \"gpu01 slots=8\", has no address"),
        ("ip,mac\n192.0.2.1,b8-ce-f6-00-00-01", "line 2, \"192.0.2.1 b8-ce-f6-00-00-01\", has no name"),
        ("rack,name,ip\nr1,,192.0.2.1", "has no name"),
        ("rack,ip\nr1,192.0.2.1", "has no name"),
        ("ip,mac,state\n192.0.2.1,02:00:00:00:00:01,up", "has no name"),
        ("hosts:\n  gpu01:\n    ansible_host: 192.0.2.1", "holds no names"),
        ("# nothing yet\n", "holds no names"),
        ("PK\x03\x04\x14\0", "save it as CSV"),
        ("gpu01,leaf1,192.0.2.1\ngpu02,leaf2,192.0.2.2", "add a header"),
        ("192.0.2.1,\"a\n192.0.2.2,b\n", "quote that is not closed"),
    ] {
        let (status, _, error) = text(&saved(file), &[]);
        assert!(status == 1 && error.contains(cause), "{file}: {error}");
    }
}
