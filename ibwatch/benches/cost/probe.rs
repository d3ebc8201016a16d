//! What the probe costs for each kind of frame.

use std::{net::Ipv6Addr, sync::Barrier, thread, time::Duration};

use ibwatch_common::{
    build::{Connection, IwarpConnection, Path, Tunnel, nvme},
    wire::{Opcode, iwarp::opcode},
};
use serde_json::json;

use crate::{
    rig::{Rig, Stream},
    support::{
        answers::assert_has,
        tape::{connection, connection_of_pair, path},
        wire::pin_to_cpu,
    },
};

const ROUND: u32 = 1_000_000;
/// In the warming up and in eleven rounds.
const FRAMES: u64 = 16_120_000;

fn middle(mut connection: Connection) -> Vec<u8> {
    connection.write(0, 4096).request.remove(1)
}

fn messages(pairs: u64) -> Stream {
    Stream::answered(connection(1, 2).write(0, 64), pairs)
}

/// Each segment is one FPDU of 256 bytes, so that the driver advances the sequence number as if it were a PSN.
fn segments() -> Stream {
    let mut client = IwarpConnection::new(path(), 40_000, 5000).client;
    (client.sequence, client.fpdu_data) = (0, 236);
    let fpdu = client.tagged(opcode::WRITE, 1, 0, 2 * 236).remove(0);
    assert_eq!(fpdu.len(), 256);
    Stream::repeating(client.segment(&fpdu), 29, 1)
}

fn print(name: &str, [probe, lookup]: [f64; 2]) {
    println!("  {name:48}{probe:8.1}{lookup:10.1}{:8.2}", probe / lookup);
}

pub fn per_frame() {
    let middles = |flows| Stream::repeating(middle(connection(1, 2)), 42, flows);
    let host = |host| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host);
    let tagged = middle(Connection::new(Path { vlans: vec![3], ..Path::new(host(1), host(2)) }, 1, 2));
    let mirrored = || Stream::repeating(path().tunnel(Tunnel::Erspan2, &middle(connection(1, 2))), 92, 1);
    let command = connection(1, 2).send_bytes(&nvme::command(nvme::READ, 0, 0, 4096, 1)).request.remove(0);
    let completion = connection(1, 2).reversed().send_bytes(&nvme::completion(0, 0)).request.remove(0);
    let reads = Stream { ids_at: [54 + 2, 54 + 12], ..Stream::new([command, completion], 42, 1) };
    let other = |frame| Stream::repeating(frame, u64::MAX, 1);
    let tcp = IwarpConnection::new(path(), 40_000, 443).client.segment(&[0x17; 1000]);
    println!(
        "Probe, in ns a frame above an empty XDP program\n{:50}{:>8}{:>10}{:>8}",
        "", "probe", "look-up", "ratio"
    );
    for (name, stream) in [
        ("middle of a message, 1 flow", middles(1)),
        ("middle of a message, 1,000 flows", middles(1000)),
        ("middle of a message, 100,000 flows", middles(100_000)),
        ("middle of a message, 1,000 flows, --mirror", middles(1000)),
        ("middle of a message, 100,000 flows, --mirror", middles(100_000)),
        ("middle of a message, VLAN and IPv6", Stream::repeating(tagged, 66, 1)),
        ("middle of a message, in ERSPAN", mirrored()),
        ("middle of a message, in ERSPAN, --mirror", mirrored()),
        ("middle of a message, iWARP", segments()),
        ("UDP that is not RDMA", other(path().udp(53, &[0; 100]))),
        ("ordinary TCP", other(tcp)),
        ("small messages and ACKs, 1 pair", messages(1)),
        ("small messages and ACKs, 500 pairs", messages(500)),
        ("small messages and ACKs, 500 pairs, --mirror", messages(500)),
        ("small sends and ACKs, 1 pair", Stream::answered(connection(1, 2).send(64), 1)),
        ("4 KiB NVMe-oF reads and completions", reads),
    ] {
        let rig = Rig::new(if name.ends_with("--mirror") { &["--mirror"] } else { &[] });
        let mut driver = rig.driver(&stream);
        driver.warm_up();
        print(name, driver.time(ROUND, || ()));
        // Without its MPA frames, a stream of writes is recognised at its second segment.
        let rdma_frames =
            if stream.bth_at == u64::MAX { 0 } else { FRAMES - u64::from(name.ends_with("iWARP")) };
        let summary = rig.watcher.stop().summary();
        assert_has(
            &summary,
            &json!({ "frames": FRAMES, "rdma_frames": rdma_frames, "retransmitted_frames": 0 }),
            name,
        );
        let commands = summary["commands"][0]["count"].as_u64();
        assert_eq!(commands, (stream.ids_at != [0; 2]).then_some(FRAMES / 2), "{name}");
    }
    let [middles, ends] = four_frame_writes();
    print("middle frames of four-frame writes, 256 flows", middles);
    print("their first and last frames", ends);
    print("small messages and ACKs, each a record", unsampled());
    print("middle of a message, on two CPUs at once", on_two_cpus());
}

fn four_frame_writes() -> [[f64; 2]; 2] {
    const FLOWS: u32 = 256;
    let frames = connection(1, 2).write(0, 4096).request;
    let opcodes = [Opcode::WRITE_FIRST, Opcode::WRITE_MIDDLE, Opcode::WRITE_MIDDLE, Opcode::WRITE_LAST];
    let stream = Stream { opcodes, ..Stream::new([frames[0].clone(), frames[1].clone()], 42, FLOWS.into()) };
    let rig = Rig::new(&[]);
    let mut driver = rig.driver(&stream);
    driver.warm_up();
    let figures = driver.time_by_place(FLOWS);
    let summary = rig.watcher.stop().summary();
    let writes = summary["rdma_frames"].as_u64().unwrap() / 4;
    let exact = json!({ "retransmitted_frames": 0, "operations": { "write": { "count": writes, "bytes": 4096 * writes } } });
    assert_has(&summary, &exact, "four-frame writes");
    figures
}

/// In bursts that fit the ring. The pauses between them let the caches go cold.
fn unsampled() -> [f64; 2] {
    let rig = Rig::new(&["--sample-above", "0"]);
    let figures = rig.driver(&messages(500)).time(50_000, || thread::sleep(Duration::from_millis(100)));
    assert_has(
        &rig.watcher.stop().summary(),
        &json!({ "rdma_frames": 550_000, "lost_events": 0 }),
        "unsampled",
    );
    figures
}

/// Each has a flow of its own, as a NIC's queues arrange it. The figures are the first one's.
fn on_two_cpus() -> [f64; 2] {
    let (rig, together) = (Rig::new(&[]), &Barrier::new(2));
    let figures = thread::scope(|scope| {
        let threads = [0, 1].map(|cpu| {
            let mut driver = rig.driver(&Stream::repeating(middle(connection_of_pair(cpu)), 42, 1));
            scope.spawn(move || {
                pin_to_cpu(cpu as usize);
                driver.warm_up();
                driver.time(ROUND, || _ = together.wait())
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    let exact = json!({ "rdma_frames": 2 * FRAMES, "retransmitted_frames": 0 });
    assert_has(&rig.watcher.stop().summary(), &exact, "two CPUs");
    figures[0]
}
