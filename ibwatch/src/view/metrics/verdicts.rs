//! The metric that the alerts go by: the warnings and errors that no other finding explains.

use super::{OTHER, families, series::Series};
use crate::model::{finding::Finding, inventory::Attribution};

/// Further ones are summed under `other`, by kind and severity.
const VERDICT_LIMIT: usize = 256;

pub fn add(series: &mut Series, findings: &[Finding]) {
    for (index, finding) in findings.iter().filter(|finding| finding.is_verdict()).enumerate() {
        let host = |back: usize| finding.ends.iter().rev().nth(back).map(|end| end.address.to_string());
        let (device, port) =
            finding.port().map(|(device, port)| (device.to_owned(), port.to_string())).unzip();
        let culprit = finding.culprits.first().map(ToString::to_string);
        let Attribution { machine, rank, job } = finding.attribution.clone();
        let labels =
            [culprit, machine, rank.map(|rank| rank.to_string()), job, host(1), host(0), device, port];
        let labels = labels
            .each_ref()
            .map(|label| label.as_deref().map_or("", |own| if index < VERDICT_LIMIT { own } else { OTHER }));
        series.add(
            &families::VERDICTS,
            &[&labels[..], &[finding.kind().into(), finding.severity.into()]].concat(),
            1.0,
        );
    }
}
