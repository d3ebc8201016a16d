//! The runs that are heard, their machines, and whose port an address is.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use ibwatch_common::wire::Address;

use super::only;
use crate::{
    diagnose::thresholds::{LAPSE, TICK, TROUBLE_LIMIT},
    model::{
        Instant, Limit, Limits, Moment, Table,
        host::Instance,
        names::Names,
        tick::{RunId, Tick},
    },
};

const RUN_LIMIT: usize = 65_536;

/// Where PIDs and the names of devices hold: on a machine, or failing its name in one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    Machine(String),
    Run(RunId),
}

#[derive(Default)]
pub struct Run {
    pub machine: Option<String>,
    addresses: Vec<Address>,
    /// Its first tick and its latest.
    pub began: Instant,
    pub latest: Instant,
    pub has_ended: bool,
}

impl Run {
    /// A run that has not ended has only had nothing to tell since its latest tick.
    pub fn heard_until(&self, now: Instant) -> Instant {
        if self.has_ended { self.latest } else { now }
    }
}

pub struct Machines {
    names: Arc<Names>,
    /// The addresses that share a name or an alias, and the one that most share.
    shared: HashMap<Address, String>,
    runs: Table<RunId, Run>,
    /// The runs that have a port with an address. `runs` bounds this and the next.
    ports: HashMap<Address, Vec<RunId>>,
    /// The runs that have ended, and when each is forgotten.
    ended: Vec<(RunId, Instant)>,
}

impl Machines {
    pub fn new(names: Arc<Names>, limits: &Limits) -> Self {
        let mut groups: Vec<_> = names.groups().filter(|(_, addresses)| addresses.len() > 1).collect();
        let is_own = |name: &str, address| names.name(address).filter(|own| own.eq_ignore_ascii_case(name));
        groups.sort_by_key(|(name, addresses)| (addresses.len(), is_own(name, addresses[0]).is_some()));
        let members = groups.iter().flat_map(|&(name, addresses)| {
            let name = addresses.iter().find_map(|&address| is_own(name, address)).unwrap_or(name);
            addresses.iter().map(move |&address| (address, name.to_owned()))
        });
        let (shared, runs) = (members.collect(), Table::new(limits.of(Limit::Runs), RUN_LIMIT));
        Self { names, shared, runs, ports: HashMap::default(), ended: Vec::new() }
    }

    /// False if there is no room for the run.
    pub fn note_run(&mut self, tick: &Tick, clock: Moment) -> bool {
        let at = clock.instant_of(tick.time);
        let Some(run) = self.runs.entry(&tick.run, at.nanos(), || Run { began: at - TICK, ..Run::default() })
        else {
            return false;
        };
        run.latest = run.latest.max(at);
        if tick.is_last && !std::mem::replace(&mut run.has_ended, true) {
            self.ended.push((tick.run, at + TROUBLE_LIMIT));
        }
        if let Some(instance) = &tick.instance {
            self.introduce(tick.run, instance, at);
        }
        true
    }

    pub fn run(&self, run: RunId) -> Option<&Run> {
        self.runs.get(&run)
    }

    pub fn is_running(&self, run: RunId) -> bool {
        self.run(run).is_some_and(|run| !run.has_ended)
    }

    /// Whether it has covered the tick that ends `now`, though that may have been its last.
    pub fn is_watching(&self, run: RunId, now: Instant) -> bool {
        self.run(run).is_some_and(|run| !run.has_ended || now - run.latest < TICK)
    }

    /// Whether an instance on its own machine is heard.
    pub fn is_watched(&self, address: Address) -> bool {
        self.ports.contains_key(&address)
    }

    /// Whether that instance had not ended by then. Logs that are collected together end within a tick or two.
    pub fn is_heard(&self, address: Address, at: Instant) -> bool {
        let mut runs = self.ports.get(&address).into_iter().flatten().filter_map(|&run| self.run(run));
        runs.any(|run| run.heard_until(at) + TICK * 2 >= at)
    }

    pub fn origin(&self, run: RunId) -> Origin {
        self.run(run).and_then(|run| run.machine.clone()).map_or(Origin::Run(run), Origin::Machine)
    }

    /// Of the machine that has the address now. None where several do, as with a LID in two subnets.
    pub fn name(&self, address: Address) -> Option<&str> {
        self.given_name(address).or_else(|| {
            let runs = || self.ports.get(&address).into_iter().flatten().filter_map(|&run| self.run(run));
            let is_any_running = runs().any(|run| !run.has_ended);
            only(runs().filter(|run| !run.has_ended || !is_any_running).map(|run| run.machine.as_deref()))?
        })
    }

    pub fn given_name(&self, address: Address) -> Option<&str> {
        self.shared.get(&address).map(String::as_str).or(self.names.name(address))
    }

    /// All ports of its machine.
    pub fn siblings(&self, address: Address) -> BTreeSet<Address> {
        let Some(name) = self.name(address) else { return [address].into() };
        let runs = self.ports.get(&address).into_iter().flatten().filter_map(|&run| self.run(run));
        let known =
            self.names.addresses(name).into_iter().chain(runs.flat_map(|run| run.addresses.iter().copied()));
        known.filter(|&other| self.name(other) == Some(name)).collect()
    }

    /// The ports of all machines that have an instance.
    pub fn watched(&self) -> impl Iterator<Item = Address> {
        self.runs.values().flat_map(|run| run.addresses.iter().copied())
    }

    /// What a run has last said stands for an hour, or until its successor has had a minute to say otherwise.
    pub fn forget(&mut self, now: Instant) -> Vec<RunId> {
        let due: Vec<_> = self.ended.extract_if(.., |&mut (_, due)| due <= now).map(|(run, _)| run).collect();
        for &run in &due {
            self.set_ports(run, Vec::new());
            self.runs.remove(&run);
        }
        due
    }

    fn introduce(&mut self, id: RunId, instance: &Instance, at: Instant) {
        let instance = instance.clone().with([]);
        let machine = self.names.of_instance(&instance);
        for (ended, due) in self.ended.iter_mut().filter(|(ended, _)| *ended != id) {
            if machine.is_some() && self.runs.get(ended).is_some_and(|ended| ended.machine == machine) {
                *due = (at + LAPSE).min(*due);
            }
        }
        self.runs.get_mut(&id).into_iter().for_each(|run| run.machine.clone_from(&machine));
        self.set_ports(id, instance.addresses);
    }

    fn set_ports(&mut self, id: RunId, addresses: Vec<Address>) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.addresses != addresses) else { return };
        for address in std::mem::replace(&mut run.addresses, addresses) {
            let others: Vec<_> =
                self.ports.remove(&address).into_iter().flatten().filter(|&other| other != id).collect();
            self.ports.extend((!others.is_empty()).then_some((address, others)));
        }
        run.addresses.iter().for_each(|&address| self.ports.entry(address).or_default().push(id));
    }
}
