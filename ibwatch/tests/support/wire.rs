//! A veth pair in a network namespace of the test's own, and frames sent across it.

use std::{
    os::fd::{AsFd, OwnedFd},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use ibwatch_common::wire::{Header, transport::Bth};
use rustix::{
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketType},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use super::{
    tape::{MILLISECOND, Tape},
    watcher::{Output, PATIENCE, Watcher},
};

/// The end that ibwatch watches. It has the MAC address that the frame builder gives 192.0.2.1.
pub const NEAR: &str = "near";
pub const FAR: &str = "far";

/// A broadcast with the Ethernet type for local experiments.
const FLUSH: [u8; 28] = *b"\xff\xff\xff\xff\xff\xff\x02\0\0\0\0\0\x88\xb5flush the veth";

pub struct Wire {
    pub namespace: String,
}

/// A packet socket on one interface.
pub struct Port(OwnedFd);

impl Wire {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let namespace =
            format!("ibwatch-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        assert!(
            Command::new("ip").args(["netns", "add", &namespace]).status().unwrap().success(),
            "these tests need root"
        );
        let wire = Self { namespace };
        wire.sh("ip link set lo up; echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true");
        wire.add_pair(NEAR, FAR);
        wire
    }

    pub fn add_pair(&self, near: &str, far: &str) {
        self.sh(&format!(
            "ip link add {near} address 02:00:c0:00:02:01 mtu 9000 type veth peer name {far} mtu 9000; ip link set {near} up; ip link set {far} up"
        ));
        self.wait_until_up([near, far]);
    }

    /// Until then, a link drops what is sent without saying so.
    pub fn wait_until_up(&self, interfaces: [&str; 2]) {
        for interface in interfaces {
            self.sh(&format!(
                "timeout 60 sh -c 'until ip link show {interface} | grep -q \"state UP\"; do sleep 0.01; done'"
            ));
        }
    }

    /// Runs a script in the namespace, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let output = Command::new("ip")
            .args(["netns", "exec", &self.namespace, "sh", "-ec", script])
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn prefix(&self) -> [&str; 4] {
        ["ip", "netns", "exec", &self.namespace]
    }

    /// Starts `ibwatch --iface near --output json ARGS`, and returns once the probe is attached.
    pub fn watch(&self, args: &[&str]) -> Watcher {
        Watcher::start_behind(&self.prefix(), &[&["--iface", NEAR], args].concat())
    }

    /// Runs `work` on a thread inside the namespace.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = std::fs::File::open(format!("/run/netns/{}", self.namespace)).unwrap();
        let enter =
            || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        std::thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }

    /// A socket that only sends.
    pub fn port(&self, interface: &str) -> Port {
        self.inside(|| Port::open(interface, 0))
    }

    /// A socket that also gets every frame that the network stack gets.
    pub fn listener(&self, interface: &str) -> Port {
        self.inside(|| Port::open(interface, libc::ETH_P_ALL as u16))
    }

    /// Sends frames from the first frame's sender out through the near end, and all others in. Pauses
    /// are kept, but none for long. Returns once all have passed the probe.
    pub fn play(&self, tape: &Tape) {
        self.play_after(|| (), tape, 25 * MILLISECOND);
    }

    /// With its pauses as they are.
    pub fn play_in_time(&self, tape: &Tape) {
        self.play_after(|| (), tape, u64::MAX);
    }

    /// For a tape with copies, which are copies only if they come soon. No other program can come between them.
    pub fn play_without_preemption(&self, tape: &Tape) {
        self.play_after(forbid_preemption, tape, 25 * MILLISECOND);
    }

    fn play_after(&self, prepare: fn(), tape: &Tape, longest_pause: u64) {
        self.inside(|| {
            // On one CPU, a frame has passed the probe before the next is sent.
            pin_to_cpu(0);
            prepare();
            let (near, far, mut previous) = (Port::open(NEAR, 0), Port::open(FAR, 0), tape.frames[0].time);
            for frame in &tape.frames {
                let pause = Duration::from_nanos(frame.time.saturating_sub(previous).min(longest_pause));
                if pause > Duration::from_micros(200) {
                    std::thread::sleep(pause);
                }
                (if frame.bytes[6..12] == tape.frames[0].bytes[6..12] { &near } else { &far })
                    .send(&frame.bytes);
                previous = frame.time;
            }
            flush_this_cpu();
        });
    }

    /// Returns once all that was sent, from any CPU, has passed the probe.
    pub fn flush(&self) {
        for cpu in 0..rustix::thread::sched_getaffinity(None).unwrap().count() {
            self.inside(|| {
                pin_to_cpu(cpu as usize);
                flush_this_cpu();
            });
        }
    }

    /// What the probe makes of a tape.
    pub fn replay(&self, tape: &Tape, args: &[&str]) -> Output {
        let watcher = self.watch(args);
        self.play(tape);
        watcher.stop()
    }

    /// Whether any program, filter or qdisc is on the near end, or it is promiscuous.
    pub fn leftovers(&self) -> Vec<String> {
        let state = self.sh("ip -d link show near; tc qdisc show dev near; tc filter show dev near ingress; tc filter show dev near egress");
        let signs = ["prog/xdp", "clsact", "bpf", "promiscuity 1"];
        state.lines().filter(|line| signs.iter().any(|sign| line.contains(sign))).map(str::to_owned).collect()
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.namespace]).status();
    }
}

