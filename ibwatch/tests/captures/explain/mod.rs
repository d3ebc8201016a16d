//! `ibwatch explain` over a log for each host.

mod kept_logs;
mod offloading_machines;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    path::Path,
    thread::JoinHandle,
};

use ibwatch_common::sim::{Fault, Pattern};
use serde_json::Value;

use crate::support::{
    Random, lab,
    logs::{Logs, by_host, explain, job, ring, verdicts},
    run,
    tape::{MILLISECOND, SECOND, Tape, file_of},
    watcher::Watcher,
};

const DEAD: Fault = Fault::Dead { host: 2, at: 9 * SECOND };
const STOPPED: Fault = Fault::Stopped { host: 2, at: 9 * SECOND };
const SLOW: Fault = Fault::Straggler { host: 2, at: 9 * SECOND, percent: 400 };

/// In a ring, only one peer has a request in flight to a host that dies.
fn tape(fault: Option<Fault>) -> Tape {
    if fault == Some(DEAD) { job(Pattern::AllToAll, 6, 60, fault) } else { ring(6, 60, fault) }
}

fn logs(fault: Option<Fault>) -> Logs {
    Logs::of_tapes(&by_host(&tape(fault)))
}

#[test]
fn the_culprit_is_named_whatever_the_clocks_say() {
    for (fault, expected) in [
        (None, &[][..]),
        (Some(DEAD), &["host_down 10.0.0.3"]),
        (Some(STOPPED), &["host_stalled 10.0.0.3"]),
        (Some(SLOW), &["straggler 10.0.0.3"]),
    ] {
        // The culprit's clock is the furthest ahead, so by its own account it stops last.
        for offsets in [[0; 6], [0, 30, 200, 5, 90, 60], [0, 1700, 4300, 250, 2900, 600]] {
            let mut tapes = by_host(&tape(fault));
            for (tape, offset) in tapes.values_mut().zip(offsets) {
                tape.frames.iter_mut().for_each(|frame| frame.time += offset * MILLISECOND);
            }
            assert_eq!(
                Logs::of_tapes(&tapes).verdicts(),
                expected,
                "{fault:?} with clocks {offsets:?} ms ahead"
            );
        }
    }
}

#[test]
fn what_several_instances_saw_counts_once() {
    let tape = ring(6, 60, None);
    let rdma = tape.frames.iter().filter(|frame| frame.bytes[12..14] == [8, 0]);
    let (logs, mirror) =
        (Logs::of_tapes(&by_host(&tape)), file_of(tape.read(&[]).stdout.join("\n").as_bytes()));
    for more in [&[][..], &[mirror.path().to_str().unwrap()]] {
        let summary = logs.explain(&[&["--output", "json"], more].concat()).summary();
        assert_eq!(summary["packets"], rdma.clone().count());
        assert_eq!(summary["hosts"].as_array().unwrap().len(), 6);
    }
}

#[test]
fn the_text_is_fit_for_a_ticket() {
    let (logs, names) = (logs(Some(DEAD)), file_of(b"10.0.0.2 gpu02\n10.0.0.3 gpu03"));
    let output = logs.explain(&["--names", names.path().to_str().unwrap()]);
    let text = output.stdout.join("\n");
    assert!(output.stdout.len() < 40 && output.stderr.is_empty(), "{output:#?}");
    let mut rest = text.as_str();
    for part in [
        "6 instances saw 6 machines",
        "ERROR host_down",
        "Culprit   gpu03 (10.0.0.3)",
        "Affected  ",
        "gpu02",
        "Next",
        "Time line",
        "Machines",
        "Ports",
        "gpu03",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in its place:\n{text}")).1;
    }
}

#[test]
fn a_dead_host_is_named_without_its_own_log() {
    let mut logs = logs(Some(DEAD));
    logs.files.remove(2);
    assert_eq!(logs.verdicts(), ["host_down 10.0.0.3"]);
}

