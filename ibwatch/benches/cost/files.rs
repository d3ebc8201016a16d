//! Reading a capture.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::Instant,
};

use tempfile::NamedTempFile;

use crate::{
    median,
    support::tape::{SECOND, Tape, connection, connection_of_pair},
};

const PAIRS: u32 = 256;
const SPARSE_FRAMES: u32 = 17_000;
const SPARSE_PEERS: u32 = 8000;

/// Writes of 128 bytes on the wire, each with its ACK, at a million frames a second.
fn capture(millions: u32) -> NamedTempFile {
    let mut connections: Vec<_> = (0..PAIRS).map(|index| connection(100 + index, 1000 + index)).collect();
    let (mut file, mut tape) = (NamedTempFile::new().unwrap(), Tape::new());
    for round in 0..millions * 1_000_000 / (2 * PAIRS) {
        let exchanges: Vec<_> = connections.iter_mut().map(|connection| connection.write(0, 52)).collect();
        tape.frames.clear();
        tape.send(exchanges.iter().map(|exchange| exchange.request[0].clone()));
        tape.send(exchanges.iter().map(|exchange| exchange.response[0].clone()));
        for frame in &mut tape.frames {
            frame.bytes.resize(128, 0);
            frame.length = 128;
        }
        file.write_all(&tape.bytes()[if round == 0 { 0 } else { 24 }..]).unwrap();
    }
    file
}

/// Writes with their ACKs, between one pair of hosts after another, spread evenly over `span` seconds.
fn sparse_capture(span: u64) -> NamedTempFile {
    let mut connections: Vec<_> = (0..SPARSE_PEERS).map(connection_of_pair).collect();
    let (mut tape, writes) = (Tape::new(), SPARSE_FRAMES / 2);
    let start = tape.now;
    for write in 0..writes {
        tape.now = start + span * SECOND * u64::from(write) / u64::from(writes);
        tape.exchange(connections[(write % SPARSE_PEERS) as usize].write(0, 52));
    }
    tape.file()
}

pub fn seconds(words: &[&str]) -> f64 {
    let start = Instant::now();
    let status =
        Command::new(words[0]).args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    assert!(status.unwrap().success());
    start.elapsed().as_secs_f64()
}

/// The figures that a command leaves on the last line of its standard error.
fn reported(command: &mut Command) -> Vec<f64> {
    let report = String::from_utf8(command.stdout(Stdio::null()).output().unwrap().stderr).unwrap();
    report.lines().last().unwrap().split(' ').map(|figure| figure.parse().unwrap()).collect()
}

/// In seconds. Bash gives milliseconds, which GNU time does not.
fn cpu_time(words: &[&str]) -> f64 {
    reported(Command::new("bash").args(["-c", r#"TIMEFORMAT="%U %S"; time "$@""#, "bash"]).args(words))
        .iter()
        .sum()
}

/// In MiB.
pub fn peak_memory(words: &[&str]) -> f64 {
    reported(Command::new("time").args(["-f", "%M"]).args(words))[0] / 1024.0
}

/// ibwatch and tcpdump take turns, so that both meet the same noise.
pub fn compare(name: &str, file: &NamedTempFile) {
    // Or the runs would compete with the writing back.
    file.as_file().sync_all().unwrap();
    let file = file.path().to_str().unwrap();
    let commands: [&[&str]; 2] = [
        &[env!("CARGO_BIN_EXE_ibwatch"), "--read", file],
        &["sh", "-c", "exec tcpdump -r - -w /dev/null < $0", file],
    ];
    let runs: Vec<_> = (0..15).map(|_| commands.map(cpu_time)).collect();
    let [own, tcpdump] = [0, 1].map(|tool| median(runs.iter().map(|run| run[tool])));
    println!(
        "{name}: {own:.3} s of CPU and {:.1} MiB; tcpdump {tcpdump:.3} s; ratio {:.1}",
        peak_memory(commands[0]),
        own / tcpdump
    );
}

pub fn read() {
    let [short, long] = [1, 10].map(capture);
    compare(&format!("A million frames on {PAIRS} QP pairs"), &short);
    let [short, long] = [&short, &long].map(|file| file.path().to_str().unwrap());
    let tshark = cpu_time(&[
        "tshark",
        "-r",
        short,
        "-T",
        "fields",
        "-e",
        "infiniband.bth.destqp",
        "-e",
        "infiniband.bth.psn",
    ]);
    let memory = peak_memory(&[env!("CARGO_BIN_EXE_ibwatch"), "--read", long]);
    println!("  tshark {tshark:.1} s; {memory:.1} MiB on ten million frames");
}

/// The cost of a file must follow its frames, and not the time that they span.
pub fn read_sparse() {
    let files = [3600, 60].map(sparse_capture);
    println!("{SPARSE_FRAMES} frames among {SPARSE_PEERS} peers:");
    for format in ["text", "json"] {
        let read = |file: &NamedTempFile| {
            seconds(&[
                env!("CARGO_BIN_EXE_ibwatch"),
                "--output",
                format,
                "--read",
                file.path().to_str().unwrap(),
            ])
        };
        let runs: Vec<_> = (0..5).map(|_| files.each_ref().map(read)).collect();
        let [hour, minute] = [0, 1].map(|file| median(runs.iter().map(|run| run[file])));
        println!(
            "  as {format}: {hour:.3} s if they span an hour, {minute:.3} s if a minute, or {:.1} times as long",
            hour / minute
        );
    }
}
