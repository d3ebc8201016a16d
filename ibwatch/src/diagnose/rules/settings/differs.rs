//! The ports that differ from most of their like: those of one job or, before a job, those of one name or model.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ibwatch_common::wire::Address;
use strum::VariantArray;

use super::problem::Problem;
use crate::{
    diagnose::{
        inventory::{Job, Origin, only},
        rules::Context,
    },
    model::{
        finding::settings::{Among, Property, Setting},
        host::PortSettings,
    },
};

type Port<'a> = (&'a Origin, &'a Arc<PortSettings>);

/// Where as many ports have one value as another, the greater is taken to be meant.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    /// A port is not set apart by having what most lack.
    Absent,
    Number(u64),
    Text(String),
}

pub fn all(context: &Context<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (_, job) in context.inventory.jobs.iter() {
        let found = outliers(&used_by(job, context), Among::Job);
        problems.extend(found.into_iter().map(|problem| Problem { job: job.name.clone(), ..problem }));
    }
    // The first machines to be read are no majority.
    let mut checked: Vec<_> = context
        .inventory
        .settings
        .iter()
        .filter(|(_, port)| context.is_last && port.is_before_a_job())
        .collect();
    let missing = missing(&checked);
    checked.extend(missing.iter().map(|(origin, port)| (*origin, port)));
    // A storage server's ports have the names of a GPU machine's, and other uses.
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (origin, port) in checked {
        by_name.entry((port.name(), port.gpus != 0)).or_default().push((origin, port));
    }
    let (shared, unique): (Vec<_>, Vec<_>) = by_name.into_values().partition(|ports| ports.len() > 1);
    problems.extend(shared.iter().flat_map(|ports| outliers(ports, Among::Machines)));
    problems.extend(outliers(&unique.concat(), Among::Rails));
    problems
}

/// A stand-in for each port that a machine lacks, and that most machines with as many GPUs have.
fn missing<'a>(ports: &[Port<'a>]) -> Vec<(&'a Origin, Arc<PortSettings>)> {
    let (mut machines, mut owners) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for &(origin, port) in ports.iter().filter(|(_, port)| port.gpus != 0) {
        machines.entry(port.gpus).or_default().insert(origin);
        owners.entry((port.gpus, &port.device, port.port)).or_default().insert(origin);
    }
    let mut missing = Vec::new();
    for (&(gpus, device, port), owners) in &owners {
        if 2 * owners.len() > machines[&gpus].len() {
            let (device, state) = (device.clone(), PortSettings::MISSING.to_owned());
            let port = Arc::new(PortSettings { device, port, state, gpus, ..PortSettings::default() });
            missing.extend(machines[&gpus].difference(owners).map(|&origin| (origin, port.clone())));
        }
    }
    missing
}

fn used_by<'a>(job: &Job, context: &Context<'a>) -> Vec<Port<'a>> {
    let mut addresses = BTreeMap::<_, BTreeSet<Address>>::new();
    for rank in job.ranks() {
        addresses.entry(context.inventory.machines.origin(rank.run)).or_default().extend(&rank.addresses);
    }
    let of_machine = |(origin, used): (&Origin, &BTreeSet<_>)| {
        let ports = context.inventory.settings.of(origin);
        ports.filter(|(_, port)| port.addresses().iter().any(|own| used.contains(own))).collect::<Vec<_>>()
    };
    addresses.iter().flat_map(of_machine).collect()
}

fn value(property: Property, port: &PortSettings, among: Among) -> Option<Value> {
    let text = |text: &str| Value::Text(text.to_owned());
    Some(match property {
        // A machine's second ports often have no cable.
        Property::State if among != Among::Machines => return None,
        Property::State if port.is_active() => Value::Number(1),
        Property::State => Value::Absent,
        _ if !port.is_active() => return None,
        Property::Mtu => Value::Number(port.path_mtu()?.into()),
        // Kernel modules choose their own, so only a port that has one in use tells what a job has chosen.
        Property::Gid => {
            Value::Text(only(port.uses().iter().filter_map(|usage| Some(port.gid_of(usage)?.to_string())))?)
        }
        Property::GidIndex => match (among, port.routable_gid()) {
            (Among::Machines | Among::Rails, Some(gid)) => Value::Number(gid.index as u64),
            (Among::Machines, None) if port.is_roce() => Value::Absent,
            _ => return None,
        },
        Property::Pfc => Value::Text(port.dcb.as_ref()?.pfc()),
        Property::Trust => text(port.dcb.as_ref()?.trust()),
        Property::Speed => Value::Number(port.link_bits_per_second.filter(|_| port.board.is_some())?),
        Property::Firmware => text(port.firmware.as_ref()?),
    })
}

fn shown(property: Property, value: &Value, port: &PortSettings) -> String {
    match (property, value) {
        (Property::State, _) => port.state.clone(),
        (Property::Mtu, _) => port.mtu.unwrap_or_default().to_string(),
        (_, Value::Absent) => PortSettings::MISSING.to_owned(),
        (_, Value::Number(number)) => number.to_string(),
        (_, Value::Text(text)) => text.clone(),
    }
}

fn outliers(ports: &[Port<'_>], among: Among) -> Vec<Problem> {
    let mut problems = Vec::new();
    for &property in Property::VARIANTS {
        let is_by_model = among == Among::Rails || matches!(property, Property::Speed | Property::Firmware);
        let mut groups = BTreeMap::<_, BTreeMap<Value, Vec<Port<'_>>>>::new();
        for &(origin, port) in ports {
            if let Some(value) = value(property, port, among) {
                let model = is_by_model.then_some((&port.driver, &port.board));
                groups.entry(model).or_default().entry(value).or_default().push((origin, port));
            }
        }
        for values in groups.values() {
            let Some((usual, most)) = values.iter().max_by_key(|(_, ports)| ports.len()) else { continue };
            let is_outlier = |value: &Value| value != usual && *usual != Value::Absent;
            for (value, &(origin, port)) in values
                .iter()
                .filter(|(value, _)| is_outlier(value))
                .flat_map(|(value, ports)| ports.iter().map(move |port| (value, port)))
            {
                let (value, usual) = (shown(property, value, port), shown(property, usual, most[0].1));
                problems.push(Problem::new(
                    origin,
                    port,
                    Setting::Differs { property, value, usual, others: most.len(), among },
                ));
            }
        }
    }
    problems
}