#[test]
fn a_log_that_is_cut_or_damaged_gives_what_it_holds_and_blames_nobody() {
    for (fault, expected) in [(None, &[][..]), (Some(DEAD), &["host_down 10.0.0.3"])] {
        let logs = logs(fault);
        let [cut, damaged, packed] = [0, 4, 5].map(|host| fs::read(&logs.files[host]).unwrap());
        fs::write(&logs.files[0], &cut[..cut.len() / 3]).unwrap();
        fs::write(&logs.files[4], [b"\0\xff\x1b[2J{\n", &damaged[900..]].concat()).unwrap();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&packed).unwrap();
        let packed = gzip.finish().unwrap();
        fs::write(&logs.files[5], &packed[..packed.len() * 3 / 4]).unwrap();

        let output = logs.explain(&["--output", "json"]);
        assert_eq!(verdicts(&output.summary()), expected);
        assert_eq!(output.stderr.len(), 3, "{:?}", output.stderr);
        for (warning, host) in output.stderr.iter().zip([0, 4, 5]) {
            assert!(warning.starts_with(&format!("warning: {}: ", logs.paths()[host])), "{warning}");
            assert_eq!(output.summary()["instances"][host]["state"], "partial");
        }
    }
}

/// Gives one value in twenty an extreme of its type.
fn damage(value: &mut Value, random: &mut Random) {
    const TIMES: [&str; 2] = ["1970-01-01T00:00:00Z", "2554-07-21T23:34:33Z"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| damage(item, random)),
        Value::Object(keys) => keys.values_mut().for_each(|item| damage(item, random)),
        _ if random.below(20) != 0 => {}
        Value::Number(_) => *value = [0, 1, u32::MAX.into(), u64::MAX][random.below(4)].into(),
        Value::String(text) if text.ends_with('Z') => *text = TIMES[random.below(2)].into(),
        Value::String(text) if text.starts_with("10.") => *text = "10.0.0.1".into(),
        _ => {}
    }
}

#[test]
fn no_value_in_a_log_ends_or_stalls_it() {
    for seed in 0..6 {
        let (logs, mut random) = (logs(Some([DEAD, STOPPED, SLOW][seed % 3])), Random(seed as u64));
        for file in &logs.files {
            let damaged = |line| {
                let mut line = serde_json::from_str(line).unwrap();
                damage(&mut line, &mut random);
                line.to_string() + "\n"
            };
            fs::write(file, fs::read_to_string(file).unwrap().lines().map(damaged).collect::<String>())
                .unwrap();
        }
        logs.explain(&[]);
    }
}

#[test]
fn text_in_a_log_never_steers_the_terminal() {
    let released = fs::read_to_string(released("reject-private-data")).unwrap();
    let instance = r#"{"type": "interval", "time": "2027-01-15T08:00:00Z", "instance": {"host_name": "a\u001b[2J\nb", "addresses": ["192.0.2.2"]}}"#;
    let log = file_of(
        format!(
            "{}{instance}",
            released.replace(r#""evidence":{"#, r#""evidence":{"detail":"\u001b]0;\u009b","#)
        )
        .as_bytes(),
    );
    let text = explain(&[log.path().to_str().unwrap()]).stdout.concat();
    assert!(
        text.contains("b (192.0.2.2)") && text.contains("]0;") && !text.contains(char::is_control),
        "{text:?}"
    );
}

fn released(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("tests/released/0e05e55/logs/{name}.jsonl"))
        .display()
        .to_string()
}

#[test]
fn released_logs_give_their_findings_once() {
    for (name, expected) in [
        ("mixed", &[][..]),
        ("peer-went-silent", &["went_silent"]),
        ("mtu-black-hole", &["large_packets_lost"]),
    ] {
        let output = explain(&["--output", "json", &released(name), &released(name)]);
        let kinds: Vec<_> = verdicts(&output.summary())
            .iter()
            .map(|verdict| verdict.split(' ').take(1).collect::<String>())
            .collect();
        assert!(kinds == expected && output.stderr.is_empty(), "{name}: {kinds:?} {:?}", output.stderr);
        let own = fs::read_to_string(released(name)).unwrap();
        let own: Value = serde_json::from_str(own.lines().last().unwrap()).unwrap();
        assert_eq!(output.summary()["packets"], own["packets"], "{name}");
    }
}

