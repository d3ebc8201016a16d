//! The probe of a running ibwatch, driven through `BPF_PROG_TEST_RUN`.

use std::{
    net::Ipv6Addr,
    time::{Duration, Instant},
};

use aya::{
    Ebpf,
    maps::{Array, HashMap, ProgramArray},
    programs::{ProgramFd, TestRun, TestRunOptions, Xdp, XdpMode, loaded_programs},
};
use ibwatch_common::build::{Connection, Exchange, IwarpConnection, Path, Tunnel, nvme};
use serde_json::json;

use crate::{
    median, process,
    support::{
        answers::assert_has,
        tape::{connection, path},
        watcher::Watcher,
        wire::{FAR, Wire},
    },
};

const XDP_PASS: u32 = 2;

/// How much of a frame the driver rewrites.
const TEMPLATE: usize = 112;
/// How many frames `Rig::time` gives the probe.
const TIMED_FRAMES: u64 = 16_000_000;

/// Two frames that take turns, spread over `flows` QPs.
struct Stream {
    frames: [Vec<u8>; 2],
    /// Beyond the template if there is none.
    bth_at: u64,
    flows: u64,
    /// Where each has the identifier of an NVMe command, or 0.
    ids_at: [u64; 2],
}

impl Stream {
    fn new(frames: [Vec<u8>; 2], bth_at: u64, flows: u64) -> Self {
        let padded = |mut frame: Vec<u8>| {
            frame.resize(frame.len().max(TEMPLATE), 0);
            frame
        };
        Self { frames: frames.map(padded), bth_at, flows, ids_at: [0; 2] }
    }

    fn repeating(frame: Vec<u8>, bth_at: u64, flows: u64) -> Self {
        Self::new([frame.clone(), frame], bth_at, flows)
    }

    fn answered(mut exchange: Exchange, pairs: u64) -> Self {
        Self::new([exchange.request.remove(0), exchange.response.remove(0)], 42, pairs)
    }
}

/// An ibwatch with its rings being read as usual, and the programs that measure its probe.
struct Rig {
    watcher: Watcher,
    programs: Ebpf,
    first_frame: Vec<u8>,
    _wire: Wire,
}

impl Rig {
    fn new(args: &[&str]) -> Self {
        let wire = Wire::new();
        let watcher = wire.watch(&[&["--events", "finding"], args].concat());
        let mut programs = yardsticks();
        // A program that is attached somewhere is called more directly.
        wire.inside(|| xdp(&mut programs, "driver").attach(FAR, XdpMode::Driver).unwrap());
        Self { watcher, programs, first_frame: Vec::new(), _wire: wire }
    }

    fn probe(&self) -> ProgramFd {
        let own = process::programs(self.watcher.id());
        let is_probe = |program: &aya::programs::ProgramInfo| {
            own.contains(&program.id()) && program.name() == b"ibwatch_xdp"
        };
        loaded_programs().flatten().find(is_probe).unwrap().fd().unwrap()
    }

    fn yardstick(&mut self, name: &str) -> ProgramFd {
        xdp(&mut self.programs, name).fd().unwrap().try_clone().unwrap()
    }

    fn aim(&mut self, target: &ProgramFd, stream: &Stream) {
        let mut words = [0_u64; 34];
        let starts = stream.frames.each_ref().map(|frame| &frame[..TEMPLATE]);
        bytemuck::cast_slice_mut(&mut words[..28]).copy_from_slice(&starts.concat());
        words[32..].copy_from_slice(&stream.ids_at);
        words[29..32].copy_from_slice(&[stream.flows, stream.bth_at, (starts[0] == starts[1]).into()]);
        Array::<_, [u64; 34]>::try_from(self.programs.map_mut("STREAM").unwrap())
            .unwrap()
            .set(0, words, 0)
            .unwrap();
        self.first_frame.clone_from(&stream.frames[0]);
        self.retarget(target);
    }

    fn retarget(&mut self, target: &ProgramFd) {
        ProgramArray::try_from(self.programs.map_mut("TARGET").unwrap()).unwrap().set(0, target, 0).unwrap();
    }

    /// Nanoseconds a frame, the driver's included.
    fn run(&mut self, count: u32) -> f64 {
        let start = Instant::now();
        let result = xdp(&mut self.programs, "driver").test_run(TestRunOptions {
            data_in: Some(&self.first_frame),
            repeat: count,
            ..TestRunOptions::default()
        });
        assert_eq!(result.unwrap().return_value, XDP_PASS);
        start.elapsed().as_nanos() as f64 / f64::from(count)
    }

    /// The probe and the look-up, above the empty program. They take turns, so that all meet the same noise.
    fn time(&mut self, stream: &Stream) -> [f64; 2] {
        let targets = [self.yardstick("empty"), self.probe(), self.yardstick("one_lookup")];
        self.aim(&targets[1], stream);
        // The flows get their slots, and sampling sets in.
        for _ in 0..10 {
            self.run(500_000);
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut round = || {
            targets.each_ref().map(|target| {
                self.retarget(target);
                self.run(1_000_000)
            })
        };
        let rounds: Vec<_> = (0..11).map(|_| round()).collect();
        [1, 2].map(|target| median(rounds.iter().map(|round| round[target] - round[0])))
    }
}

pub fn yardsticks() -> Ebpf {
    let mut programs = Ebpf::load(aya::include_bytes_aligned!("../../probe/yardsticks.bpf.o")).unwrap();
    HashMap::<_, [u64; 2], u64>::try_from(programs.map_mut("TABLE").unwrap())
        .unwrap()
        .insert([1, 2], 0, 0)
        .unwrap();
    for name in ["empty", "one_lookup", "driver"] {
        xdp(&mut programs, name).load().unwrap();
    }
    programs
}

pub fn xdp<'a>(programs: &'a mut Ebpf, name: &str) -> &'a mut Xdp {
    programs.program_mut(name).unwrap().try_into().unwrap()
}

