//! Shows addresses with their machines. A sentence is made from [`Named`] values, so it keeps its placeholders.

use std::{fmt, ops::Deref};

use ibwatch_common::wire::Address;

use super::list;
use crate::model::{End, Number, finding::Finding, names::Names};

/// How a view shows addresses.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    names: &'a Names,
    /// A message is quoted far from its tables, so it gives all that is known.
    is_full: bool,
    /// Its attribution prevails for its culprit: ranks change, and a LID recurs in other subnets.
    finding: Option<&'a Finding>,
}

/// A value whose `Display` names the addresses in it.
#[derive(Clone, Copy)]
pub struct Named<'a, T> {
    pub naming: Naming<'a>,
    pub value: T,
}

pub type Host<'a> = Named<'a, Address>;
pub type Ends<'a> = [Named<'a, End>; 2];

impl<'a> Naming<'a> {
    /// The brief form: "gpu03", or "gpu03 (10.1.0.3)" if the machine has several addresses.
    pub fn new(names: &'a Names) -> Self {
        Self { names, is_full: false, finding: None }
    }

    /// Always with the address, and a culprit with its rank and job.
    pub fn full(self) -> Self {
        Self { is_full: true, ..self }
    }

    pub fn within(self, finding: &'a Finding) -> Self {
        Self { finding: Some(finding), ..self }
    }

    pub fn of<T>(self, value: T) -> Named<'a, T> {
        Named { naming: self, value }
    }

    pub fn machine_name(self, address: Address) -> Option<&'a str> {
        let attributed = self.blaming(address).and_then(|finding| finding.attribution.machine.as_deref());
        attributed.or_else(|| self.names.name(address))
    }

    /// A machine without a name goes by its address.
    pub fn machine(self, address: Address) -> String {
        self.machine_name(address).map_or_else(|| address.to_string(), str::to_owned)
    }

    /// The machine that the finding blames or is about, once, however many of its ports are culprits.
    pub fn culprit(self) -> Option<String> {
        let finding = self.finding?;
        let first = finding.culprits.first().map(|&first| self.machine(first));
        Some(self.label(&finding.attribution.machine.clone().or(first)?, &finding.culprits, Some(finding)))
    }

    fn blaming(self, address: Address) -> Option<&'a Finding> {
        self.finding.filter(|finding| finding.culprits.contains(&address))
    }

    fn port(self, address: Address) -> String {
        self.label(&self.machine(address), &[address], self.blaming(address))
    }

    fn label(self, machine: &str, ports: &[Address], blame: Option<&Finding>) -> String {
        let tells_more = match *ports {
            [port] if port.to_string() == machine => false,
            [port] => self.is_full || self.names.name(port) != Some(machine) || self.names.is_shared(port),
            [] => false,
            _ => self.is_full,
        };
        let mut details = Vec::from_iter(tells_more.then(|| list(ports, 1)));
        details.extend(blame.filter(|_| self.is_full).and_then(rank_and_job));
        if details.is_empty() { machine.to_owned() } else { format!("{machine} ({})", details.join(", ")) }
    }
}

fn rank_and_job(finding: &Finding) -> Option<String> {
    match (finding.attribution.rank, &finding.attribution.job) {
        (Some(rank), Some(job)) => Some(format!("rank {rank} of job {job}")),
        (Some(rank), None) => Some(format!("rank {rank}")),
        (None, job) => job.as_ref().map(|job| format!("job {job}")),
    }
}

impl<T> Deref for Named<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<'a> Named<'a, End> {
    pub fn host(self) -> Host<'a> {
        self.naming.of(self.value.address)
    }
}

impl fmt::Display for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let culprit = self.naming.blaming(self.value).and_then(|_| self.naming.culprit());
        f.write_str(&culprit.unwrap_or_else(|| self.naming.port(self.value)))
    }
}

impl fmt::Display for Named<'_, End> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Number::Unknown => self.host().fmt(f),
            Number::Qp(qp) => write!(f, "{} qp {qp}", self.naming.port(self.address)),
            Number::Port(port) => write!(f, "{} port {port}", self.naming.port(self.address)),
        }
    }
}
