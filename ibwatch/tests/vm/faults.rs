//! Real faults raise their findings while they last.

use std::time::Duration;

use serde_json::Value;

use crate::{
    applications::{POLLING, unused_port},
    fabric::{CLIENT, Fabric, Host, IPV4_GID_INDEX, SERVER},
    shell::{Program, run, wait_until_prints},
    watcher::{PATIENCE, Watcher},
};

/// Exponent 17.
const ACK_TIMEOUT: Duration = Duration::from_millis(537);
const INTERVAL: Duration = Duration::from_secs(1);

/// Starts `ib_write_bw` on both ends. Dropping them ends it.
fn writes(options: &str) -> [Program; 2] {
    let port = unused_port();
    let line = |host: Host| {
        format!("{POLLING} ib_write_bw -d {} -p {port} -x {IPV4_GID_INDEX} -F -u 17 {options}", host.device)
    };
    let server = Program::start(&line(SERVER));
    wait_until_prints("ss --listening --tcp --numeric", &format!(":{port} "));
    [Program::start(&format!("{} 127.0.0.1", line(CLIENT))), server]
}

/// The next finding from the wire that is an error, or of `kind`.
fn finding(watcher: &mut Watcher, kind: &str) -> Value {
    let finding = watcher.wait_for_match(PATIENCE, |object| {
        let is_from_the_wire = object["ends"].as_array().is_some_and(|ends| ends.len() == 2);
        object["type"] == "finding"
            && is_from_the_wire
            && (object["kind"] == kind || object["severity"] == "error")
    });
    assert_eq!(finding["kind"], kind, "{finding}");
    finding
}

/// The third resend is the evidence, and the sender's own timer tells how much later the finding came.
fn assert_prompt(finding: &Value) {
    let late_resends = finding["evidence"]["resends"].as_u64().unwrap() - 3;
    assert!(ACK_TIMEOUT * late_resends as u32 <= 2 * INTERVAL, "{finding}");
}

#[test]
#[ignore = "needs the VM"]
fn netem_loss_is_packet_loss() {
    let _fabric = Fabric::soft_roce();
    run(&format!("tc qdisc add dev {} root netem loss 1%", CLIENT.interface));
    let mut watcher = CLIENT.watch(&[]);
    let _writes = writes("-s 4000 -t 8 -n 2000");
    let finding = finding(&mut watcher, "packet_loss");
    assert!(finding["evidence"]["retransmitted_frames"].as_u64().unwrap() > 0, "{finding}");
}

#[test]
#[ignore = "needs the VM"]
fn a_peer_that_is_cut_off_went_silent() {
    let _fabric = Fabric::soft_roce();
    let mut watcher = CLIENT.watch(&[]);
    let _writes = writes("-s 200 -t 1 -n 10000000");
    watcher.wait_for_match(PATIENCE, |object| object["operations"]["write"]["latency_ns"].is_object());
    run(&format!("tc qdisc add dev {} root netem loss 100%", SERVER.interface));
    assert_prompt(&finding(&mut watcher, "went_silent"));
}

#[test]
#[ignore = "needs the VM"]
fn an_mtu_black_hole_loses_large_packets() {
    let _fabric = Fabric::soft_roce();
    // Drops IP packets of 1,024 to 2,047 bytes.
    run(&format!("tc qdisc add dev {} clsact", SERVER.interface));
    run(&format!(
        "tc filter add dev {} ingress protocol ip u32 match u16 0x0400 0x0400 at 2 action drop",
        SERVER.interface
    ));
    let mut watcher = CLIENT.watch(&[]);
    let _writes = writes("--all -t 1 -n 5");
    let finding = finding(&mut watcher, "large_packets_lost");
    assert_eq!(
        (&finding["evidence"]["largest_answered_bytes"], &finding["evidence"]["payload_bytes"]),
        (&512.into(), &1024.into())
    );
    assert_prompt(&finding);
}
