//! `ibwatch explain --follow`: the loop between the instances, the follower, standard output and the server.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, ensure};

use super::{Setup, check_jobs, conclude, problem, shown, shown_changes, warn};
use crate::{
    cli::{Explain, ExplainOutput},
    model::{
        Fingerprint, Scope,
        finding::Finding,
        following::Purpose,
        log::{SourceReport, SourceState},
        names::Names,
        tick::RunId,
    },
    privileges::{self, Needs},
    services::{Controls, Extra, Server, Services},
    session::Follower,
    source::instances::follow::{Listing, Pollers, now},
    units::count,
    view::{
        explain::{self, Report},
        metrics::FleetMetrics,
        stdout::{Priority, Stdout},
    },
};

/// How long a scrape or a signal may wait for the loop.
const POLL_PERIOD: Duration = Duration::from_millis(50);

struct Following<'a> {
    arguments: &'a Explain,
    follower: Follower,
    names: Arc<Names>,
    run: RunId,
    stdout: Stdout,
    metrics: FleetMetrics,
    /// The sources that have been warned of.
    troubled: BTreeMap<String, SourceState>,
}

pub fn run(arguments: &Explain, Setup { names, client, prometheus }: Setup) -> Result<ExitCode> {
    let listing = Listing::new(&arguments.sources, prometheus)?;
    let tls = arguments.tls.read()?;
    let server =
        arguments.listen.map(|address| Server::listen(address, Some(Extra::Page), client.token.clone(), tls));
    let services = Services::prepare(server.transpose()?)?;
    // A unit may have let it read root's secrets.
    privileges::keep_only(Needs::default())?;
    let controls = services.start()?;
    // One that shows only some jobs must not silence the instances' own alerts.
    let purpose =
        if arguments.listen.is_some() && arguments.job.is_empty() { Purpose::Alert } else { Purpose::Print };
    let pollers = Pollers::start(listing, client, purpose)?;

    let names = Arc::new(names);
    let mut following = Following {
        arguments,
        follower: Follower::new(names.clone()),
        names,
        run: Fingerprint::of(crate::commands::random()),
        stdout: Stdout::new(true),
        metrics: FleetMetrics::default(),
        troubled: BTreeMap::new(),
    };
    let (mut patience, mut is_ready) = (POLL_PERIOD, false);
    while !controls.stop.is_requested() {
        for news in pollers.take(patience) {
            following.follower.take(news).inspect(|&id| pollers.begin_anew(id));
        }
        let changed = following.follower.judge(now());
        patience = if changed.is_some() { Duration::ZERO } else { POLL_PERIOD };
        let is_first = !is_ready && following.follower.is_ready();
        is_ready = following.follower.is_ready();
        if is_first || controls.is_scrape_waiting() {
            following.publish(&controls, is_ready);
        }
        if is_first {
            let sources = following.follower.sources();
            let read = sources.iter().filter(|source| !source.is_unread()).count();
            log::info!("following {read} of {}", count(sources.len() as u64, "source"));
            if let Err(error) = check_jobs(arguments, &following.follower.diagnosis.jobs()) {
                log::warn!("so far, {error}");
            }
            crate::kernel::release_free_memory();
        }
        if is_ready && (changed.is_some() || is_first) {
            following.tell_of_sources();
        }
        following.print(changed.unwrap_or_default());
        following.stdout.flush()?;
        // Answers come one by one, and a judgement only once a second.
        std::thread::sleep(patience / 2);
    }
    ensure!(is_ready, "stopped before it had the verdicts; give it half a minute, or leave out --follow");
    if arguments.check {
        check_jobs(arguments, &following.follower.diagnosis.jobs())?;
    }
    let report = following.report(Scope::Run);
    conclude(arguments, report, following.stdout)
}

impl Following<'_> {
    fn report(&self, scope: Scope) -> Report {
        let explanation = shown(self.arguments, self.follower.explanation(scope, now()));
        let names = self.names.with_machines(&explanation.machines).into_owned();
        Report { explanation, sources: self.follower.sources(), names, run: self.run }
    }

    fn publish(&mut self, controls: &Controls, is_ready: bool) {
        let report = self.report(Scope::Present);
        let exposition = self.metrics.exposition(&report, &self.follower.overflow(), now().timestamp());
        controls.show(is_ready.then_some(report));
        controls.publish(exposition);
    }

    fn print(&mut self, changed: Vec<Finding>) {
        let (arguments, diagnosis) = (self.arguments, &self.follower.diagnosis);
        let mut findings = shown_changes(arguments, diagnosis, changed);
        findings.retain(|finding| {
            arguments.output == ExplainOutput::Json || arguments.all || finding.explained_by.is_none()
        });
        if findings.is_empty() {
            return;
        }
        let (names, time) = (self.names.with_machines(&diagnosis.machines()), diagnosis.traffic().time);
        for finding in findings {
            self.stdout.entry(Priority::Notable, |out| match arguments.output {
                ExplainOutput::Text => explain::write_change_as_text(out, time, finding, &names),
                ExplainOutput::Json => explain::write_change(out, time, self.run, finding, &names),
            });
        }
    }

    /// Once for each change of a source's state.
    fn tell_of_sources(&mut self) {
        let sources = self.follower.sources();
        let mut earlier = std::mem::take(&mut self.troubled);
        let troubled = || sources.iter().filter(|source| source.state != SourceState::Read);
        let is_new = |source: &&SourceReport| earlier.remove(&source.source) != Some(source.state);
        warn(&troubled().filter(is_new).filter_map(problem).collect::<Vec<_>>());
        self.troubled = troubled().map(|source| (source.source.clone(), source.state)).collect();
        let back: Vec<_> = sources
            .iter()
            .map(|source| &source.source)
            .filter(|&source| earlier.contains_key(source))
            .collect();
        if !back.is_empty() {
            log::info!("now following {}", crate::view::list(&back, super::NAME_LIMIT));
        }
    }
}
