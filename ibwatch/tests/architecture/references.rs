//! Resolves the paths that a module writes to the modules that they lead to.

use crate::modules::{Crate, Path};

/// No honest chain of re-exports is as long, and globs may go round.
const DEEPEST: usize = 12;

pub struct Reference {
    pub from: Path,
    pub written: String,
    /// The last module that the path spells out.
    pub named: Path,
    /// Where the item is defined, behind any re-exports.
    pub defined: Path,
}

struct Target {
    named: Path,
    defined: Path,
    /// The path ends at a module, and not at one of its items.
    is_module: bool,
}

/// Every path that stays within the crate.
pub fn all(source: &Crate) -> Vec<Reference> {
    let mut references = Vec::new();
    for (from, module) in &source.modules {
        for path in &module.paths {
            if let Some(Target { named, defined, .. }) = resolve(source, from, path, 0) {
                references.push(Reference { from: from.clone(), written: path.join("::"), named, defined });
            }
        }
    }
    references
}

fn resolve(source: &Crate, from: &[String], path: &[String], depth: usize) -> Option<Target> {
    let mut at = from.to_vec();
    for (index, segment) in path.iter().enumerate() {
        match segment.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" => {}
            name => match look_up(source, &at, name, depth) {
                Some(target) if target.is_module => at = target.defined,
                Some(target) => return Some(Target { named: at, ..target }),
                None if index == 0 => return None,
                // A macro has made the item, or it comes from another crate.
                None => return Some(Target { named: at.clone(), defined: at, is_module: false }),
            },
        }
    }
    Some(Target { named: at.clone(), defined: at, is_module: true })
}

fn look_up(source: &Crate, at: &[String], name: &str, depth: usize) -> Option<Target> {
    let module = source.modules.get(at).filter(|_| depth < DEEPEST)?;
    let child = [at, &[name.to_owned()]].concat();
    if source.modules.contains_key(&child) {
        Some(Target { named: child.clone(), defined: child, is_module: true })
    } else if module.items.contains(name) {
        Some(Target { named: at.to_vec(), defined: at.to_vec(), is_module: false })
    } else if let Some(path) = module.imports.get(name) {
        resolve(source, at, path, depth + 1)
    } else {
        let globs = module.globs.iter().filter(|glob| glob[0] != name);
        let mut modules = globs.filter_map(|glob| resolve(source, at, glob, depth + 1));
        modules.find_map(|glob| look_up(source, &glob.defined, name, depth + 1).filter(|_| glob.is_module))
    }
}
