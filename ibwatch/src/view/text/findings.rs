//! The findings of a summary: each verdict with its hint, and a line for all that it explains.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::Detail;
use crate::{
    model::finding::{Evidence, Finding},
    view::{
        verdicts::{self, Folded, Group},
        wording::{self, Naming},
    },
};

/// How many findings of one kind are written out. Each setting counts as a kind, or one that all machines have would hide the rest.
const KIND_LIMIT: u64 = 4;

pub fn write<'a>(
    out: &mut Vec<u8>,
    groups: impl Iterator<Item = &'a Group<'a>>,
    naming: Naming<'_>,
    detail: Detail,
) -> io::Result<()> {
    let (mut written, mut left_out) = (BTreeMap::new(), BTreeMap::new());
    for group in groups {
        let setting = match &group.lead.evidence {
            Evidence::Misconfigured(wrong) => wrong.setting.name(),
            _ => "",
        };
        let number: &mut u64 = written.entry((group.lead.kind(), setting)).or_default();
        *number += 1;
        if *number > KIND_LIMIT && detail == Detail::Brief {
            *left_out.entry(group.lead.kind()).or_default() += 1;
            continue;
        }
        let wording::Words { message, hint } = wording::finding(group.lead, naming);
        writeln!(out, "\n{}\n  {message}\n  {hint}", title(group.lead))?;
        if let Some(explains) = group.explains() {
            explained(out, &format!("  It explains {explains}"), &group.explained, naming, detail)?;
        }
    }
    if !left_out.is_empty() {
        writeln!(out, "\nAnd another {}; --all lists them.", verdicts::by_kind(&left_out))?;
    }
    Ok(())
}

pub fn write_without_cause(
    out: &mut Vec<u8>,
    folded: &Folded<'_>,
    naming: Naming<'_>,
    detail: Detail,
) -> io::Result<()> {
    let Some(sentence) = folded.unlisted_cause() else { return Ok(()) };
    explained(out, &format!("\n{sentence}"), &folded.without_cause, naming, detail)
}

fn explained(
    out: &mut Vec<u8>,
    sentence: &str,
    findings: &[&Finding],
    naming: Naming<'_>,
    detail: Detail,
) -> io::Result<()> {
    if detail == Detail::Brief {
        return writeln!(out, "{sentence}; --all lists them.");
    }
    writeln!(out, "{sentence}.")?;
    findings.iter().try_for_each(|finding| {
        writeln!(out, "    {}: {}", title(finding), wording::message(finding, naming))
    })
}

pub fn title(finding: &Finding) -> String {
    let resolved = if finding.active { "" } else { " (resolved)" };
    format!("{} {}{resolved}", wording::severity(finding.severity), finding.kind())
}
