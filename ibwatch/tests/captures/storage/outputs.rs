//! Storage in text, metrics, `decode` and recordings.

use serde_json::Value;

use crate::support::{
    fault,
    instance::{Instance, eventually},
    logs::{Logs, verdicts},
    read, run,
    storage::row,
    tape::{SECOND, Tape},
    watcher::Metrics,
};

fn printed(args: &[&str], tape: &Tape) -> String {
    run(&[args, &[tape.file().path().to_str().unwrap()]].concat()).1.stdout.join("\n")
}

fn text(tape: &Tape) -> String {
    printed(&["--output", "text", "--read"], tape)
}

fn cut(name: &str, snap_length: usize) -> Tape {
    let mut tape = Tape::load(&fault(name));
    tape.frames.iter_mut().for_each(|frame| frame.bytes.truncate(snap_length));
    tape
}

#[test]
fn text_has_the_table_and_a_line_for_each_reset_but_none_for_each_queue() {
    let text = text(&Tape::load(&fault("nvme-loss")));
    let lines = |label| text.lines().filter(|line| line.split("  ").nth(1) == Some(label)).count();
    // The admin queue, when it is first connected and when it is shut down.
    assert_eq!((lines("reset"), lines("connection")), (4, 2), "{text}");
    let row = text.lines().find(|line| line.contains("nvme read")).unwrap();
    assert_eq!(row.split_whitespace().nth(4), Some("136"), "{row}");
    assert!(text.contains("(NVMe-oF nqn.2026-12.lab:disk): 3 queues, 4 resets"), "{text}");
}

#[test]
fn explain_says_how_long_io_stood_still() {
    let logs = Logs::of_capture(&fault("nvme-link-down"), ["192.0.2.1".to_owned()]);
    let text = logs.explain(&[]).stdout.join("\n");
    assert!(text.contains("IO stood still for 20.0 s"), "{text}");
}

#[test]
fn a_short_snap_length_is_said_and_raises_nothing() {
    for (name, snap_length) in [
        ("nvme-healthy", 64),
        ("nvme-healthy", 80),
        ("nfs4-healthy", 80),
        ("nfs4-healthy", 96),
        ("nfs4-healthy", 128),
    ] {
        let tape = cut(name, snap_length);
        assert!(text(&tape).contains("commands cannot be followed in full"), "{name} at {snap_length}");
        assert_eq!(verdicts(&tape.summary()), [] as [&str; 0], "{name} at {snap_length}");
    }
    assert!(text(&cut("iser-slow-backend", 96)).contains("iSER commands cannot be followed"));
    // All that NVMe needs is in 96 bytes.
    let whole = read(&fault("nvme-healthy"), &[]).summary();
    assert_eq!(row(&cut("nvme-healthy", 96).summary(), "read"), row(&whole, "read"));
}

#[test]
fn decode_prints_the_commands() {
    for (name, texts) in [
        ("nvme-error-status", ["read of 4096 bytes at block 131072 of namespace 1", "internal error (0x6)"]),
        ("nvme-wrong-nqn", ["NVMe-oF connect", "subsystem nqn.2026-12.lab:typo"]),
        ("nfs4-errors", ["NFS write of 65536 bytes", "NFSERR_NOSPC (28)"]),
        ("iser-slow-backend", ["iSER inquiry of LUN 0", "illegal request (sense 5/24/00)"]),
    ] {
        let decoded = printed(&["decode"], &Tape::load(&fault(name)));
        assert!(texts.iter().all(|text| decoded.contains(text)), "{name} lacks one of {texts:?}");
    }
}

#[test]
fn a_recording_has_the_commands_but_no_name_of_a_file_and_no_data() {
    for (name, secret) in [("nfs4-errors", &b"open id:"[..]), ("nvme-error-status", &[0; 128])] {
        let holds = |bytes: &[u8]| bytes.windows(secret.len()).any(|window| window == secret);
        assert!(
            Tape::load(&fault(name)).frames.iter().any(|frame| frame.length > 340 && holds(&frame.bytes))
        );
        let folder = tempfile::tempdir().unwrap();
        let errors =
            read(&fault(name), &["--record", folder.path().to_str().unwrap()]).events("command_error");
        let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        let again = read(&file, &[]);
        let asked = |error: &Value| ["op", "block", "length", "status"].map(|key| error[key].clone());
        assert_eq!(asked(&again.events("command_error")[0]), asked(&errors[0]), "{name}");
        assert_eq!(again.summary()["duplicate_frames"], 0, "{name}");

        let bytes = std::fs::read(&file).unwrap();
        let blocks = pcap_parser::parse_pcapng(&bytes).unwrap().1;
        for block in &blocks.sections[0].blocks {
            // Only a handshake, of 322 bytes, is kept whole.
            if let pcap_parser::Block::EnhancedPacket(packet) = block
                && packet.origlen != 322
            {
                assert!(packet.caplen < 280 && !holds(packet.data), "{name}: {:x?}", packet.data);
            }
        }
    }
}

#[test]
fn the_metrics_agree_with_the_summary() {
    let mut tape = Tape::load(&fault("nvme-link-down"));
    tape.idle(2 * SECOND);
    let summary = tape.summary();
    let mut instance = Instance::start_on(tape, &[], std::process::Stdio::null());
    instance.feed();
    let (reads, labels) =
        (row(&summary, "read"), [("src", "192.0.2.1"), ("protocol", "nvme"), ("op", "read")]);
    let metrics = eventually("all reads are timed", || {
        let metrics = Metrics::scrape(&instance.address);
        let timed = metrics.sum("ibwatch_command_latency_seconds_count", &labels);
        (timed == reads["latency_ns"]["samples"].as_f64()).then_some(metrics)
    });
    for (name, key) in [("commands", "count"), ("command_bytes", "bytes"), ("command_errors", "errors")] {
        assert_eq!(metrics.sum(&format!("ibwatch_{name}_total"), &labels), reads[key].as_f64(), "{name}");
    }
    let [whole, network, server] = ["latency_seconds_sum", "network_seconds_total", "server_seconds_total"]
        .map(|name| metrics.sum(&format!("ibwatch_command_{name}"), &labels).unwrap());
    assert!((whole - network - server).abs() < 1e-6, "{whole} is not {network} + {server}");
    assert_eq!(metrics.sum("ibwatch_controller_resets_total", &[]), Some(1.0));
}
