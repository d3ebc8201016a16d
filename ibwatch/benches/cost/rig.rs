//! The probe of a running ibwatch, driven through `BPF_PROG_TEST_RUN`.

use std::time::{Duration, Instant};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, ProgramArray},
    programs::{ProgramFd, ProgramInfo, TestRun, TestRunOptions, Xdp, XdpMode, loaded_programs},
};
use ibwatch_common::build::Exchange;

use crate::{
    median, process,
    support::{watcher::Watcher, wire::Wire},
};

const XDP_ABORTED: u32 = 0;
/// How much of a frame the driver rewrites.
const TEMPLATE: usize = 112;

/// Two frames that take turns, spread over `flows` QPs.
pub struct Stream {
    pub frames: [Vec<u8>; 2],
    /// Beyond the template if there is none.
    pub bth_at: u64,
    pub flows: u64,
    /// Where each has the identifier of an NVMe command, or 0.
    pub ids_at: [u64; 2],
    /// Of a message of four frames, whose first and others the two frames stand for; or zeros.
    pub opcodes: [u8; 4],
}

impl Stream {
    pub fn new(frames: [Vec<u8>; 2], bth_at: u64, flows: u64) -> Self {
        let padded = |mut frame: Vec<u8>| {
            frame.resize(frame.len().max(TEMPLATE), 0);
            frame
        };
        Self { frames: frames.map(padded), bth_at, flows, ids_at: [0; 2], opcodes: [0; 4] }
    }

    pub fn repeating(frame: Vec<u8>, bth_at: u64, flows: u64) -> Self {
        Self::new([frame.clone(), frame], bth_at, flows)
    }

    pub fn answered(mut exchange: Exchange, pairs: u64) -> Self {
        Self::new([exchange.request.remove(0), exchange.response.remove(0)], 42, pairs)
    }
}

/// An ibwatch with its rings being read as usual.
pub struct Rig {
    pub watcher: Watcher,
    wire: Wire,
}

impl Rig {
    pub fn new(args: &[&str]) -> Self {
        let wire = Wire::new();
        Self { watcher: wire.watch(&[&["--events", "finding"], args].concat()), wire }
    }

    /// Each has a stream of its own, so that several can run at once.
    pub fn driver(&self, stream: &Stream) -> Driver {
        let own = process::programs(self.watcher.id());
        let is_probe =
            |program: &ProgramInfo| own.contains(&program.id()) && program.name() == b"ibwatch_xdp";
        let probe = loaded_programs().flatten().find(is_probe).unwrap().fd().unwrap();
        let mut programs = yardsticks(stream.flows);
        let [empty, lookup] =
            ["empty", "one_lookup"].map(|name| xdp(&mut programs, name).fd().unwrap().try_clone().unwrap());
        // A program that is attached somewhere is called more directly.
        let name = format!("driver{}", xdp(&mut programs, "driver").info().unwrap().id());
        self.wire.sh(&format!("ip link add {name} type veth"));
        self.wire.inside(|| xdp(&mut programs, "driver").attach(&name, XdpMode::Driver).unwrap());

        let mut words = [0_u64; 35];
        let starts = stream.frames.each_ref().map(|frame| &frame[..TEMPLATE]);
        bytemuck::cast_slice_mut(&mut words[..28]).copy_from_slice(&starts.concat());
        words[32..34].copy_from_slice(&stream.ids_at);
        words[34] = u32::from_le_bytes(stream.opcodes).into();
        words[29..32].copy_from_slice(&[
            stream.flows,
            stream.bth_at,
            (starts[0] == starts[1] || stream.opcodes != [0; 4]).into(),
        ]);
        Array::<_, [u64; 35]>::try_from(programs.map_mut("STREAM").unwrap())
            .unwrap()
            .set(0, words, 0)
            .unwrap();
        Driver { programs, targets: [empty, probe, lookup], first_frame: stream.frames[0].clone() }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    Empty,
    Probe,
    Lookup,
}

pub struct Driver {
    programs: Ebpf,
    /// By [`Target`].
    targets: [ProgramFd; 3],
    first_frame: Vec<u8>,
}

impl Driver {
    /// Nanoseconds a frame, the driver's included.
    pub fn run(&mut self, target: Target, count: u32) -> f64 {
        self.aim_at(target);
        self.repeat(count)
    }

    fn aim_at(&mut self, target: Target) {
        let mut slot = ProgramArray::try_from(self.programs.map_mut("TARGET").unwrap()).unwrap();
        slot.set(0, &self.targets[target as usize], 0).unwrap();
    }

    fn repeat(&mut self, count: u32) -> f64 {
        let start = Instant::now();
        let result = xdp(&mut self.programs, "driver").test_run(TestRunOptions {
            data_in: Some(&self.first_frame),
            repeat: count,
            ..TestRunOptions::default()
        });
        assert_ne!(result.unwrap().return_value, XDP_ABORTED);
        start.elapsed().as_nanos() as f64 / f64::from(count)
    }

    /// The flows get their slots, and sampling sets in.
    pub fn warm_up(&mut self) {
        for _ in 0..10 {
            self.run(Target::Probe, 512_000);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// The probe and the look-up, above the empty program. They take turns, so that all meet the same noise.
    pub fn time(&mut self, frames: u32, before_each: impl Fn()) -> [f64; 2] {
        let mut round = || {
            [Target::Empty, Target::Probe, Target::Lookup].map(|target| {
                before_each();
                self.run(target, frames)
            })
        };
        let rounds: Vec<_> = (0..11).map(|_| round()).collect();
        [1, 2].map(|target| median(rounds.iter().map(|round| round[target] - round[0])))
    }

    /// The same for the middle frames of writes of four, and for their first and last. The flows are in step, so each
    /// call has frames of one kind.
    pub fn time_by_place(&mut self, flows: u32) -> [[f64; 2]; 2] {
        let mut round = || {
            [Target::Empty, Target::Probe, Target::Lookup].map(|target| {
                self.aim_at(target);
                let writes = (0..250).map(|_| [flows, 2 * flows, flows].map(|frames| self.repeat(frames)));
                let writes: Vec<_> = writes.collect();
                let of = |place: fn(&[f64; 3]) -> f64| median(writes.iter().map(place));
                [of(|write| write[1]), of(|write| write[0].midpoint(write[2]))]
            })
        };
        let rounds: Vec<_> = (0..11).map(|_| round()).collect();
        [0, 1].map(|place| {
            [1, 2].map(|target| median(rounds.iter().map(|round| round[target][place] - round[0][place])))
        })
    }
}

pub fn yardsticks(flows: u64) -> Ebpf {
    let object = aya::include_bytes_aligned!("../../probe/yardsticks.bpf.o");
    let mut programs =
        EbpfLoader::new().map_max_entries("TABLE", flows.max(1024) as u32).load(object).unwrap();
    let mut table = HashMap::<_, [u64; 2], u64>::try_from(programs.map_mut("TABLE").unwrap()).unwrap();
    (0..flows).for_each(|flow| table.insert([1, flow], 0, 0).unwrap());
    for name in ["empty", "one_lookup", "driver"] {
        xdp(&mut programs, name).load().unwrap();
    }
    programs
}

pub fn xdp<'a>(programs: &'a mut Ebpf, name: &str) -> &'a mut Xdp {
    programs.program_mut(name).unwrap().try_into().unwrap()
}
