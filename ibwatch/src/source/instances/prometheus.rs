//! Finds the instances among the targets of a Prometheus.

use std::{collections::BTreeSet, io, time::Duration};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    http::{self, Target},
    url::Url,
};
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
    let url = Url::parse(url)?;
    let all = ask::<Targets>(&url, "/api/v1/targets", ("state", "active"))?.active_targets;
    // In agent mode it answers no queries.
    let samples = ask::<Vector>(&url, "/api/v1/query", ("query", SCRAPED))
        .inspect_err(|error| log::warn!("{error}; only the jobs with ibwatch in their name are asked"))
        .map_or(Vec::new(), |vector| vector.result);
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
        "the Prometheus at {url} has no instance of ibwatch among its {}; add them to a scrape job, or give their URLs",
        crate::units::count(all.len() as u64, "target")
    );
    targets.sort_by_cached_key(|target| target.url.to_string());
    Ok(targets)
}

fn ask<T: DeserializeOwned>(url: &Url, route: &str, query: (&str, &str)) -> Result<T> {
    const REMEDY: &str = "check the URL, which is that of its web page";
    let cannot =
        |problem: String| anyhow!("cannot ask the Prometheus at {url} for {route}: {}", printable(&problem));
    let answer =
        http::get(url, route, &[query], PATIENCE).map_err(|error| cannot(http::refusal(&error, REMEDY)))?;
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
