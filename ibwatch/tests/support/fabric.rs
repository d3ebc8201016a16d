//! Runs of the simulator as captures, and what ibwatch makes of them beside their truth.

use std::{collections::BTreeSet, io::Write};

use ibwatch_common::{
    sim::{Scenario, Truth},
    wire::Operation,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    tape::{Frame, Tape},
    watcher::Watcher,
};

/// So many frames are written at once.
const CHUNK: usize = 10_000;

/// Its clock starts where a new tape's does.
pub fn capture(scenario: &Scenario) -> (NamedTempFile, Truth) {
    let (mut file, mut tape, mut simulator) = (NamedTempFile::new().unwrap(), Tape::new(), scenario.run());
    let header = tape.bytes();
    file.write_all(&header).unwrap();
    loop {
        let chunk = simulator.by_ref().take(CHUNK);
        tape.frames = chunk
            .map(|frame| Frame { time: tape.now + frame.time, bytes: frame.bytes, length: frame.length })
            .collect();
        if tape.frames.is_empty() {
            return (file, simulator.finish());
        }
        file.write_all(&tape.bytes()[header.len()..]).unwrap();
    }
}

pub struct Run {
    pub scenario: Scenario,
    pub truth: Truth,
    pub summary: Value,
    /// Each time that one was printed.
    pub findings: Vec<Value>,
}

impl Run {
    pub fn new(scenario: Scenario) -> Self {
        Self::behind(&[], scenario)
    }

    /// The kernel ends ibwatch if it takes more seconds of CPU time, or more MiB of data.
    pub fn within(scenario: Scenario, seconds: u64, mebibytes: u64) -> Self {
        Self::behind(
            &["prlimit", &format!("--cpu={seconds}"), &format!("--data={}", mebibytes << 20)],
            scenario,
        )
    }

    fn behind(prefix: &[&str], scenario: Scenario) -> Self {
        let (file, truth) = capture(&scenario);
        let args = ["--read", file.path().to_str().unwrap(), "--output", "json", "--events", "finding"];
        let (status, output) = Watcher::spawn(prefix, &args).wait();
        assert!(status.success(), "{status}: {:?} for {scenario:?}", output.stderr);
        Self { scenario, truth, summary: output.summary(), findings: output.events("finding") }
    }

    pub fn operation(&self, operation: Operation) -> &Value {
        &self.summary["operations"][operation.name()]
    }

    /// The kinds of the findings that were ever printed with this severity.
    pub fn kinds(&self, severity: &str) -> Vec<&str> {
        let graded = self.findings.iter().filter(|finding| finding["severity"] == severity);
        graded.map(|finding| finding["kind"].as_str().unwrap()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The connections that are not pairs of the scenario.
    pub fn wrong_pairs(&self) -> Vec<&Value> {
        let ends = self.truth.pairs.iter().map(|pair| {
            json!(
                [pair.requester, pair.responder]
                    .map(|end| json!({ "address": end.address.to_string(), "qp": end.qp }))
            )
        });
        let right: BTreeSet<_> = ends.map(|ends| ends.to_string()).collect();
        let is_right = |ends: &Value| {
            [ends.clone(), json!([ends[1], ends[0]])].iter().any(|ends| right.contains(&ends.to_string()))
        };
        self.summary["connections"].as_array().unwrap().iter().filter(|row| !is_right(&row["ends"])).collect()
    }

    /// Where the capture lacks no frame.
    pub fn assert_exact_counts(&self) {
        let (truth, scenario) = (&self.truth, &self.scenario);
        let counts = [
            &self.summary["packets"],
            &self.summary["retransmitted_frames"],
            &self.summary["naks"]["sequence"],
        ];
        assert_eq!(
            counts,
            [truth.frames, truth.retransmitted_seen_twice, truth.sequence_naks],
            "{scenario:?}"
        );
        for &operation in &scenario.workload.operations {
            assert_eq!(
                self.operation(operation)["count"],
                truth.of(operation).posted,
                "{operation:?} of {scenario:?}"
            );
        }
    }

    /// Some operations are timed, and none longer than the longest truly took, give or take the histogram's precision.
    pub fn assert_no_latency_too_long(&self) {
        let (scenario, mut timed) = (&self.scenario, 0);
        for &operation in &scenario.workload.operations {
            let (figures, longest) = (self.operation(operation), self.truth.of(operation).latencies.max);
            if let Some(latency) = figures["latency_ns"].as_object() {
                let [samples, max] = ["samples", "max"].map(|key| latency[key].as_u64().unwrap());
                assert!(max <= longest + longest / 500, "{operation:?}: {max} for {longest} in {scenario:?}");
                assert!(samples <= figures["count"].as_u64().unwrap(), "{scenario:?}");
                timed += samples;
            }
        }
        assert!(timed != 0, "nothing is timed in {scenario:?}");
    }
}
