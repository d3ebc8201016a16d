//! Finds the instances among the targets of a Prometheus.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    http::{self, Client, Target},
    url::Url,
};
use crate::model::names::printable;

const PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: u64 = 256 << 20;
/// Every instance has the first metric, and every follower the second. A host that is down now has been scraped before.
const SCRAPED: &str = r#"count by (job, instance, __name__) (last_over_time({__name__=~"ibwatch_source_info|ibwatch_instances"}[1d]))"#;

#[derive(Deserialize)]
struct Answer<T> {
    data: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Targets {
    active_targets: Vec<ActiveTarget>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActiveTarget {
    scrape_url: String,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    health: String,
}

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Labels,
}

pub struct Prometheus {
    url: Url,
    client: Client,
    /// Only the targets with all of these are asked.
    labels: Vec<(String, String)>,
}

fn label<'a>(labels: &'a Labels, name: &str) -> &'a str {
    labels.get(name).map_or("", String::as_str)
}

fn identity(labels: &Labels) -> [&str; 2] {
    ["job", "instance"].map(|name| label(labels, name))
}

impl Prometheus {
    pub fn new(url: &str, client: Client, labels: Vec<(String, String)>) -> Result<Self> {
        Ok(Self { url: Url::parse(url)?, client, labels })
    }

    /// Other exporters are never asked, since a request may bear a token. `warn` is told what has been left out.
    pub fn targets(&self, mut warn: impl FnMut(String)) -> Result<Vec<Target>> {
        let all = self.ask::<Targets>("/api/v1/targets", ("state", "active"))?.active_targets;
        // In agent mode it answers no queries.
        let samples = self
            .ask::<Vector>("/api/v1/query", ("query", SCRAPED))
            .inspect_err(|error| warn(format!("{error}; only the jobs with ibwatch in their name are asked")))
            .ok();
        let is_instance_by_metrics: BTreeMap<_, _> = (samples.iter().flat_map(|vector| &vector.result))
            .map(|Sample { metric }| (identity(metric), label(metric, "__name__") != "ibwatch_instances"))
            .collect();
        let is_instance = |ActiveTarget { labels, health, .. }: &&ActiveTarget| {
            let may_be_one =
                label(labels, "job").contains("ibwatch") && (health == "down" || samples.is_none());
            is_instance_by_metrics.get(&identity(labels)).copied().unwrap_or(may_be_one)
                && self.labels.iter().all(|(name, value)| label(labels, name) == value)
        };

        let (mut urls, mut targets) = (BTreeSet::new(), Vec::new());
        for found in all.iter().filter(is_instance).filter(|found| urls.insert(&found.scrape_url)) {
            match Url::parse(&found.scrape_url) {
                Ok(url) => targets
                    .push(Target { url, rdma_address: label(&found.labels, "rdma_address").parse().ok() }),
                Err(error) => warn(error.to_string()),
            }
        }
        ensure!(
            !targets.is_empty(),
            "the Prometheus at {} has no instance of ibwatch{} among its {}; add them to a scrape job, or give their URLs",
            self.url,
            if self.labels.is_empty() { "" } else { " with those labels" },
            crate::units::count(all.len() as u64, "target")
        );
        targets.sort_by_cached_key(|target| target.url.to_string());
        Ok(targets)
    }

    fn ask<T: DeserializeOwned>(&self, route: &str, (key, value): (&str, &str)) -> Result<T> {
        const REMEDY: &str = "check the URL, which is that of its web page, without /graph or /query";
        let cannot = |problem: String| {
            anyhow!("cannot ask the Prometheus at {} for {route}: {}", self.url, printable(&problem))
        };
        let answer = self.client.get(&self.url, route, &[(key, value.to_owned())], PATIENCE);
        let answer = answer.map_err(|error| cannot(http::refusal(&error, REMEDY)))?;
        let body = answer.into_body().into_with_config().limit(ANSWER_LIMIT).read_to_vec();
        let body = body.map_err(|error| cannot(http::interruption(&error)))?;
        serde_json::from_slice::<Answer<T>>(&body).map(|answer| answer.data).map_err(|error| {
            cannot(if error.is_eof() {
                http::interruption(&ureq::Error::Io(io::ErrorKind::UnexpectedEof.into()))
            } else {
                format!("its answer is not that of Prometheus; {REMEDY}")
            })
        })
    }
}
