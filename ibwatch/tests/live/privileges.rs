//! Watching without root, and what is left of the capabilities afterwards.

use std::fs;

use rustix::thread::CapabilitySet;

use crate::{
    hooks::{assert_saw_traffic, traffic},
    support::{
        tape::connection,
        watcher::Watcher,
        wire::{FAR, NEAR, Wire},
    },
};

const DOCUMENTED: [&str; 3] = ["+bpf", "+perfmon", "+net_admin"];

/// Starts it as `nobody`, with `capabilities` and no others.
fn unprivileged(wire: &Wire, capabilities: &[&str], args: &[&str]) -> Watcher {
    // The binary may lie in a folder that only its owner can enter, so it is run through a descriptor.
    let capabilities = capabilities.join(",");
    let script = format!(
        r#"exec setpriv --reuid 65534 --regid 65534 --clear-groups --bounding-set=-all,{capabilities} \
            --inh-caps=-all,{capabilities} --ambient-caps=-all,{capabilities} /proc/self/fd/9 "$@" 9<"$0""#
    );
    let prefix = [&wire.prefix()[..], &["sh", "-c", &script]].concat();
    Watcher::spawn(&prefix, &[&["--iface", NEAR, "--output", "json"], args].concat())
}

/// All that any of its threads has, once it is at work.
fn held(watcher: &mut Watcher) -> CapabilitySet {
    watcher.wait_for("interval");
    let mut held = CapabilitySet::empty();
    for thread in fs::read_dir(format!("/proc/{}/task", watcher.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert!(status.contains("NoNewPrivs:\t1"), "{status}");
        for (name, value) in status.lines().filter_map(|line| line.split_once(":\t")) {
            if ["CapInh", "CapPrm", "CapEff", "CapAmb"].contains(&name) {
                held |= CapabilitySet::from_bits_retain(u64::from_str_radix(value, 16).unwrap());
            }
        }
    }
    held
}

/// As `docs/deployment.md` has it, for Linux 5.19 and later.
fn kept_on_this_kernel() -> CapabilitySet {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').take(2).map(|number| number.parse().unwrap()).collect();
    if version[..] < [6, 6][..] { CapabilitySet::NET_ADMIN } else { CapabilitySet::empty() }
}

#[test]
#[ignore = "needs root"]
fn three_capabilities_are_enough_and_are_given_up() {
    let wire = Wire::new();
    for hook in ["auto", "tc"] {
        let mut watcher = unprivileged(&wire, &DOCUMENTED, &["--hook", hook]);
        assert_eq!(held(&mut watcher), kept_on_this_kernel());
        wire.play(&traffic(&mut connection(17, 18)));
        assert_saw_traffic(&watcher.stop().summary(), 1);
        assert_eq!(wire.leftovers(), [""; 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn each_of_them_is_needed() {
    let wire = Wire::new();
    for missing in DOCUMENTED {
        let others: Vec<_> = DOCUMENTED.into_iter().filter(|&capability| capability != missing).collect();
        let (status, output) = unprivileged(&wire, &others, &["--duration", "1s"]).wait();
        let named = format!("CAP_{}", missing[1..].to_uppercase());
        assert!(
            status.code() == Some(1) && output.stderr.concat().contains(&named),
            "without {named}: {:?}",
            output.stderr
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_mirror_keeps_what_it_needs_to_attach_again() {
    let wire = Wire::new();
    let mut watcher = unprivileged(&wire, &[&DOCUMENTED[..], &["+net_raw"]].concat(), &["--mirror"]);
    assert_eq!(held(&mut watcher), kept_on_this_kernel() | CapabilitySet::NET_RAW);
    wire.sh("ip link delete near");
    wire.add_pair(NEAR, FAR);
    watcher.wait_for_remark("TC out) again");
    assert!(wire.leftovers().concat().contains("promiscuity 1"));
    wire.play(&traffic(&mut connection(17, 18)));
    assert_saw_traffic(&watcher.stop().summary(), 1);
}

#[test]
#[ignore = "needs root"]
fn root_gives_its_own_up_in_every_thread() {
    let wire = Wire::new();
    assert_eq!(held(&mut wire.watch(&[])), kept_on_this_kernel());
    let mut demo = Watcher::spawn(&[], &["demo", "--output", "json", "--duration", "3m"]);
    assert_eq!(held(&mut demo), kept_on_this_kernel());

    // Opened for writing too, the pipe neither blocks nor ends.
    let folder = tempfile::tempdir().unwrap();
    let script = format!(r#"mkfifo {0}/pipe; exec "$0" "$@" <>{0}/pipe"#, folder.path().display());
    let mut reader = Watcher::spawn(&["sh", "-c", &script], &["--read", "-", "--output", "json"]);
    assert_eq!(held(&mut reader), CapabilitySet::empty());
}
