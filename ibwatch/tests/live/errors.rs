//! What cannot be watched gets a short message with the cause and the remedy, and leaves nothing attached.

use crate::support::{watcher::Watcher, wire::Wire};

fn assert_refused(wire: &Wire, prefix: &[&str], args: &[&str], words: &[&str]) {
    let before = wire.leftovers();
    let (status, output) =
        Watcher::spawn(&[&wire.prefix(), prefix].concat(), &[&["--iface", "near"], args].concat()).wait();
    let message = output.stderr.join("\n");
    assert_eq!((status.code(), output.stdout.len(), output.stderr.len()), (Some(1), 0, 1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
    assert_eq!(wire.leftovers(), before);
}

#[test]
#[ignore = "needs root"]
fn no_privileges() {
    for dropped in
        ["--bounding-set=-all", "--bounding-set=-net_admin,-sys_admin", "--bounding-set=-perfmon,-sys_admin"]
    {
        assert_refused(&Wire::new(), &["setpriv", dropped], &[], &["sudo", "CAP_BPF"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_version_number_alone_is_no_reason_to_refuse() {
    let wire = Wire::new();
    let watcher = Watcher::start_behind(
        &[&wire.prefix()[..], &["setarch", "--uname-2.6"]].concat(),
        &["--iface", "near"],
    );
    assert_eq!(watcher.stop().summary()["sources"][0]["vantage"], "interface");
}

#[test]
#[ignore = "needs root"]
fn a_second_interface_that_cannot_be_attached() {
    assert_refused(
        &Wire::new(),
        &[],
        &["--iface", "lo", "--hook", "xdp"],
        &["lo", "no native XDP", "--hook auto"],
    );
}

#[test]
#[ignore = "needs root"]
fn xdp_where_another_program_has_it() {
    let wire = Wire::new();
    let _other = wire.watch(&[]);
    assert_refused(&wire, &[], &["--hook", "xdp"], &["another XDP program", "--hook tc"]);
}

#[test]
#[ignore = "needs root"]
fn a_mirror_on_a_port_of_a_bridge() {
    let wire = Wire::new();
    wire.sh("ip link add bridge0 type bridge; ip link set near master bridge0");
    assert_refused(&wire, &[], &["--mirror"], &["bridge", "leave out --mirror"]);
}
