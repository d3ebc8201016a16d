//! Siblings that import each other in a circle. A folder imports whatever its files do.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    modules::{Crate, Path},
    references,
};

/// From one sibling to another, with one of the paths that does it.
type Imports = BTreeMap<(Path, Path), String>;

fn file_of<'a>(source: &Crate, mut module: &'a [String]) -> &'a [String] {
    while source.modules[module].is_inline {
        module = &module[..module.len() - 1];
    }
    module
}

fn imports(source: &Crate) -> Imports {
    let mut imports = Imports::new();
    for reference in references::all(source) {
        for target in [&reference.named, &reference.defined] {
            let (from, to) = (file_of(source, &reference.from), file_of(source, target));
            // Where the two never part, one is a parent of the other.
            if let Some(fork) = from.iter().zip(to).position(|(one, other)| one != other) {
                let example = format!("{} in {}", reference.written, from.join("/"));
                imports.entry((from[..=fork].to_vec(), to[..=fork].to_vec())).or_insert(example);
            }
        }
    }
    imports
}

fn leads(imports: &Imports, start: &Path, goal: &Path) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::from([start]), vec![start]);
    while let Some(at) = waiting.pop() {
        waiting.extend(imports.keys().filter(|(from, to)| from == at && seen.insert(to)).map(|(_, to)| to));
    }
    seen.contains(goal)
}

/// Each import that is part of a circle.
pub fn faults(source: &Crate) -> Vec<String> {
    let imports = imports(source);
    let circular = imports.iter().filter(|((from, to), _)| leads(&imports, to, from));
    circular
        .map(|((from, to), example)| format!("{} -> {} ({example})", from.join("/"), to.join("/")))
        .collect()
}
