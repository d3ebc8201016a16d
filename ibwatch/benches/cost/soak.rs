//! Ten minutes with every source and output on and a follower beside, while hosts, switches and jobs come and go. It runs in the VM.

use std::{
    net::{Ipv4Addr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use ibwatch_common::build::{Connection, IwarpConnection, SflowAgent, nvme};

use crate::{
    process,
    soft_roce::{self, Holder},
    support::{
        tape::{connection_of_pair, path_of_pair},
        watcher::{Metrics, Watcher},
        wire::{FAR, Port},
    },
};

/// Pairs of hosts and switches return after this many seconds, by when their flows and peers have expired.
const ROUND: u32 = 180;
/// Enough to fill the table of the peers within the first round.
const PAIRS_A_SECOND: u32 = 200;
/// A job that runs throughout, and so fills the trace and the recorder within the first round.
const JOB_PAIRS: u32 = 128;
const JOB_WRITES_A_SECOND: u32 = 12;
const METRICS: &str = "127.0.0.1:9109";
const FOLLOWER: &str = "127.0.0.1:9110";
const SFLOW: &str = "127.0.0.1:6343";

pub fn run() {
    soft_roce::add_device();
    let args = format!(
        "--inspect --sflow {SFLOW} --listen {METRICS} --share --interval 10s --record /run/recordings --html /run/page.html --trace /run/trace.json"
    );
    let mut watcher = Watcher::start(&args.split(' ').collect::<Vec<_>>());
    let mut follower =
        Watcher::spawn(&[], &["explain", "--follow", METRICS, "--listen", FOLLOWER, "--output", "json"]);
    follower.wait_for_remark("following 1 of 1");
    let (wire, switches, start) =
        (Port::open(FAR, 0), UdpSocket::bind("127.0.0.1:0").unwrap(), Instant::now());
    println!(
        "Soak: {PAIRS_A_SECOND} pairs of hosts and a switch come each second, and return after {ROUND} s"
    );
    let mut job: Vec<_> =
        (0..JOB_PAIRS).map(|pair| connection_of_pair(ROUND * PAIRS_A_SECOND + pair)).collect();
    let mut holder = None;
    for second in 1..=600 {
        for _ in 0..JOB_WRITES_A_SECOND {
            for write in job.iter_mut().map(|connection| connection.write(0, 64)) {
                write.request.iter().chain(&write.response).for_each(|frame| wire.send(frame));
            }
        }
        let (round, turn) = (second / ROUND, second % ROUND);
        let mut agent = SflowAgent::new(Ipv4Addr::from(0xc612_0000 + turn));
        for pair in turn * PAIRS_A_SECOND..(turn + 1) * PAIRS_A_SECOND {
            let frames = frames_of(pair, round);
            for frame in &frames {
                wire.send(frame);
            }
            agent.sample(1, [pair % 8, 8 + pair % 4], &frames[0], frames[0].len());
            if agent.waiting() == 5 {
                switches.send_to(&agent.datagram(1000), SFLOW).unwrap();
            }
        }
        if second % 10 == 1 {
            holder.replace(Holder::of_job(20, second));
            Metrics::scrape(FOLLOWER);
            assert!(Metrics::scrape(METRICS).sum("ibwatch_packets_total", &[]).is_some() || second == 1);
        }
        thread::sleep((start + Duration::from_secs(second.into())).saturating_duration_since(Instant::now()));
        if second % 60 == 0 {
            let [own, following] = [&mut watcher, &mut follower].map(|watcher| {
                watcher.forget_output();
                format!(
                    "{:.1} MiB, {} descriptors",
                    process::memory(watcher.id()).0,
                    process::descriptors(watcher.id())
                )
            });
            println!("  minute {:2}: {own}; the follower {following}", second / 60);
        }
    }
    follower.stop();
    let summary = watcher.stop().summary();
    println!(
        "  {} RDMA frames and {} samples in {:.0?}; turned away: {}",
        summary["rdma_frames"],
        summary["sflow"]["samples"],
        start.elapsed(),
        summary["turned_away"]
    );
}

/// All that two hosts say to each other in a round, on a new connection. Some use storage or iWARP, and some get no answer.
fn frames_of(pair: u32, round: u32) -> Vec<Vec<u8>> {
    let path = path_of_pair(pair);
    let mut connection = Connection::new(path.clone(), 100 + round, 200 + round);
    let exchanges = match pair % 200 {
        0 => return connection.write(0, 64).request,
        1..10 => {
            let mut connection = IwarpConnection::new(path, 40_000 + round as u16, 5000);
            let [request, reply] = connection.handshake(false, &[]);
            return vec![connection.client.segment(&request), connection.server.segment(&reply)];
        }
        10..20 => {
            let mut back = connection.reversed();
            let read = |id| {
                [
                    connection.send_bytes(&nvme::command(nvme::READ, id, 0, 4096, 1)),
                    back.send_bytes(&nvme::completion(id, 0)),
                ]
            };
            (0..4).flat_map(read).collect()
        }
        20..60 => vec![connection.fetch_add(0, 1, 0)],
        _ => vec![connection.write(0, 64)],
    };
    exchanges.into_iter().flat_map(|exchange| [exchange.request, exchange.response].concat()).collect()
}
