//! The report and a follower's page, in headless Chromium.

use std::{fs, io::Write, path::Path, process::Command, sync::mpsc};

use ibwatch::benchmarks::Fleet;
use ibwatch_common::{
    build::Handshake,
    sim::{Fault, Machines},
    wire::Psn,
};

use crate::support::{
    fault,
    following::{Follower, get, mock, rings},
    instance::eventually,
    logs::{Logs, by_host, ring},
    run,
    tape::{SECOND, Tape, path},
};

fn open(args: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.html");
    let (status, output) = run(&[args, &["--html", file.to_str().unwrap()]].concat());
    assert_eq!(status, 0, "{:?}", output.stderr);
    dom(fs::read_to_string(file).unwrap())
}

/// The page must load without a message on the console, and without asking its server for more. Its policy turns a request to
/// anywhere else into such a message.
fn dom(page: String) -> String {
    assert!(page.contains("default-src 'none'"));
    let refreshes = page.contains("http-equiv=\"refresh\"");
    let (folder, (sender, requests)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let server = mock(move |request, mut client| {
        let _ = sender.send(request.lines().next().unwrap_or_default().to_owned());
        let _ = write!(client, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}");
    });
    let url = format!("http://{server}/report");
    let browser = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr", "--dump-dom"])
        .args([
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ])
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(url)
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&browser.stderr);
    assert!(browser.status.success() && !log.contains("CONSOLE"), "{log}");
    // A browser opens connections ahead of need.
    let mut requests: Vec<_> = requests.try_iter().filter(|request| !request.is_empty()).collect();
    if refreshes {
        requests.dedup();
    }
    assert_eq!(requests, ["GET /report HTTP/1.1"]);
    String::from_utf8(browser.stdout).unwrap()
}

fn assert_in_order(dom: &str, parts: &[&str]) {
    let mut rest = dom.split_once("<body>").unwrap().1;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in its place:\n{dom}")).1;
    }
}

fn of_capture(capture: &Path) -> String {
    open(&["--read", capture.to_str().unwrap()])
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_leads_with_its_verdict() {
    let sections = [
        "Time line",
        "Whom the others wait for",
        "Senders against receivers",
        "<h2>Latency",
        "<h2>Ports",
        "cannot show",
    ];
    let straggler = [
        "<h1>The job waits for 192.0.2.2",
        "straggler",
        "machine awaited\">192.0.2.2",
        "The network?</dt><dd>No",
    ];
    assert_in_order(&of_capture(&fault("ring-rank-slow")), &[&straggler[..], &sections].concat());
    assert_in_order(
        &of_capture(&fault("ring-healthy")),
        &[&["<h1>Nothing", "No verdict"][..], &sections].concat(),
    );

    let slow_target = [
        "<h1>The storage server 192.0.2.2 is slow",
        "Latency of storage commands",
        "in the server",
        "nvme read",
    ];
    assert_in_order(&of_capture(&fault("nvme-slow-backend")), &slow_target);

    let logs = Logs::of_tapes(&by_host(&ring(6, 60, Some(Fault::Stopped { host: 2, at: 9 * SECOND }))));
    let explained = open(&[&["explain"], &logs.paths()[..]].concat());
    assert_in_order(
        &explained,
        &[&["<h1>The job hangs, and 10.0.0.3 stopped first"][..], &sections].concat(),
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_live_run_has_a_page_too() {
    // Only what its first frames give, since a busy machine may not get much further.
    assert_in_order(&open(&["demo", "--duration", "3s"]), &["(simulated)", "Time line", "192.0.2.2"]);
}

#[test]
#[ignore = "needs Chromium"]
fn private_data_names_and_file_names_stay_text() {
    let (folder, handshake) = (tempfile::tempdir().unwrap(), Handshake::new(30, 0, 7471));
    let request = path().roce(&handshake.req().packet(Psn::new(0)));
    let reject =
        path().reversed().roce(&handshake.rej(28, &[], b"</p><script>alert(1)</script>").packet(Psn::new(0)));
    let [capture, bad, names] =
        ["<img src=a onerror=alert(2)>.pcap", "<iframe src=b>", "names"].map(|name| folder.path().join(name));
    fs::write(&capture, Tape::new().send([request, reject]).bytes()).unwrap();
    fs::write(&bad, "").unwrap();
    fs::write(&names, "192.0.2.2 </title><script>alert(3)</script>\"'\n").unwrap();
    let [capture, bad, names] = [&capture, &bad, &names].map(|path| path.to_str().unwrap());
    let dom = open(&["--read", capture, bad, "--names", names]);
    assert_in_order(
        &dom,
        &["&lt;script&gt;alert(3)", "&lt;img src=a", "1 file could not be read", "&lt;script&gt;alert(1)"],
    );
    assert!(["<script", "<img", "<iframe"].iter().all(|element| !dom.contains(element)), "{dom}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_followers_page_has_the_jobs_and_then_one_jobs_verdict_with_hostile_names_as_text() {
    let machines = Machines { count: 8, ports: 2 };
    let mut scenario = rings(machines, 4, 1000);
    scenario.faults.push(Fault::Stopped { host: machines.host(6, 1), at: 8 * SECOND });
    let name = |machine| format!("\"'></title><script>alert({machine})</script><img src=//example.com>");
    let fleet =
        Fleet::serve(machines.count, 0, None, move || Fleet::new(&scenario, Vec::new(), name)).unwrap();
    let follower = Follower::start(&fleet.urls.iter().map(String::as_str).collect::<Vec<_>>());
    let page = |route| get(&follower.address, route, "").split_once("\r\n\r\n").unwrap().1.to_owned();
    let hang =
        dom(eventually("the hang is shown", || Some(page("/")).filter(|page| page.contains("host_stalled"))));
    let parts = [
        "<h1>The job hangs",
        "alert(6)",
        "<h2>Jobs",
        "?job=4712",
        "stalled",
        "?job=4711",
        "running",
        "<h2>Job 4712",
    ];
    assert_in_order(
        &hang,
        &[&parts[..], &["What to do", "Whom the others wait for", "Its machines"]].concat(),
    );
    let other = dom(page("/?job=4711"));
    assert_in_order(
        &other,
        &["<h2>Job 4711", "No verdict is active", "Verdicts beyond this job", "host_stalled"],
    );
    let unknown = dom(page("/?job=%3Cscript%3Ealert(9)%3C/script%3E"));
    assert_in_order(&unknown, &["&lt;script&gt;alert(9)", "is not known"]);
    for dom in [hang, other, unknown] {
        assert!(
            dom.contains("http-equiv=\"refresh\"") && !dom.contains("<script") && !dom.contains("<img"),
            "{dom}"
        );
    }
}