#[test]
fn a_window_of_time_leaves_the_rest_out() {
    let logs = logs(Some(DEAD));
    assert!(
        verdicts(&logs.explain(&["--output", "json", "--until", "2027-01-15 08:00:08"]).summary()).is_empty()
    );
    let summary = logs.explain(&["--output", "json", "--since", "2027-01-15T08:00:05Z"]).summary();
    assert_eq!(verdicts(&summary), ["host_down 10.0.0.3"]);
    assert_eq!(summary["instances"][0]["first_seen"], "2027-01-15T08:00:05.000000000Z");
    let later =
        self::logs(Some(STOPPED)).explain(&["--output", "json", "--since", "2027-01-15T08:00:15Z"]).summary();
    assert_eq!(verdicts(&later), ["host_stalled 10.0.0.3"], "the hang began earlier, and goes on");
}

#[test]
fn what_cannot_be_a_source_is_named_with_a_remedy() {
    let (capture, empty, folder) = (lab("mixed"), file_of(b""), tempfile::tempdir().unwrap());
    for (source, cause) in [
        (capture.to_str().unwrap(), "none of its lines"),
        (empty.path().to_str().unwrap(), "is empty"),
        ("absent.jsonl", "No such file"),
        (folder.path().to_str().unwrap(), "has no files"),
        ("ftp://127.0.0.1:1", "only HTTP and HTTPS"),
        ("gpu[4-1]", "no range"),
    ] {
        let (status, output) = run(&["explain", source]);
        let error = output.stderr.join("\n");
        assert!(
            status == 1 && error.contains(source) && error.contains(cause) && error.contains("; "),
            "{error}"
        );
    }
    assert_eq!(run(&["explain"]).0, 2);
}

#[test]
fn each_time_that_a_report_prints_is_taken_back() {
    let logs = logs(Some(DEAD));
    let first_seen = |since: &str| {
        logs.explain(&["--output", "json", "--since", since]).summary()["instances"][0]["first_seen"].take()
    };
    for since in ["08:00:05.250", "2027-01-15 08:00:05.25 UTC", "2027-01-15T10:00:05.250000+02:00"] {
        assert_eq!(first_seen(since), "2027-01-15T08:00:05.250000000Z", "{since}");
    }
    let (status, output) =
        run(&["explain", logs.paths()[0], "--since", "2027-01-16", "--until", "2027-01-15"]);
    assert!(status == 1 && output.stderr[0].contains("swap them"), "{output:?}");
}

const QUIET: &str = r#"{"type":"interval","time":"2027-01-15T08:00:00Z"}"#;

/// Answers one request with `answer`, and then gives the request's head.
fn serve(answer: String) -> (SocketAddr, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = move || {
        let mut client = listener.accept().unwrap().0;
        let head = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = head.collect::<Vec<_>>().join("\n");
        client.write_all(answer.as_bytes()).unwrap();
        head
    };
    (address, std::thread::spawn(server))
}

#[test]
fn a_password_is_sent_decoded_and_shown_nowhere() {
    // By `printf 'me:s3cret@ä/' | base64`.
    for login in ["me:s3cret%40%C3%A4%2F", "me:s3cret@ä%2f"] {
        let ((address, server), page) = (serve(format!("HTTP/1.0 200 OK\r\n\r\n{QUIET}")), file_of(b""));
        let url = format!("http://{login}@{address}/metrics?token=s3cret");
        let output = explain(&[&url, "--output", "json", "--html", page.path().to_str().unwrap()]);
        let head = server.join().unwrap();
        assert!(head.starts_with("GET /summary ") && head.contains("Basic bWU6czNjcmV0QMOkLw=="), "{head}");
        assert!(!format!("{output:?}{}", fs::read_to_string(page).unwrap()).contains("s3cret"));
    }
}

