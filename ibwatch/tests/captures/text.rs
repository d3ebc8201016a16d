//! Text stays short where little is new.

use ibwatch_common::build::Connection;

use crate::support::{
    run,
    tape::{MILLISECOND, SECOND, Tape, connection, connection_of_pair},
};

/// The lines with this label, without their times.
fn lines(tape: &Tape, label: &str, args: &[&str]) -> Vec<String> {
    let file = tape.file();
    let (status, output) = run(&[&["--read", file.path().to_str().unwrap()], args].concat());
    assert_eq!(status, 0);
    let text = |line: &String| Some(line.split_once(&format!("  {label:<10}  "))?.1.to_owned());
    output.stdout.iter().filter_map(text).collect()
}

/// Each sender's only send is refused again and again, for 30 s.
fn not_ready(tape: &mut Tape, senders: &mut [Connection], rounds: u64) {
    for _ in 0..rounds {
        for sender in &mut *senders {
            let psn = sender.psn;
            tape.send(sender.send(8).request).send([sender.acknowledge(psn, 0x34)]);
            sender.psn = psn;
        }
        tape.wait(30 * SECOND / rounds);
    }
}

/// How many NAKs the lines stand for.
fn total(lines: &[String]) -> u64 {
    lines.iter().map(|line| line.split_once(" more ").map_or(1, |(sum, _)| sum.parse().unwrap())).sum()
}

#[test]
fn repeated_naks_are_summed_and_a_new_one_is_shown() {
    let (mut tape, mut refused) = (Tape::new(), connection(21, 22));
    not_ready(&mut tape, &mut [connection(17, 18)], 2000);
    not_ready(&mut tape, &mut [connection(19, 20)], 2000);
    let psn = refused.psn;
    tape.send(refused.write(0, 8).request).send([refused.acknowledge(psn, 0x62)]);

    let naks = lines(&tape, "nak", &[]);
    assert!(naks.len() < 20 && total(&naks) == 4001, "{naks:#?}");
    for first in ["qp 18 has no receive buffer", "qp 20 has no receive buffer", "qp 22 denies access"] {
        assert!(naks.iter().any(|line| line.contains(first)), "{first}: {naks:#?}");
    }
    assert_eq!(tape.read(&[]).events("nak").len(), 4001);
}

#[test]
fn naks_of_many_qps_or_hosts_take_few_lines() {
    let many_qps: Vec<_> = (0..500).map(|index| connection(100 + index, 1000 + index)).collect();
    for mut senders in [many_qps, (0..500).map(connection_of_pair).collect()] {
        let mut tape = Tape::new();
        not_ready(&mut tape, &mut senders, 20);
        let naks = lines(&tape, "nak", &[]);
        assert!(naks.len() < 100 && total(&naks) == 10_000, "{naks:#?}");
    }
}

#[test]
fn a_quiet_stretch_is_one_line() {
    let (mut tape, mut writer) = (Tape::new(), connection(17, 18));
    for _ in 0..3 {
        tape.wait(100_500 * MILLISECOND).exchange(writer.write(0, 200));
    }
    let count = |label| lines(&tape, label, &["--interval", "1s"]).len();
    assert_eq!((count("traffic"), count("idle")), (3, 2));
}
