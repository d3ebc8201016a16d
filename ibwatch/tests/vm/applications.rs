//! rping and perftest between the fabric's two ends, and what they say they did.

use std::{
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use serde_json::Value;

use crate::{
    fabric::{CLIENT, Host, IPV4_GID_INDEX, SERVER},
    shell::{Program, run, wait_until_prints},
};

/// Goes before a program that spins on its CQ, so that the driver and ibwatch get the CPU when they want it.
pub const POLLING: &str = "chrt --idle 0";

/// A port that no earlier test has left in `TIME_WAIT`.
pub fn unused_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(7000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A run of rping whose data arrived intact.
pub struct Rping {
    pub port: u16,
    pub pings: u64,
    size: u64,
}

impl Rping {
    pub fn run(pings: u64, size: u64) -> Self {
        let port = unused_port();
        let common = format!("-a {} -p {port} -C {pings} -S {size}", SERVER.address);
        let server = Program::start(&format!("rping -s {common}"));
        wait_for_rdma_listener(port);
        let printed = run(&format!("rping -c -I {} -V -v {common}", CLIENT.address));
        server.finish();
        assert_eq!(printed.matches("ping data:").count() as u64, pings, "{printed}");
        Self { port, pings, size }
    }

    /// Asks for a port where nothing listens, and returns rping's complaint.
    pub fn refused(port: u16) -> String {
        let line = format!("rping -c -I {} -a {} -p {port} -C 1", CLIENT.address, SERVER.address);
        let output = Program::start(&line).wait();
        assert!(!output.status.success(), "rping connected to a closed port");
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    /// In each ping the server reads the client's buffer and writes it back. A 16-byte send from the client
    /// asks for each step, and one from the server confirms it.
    pub fn assert_counted_in(&self, summary: &Value) {
        let Self { pings, size, .. } = *self;
        for (op, count, size) in [("send", 4 * pings, 16), ("read", pings, size), ("write", pings, size)] {
            let counted = &summary["operations"][op];
            assert_eq!(counted["count"], count, "{op} in {summary}");
            assert_eq!(counted["bytes"], count * size, "{op} in {summary}");
        }
    }
}

/// The client's report from a perftest program.
pub struct Perftest(String);

impl Perftest {
    /// `kind` is `FETCH_AND_ADD` or `CMP_AND_SWAP`. The two sides meet over the loopback device, so the
    /// fabric shows no handshake.
    pub fn atomic_lat(kind: &str, iterations: u64) -> Self {
        let port = unused_port();
        // A timeout of 4 s, so that a stalled emulator causes no retransmission.
        let common = format!("-p {port} -x {IPV4_GID_INDEX} -F -e -C -U -u 20 -A {kind} -n {iterations}");
        let line = |host: Host| format!("ib_atomic_lat -d {} {common}", host.device);
        let server = Program::start(&line(SERVER));
        wait_until_prints("ss --listening --tcp --numeric", &format!(":{port} "));
        let report = run(&format!("{} 127.0.0.1", line(CLIENT)));
        server.finish();
        Self(report)
    }

    /// The two sides meet over RDMA, as iWARP requires, in a second connection that carries only sends.
    pub fn read_bw(size: u64, iterations: u64) -> Self {
        let port = unused_port();
        // Four at a time fit the veth's queue.
        let common = format!("-p {port} -R -F -e -t 4 -s {size} -n {iterations}");
        let line =
            |host: Host| format!("ib_read_bw -d {} --source_ip {} {common}", host.device, host.address);
        let server = Program::start(&line(SERVER));
        wait_for_rdma_listener(port);
        let report = run(&format!("{} {}", line(CLIENT), SERVER.address));
        server.finish();
        Self(report)
    }

    /// The second figure of its table of results.
    pub fn iterations(&self) -> u64 {
        let table = self.0.lines().skip_while(|line| !line.contains("#iterations"));
        let mut figures =
            table.filter_map(|row| row.split_whitespace().map_while(|word| word.parse().ok()).nth(1));
        figures.next().unwrap_or_else(|| panic!("no results in:\n{}", self.0))
    }

    /// The time from posting each atomic to posting the next, so there is none for the last.
    pub fn round_trips(&self) -> Vec<Duration> {
        // It was asked for cycles, since its own calibration fails when the emulator stalls.
        let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let megahertz = cpus.lines().find_map(|line| line.strip_prefix("cpu MHz")?.split(": ").nth(1));
        let hertz = 1e6 * megahertz.unwrap().parse::<f64>().unwrap();
        let rows = self.0.lines().skip_while(|&line| line != "#, cycles").skip(1);
        let cycles = rows.map_while(|row| row.split_once(", ")?.1.parse::<f64>().ok());
        cycles.map(|cycles| Duration::from_secs_f64(cycles / hertz)).collect()
    }

    /// The QP number of the `local` or the `remote` side.
    pub fn qp(&self, side: &str) -> u32 {
        let mut words = self.0.split_whitespace().skip_while(|&word| word != side);
        let number = words.find(|&word| word == "QPN").and(words.next());
        let digits = number.and_then(|number| number.strip_prefix("0x"));
        u32::from_str_radix(digits.unwrap_or_else(|| panic!("no {side} QP in:\n{}", self.0)), 16).unwrap()
    }
}

pub fn wait_for_rdma_listener(port: u16) {
    wait_until_prints("rdma resource show cm_id state LISTEN", &format!(":{port} "));
}
