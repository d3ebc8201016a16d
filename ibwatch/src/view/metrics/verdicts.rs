//! The metric that the alerts go by: the warnings and errors that no other finding explains.

use super::{OTHER, families, series::Series};
use crate::model::{finding::Finding, inventory::Attribution, names::name};

/// Further ones are summed under `other`, by kind and severity.
pub const VERDICT_LIMIT: usize = 256;

pub fn add(series: &mut Series, findings: &[Finding]) {
    for (_, labels) in labelled(findings) {
        series.add(&families::VERDICTS, &labels.each_ref().map(String::as_str), 1.0);
    }
}

pub fn labelled(findings: &[Finding]) -> impl Iterator<Item = (&Finding, [String; 10])> {
    let verdicts = findings.iter().filter(|finding| finding.active && finding.is_verdict());
    verdicts.enumerate().map(|(index, finding)| {
        let host = |back: usize| finding.ends.iter().rev().nth(back).map(|end| end.address.to_string());
        let (device, port) =
            finding.port().map(|(device, port)| (device.to_owned(), port.to_string())).unzip();
        let culprit = finding.culprits.first().map(ToString::to_string);
        let Attribution { machine, rank, job } = finding.attribution.clone();
        let places =
            [culprit, machine, rank.map(|rank| rank.to_string()), job, host(1), host(0), device, port];
        let [culprit, machine, rank, job, source, destination, device, port] = places.map(|label| {
            label.map_or(String::new(), |own| name(if index < VERDICT_LIMIT { &own } else { OTHER }))
        });
        let [kind, severity] = [finding.kind().to_string(), finding.severity.to_string()];
        (finding, [culprit, machine, rank, job, source, destination, device, port, kind, severity])
    })
}
