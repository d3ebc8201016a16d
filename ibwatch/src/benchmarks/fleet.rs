//! An instance on each machine of a simulated cluster. Only its source is simulated: it sees its own queues, and no frames.

use std::{
    collections::BTreeSet,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{self, Duration},
};

use anyhow::{Context, Result};
use ibwatch_common::sim::{Machines, Retry, Scenario};

use crate::{
    measure::{InputState, Options},
    model::{
        Fingerprint, Input, Instant, Moment, Snapshot, Timestamp, Vantage, VantageKind,
        host::{Instance, Observation, ProcessUpdate},
        names::Names,
        time::SECOND,
    },
    secrets::Token,
    services::{Controls, Extra, Server},
    session::Engine,
    source::{
        demo::hosts::{Hosts, MEGABITS_PER_SECOND, pid, waiting_on_a_mount},
        instances::follow,
    },
    stop::Stop,
    view::{
        metrics::Metrics,
        share::{Share, Summary},
    },
};

/// What the simulator does not do by itself. Its own faults must stop the traffic. Each comes with its second.
#[derive(Clone, Copy)]
pub enum Incident {
    Killed { host: usize, signal: u8 },
    Exited { host: usize, code: u8 },
    WaitsOnMount { host: usize },
    InstanceEnds { machine: usize },
}

pub struct Fleet {
    hosts: Hosts,
    machines: Machines,
    instances: Vec<Option<(Engine, Share)>>,
    incidents: Vec<(u64, Incident)>,
    ended: BTreeSet<usize>,
}

impl Fleet {
    /// `name` gives each machine its host name.
    ///
    /// # Panics
    /// If the scenario has no machines.
    pub fn new(scenario: &Scenario, incidents: Vec<(u64, Incident)>, name: impl Fn(usize) -> String) -> Self {
        let machines = scenario.machines.expect("a fleet has machines");
        // A resend would be counted as a new message.
        let retry = Retry { timeout: 3600 * SECOND, ..Retry::default() };
        let scenario = Scenario { megabits_per_second: MEGABITS_PER_SECOND, retry, ..scenario.clone() };
        let mut hosts = Hosts::new(&scenario, machines, 0);
        let start = follow::now().timestamp().0;
        hosts.start = start;
        let instance = |machine| {
            let instance = Some(Instance { host_name: name(machine), addresses: Vec::new() });
            let options = Options {
                instance,
                watches_host: true,
                has_no_frames: true,
                flow_limit: Some(16),
                ..Options::default()
            };
            let mut engine = Engine::new(Names::default(), options);
            engine.measure.run.id = Fingerprint::of((start, machine));
            Some((engine, Share::default()))
        };
        let instances = (0..machines.count).map(instance).collect();
        Self { hosts, machines, instances, incidents, ended: BTreeSet::new() }
    }

    pub(crate) fn now(&self) -> Moment {
        let now = self.hosts.start + self.hosts.now;
        Moment::new(Instant::from_nanos(now), Timestamp(now))
    }

    /// Simulates a second. Returns what each instance then shares and shows, unless it has ended.
    pub(crate) fn advance(&mut self) -> impl Iterator<Item = Option<(Summary, Snapshot)>> {
        let second = self.hosts.now / SECOND;
        for (_, incident) in self.incidents.extract_if(.., |(at, _)| *at <= second).collect::<Vec<_>>() {
            match incident {
                Incident::Killed { host, signal } => self.end(host, ProcessUpdate::Killed(signal)),
                Incident::Exited { host, code } => self.end(host, ProcessUpdate::Exited(code)),
                Incident::WaitsOnMount { host } => self.observe(host, waiting_on_a_mount(host)),
                Incident::InstanceEnds { machine } => self.instances[machine] = None,
            }
        }
        while self.hosts.now / SECOND == second {
            for (host, mut observation) in self.hosts.sample() {
                match &mut observation {
                    _ if !self.ended.contains(&host) => {}
                    Observation::Listing(listing) => listing.queue_pairs.clear(),
                    _ => continue,
                }
                self.observe(host, observation);
            }
        }
        let now = self.now();
        self.instances.iter_mut().map(move |instance| {
            let (engine, share) = instance.as_mut()?;
            let (tick, _) = engine.measure.tick(now, InputState::Flowing);
            share.add(&tick);
            engine.diagnose(tick, now);
            let status = engine.status(now);
            Some((share.summary(engine.measure.standing(now), &status), status))
        })
    }

    fn end(&mut self, host: usize, update: ProcessUpdate) {
        self.ended.insert(host);
        self.observe(host, Observation::Process { pid: pid(host), update });
    }

    fn observe(&mut self, host: usize, observation: Observation) {
        let now = self.now();
        if let Some((engine, _)) = &mut self.instances[host % self.machines.count] {
            engine.measure.take(Input::Host(observation.into(), now));
        }
    }

    /// Runs the fleet that `make` gives in real time, each instance with ibwatch's own server on a port of loopback. Returns at its start.
    /// So many seconds are simulated `ahead`, for a fleet that takes longer than real time. Its clocks are then slow by that work.
    ///
    /// # Errors
    /// If the token cannot be read, or a port or a thread cannot be had.
    pub fn serve(
        count: usize,
        ahead: usize,
        token: Option<&std::path::Path>,
        make: impl FnOnce() -> Self + Send + 'static,
    ) -> Result<Served> {
        crate::kernel::allow_many_files();
        let (token, stop) = (token.map(Token::read).transpose()?, Stop::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut urls, mut servers) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let (server, controls) = (
                Server::listen("127.0.0.1:0".parse()?, Some(Extra::Summary), token.clone(), None)?,
                Controls::default(),
            );
            urls.push(server.url()?);
            servers.push((server.spawn(&controls, &runtime)?, controls));
        }
        let (is_over, is_over_too) = (stop.clone(), stop.clone());
        let answer = move || {
            runtime.block_on(async {
                while !is_over.is_requested() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        };
        let (signal, readiness) = mpsc::channel();
        let simulate = move || {
            let mut fleet = make();
            let ready: Vec<_> = (0..ahead).map(|_| fleet.advance().collect()).collect();
            let _ = signal.send(());
            let seconds = ready.into_iter().chain(std::iter::repeat_with(|| fleet.advance().collect()));
            publish(seconds.take_while(|_| !is_over_too.is_requested()), &servers);
        };
        let threads = vec![thread::Builder::new().spawn(answer)?, thread::Builder::new().spawn(simulate)?];
        readiness.recv().context("cannot make the fleet")?;
        Ok(Served { urls, stop, threads })
    }
}

fn publish(
    seconds: impl Iterator<Item = Vec<Option<(Summary, Snapshot)>>>,
    servers: &[(tokio::task::JoinHandle<()>, Controls)],
) {
    let (start, vantages) = (time::Instant::now(), [Vantage::new(VantageKind::Host, "all".to_owned())]);
    for (second, shown) in (1..).zip(seconds) {
        thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
        for (machine, (shown, (server, controls))) in shown.into_iter().zip(servers).enumerate() {
            let Some((summary, status)) = shown else {
                server.abort();
                continue;
            };
            controls.share(summary);
            controls.note_progress();
            if controls.is_scrape_waiting() {
                let metrics = Metrics::new(&vantages, Some(Machines::name(machine)), 100, None);
                controls.publish(metrics.exposition(&status, controls.is_followed()));
            }
        }
    }
}

/// Dropping it ends the instances.
pub struct Served {
    /// By machine.
    pub urls: Vec<String>,
    stop: Stop,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stop.request();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
