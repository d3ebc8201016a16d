//! Finds the instances among the targets of a Prometheus.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use ureq::http::Uri;

use super::http::{self, Target};
use crate::model::names::printable;

const PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: u64 = 256 << 20;
/// A host that is down now has been scraped before.
const SCRAPED: &str = "count by (job, instance) (last_over_time(ibwatch_frames_total[1d]))";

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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    job: String,
    instance: String,
    rdma_address: String,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Labels,
}

/// Other exporters are never asked.
pub fn targets(url: &str) -> Result<Vec<Target>> {
    let uri = http::parse(url)?;
    let all = ask::<Targets>(&uri, "/api/v1/targets", ["state", "active"])?.active_targets;
    // In agent mode it answers no queries.
    let samples =
        ask::<Vector>(&uri, "/api/v1/query", ["query", SCRAPED]).map_or(Vec::new(), |vector| vector.result);
    let scraped: BTreeSet<_> =
        samples.iter().map(|Sample { metric }| (&metric.job, &metric.instance)).collect();
    let jobs: BTreeSet<_> = scraped.iter().map(|&(job, _)| job).collect();
    let is_instance = |ActiveTarget { labels, health, .. }: &&ActiveTarget| {
        labels.job.contains("ibwatch")
            || scraped.contains(&(&labels.job, &labels.instance))
            || jobs.contains(&labels.job) && health != "up"
    };

    let (mut urls, mut targets) = (BTreeSet::new(), Vec::new());
    for found in all.iter().filter(is_instance).filter(|found| urls.insert(&found.scrape_url)) {
        match Target::new(&found.scrape_url) {
            Ok(mut target) => {
                target.rdma_address = found.labels.rdma_address.parse().ok();
                targets.push(target);
            }
            Err(error) => log::warn!("{error}"),
        }
    }
    ensure!(
        !targets.is_empty(),
        "the Prometheus at {} has no instance of ibwatch among its {}; add them to a scrape job, or give their URLs",
        http::label(&uri),
        crate::units::count(all.len() as u64, "target")
    );
    targets.sort_by_key(Target::label);
    Ok(targets)
}

fn ask<T: DeserializeOwned>(uri: &Uri, route: &str, [key, value]: [&str; 2]) -> Result<T> {
    let cannot = |cause: String| {
        let (label, cause) = (http::label(uri), printable(&cause));
        anyhow!(
            "cannot ask the Prometheus at {label} for {route}: {cause}; check the URL, which is that of its web page"
        )
    };
    let answer = http::agent(PATIENCE).get(http::route(uri, route)).query(key, value).call();
    let body =
        answer.and_then(|answer| answer.into_body().into_with_config().limit(ANSWER_LIMIT).read_to_vec());
    let answer = serde_json::from_slice::<Answer<T>>(&body.map_err(|error| cannot(http::cause(&error)))?);
    answer.map(|answer| answer.data).map_err(|_| cannot("its answer is not that of Prometheus".to_owned()))
}
