//! Debian's Prometheus on loopback, with the shipped rules.

use std::{
    fs,
    net::TcpListener,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::instance::{Instance, Process, eventually};

pub fn deployed(file: &str) -> String {
    format!("{}/../deploy/{file}", env!("CARGO_MANIFEST_DIR"))
}

pub fn unused_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// Each target comes with the RDMA address of its host.
pub fn job(name: &str, targets: &[(&Instance, &str)]) -> Value {
    let target = |(instance, host): &(&Instance, &str)| json!({ "targets": [instance.address], "labels": { "rdma_address": host } });
    json!({ "job_name": name, "static_configs": targets.iter().map(target).collect::<Vec<_>>() })
}

pub fn plain_job(name: &str, targets: &[&str]) -> Value {
    json!({ "job_name": name, "static_configs": [{ "targets": targets }] })
}

/// The dashboard's queries: those of its first screen, or those of its rows that are folded.
pub fn dashboard_queries(are_folded: bool) -> Vec<String> {
    let dashboard: Value =
        serde_json::from_slice(&fs::read(deployed("grafana/ibwatch.json")).unwrap()).unwrap();
    let list = |value: &Value, key: &str| value[key].as_array().cloned().unwrap_or_default();
    let top = list(&dashboard, "panels");
    let panels = if are_folded { top.iter().flat_map(|row| list(row, "panels")).collect() } else { top };
    let filled = |target: Value| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        ["$instance", "$machine", "$job"].iter().fold(query, |query, variable| query.replace(variable, ".*"))
    };
    panels.iter().flat_map(|panel| list(panel, "targets")).map(filled).collect()
}

pub struct Prometheus {
    _process: Process,
    pub url: String,
    _folder: TempDir,
}

impl Prometheus {
    pub fn run(jobs: &[Value], alertmanagers: &[&str], period: &str) -> Self {
        let configuration = json!({
            "global": { "scrape_interval": period, "evaluation_interval": period },
            "rule_files": [deployed("prometheus/alerts.yml")],
            "alerting": { "alertmanagers": [{ "static_configs": [{ "targets": alertmanagers }] }] },
            "scrape_configs": jobs,
        });
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("prometheus.yml"), configuration.to_string()).unwrap();
        let address = unused_address();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]);
        command.arg(format!("--web.listen-address={address}")).current_dir(&folder).stdout(Stdio::null());
        Self {
            _process: Process(command.spawn().expect("cannot start prometheus")),
            url: format!("http://{address}"),
            _folder: folder,
        }
    }

    /// The series of the result; none while the server is starting, or if the query is wrong.
    fn query(&self, query: &str) -> Option<Vec<Value>> {
        let output = Command::new("promtool")
            .args(["query", "--format=json", "instant", &self.url, query])
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).ok()
    }

    pub fn values(&self, query: &str) -> Vec<f64> {
        let series = self.query(query).unwrap_or_default();
        series.iter().map(|series| series["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    pub fn wait_for(&self, query: &str, expected: f64) {
        eventually(&format!("{query} is {expected}"), || (self.values(query) == [expected]).then_some(()));
    }
}
