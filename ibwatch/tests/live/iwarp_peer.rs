//! Soft-iWARP has no atomics, so a peer of our own speaks RFC 7306 over the kernel's TCP.
//!
//! It lays out its bytes and does its arithmetic without the code under test.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use crate::support::{
    Random,
    answers::assert_has,
    wire::{Wire, pin_to_cpu},
};

const BATCHES: usize = 40;
const REQUEST_SIZE: usize = 76;
const RESPONSE_SIZE: usize = 36;

/// An untagged FPDU, with a CRC of 0.
fn fpdu(opcode: u8, queue: u32, msn: u32, body: &[u8]) -> Vec<u8> {
    let ddp = [0, queue, msn, 0].map(u32::to_be_bytes);
    [&(18 + body.len() as u16).to_be_bytes()[..], &[0x41, 0x40 | opcode], ddp.as_flattened(), body, &[0; 4]]
        .concat()
}

/// Bit by bit, as the RFC's pseudocode has it.
fn masked_add(value: u64, addend: u64, mask: u64) -> u64 {
    let (mut sum, mut carry) = (0, 0);
    for bit in 0..64 {
        let column = (value >> bit & 1) + (addend >> bit & 1) + carry;
        sum |= (column & 1) << bit;
        carry = column >> 1 & !(mask >> bit) & 1;
    }
    sum
}

/// Serves atomics on four words of memory, and returns its log.
fn respond(mut stream: TcpStream) -> Vec<Value> {
    let (mut memory, mut log, mut request) = ([0_u64; 4], Vec::new(), [0; REQUEST_SIZE]);
    stream.read_exact(&mut request[..20]).unwrap();
    stream.write_all(b"MPA ID Rep Frame\x00\x01\x00\x00").unwrap();
    while stream.read_exact(&mut request).is_ok() {
        let [offset, operand, mask, compare, compare_mask] =
            [32, 40, 48, 56, 64].map(|at| u64::from_be_bytes(request[at..at + 8].try_into().unwrap()));
        let word = &mut memory[offset as usize / 8];
        let original = *word;
        let swapped = (request[23] & 0xf == 2).then_some(original & compare_mask == compare & compare_mask);
        *word = match swapped {
            None => masked_add(original, operand, mask),
            Some(true) => original ^ (original ^ operand) & mask,
            Some(false) => original,
        };
        let hex = |value: u64| format!("{value:#x}");
        log.push(json!({ "remote_address": hex(offset), "operand_mask": hex(mask), "original": hex(original), "result": hex(*word), "swapped": swapped }));
        stream
            .write_all(&fpdu(0xb, 3, log.len() as u32, &[&request[24..28], &original.to_be_bytes()].concat()))
            .unwrap();
    }
    log
}

fn request(mut stream: TcpStream) {
    let (mut random, mut msn) = (Random(2), 0);
    stream.set_nodelay(true).unwrap();
    stream.write_all(b"MPA ID Req Frame\x00\x01\x00\x00").unwrap();
    stream.read_exact(&mut [0; 20]).unwrap();
    for _ in 0..BATCHES {
        let count = 1 + random.below(300);
        let mut batch = Vec::new();
        for _ in 0..count {
            msn += 1;
            let reserved_and_operation = ((random.next() as u32) << 4) | (2 * random.below(2) as u32);
            let words = [reserved_and_operation, msn * 3, 0x77].map(u32::to_be_bytes);
            let values = [
                8 * random.below(4) as u64,
                random.next(),
                random.next() & random.next(),
                random.next(),
                random.next() & 0x101,
            ];
            batch.extend(fpdu(
                0xa,
                1,
                msn,
                &[words.as_flattened(), values.map(u64::to_be_bytes).as_flattened()].concat(),
            ));
        }
        let (head, tail) = batch.split_at(random.below(batch.len()));
        stream.write_all(head).unwrap();
        stream.write_all(tail).unwrap();
        stream.read_exact(&mut vec![0; count * RESPONSE_SIZE]).unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn the_probes_events_match_the_peers_log() {
    // With TC, packets of many segments pass in one piece both ways; native XDP makes the veth cut them.
    for hook in ["tc", "xdp"] {
        let (client, server) = (Wire::new(), Wire::new());
        server.sh("ip link delete near");
        client
            .sh(&format!("ip link set far netns {}; ip address add 192.0.2.1/24 dev near", server.namespace));
        server.sh("ip address add 192.0.2.2/24 dev far; ip link set far up");
        let watcher = client.watch(&["--hook", hook, "--sample-above", "0"]);
        let listener = server.inside(|| TcpListener::bind("192.0.2.2:3100").unwrap());
        // Both on one CPU, so that a stall of the other cannot hold up the stream in the probe.
        let responder = std::thread::spawn(move || {
            pin_to_cpu(0);
            respond(listener.accept().inspect(|(stream, _)| stream.set_nodelay(true).unwrap()).unwrap().0)
        });
        client.inside(|| {
            pin_to_cpu(0);
            request(TcpStream::connect("192.0.2.2:3100").unwrap());
        });
        let mut log = responder.join().unwrap();

        // Events come in the order of the wire, which may reorder. The masks are random.
        let mut events = watcher.stop().events("atomic");
        for list in [&mut events, &mut log] {
            list.sort_by_cached_key(|atomic| atomic["operand_mask"].to_string());
        }
        assert_eq!(events.len(), log.len(), "{hook}");
        events.iter().zip(&log).for_each(|(event, logged)| assert_has(event, logged, hook));
    }
}
