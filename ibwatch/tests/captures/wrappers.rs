//! Tags, tunnels and kinds of block around a lab capture, and what is said where no RDMA is found.

use serde_json::json;

use crate::support::{
    answers::assert_has,
    counts, findings, lab,
    pcapng::Pcapng,
    read, sourceless,
    tape::{Tape, file_of, path},
};

fn rewritten(mut rewrite: impl FnMut(&[u8]) -> Vec<u8>) -> Tape {
    let mut tape = Tape::load(&lab("mixed"));
    for frame in &mut tape.frames {
        frame.bytes = rewrite(&frame.bytes);
        frame.length = frame.bytes.len();
    }
    tape
}

fn tagged(frame: &[u8], tag: &[u8]) -> Vec<u8> {
    [&frame[..12], tag, &frame[12..]].concat()
}

#[test]
fn tunnels_give_the_summary_of_the_original() {
    let original = sourceless(&read(&lab("mixed"), &[]));
    // RFC 8926: two words of options, or none; and Ethernet or IPv4 inside.
    let with_options = [2, 0, 0x65, 0x58, 0, 0, 7, 0, 1, 2, 0x80, 1, 9, 9, 9, 9];
    for (name, tape) in [
        ("Geneve", rewritten(|frame| path().udp(6081, &[&with_options, frame].concat()))),
        (
            "IP in Geneve",
            rewritten(|frame| path().udp(6081, &[&[0, 0, 8, 0, 0, 0, 7, 0], &frame[14..]].concat())),
        ),
        ("IP in IP", rewritten(|frame| path().ip(4, &frame[14..]))),
    ] {
        assert!(sourceless(&tape.read(&[])) == original, "{name}");
    }
}

#[test]
fn a_time_stamp_header_is_no_part_of_the_frame() {
    let original = sourceless(&read(&lab("mixed"), &[]));
    for header in [
        &[0xd2, 0x8b, 0, 1, 0x00, 0x10, 1, 2, 3, 4, 5, 6, 7, 8][..],
        &[0xd2, 0x8b, 0, 1, 0x01, 0x20, 1, 2, 3, 4, 5, 6],
    ] {
        assert!(sourceless(&rewritten(|frame| tagged(frame, header)).read(&[])) == original, "{header:?}");
        let behind_a_tag = [&[0x81, 0, 0, 5], header].concat();
        let summary = rewritten(|frame| tagged(frame, &behind_a_tag)).summary();
        assert_eq!(summary["operations"], original["operations"]);
    }
}

#[test]
fn the_old_outer_tag_counts_as_the_new_one_does() {
    let [old, new] = [[0x91, 0x00], [0x88, 0xa8]]
        .map(|[high, low]| rewritten(|frame| tagged(frame, &[high, low, 0, 9, 0x81, 0, 0, 5])).summary());
    assert_eq!((counts(&old), &old["rdma_frames"]), (counts(&new), &280.into()));
}

#[test]
fn large_blocks_are_skipped_and_obsolete_ones_are_read() {
    let (tape, mut file) = (Tape::load(&lab("mixed")), Pcapng::new(1));
    for (index, frame) in tape.frames.iter().enumerate() {
        if index % 100 == 0 {
            // Decryption secrets.
            file.block(10, &vec![b'x'; 3 << 20]);
        }
        file.obsolete(frame);
    }
    let output = read(file_of(&file.0).path(), &[]);
    assert!(
        output.stderr.is_empty() && sourceless(&output) == sourceless(&read(&lab("mixed"), &[])),
        "{:?}",
        output.stderr
    );
}

#[test]
fn simple_packet_blocks_give_counts_and_no_latency() {
    let mut file = Pcapng::new(1);
    Tape::load(&lab("mixed")).frames.iter().for_each(|frame| file.simple(frame));
    let summary = read(file_of(&file.0).path(), &[]).summary();
    for operation in ["send", "write", "read", "fetch_add"] {
        assert_has(&summary["operations"][operation], &json!({ "count": 20, "latency_ns": null }), operation);
    }
    assert_eq!(findings(&summary), ["clock_jump:note"]);
    assert!(summary["findings"][0]["message"].as_str().unwrap().contains("no time for 280 frames"));
}

#[test]
fn what_is_there_instead_is_named_and_the_nic_blamed_only_if_that_fits() {
    for (tape, said, blames_the_nic) in [
        (rewritten(|frame| tagged(frame, &[0x88, 0x47])), "EtherType 0x8847, MPLS (100 %)", false),
        (rewritten(|frame| path().udp(4790, frame)), "UDP to port 4790", false),
        (rewritten(|frame| path().ip(50, frame)), "IP protocol 50", false),
        (rewritten(|frame| tagged(&frame[..42], &[8, 6])), "ARP", true),
        (rewritten(|_| path().udp(53, b"query")), "UDP to port 53", true),
    ] {
        let warning = tape.read(&[]).stderr.concat();
        assert!(warning.contains(said) && warning.contains("NIC") == blames_the_nic, "{warning}");
    }
}
