//! The fuzzers' checks, on what they start from and on all that they have ever found.

use std::{collections::BTreeSet, fs, path::Path};

/// Returns how many inputs there were.
fn check_each(folder: &str, target: fn(&[u8])) -> usize {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).into_iter().flatten();
    files.map(|file| fs::read(file.unwrap().path()).unwrap()).inspect(|input| target(input)).count()
}

#[test]
fn captures() {
    assert!(
        check_each("tests/data", super::capture) + check_each("../fuzz/inputs/capture", super::capture) > 0
    );
}

#[test]
fn datagrams() {
    assert!(check_each("../fuzz/inputs/mads", super::mads) > 0);
}

#[test]
fn streams() {
    assert!(check_each("../fuzz/inputs/stream", super::stream) > 0);
}

#[test]
fn commands() {
    assert!(check_each("../fuzz/inputs/storage", super::storage) > 0);
}

#[test]
fn samples() {
    assert!(check_each("../fuzz/inputs/sflow", super::sflow) > 0);
}

/// Every word of the first datagrams in turn is a length, a count or a rate that cannot be.
#[test]
fn samples_with_absurd_lengths() {
    let input = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/inputs/sflow/faults")).unwrap();
    for (at, word) in (3..700).step_by(4).flat_map(|at| [u32::MAX, 1 << 24, 0].map(|word| (at, word))) {
        let mut changed = input.clone();
        changed[at..at + 4].copy_from_slice(&word.to_be_bytes());
        super::sflow(&changed);
    }
}

/// Every word of a header in turn is a length or a count that the message cannot hold.
#[test]
fn commands_with_absurd_lengths() {
    for name in ["nvme-wrong-nqn", "nfs4-errors", "iser-slow-backend"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/inputs/storage");
        let input = fs::read(folder.join(name)).unwrap();
        for (word, value) in (0..48).flat_map(|word| [0xff, 0x7f].map(|value| (word, value))) {
            let (mut changed, mut at) = (input.clone(), 0);
            while let Some(&length) = input.get(at + 1) {
                let piece = &mut changed[at + 4..at + 2 + usize::from(length)];
                // The first messages stay whole, so that the flows are recognised.
                piece
                    .iter_mut()
                    .skip(4 * word)
                    .take(if at < 400 { 0 } else { 4 })
                    .for_each(|byte| *byte = value);
                at += 2 + usize::from(length);
            }
            super::storage(&changed);
        }
    }
}

#[test]
fn logs() {
    assert!(check_each("../fuzz/inputs/log", super::log) > 0);
}

/// Each numeric key in turn has the greatest value, wherever it occurs.
#[test]
fn logs_with_absurd_numbers() {
    check_each("../fuzz/inputs/log", |input| {
        let fields = || input.split_inclusive(|byte| b",{".contains(byte));
        let key_length = |field: &[u8]| {
            field
                .windows(3)
                .position(|text| text.starts_with(b"\":") && text[2].is_ascii_digit())
                .map(|at| at + 2)
        };
        let keys: BTreeSet<_> = fields().filter_map(|field| Some(&field[..key_length(field)?])).collect();
        for key in keys {
            let changed = |field: &[u8]| match field.strip_prefix(key) {
                Some(value) if key_length(field).is_some() => [key, &[u8::MAX], value].concat(),
                _ => field.to_vec(),
            };
            super::log(&fields().flat_map(changed).collect::<Vec<_>>());
        }
    });
}
