//! What a process may lock, and where it may run. Anyone may read these files.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use crate::{
    model::host::{LockedMemoryLimit, Owner},
    source::sysfs::read,
};

const CAP_IPC_LOCK: u32 = 14;

/// The rest of the first line that starts with `name`.
pub fn field(file: &Path, name: &str) -> Option<String> {
    let mut lines = BufReader::new(File::open(file).ok()?).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| {
        let rest = str::from_utf8(line.strip_prefix(name.as_bytes())?).ok()?;
        Some(rest.trim_start_matches([':', ' ', '\t']).to_owned())
    })
}

fn number(file: &Path, name: &str) -> Option<u64> {
    field(file, name)?.split(' ').next()?.parse().ok()
}

/// None if it has none, or may pass it.
fn limit(process: &Path) -> Option<u64> {
    let capabilities = u64::from_str_radix(&field(&process.join("status"), "CapEff")?, 16).ok()?;
    number(&process.join("limits"), "Max locked memory").filter(|_| capabilities >> CAP_IPC_LOCK & 1 == 0)
}

pub fn own_limit(proc: &Path) -> Option<LockedMemoryLimit> {
    Some(LockedMemoryLimit { limit_bytes: limit(&proc.join("self"))?, owner: None })
}

/// If it has pinned three quarters of that.
pub fn nearly_reached_limit(proc: &Path, owner: &Owner) -> Option<LockedMemoryLimit> {
    let process = proc.join(owner.pid?.to_string());
    let (limit_bytes, pinned) =
        (limit(&process)?, number(&process.join("status"), "VmPin")?.saturating_mul(1024));
    (pinned >= limit_bytes / 4 * 3).then(|| LockedMemoryLimit { limit_bytes, owner: Some(owner.clone()) })
}

pub fn is_distant(proc: &Path, owner: &Owner, card: &Path) -> bool {
    // Words of 32 bits with commas between them, the lowest last.
    let words = |mask: String| {
        mask.rsplit(',').map(|word| u32::from_str_radix(word, 16).ok()).collect::<Option<Vec<_>>>()
    };
    let allowed =
        owner.pid.and_then(|pid| field(&proc.join(format!("{pid}/status")), "Cpus_allowed")).and_then(words);
    let local =
        read(card.join("local_cpus")).and_then(words).filter(|local| local.iter().any(|&word| word != 0));
    allowed
        .zip(local)
        .is_some_and(|(allowed, local)| allowed.iter().zip(local).all(|(one, other)| one & other == 0))
}
