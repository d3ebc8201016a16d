//! Which instances a follower asks: those of its arguments, of files, and of a Prometheus.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, ensure};

use crate::source::instances::{Prometheus, Target, host_list, targets_in};

/// As many machines of eight ports as the diagnosis has room for.
const TARGET_LIMIT: usize = 4096;

pub struct Listing {
    fixed: Vec<Target>,
    files: Vec<PathBuf>,
    prometheus: Option<Prometheus>,
}

impl Listing {
    /// A mistake in the arguments or the files shows at once. Prometheus may only be starting.
    pub fn new(arguments: &[PathBuf], prometheus: Option<Prometheus>) -> Result<Self> {
        let mut listing = Self { fixed: Vec::new(), files: Vec::new(), prometheus: None };
        for argument in arguments {
            match targets_in(argument)? {
                Some(targets) => listing.fixed.extend(targets),
                None => listing.files.push(argument.clone()),
            }
        }
        if let (_, Some(problem)) = listing.read() {
            anyhow::bail!(problem);
        }
        Ok(Self { prometheus, ..listing })
    }

    /// By URL. With a problem, some may be missing.
    pub fn read(&self) -> (BTreeMap<String, Target>, Option<String>) {
        let mut warning = None;
        let scraped =
            self.prometheus.as_ref().map(|prometheus| prometheus.targets(|text| warning = Some(text)));
        let (mut targets, mut problem) = (BTreeMap::new(), warning);
        let lists = self.files.iter().map(|file| host_list::read_file(file)).chain(scraped);
        for list in lists.chain([Ok(self.fixed.clone())]) {
            if let Err(error) = list.and_then(|list| add(&mut targets, list)) {
                problem = Some(format!("{error:#}"));
            }
        }
        (targets, problem)
    }
}

fn add(targets: &mut BTreeMap<String, Target>, list: Vec<Target>) -> Result<()> {
    for target in list {
        ensure!(
            targets.len() < TARGET_LIMIT || targets.contains_key(&target.url.to_string()),
            "cannot follow over {TARGET_LIMIT} instances; share them out among followers, by host list or with --label"
        );
        targets.entry(target.url.to_string()).or_insert(target);
    }
    Ok(())
}
