//! The source keeps to the module order of `docs/architecture.md`, and has no import circles.

mod circles;
mod examples;
mod layers;
mod modules;
mod references;

use std::path::Path;

use modules::Crate;

/// The crate whose root is this file of the workspace.
fn load(root: &str) -> Crate {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root);
    let read = |file: &str| std::fs::read_to_string(root.with_file_name(file)).ok();
    Crate::load(root.file_name().unwrap().to_str().unwrap(), &read)
}

#[test]
fn a_module_uses_only_those_above_it() {
    let faults = layers::faults(&load("ibwatch/src/lib.rs"));
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn no_siblings_import_each_other_in_a_circle() {
    let mut faults = Vec::new();
    for root in [
        "ibwatch/src/lib.rs",
        "ibwatch-common/src/lib.rs",
        "ibwatch-ebpf/src/main.rs",
        "ibwatch-ebpf/src/host/main.rs",
    ] {
        let source = load(root);
        assert!(!references::all(&source).is_empty(), "{root} imports nothing");
        faults.extend(circles::faults(&source).into_iter().map(|fault| format!("{root}: {fault}")));
    }
    assert!(faults.is_empty(), "these imports close a circle:\n{}", faults.join("\n"));
}
