//! Which module of `ibwatch` may use which.

use std::collections::BTreeSet;

use crate::{modules::Crate, references};

const HELPERS: &str = "units printable kernel privileges diagnostics stop secrets text_file";
const TRANSPORTS: &str = "measure/roce measure/iwarp measure/management measure/host measure/switches";
const ABOVE_TRANSPORTS: &str = "units printable model measure/flows measure/waits";
/// The crate's root.
const ROOT: &str = "lib";
const EVERYTHING: &str = "*";

/// Modules, and what each of them may use besides itself. `measure` stands for its files that have no row.
const TABLE: &[(&str, &[&str])] = &[
    (HELPERS, &[HELPERS]),
    ("model", &["units printable"]),
    ("measure/flows", &["model"]),
    ("measure/waits", &["model measure/flows"]),
    (TRANSPORTS, &[ABOVE_TRANSPORTS]),
    ("measure/storage", &[ABOVE_TRANSPORTS, TRANSPORTS]),
    ("measure/totals", &[ABOVE_TRANSPORTS, TRANSPORTS, "measure/storage"]),
    ("measure/faults", &[ABOVE_TRANSPORTS, TRANSPORTS, "measure/storage measure/totals"]),
    ("measure", &[ABOVE_TRANSPORTS, TRANSPORTS, "measure/storage measure/totals measure/faults"]),
    ("diagnose", &["model"]),
    ("source view", &[HELPERS, "model"]),
    ("services", &[HELPERS, "model view"]),
    ("session commands cli fuzzing benchmarks", &[EVERYTHING]),
    (ROOT, &[EVERYTHING]),
];

fn row(layer: &str) -> Option<&'static [&'static str]> {
    TABLE.iter().find(|(layers, _)| layers.split(' ').any(|name| name == layer)).map(|&(_, allowed)| allowed)
}

/// The name under which the table has, or should have, a module.
fn layer(source: &Crate, module: &[String]) -> String {
    match module {
        [] => ROOT.to_owned(),
        [top, part, ..] if top == "measure" => {
            let name = format!("{top}/{part}");
            if row(&name).is_some() || source.modules[&module[..2]].is_folder { name } else { top.clone() }
        }
        [top, ..] => top.clone(),
    }
}

pub fn faults(source: &Crate) -> Vec<String> {
    let layers = source.modules.keys().map(|module| layer(source, module));
    let unlisted = layers.filter(|layer| row(layer).is_none());
    let mut faults: BTreeSet<_> = unlisted.map(|layer| format!("{layer} is not in the table")).collect();
    for reference in references::all(source) {
        let importer = layer(source, &reference.from);
        let Some(allowed) = row(&importer) else { continue };
        let may_use = |used: &str| {
            used == importer
                || allowed
                    .iter()
                    .flat_map(|names| names.split(' '))
                    .any(|name| name == used || name == EVERYTHING)
        };
        // A path may pass through the importer's own parents, for what they re-export.
        let named = Some(&reference.named).filter(|named| !reference.from.starts_with(named));
        let mut used = named.into_iter().chain([&reference.defined]).map(|module| layer(source, module));
        if let Some(used) = used.find(|used| !may_use(used)) {
            faults.insert(format!("{} uses {used}: {}", reference.from.join("/"), reference.written));
        }
    }
    faults.into_iter().collect()
}
