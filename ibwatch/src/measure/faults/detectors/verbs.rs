//! Processes that could not register memory, or make a QP or a CQ, and have given up.

use super::{Detector, Round};
use crate::{
    measure::host::FailedVerb,
    model::finding::{Detection, Evidence, Kind, Severity, Subject},
};

pub struct FailedVerbs;

impl Detector for FailedVerbs {
    fn tick(&mut self, &Round { context, open, .. }: &Round<'_>) -> Vec<Detection> {
        let severity = |FailedVerb { failure, was_fatal, .. }: &FailedVerb| match failure.errno {
            _ if *was_fatal || failure.locked_memory.is_some() => Severity::Error,
            // Libraries find out what a device can do by asking for too much.
            libc::EINVAL => Severity::Note,
            _ => Severity::Warning,
        };
        // One finding stands for the machine, and a milder failure must not take a graver one's place.
        let failed = context.host.failed_verbs();
        let standing = open.get(&(Kind::VerbsFailed, Subject::Source)).map(|entry| entry.report.severity);
        let gravest = failed.iter().map(severity).chain(standing).min();
        let report = |failed: &FailedVerb| {
            let evidence = Evidence::VerbsFailed(Box::new(failed.failure.clone()));
            Detection::new(evidence, severity(failed), failed.seen).blaming(context.host.addresses())
        };
        failed.iter().filter(|failed| Some(severity(failed)) == gravest).map(report).collect()
    }
}
