//! A setting that is wrong on some ports of one machine.

use std::sync::Arc;

use crate::{
    diagnose::{inventory::Origin, rules::Context, store::Entry},
    model::{
        finding::{
            Detection, Evidence, Severity,
            settings::{Misconfigured, Setting},
        },
        host::{PortSettings, main_address},
        inventory::Attribution,
    },
};

/// How many ports and bridges a finding names.
const NAME_LIMIT: usize = 64;

pub struct Problem {
    pub origin: Origin,
    pub setting: Setting,
    pub ports: Vec<Arc<PortSettings>>,
    /// The one from whose other ports it differs.
    pub job: Option<String>,
}

impl Problem {
    pub fn new(origin: &Origin, port: &Arc<PortSettings>, setting: Setting) -> Self {
        Self { origin: origin.clone(), setting, ports: vec![port.clone()], job: None }
    }

    /// Takes in the same problem of another port.
    pub fn join(&mut self, other: &Self) {
        if let (Setting::Acs { bridges }, Setting::Acs { bridges: more }) =
            (&mut self.setting, &other.setting)
        {
            bridges.extend_from_slice(more);
            bridges.sort_unstable();
            bridges.dedup();
            bridges.truncate(NAME_LIMIT);
        }
        if let (Setting::Arp { arp, .. }, Setting::Arp { arp: more, .. }) =
            (&mut self.setting, &other.setting)
        {
            arp.answers_for_others |= more.answers_for_others;
            arp.has_source_rule &= more.has_source_rule;
            arp.filters_strictly |= more.filters_strictly;
        }
        for port in &other.ports {
            if self.ports.len() < NAME_LIMIT && !self.ports.iter().any(|own| Arc::ptr_eq(own, port)) {
                self.ports.push(port.clone());
            }
        }
        self.job.take_if(|job| other.job.as_ref() != Some(job));
    }

    pub fn machine(&self) -> Option<&String> {
        if let Origin::Machine(name) = &self.origin { Some(name) } else { None }
    }

    /// A note; or with the `fault` that it accounts for, as grave and as old as that.
    pub fn detection(&self, fault: Option<&Entry>, context: &Context<'_>) -> Detection {
        let evidence = Misconfigured {
            setting: self.setting.clone(),
            ports: self.ports.iter().map(|port| port.name()).collect(),
            interfaces: self.ports.iter().filter_map(|port| port.interface.clone()).collect(),
            fault: fault.map(|fault| <&str>::from(fault.finding.kind()).into()),
        };
        let (severity, since) =
            fault.map_or((Severity::Note, context.now), |fault| (fault.finding.severity, fault.since));
        let job = self.job.clone().or_else(|| fault?.finding.attribution.job.clone());
        context
            .detection(
                Evidence::Misconfigured(Box::new(evidence)),
                severity,
                [since, context.now],
                self.ports.len(),
            )
            .blaming(self.ports.iter().filter_map(|port| main_address(&port.addresses())))
            .covering(self.ports.iter().flat_map(|port| port.addresses()))
            .of(Attribution { machine: self.machine().cloned(), rank: None, job })
    }
}
