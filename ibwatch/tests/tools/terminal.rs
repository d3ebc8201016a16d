//! The terminal view, in tmux.

use std::{
    net::TcpListener,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::{
    support::{
        self,
        instance::eventually,
        tape::{MICROSECOND, Tape, connection},
        watcher::{Metrics, PATIENCE, Signal},
    },
    tool,
};

/// A tmux server of the test's own, with one window of 80 by 24.
struct Terminal {
    folder: TempDir,
}

impl Terminal {
    /// Runs `BEFORE ibwatch ARGS`, and then says how it ended and how it left the terminal's modes.
    fn run(before: &str, args: &str) -> Self {
        let terminal = Self { folder: TempDir::new().unwrap() };
        let (ibwatch, pid_file) = (env!("CARGO_BIN_EXE_ibwatch"), terminal.file("pid"));
        let script = format!(
            r#"unset NO_COLOR; modes=$(stty -g); {before} sh -c 'echo $$ > {}; exec "$@"' sh '{ibwatch}' {args}
            echo "status $? with modes $(test "$modes" = "$(stty -g)" && echo restored)"; read -r line"#,
            pid_file.display()
        );
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        terminal
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn tmux(&self, args: &[&str]) -> String {
        tool(
            "tmux",
            &[&["-u", "-f", "/dev/null", "-S", self.file("socket").to_str().unwrap()], args].concat(),
        )
    }

    fn pid(&self) -> i32 {
        std::fs::read_to_string(self.file("pid")).unwrap().trim().parse().unwrap()
    }

    fn press(&self, keys: &[&str]) -> &Self {
        self.tmux(&[&["send-keys"], keys].concat());
        self
    }

    /// Waits until the screen has every one of `texts`, and returns it with single spaces.
    fn shows(&self, texts: &[&str]) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            if texts.iter().all(|text| words.contains(text)) {
                return words;
            }
            assert!(Instant::now() < deadline, "{texts:?} are not on the screen:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Returns all that is on the normal screen, and above it.
    fn has_ended_with(&self, status: u8) -> String {
        self.shows(&[&format!("status {status} with modes restored")]);
        assert_eq!(self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        self.tmux(&["capture-pane", "-p", "-J", "-S", "-"])
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = Command::new("tmux").arg("-S").arg(self.file("socket")).arg("kill-server").output();
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_demo_leads_from_what_is_wrong_to_the_details() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let terminal = Terminal::run("", &format!("demo --listen {address}"));
    terminal.shows(&[
        "simulated",
        "ESTIMATED, nothing lost",
        "too many clients",
        "› 192.0.2.10 192.0.2.1 ",
        "█",
    ]);
    let running_since = Instant::now();
    terminal.press(&["Down", "Enter"]).shows(&[
        "Connections of 192.0.2.1 and 192.0.2.20",
        "of 4",
        "121 421",
        "TIMED",
    ]);
    terminal.press(&["Escape"]).shows(&["› 192.0.2.1 192.0.2.20"]);
    terminal.press(&["s"]).shows(&["by traffic", "› 192.0.2.1 192.0.2.2 "]);
    terminal.press(&["/", "iwarp", "Enter"]).shows(&["1 of 1", "› 192.0.2.1 192.0.2.30"]);
    terminal.press(&["3"]).shows(&["connect_rejected", "look at its log", "reason code 28"]);
    terminal.press(&["4"]).shows(&["› 0x7f3a00001000 192.0.2.20", "192.0.2.1 qp 124"]);
    terminal.press(&["5"]).shows(&["reject 192.0.2.1 qp 130"]);
    terminal.press(&["?"]).shows(&["freeze the screen", "not analysed"]);

    let frozen = terminal.press(&["x", "1", "f"]).shows(&["FROZEN", "f resume"]);
    // Once its frames have doubled, a screen that was not frozen would have changed.
    let frames = || Metrics::scrape(&address).sum("ibwatch_frames_total", &[]).unwrap();
    let when_frozen = frames();
    eventually("the demo has gone on", || (frames() >= 2.0 * when_frozen).then_some(()));
    // Only as text does it end after 15 seconds.
    eventually("it has outlasted those", || (running_since.elapsed().as_secs() > 15).then(frames));
    assert_eq!(terminal.shows(&[]), frozen);
    terminal.tmux(&["resize-window", "-x", "150", "-y", "40"]);
    terminal.shows(&["FROZEN", "PACKETS"]);
    terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]);
    terminal.press(&["f"]).shows(&["UTC", "P99 TROUBLE", "q quit"]);
    assert!(terminal.press(&["q"]).has_ended_with(0).contains("Summary of demo"));
}

#[test]
#[ignore = "needs tmux"]
fn a_file_is_shown_on_request_with_its_totals() {
    let (mut tape, mut connection) = (Tape::new(), connection(17, 18));
    for index in 0..50 {
        tape.timed(connection.write(0, 64), if index < 7 { 3000 } else { 100 } * MICROSECOND);
    }
    let file = tape.file();
    let args = format!("--read {}", file.path().display());
    assert!(Terminal::run("", &args).has_ended_with(0).contains("100 frames"));

    let terminal = Terminal::run("", &format!("{args} --output tui"));
    terminal.shows(&["capture", "ended", "nothing looks wrong", "100 packets", "write 50 100 µs 3.00 ms"]);
    terminal.press(&["Enter"]).shows(&[
        "192.0.2.1 qp 17 → 192.0.2.2 qp 18",
        "≤ 100 µs 43 █",
        "≤ 3.00 ms 7 █",
    ]);
    assert!(terminal.press(&["q"]).has_ended_with(0).contains("100 frames"));
}

#[test]
#[ignore = "needs tmux"]
fn a_pipe_is_shown_while_it_flows_and_its_warnings_are_kept_for_later() {
    let before = format!("head -c 5000 '{}' |", support::lab("mixed").display());
    let terminal = Terminal::run(&before, "--read - --output tui");
    terminal.shows(&["ended", "warning: standard input is cut off"]);
    terminal.press(&["5", "/", "ibwatch"]).shows(&["1 of 1", "warning: standard input is cut off"]);
    assert!(terminal.press(&["C-c"]).has_ended_with(0).contains("warning: standard input is cut off"));
}

#[test]
#[ignore = "needs tmux"]
fn the_demo_fills_every_page_and_draws_who_waits_for_the_rank_that_hangs() {
    let terminal = Terminal::run("", "demo");
    terminal.shows(&["2Co 3Fi 4At 5Ev 6Ho 7Po 8St 9Sw 0Jo 0Ma"]);
    terminal.press(&["3", "/", "host_stalled", "Enter"]).shows(&[
        "rank 5 of job 4711",
        "mount /data",
        "gpu03 ◂─",
    ]);
}

#[test]
#[ignore = "needs tmux"]
fn every_exit_restores_the_terminal() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let terminal = Terminal::run("", "demo");
        terminal.shows(&["Overview"]);
        kill_process(Pid::from_raw(terminal.pid()).unwrap(), signal).unwrap();
        assert!(terminal.has_ended_with(0).contains("Summary of demo"));
    }
    assert!(Terminal::run("", "demo --duration 1s").has_ended_with(0).contains("Summary of demo"));
    let failed = Terminal::run(
        "(tmux wait-for shown; echo this is no capture, but long enough to be one) |",
        "--read - --output tui",
    );
    failed.shows(&["Overview"]);
    failed.tmux(&["wait-for", "-S", "shown"]);
    assert!(failed.has_ended_with(1).contains("error: cannot read standard input"));
}

#[test]
#[ignore = "needs tmux"]
fn it_ends_with_its_terminal() {
    let terminal = Terminal::run("", "demo");
    terminal.shows(&["Overview"]);
    let status = format!("/proc/{}/status", terminal.pid());
    drop(terminal);
    eventually("it has ended", || {
        std::fs::read_to_string(&status).ok().is_none_or(|status| status.contains("zombie")).then_some(())
    });
}

#[test]
#[ignore = "needs tmux"]
fn no_color_leaves_out_colour_and_nothing_else() {
    let styles = |before| {
        let terminal = Terminal::run(before, "demo");
        terminal.shows(&["ERROR", "› 192.0.2.1"]);
        let screen = terminal.tmux(&["capture-pane", "-p", "-e"]);
        let codes =
            screen.split("\x1b[").skip(1).flat_map(|escape| escape.split('m').next().unwrap().split(';'));
        let codes: Vec<u8> = codes.filter_map(|code| code.parse().ok()).collect();
        (codes.iter().any(|code| matches!(code, 30..=38 | 40..=48 | 90..)), codes.contains(&7))
    };
    assert_eq!([styles(""), styles("NO_COLOR=1")], [(true, true), (false, true)]);
}

#[test]
#[ignore = "goes with the tests that need tmux"]
fn without_a_terminal_it_is_refused() {
    let (status, output) = support::run(&["demo", "--output", "tui"]);
    assert!(
        status == 1 && output.stdout.is_empty() && output.stderr[0].contains("--output text"),
        "{output:?}"
    );
}

#[test]
#[ignore = "needs tmux"]
fn the_storage_page_has_the_shares_and_the_controller() {
    let file = support::fault("nvme-error-status");
    let terminal = Terminal::run("", &format!("--read {} --output tui", file.display()));
    terminal.shows(&["Storage", "ended: totals"]);
    terminal.press(&["8"]).shows(&[
        "NETWORK IN SERVER ERRORS",
        "› 192.0.2.1 192.0.2.2 nvme read 33",
        "nqn.2026-12.lab:disk",
    ]);
    terminal.press(&["Enter"]).shows(&["Connections of 192.0.2.1 and 192.0.2.2", "NVMe-oF"]);
    terminal.press(&["q"]).has_ended_with(0);
}

#[test]
#[ignore = "needs tmux"]
fn the_switches_page_has_the_ports_and_their_flows() {
    let terminal =
        Terminal::run("", &format!("--read {} --output tui", support::fault("sflow-ovs").display()));
    terminal.shows(&["9 Switches", "ESTIMATED", "ended: totals"]);
    terminal.press(&["9"]).shows(&[
        "RDMA DROPS DISCARDS ERRORS",
        "› 127.0.0.1",
        "Flows through 127.0.0.1",
        "192.0.2.1 192.0.2.2 qp",
    ]);
    terminal.press(&["q"]).has_ended_with(0);
}
