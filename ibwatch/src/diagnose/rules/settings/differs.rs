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
    let checked =
        context.inventory.settings.iter().filter(|(_, port)| context.is_last && port.is_before_a_job());
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    checked.for_each(|port| by_name.entry(port.1.name()).or_default().push(port));
    let (shared, unique): (Vec<_>, Vec<_>) = by_name.into_values().partition(|ports| ports.len() > 1);
    problems.extend(shared.iter().flat_map(|ports| outliers(ports, Among::Machines)));
    problems.extend(outliers(&unique.concat(), Among::Rails));
    problems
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
        Property::State => {
            Value::Number(u64::from(Some(port).filter(|_| among == Among::Machines)?.is_active()))
        }
        _ if !port.is_active() => return None,
        Property::Mtu => Value::Number(port.path_mtu()?.into()),
        // Kernel modules choose their own, so only a port that has one in use tells what a job has chosen.
        Property::Gid => {
            Value::Text(only(port.uses().iter().filter_map(|usage| Some(port.gid_of(usage)?.to_string())))?)
        }
        Property::GidIndex => {
            Value::Number(port.routable_gid().filter(|_| among != Among::Job)?.index as u64)
        }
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
            let is_outlier = |value: &Value| value != usual && (property != Property::State || value < usual);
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
