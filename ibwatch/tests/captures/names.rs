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
    let (status, _, error) = self::text(&saved("gpu01 192.0.2.1\n"), &[]);
    assert!(status == 1 && error.contains("line 1") && error.contains("/etc/hosts"), "{error}");
}