pub fn per_frame() {
    let middle = |path| Connection::new(path, 1, 2).write(0, 4096).request.remove(1);
    let middles = |flows| Stream::repeating(middle(path()), 42, flows);
    let host = |host| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host);
    let tagged = middle(Path { vlans: vec![3], ..Path::new(host(1), host(2)) });
    let mirrored = path().tunnel(Tunnel::Erspan2, &middle(path()));
    let messages = |pairs| Stream::answered(connection(1, 2).write(0, 64), pairs);
    let command = connection(1, 2).send_bytes(&nvme::command(nvme::READ, 0, 0, 4096, 1)).request.remove(0);
    let completion = connection(1, 2).reversed().send_bytes(&nvme::completion(0, 0)).request.remove(0);
    let reads = Stream { ids_at: [54 + 2, 54 + 12], ..Stream::new([command, completion], 42, 1) };
    let other = |frame| Stream::repeating(frame, u64::MAX, 1);
    let tcp = IwarpConnection::new(path(), 40_000, 443).client.segment(&[0x17; 1000]);
    println!(
        "Probe, in ns a frame above an empty XDP program\n{:40}{:>8}{:>10}{:>8}",
        "", "probe", "look-up", "ratio"
    );
    for (name, stream) in [
        ("middle of a message, 1 flow", middles(1)),
        ("middle of a message, 1,000 flows", middles(1000)),
        ("middle of a message, 100,000 flows", middles(100_000)),
        ("middle of a message, VLAN and IPv6", Stream::repeating(tagged, 66, 1)),
        ("middle of a message, in ERSPAN", Stream::repeating(mirrored, 92, 1)),
        ("UDP that is not RDMA", other(path().udp(53, &[0; 100]))),
        ("ordinary TCP", other(tcp)),
        ("small messages and ACKs, 1 pair", messages(1)),
        ("small messages and ACKs, 500 pairs", messages(500)),
        ("small sends and ACKs, 1 pair", Stream::answered(connection(1, 2).send(64), 1)),
        ("4 KiB NVMe-oF reads and completions", reads),
    ] {
        let mut rig = Rig::new(&[]);
        let [probe, lookup] = rig.time(&stream);
        let rdma_frames = if stream.bth_at == u64::MAX { 0 } else { TIMED_FRAMES };
        let all_new =
            json!({ "frames": TIMED_FRAMES, "rdma_frames": rdma_frames, "retransmitted_frames": 0 });
        let summary = rig.watcher.stop().summary();
        assert_has(&summary, &all_new, name);
        let commands = summary["commands"][0]["count"].as_u64();
        assert_eq!(commands, (stream.ids_at != [0; 2]).then_some(TIMED_FRAMES / 2), "{name}");
        println!("  {name:38}{probe:8.1}{lookup:10.1}{:8.2}", probe / lookup);
    }
}

/// In bursts that fit the ring, so that none is lost and only the reader's time counts.
pub fn atomics() {
    const BURSTS: u32 = 60;
    const BURST: u32 = 60_000;
    let mut rig = Rig::new(&["--sample-above", "0"]);
    rig.aim(&rig.probe(), &Stream::answered(connection(1, 2).fetch_add(0, 1, 0), 1));
    let before = process::cpu_time(rig.watcher.id());
    for _ in 0..BURSTS {
        rig.run(2 * BURST);
        std::thread::sleep(Duration::from_millis(60));
    }
    let spent = process::cpu_time(rig.watcher.id()) - before;
    let summary = rig.watcher.stop().summary();
    let joined = summary["operations"]["fetch_add"]["latency_ns"]["samples"].as_f64().unwrap();
    println!(
        "Atomics: {joined} of {} joined, {} lost, {:.2} million a second of one core",
        BURSTS * BURST,
        summary["lost_events"],
        joined / spent * 1e3
    );
}

pub fn memory() {
    let mut rig = Rig::new(&[]);
    rig.aim(&rig.probe(), &Stream::answered(connection(1, 2).write(0, 64), 32_768));
    for _ in 0..50 {
        rig.run(65_536);
        std::thread::sleep(Duration::from_millis(100));
    }
    let (own, maps) = process::memory(rig.watcher.id());
    let connections = rig.watcher.stop().summary()["connections"].as_array().unwrap().len();
    println!(
        "Memory with 65,536 active flows ({connections} pairs found): {own:.0} MiB, and {maps:.0} MiB of maps"
    );
}

pub fn soak() {
    let mut rig = Rig::new(&["--interval", "10s"]);
    rig.aim(&rig.probe(), &Stream::answered(connection(1, 2).fetch_add(0, 1, 0), 500));
    println!("Soak, at about 200,000 frames a second on 1,000 flows");
    for minute in 1..=10 {
        let start = Instant::now();
        while start.elapsed() < Duration::from_mins(1) {
            rig.run(10_000);
            std::thread::sleep(Duration::from_millis(48));
        }
        let pid = rig.watcher.id();
        println!(
            "  minute {minute:2}: {:.1} MiB, {} file descriptors",
            process::memory(pid).0,
            process::descriptors(pid)
        );
    }
    let summary = rig.watcher.stop().summary();
    println!(
        "  {} frames, {} events lost, findings: {}",
        summary["frames"], summary["lost_events"], summary["findings"]
    );
}