/// A veth's queues keep their order, so a frame that has crossed it shows that all before it have.
fn flush_this_cpu() {
    for (from, to) in [(FAR, NEAR), (NEAR, FAR)] {
        let (receiver, mut buffer) = (Port::open(to, libc::ETH_P_ALL as u16), [0; FLUSH.len()]);
        net::sockopt::set_socket_timeout(&receiver.0, net::sockopt::Timeout::Recv, Some(PATIENCE)).unwrap();
        Port::open(from, 0).send(&FLUSH);
        while buffer != FLUSH {
            let receive = || net::recv(&receiver.0, &mut buffer, RecvFlags::empty());
            rustix::io::retry_on_intr(receive).expect("a frame has not crossed the veth");
        }
    }
}

/// Gives this thread a real-time priority.
pub fn forbid_preemption() {
    let thread = rustix::thread::gettid().as_raw_nonzero().to_string();
    assert!(Command::new("chrt").args(["--fifo", "--pid", "1", &thread]).status().unwrap().success());
}

/// Changes a built frame's QP and PSN, which is much faster than building another.
pub fn renumber(frame: &mut [u8], qp: Option<u32>, psn: u32) {
    const BTH_AT: usize = 42;
    let bth = Bth::read(&*frame, BTH_AT as u32).unwrap();
    frame[BTH_AT..][..12]
        .copy_from_slice(&Bth { destination_qp: qp.unwrap_or(bth.destination_qp), psn, ..bth }.pack());
}

/// Pins this thread to the `index`th CPU that it may use, counting round.
pub fn pin_to_cpu(index: usize) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle().nth(index).unwrap();
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    rustix::thread::sched_setaffinity(None, &only).unwrap();
}

impl Port {
    #[expect(unsafe_code, reason = "no library has the address type of packet sockets")]
    pub fn open(interface: &str, protocol: u16) -> Self {
        let socket = net::socket(AddressFamily::PACKET, SocketType::RAW, None).unwrap();
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: protocol.to_be(),
            sll_ifindex: net::netdevice::name_to_index(&socket, interface).unwrap() as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the pointer and the size describe `address`, which is a valid socket address.
        let address =
            unsafe { net::SocketAddrAny::read((&raw const address).cast(), size_of_val(&address) as u32) };
        net::sockopt::set_socket_recv_buffer_size_force(&socket, 64 << 20).unwrap();
        net::bind(&socket, &address).unwrap();
        Self(socket)
    }

    /// Tries again while the veth's queue is full.
    pub fn send(&self, frame: &[u8]) {
        for _ in 0..10_000 {
            match net::send(&self.0, frame, SendFlags::empty()) {
                Err(rustix::io::Errno::NOBUFS) => std::thread::sleep(Duration::from_micros(200)),
                sent => return assert_eq!(sent, Ok(frame.len())),
            }
        }
        panic!("the veth's queue stays full");
    }

    /// The frames that have come, and gone out, since the last call. [`Wire::flush`] waits for the rest.
    pub fn received(&self) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; 1 << 16];
        std::iter::from_fn(|| {
            net::recv(&self.0, &mut buffer[..], RecvFlags::DONTWAIT)
                .ok()
                .map(|(length, _)| buffer[..length].to_vec())
        })
        .filter(|frame| *frame != FLUSH)
        .collect()
    }
}
