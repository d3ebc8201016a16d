//! `--record`.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::{
    answers, findings, lab, read,
    tape::{Tape, connection},
};

fn recordings(folder: &std::path::Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_recording_gives_its_finding_again() {
    for answer in answers::all() {
        let Some(kind) = answer.kind() else { continue };
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("new/folder");
        read(&lab(answer.name), &["--record", folder.to_str().unwrap()]);
        let files = recordings(&folder);
        let file = files.iter().find(|file| file.to_str().unwrap().ends_with(&format!("{kind}.pcapng")));
        let file = file.unwrap_or_else(|| panic!("{}: {files:?}", answer.name));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let again = findings(&read(file, &[]).summary());
        assert!(again.iter().any(|finding| finding.starts_with(kind)), "{}: {again:?}", answer.name);
    }
}

#[test]
fn it_has_the_fault_but_no_payload_however_much_follows() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    tape.send([writer.cnp()]);
    let mut refused = connection(30, 31);
    tape.send(refused.write(0, 8).request)
        .send([refused.acknowledge(ibwatch_common::wire::Psn::new(0), 0x62)]);
    for _ in 0..3000 {
        tape.exchange(writer.write(0, 2048));
    }
    for frame in tape.frames.iter_mut().filter(|frame| frame.length > 1000) {
        let end = frame.length - 4;
        frame.bytes[end - 1024..end].fill(b'S');
    }
    let folder = tempfile::tempdir().unwrap();
    tape.read(&["--record", folder.path().to_str().unwrap()]);
    let files = recordings(folder.path());
    assert_eq!(files.len(), 2);
    for file in files {
        assert!(!std::fs::read(&file).unwrap().windows(4).any(|bytes| bytes == b"SSSS"));
        let kind = file.file_stem().unwrap().to_str().unwrap().rsplit('-').next().unwrap();
        assert!(
            findings(&read(&file, &[]).summary()).iter().any(|finding| finding.starts_with(kind)),
            "{kind}"
        );
    }
}

#[test]
fn a_folder_at_its_limit_is_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::File::create(folder.path().join("old.pcapng")).unwrap().set_len(256 << 20).unwrap();
    let output = read(&lab("rnr-stall"), &["--record", folder.path().to_str().unwrap()]);
    assert!(output.stderr.concat().starts_with("warning: cannot record"), "{:?}", output.stderr);
    assert_eq!(
        (recordings(folder.path()).len(), findings(&output.summary())),
        (1, vec!["rnr_stall:warning".to_owned()])
    );
}