/// None of these is valid, so none is asked.
#[test]
fn a_url_that_is_refused_is_not_echoed() {
    for url in [
        "http://me:s3cret@127.0.0.1:port",
        "http://me:s3cret@127.0.0.1:99999",
        "http://me:s3cret@",
        "http://127.0.0.1:s3cret",
        "http://me:1/s3cret@127.0.0.1:1",
        "http://me:s3cret#1@127.0.0.1:1",
        "http:/me:s3cret@127.0.0.1:1",
        "https://me:s3cret@127.0.0.1:1",
        "https://s3cret@127.0.0.1:1?key=s3cret",
        "me:s3cret\t@[::1",
    ] {
        for flags in
            [&["explain"][..], &["explain", "--prometheus"], &[], &["--read"], &["explain", "-", "--since"]]
        {
            // Without an @, only `explain` can tell a password from a port.
            if url.contains('@') || flags.first() == Some(&"explain") && flags.len() < 3 {
                let (status, output) = run(&[flags, &[url]].concat());
                assert!(status != 0 && !format!("{output:?}").contains("s3cret"), "{flags:?}: {output:?}");
            }
        }
    }
}

#[test]
fn an_answer_that_is_cut_off_is_called_so() {
    for (head, cause) in [
        ("200 OK\r\nContent-Length: 900", "its answer is cut off"),
        ("200 OK\r\nConnection: close", "its answer is cut off"),
        ("401 Unauthorized", "check the user and password"),
    ] {
        for flags in [&["explain"][..], &["explain", "--prometheus"]] {
            let (address, server) = serve(format!("HTTP/1.1 {head}\r\n\r\n{}", &QUIET[..30]));
            let (status, output) = run(&[flags, &[&address.to_string()]].concat());
            assert!(status == 1 && output.stderr[0].contains(cause), "{head}: {output:?}");
            server.join().unwrap();
        }
    }
}

#[test]
fn a_line_of_any_length_takes_little_memory() {
    let packed = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let line = |key: &str, megabytes| {
        let start = packed(&format!(r#"{{"type":"summary","time":"2027-01-15T08:00:09Z","{key}":["#));
        [start, packed(&"1,".repeat(1 << 19)).repeat(megabytes), packed("1]}\n")].concat()
    };
    let log = file_of(&[line("findings", 120), line("connections", 2)].concat());
    let args = ["explain", "--output", "json", log.path().to_str().unwrap()];
    let (status, output) = Watcher::spawn(&["prlimit", &format!("--data={}", 64 << 20)], &args).wait();
    assert!(status.success() && output.stderr[0].contains("1 line larger than"), "{output:?}");
    assert_eq!(output.summary()["time"], "2027-01-15T08:00:09.000000000Z");
}

#[test]
fn a_log_that_is_joined_to_itself_counts_once() {
    let log = ring(3, 5, None).read(&[]).stdout.join("\n") + "\n";
    let [once, twice] = [1, 2].map(|times| {
        let log = file_of(log.repeat(times).as_bytes());
        explain(&["--output", "json", log.path().to_str().unwrap()]).summary()["packets"].take()
    });
    assert!(once == twice && once != 0);
}

#[test]
fn no_output_has_a_character_that_steers_or_reorders() {
    const STEERING: &str = "\u{7f}\u{9b}\u{61c}\u{2028}\u{202e}\u{2066}";
    let folder = tempfile::tempdir().unwrap();
    let [capture, log, page, trace] = [&format!("a{STEERING}.pcap"), "log", "page", "trace"]
        .map(|name| folder.path().join(name).display().to_string());
    fs::copy(lab("reject-private-data"), &capture).unwrap();
    let json = run(&["--read", &capture, "--output", "json", "--html", &page, "--trace", &trace]).1;
    let mut outputs = vec![fs::read_to_string(&page).unwrap(), fs::read_to_string(trace).unwrap()];

    fs::write(&log, json.stdout.join("\n").replace("many clients", STEERING)).unwrap();
    let explained = explain(&[&log, "--output", "json", "--html", &page]);
    let detail = explained.summary()["findings"][0]["evidence"]["detail"].take();
    assert!(detail.as_str().unwrap().contains(STEERING), "an escape loses nothing");
    let runs = [
        json,
        explained,
        explain(&[&log]),
        run(&["--read", &capture]).1,
        run(&["--read", &(capture + "x")]).1,
    ];
    outputs.extend(runs.map(|output| output.stdout.concat() + &output.stderr.concat()));
    outputs.push(fs::read_to_string(page).unwrap());
    for output in outputs {
        assert!(!output.contains(|letter| STEERING.contains(letter)), "{output:?}");
    }
}
