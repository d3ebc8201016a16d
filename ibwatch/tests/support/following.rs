//! A follower, and simulated machines for it to follow.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
};

use ibwatch::benchmarks::{Fleet, Incident, Served};
use ibwatch_common::sim::{Job, MILLISECOND, Machines, Pattern, Scenario};

use super::watcher::{Metrics, PATIENCE, Watcher};

/// Rings on all rails of `size` machines each. The first is job 4711. They last for over `seconds`, which the simulator lays out in advance.
pub fn rings(machines: Machines, size: usize, seconds: u64) -> Scenario {
    let job = |first| {
        let job = Job::new(first..first + size, Pattern::Ring { rounds: 2 }, 2 * seconds, 500 * MILLISECOND);
        machines.place(Job { noise: 5 * MILLISECOND, size: 4096, ..job }, 0..machines.ports)
    };
    Scenario { jobs: (0..machines.count).step_by(size).map(job).collect(), ..Scenario::on(machines) }
}

pub fn serve(scenario: Scenario, incidents: Vec<(u64, Incident)>, token: Option<&Path>) -> Served {
    let count = scenario.machines.unwrap().count;
    Fleet::serve(count, 0, token, move || Fleet::new(&scenario, incidents, Machines::name)).unwrap()
}

pub struct Follower {
    pub watcher: Watcher,
    pub address: String,
}

impl Follower {
    pub fn start_at(address: &str, args: &[&str]) -> Self {
        let mut watcher =
            Watcher::spawn(&[], &[&["explain", "--follow", "--listen", address], args].concat());
        watcher.wait_for_remark("serving metrics");
        let address = watcher.output().stderr[0].split('/').nth(2).unwrap().to_owned();
        Self { watcher, address }
    }

    /// Returns once it has the active verdicts.
    pub fn start(args: &[&str]) -> Self {
        let mut follower = Self::start_at("127.0.0.1:0", args);
        follower.watcher.wait_for_remark("following");
        follower
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::scrape(&self.address)
    }
}

/// The whole response, with its head. Each of the `headers` ends in a line break.
pub fn get(address: &str, route: &str, headers: &str) -> String {
    let mut server = TcpStream::connect(address).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(server, "GET {route} HTTP/1.0\r\n{headers}\r\n").unwrap();
    std::io::read_to_string(server).unwrap()
}

/// A server on loopback. `answer` gets each request with its body, on a thread of its own. Returns the address.
pub fn mock(answer: impl Fn(String, TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let mut reader = BufReader::new(&client);
                let lines = reader.by_ref().lines().map_while(Result::ok);
                let mut request =
                    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n") + "\n\n";
                let length = request
                    .to_lowercase()
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let _ = reader.take(length.unwrap_or(0)).read_to_string(&mut request);
                answer(request, client);
            });
        }
    });
    address
}

pub fn respond(mut client: &TcpStream, body: &str) {
    let _ = write!(client, "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{body}");
}

/// Instances that never answer, trickle, flood, and lie about their rows and their clock.
pub fn misbehaving() -> Vec<String> {
    fn endless(mut client: TcpStream, chunk: &[u8], pause: u64) {
        respond(&client, r#"{"history":["#);
        for _ in (0..1000).take_while(|_| client.write_all(chunk).is_ok()) {
            std::thread::sleep(std::time::Duration::from_millis(pause));
        }
    }
    fn answer(time: &str, steady: u64, lines: usize, rows: &str) -> String {
        let head = format!(
            r#""time":"{time}","run":"{steady:016x}","place":{{"steady_ns":{steady},"number":{steady}}}"#
        );
        format!(
            r#"{{{head},"is_continued":false,"history":[{}]}}"#,
            vec![format!("{{{head},{rows}}}"); lines].join(",")
        )
    }
    let empty_ranks = format!(r#""ranks":[{}]"#, vec!["{}"; 30_000].join(","));
    let path = r#""paths":[{"source":"192.0.2.1","destination":"192.0.2.2","packets":18446744073709551615}]"#;
    let [swollen, future] = [
        answer("2027-01-01T00:00:00Z", 1, 80, &empty_ranks),
        answer("2500-01-01T00:00:00Z", u64::MAX, 1, path),
    ];
    vec![
        mock(|_, _client| std::thread::sleep(PATIENCE)),
        mock(|_, client| endless(client, b" ", 500)),
        mock(|_, client| endless(client, &b"{},".repeat(100_000), 0)),
        mock(move |_, client| respond(&client, &swollen)),
        mock(move |_, client| respond(&client, &future)),
    ]
}
