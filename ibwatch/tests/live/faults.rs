//! The interface or ibwatch itself is disturbed, and the watch goes on.

use crate::{
    hooks::{assert_saw_traffic, traffic},
    support::{
        tape::connection,
        watcher::Signal,
        wire::{FAR, NEAR, Wire},
    },
};

#[test]
#[ignore = "needs root"]
fn the_interface_goes_down_changes_its_mtu_is_deleted_and_comes_back() {
    let (wire, mut connection) = (Wire::new(), connection(17, 18));
    let mut watcher = wire.watch(&[]);
    for disturbance in ["true", "ip link set near down; ip link set near up", "ip link set near mtu 5000"] {
        wire.sh(disturbance);
        wire.wait_until_up([NEAR, FAR]);
        wire.play(&traffic(&mut connection));
    }
    wire.sh("ip link delete near");
    watcher.wait_for_remark("has gone");
    wire.add_pair(NEAR, FAR);
    watcher.wait_for_remark(") again");
    wire.play(&traffic(&mut connection));
    assert_saw_traffic(&watcher.stop().summary(), 4);
    assert_eq!(wire.leftovers(), [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn an_interface_that_is_recreated_under_its_index_is_watched_again() {
    let wire = Wire::new();
    let mut watcher = wire.watch(&[]);
    // Stopped, it cannot see the moment in which there is none.
    watcher.signal(Signal::STOP);
    wire.sh("index=$(cat /sys/class/net/near/ifindex); ip link delete near
        ip link add near index $index address 02:00:c0:00:02:01 mtu 9000 up type veth peer name far index 99 mtu 9000
        ip link set far up");
    wire.wait_until_up([NEAR, FAR]);
    watcher.signal(Signal::CONT);
    watcher.wait_for_remark(") again");
    wire.play(&traffic(&mut connection(17, 18)));
    assert_saw_traffic(&watcher.stop().summary(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_restart_cleans_up_after_sigkill() {
    let (wire, mut connection) = (Wire::new(), connection(17, 18));
    let killed = wire.watch(&["--mirror", "--hook", "tc"]);
    killed.signal(Signal::KILL);
    killed.wait();

    let listener = wire.listener(NEAR);
    wire.play(&traffic(&mut connection));
    assert_eq!(listener.received().len(), 60, "traffic flows past whatever is left");
    assert_saw_traffic(&wire.replay(&traffic(&mut connection), &[]).summary(), 1);
    assert_eq!(wire.leftovers(), [""; 0]);
}
