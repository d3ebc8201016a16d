//! What ibwatch costs, each figure beside its yardstick from the same run. Run it as root, through
//! `cargo xtask bench [PART...]`. `docs/performance.md` has the method and the current figures.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

mod explain;
mod fabric;
mod files;
mod follower;
mod live;
mod polling;
mod probe;
mod process;
mod queues;
mod rig;
mod sflow;
mod soak;
mod soft_roce;
#[path = "../../tests/support/mod.rs"]
mod support;
mod veth;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 11] = [
        ("probe", probe::per_frame),
        ("atomics", live::atomics),
        ("memory", live::memory),
        ("veth", veth::cpu),
        ("files", files::read),
        ("sparse", files::read_sparse),
        ("fabric", fabric::read),
        ("explain", explain::logs),
        ("follower", follower::fleets),
        ("sflow", sflow::samples),
        ("queues", queues::sampling),
    ];
    for (_, run) in
        parts.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| part == name))
    {
        run();
    }
    // The first three need the VM.
    let only_by_name: [(&str, fn()); 4] = [
        ("host", polling::memory),
        ("polling", polling::queue_pairs),
        ("soak", soak::run),
        (queues::SAMPLER, queues::sampler),
    ];
    for (_, run) in only_by_name.into_iter().filter(|(name, _)| wanted.iter().any(|part| part == name)) {
        run();
    }
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
