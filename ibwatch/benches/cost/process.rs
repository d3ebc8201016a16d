//! What `/proc` says of a running process.

use std::fs;

fn files(pid: u32, folder: &str, file: &str) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().flatten();
    entries
        .filter_map(|entry| {
            fs::read_to_string(if file.is_empty() { entry.path() } else { entry.path().join(file) }).ok()
        })
        .collect()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Nanoseconds on a CPU, of all its threads.
pub fn cpu_time(pid: u32) -> f64 {
    files(pid, "task", "schedstat").iter().filter_map(|stat| field(stat, "")).sum::<u64>() as f64
}

pub fn descriptors(pid: u32) -> usize {
    files(pid, "fdinfo", "").len()
}

/// MiB of its own heap and stacks, and of its BPF maps.
pub fn memory(pid: u32) -> (f64, f64) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let maps: std::collections::BTreeMap<_, _> = files(pid, "fdinfo", "")
        .iter()
        .filter_map(|info| Some((field(info, "map_id:")?, field(info, "memlock:")?)))
        .collect();
    (
        field(&status, "RssAnon:").unwrap() as f64 / 1024.0,
        maps.values().sum::<u64>() as f64 / f64::from(1 << 20),
    )
}

/// The most MiB that it has had resident.
pub fn peak_memory(pid: u32) -> f64 {
    field(&fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), "VmHWM:").unwrap() as f64 / 1024.0
}

/// The IDs of the programs that it holds.
pub fn programs(pid: u32) -> Vec<u32> {
    files(pid, "fdinfo", "").iter().filter_map(|info| field(info, "prog_id:")).map(|id| id as u32).collect()
}
