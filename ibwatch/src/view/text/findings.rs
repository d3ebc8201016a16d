//! The findings of a summary: each verdict with its hint, and a line for all that it explains.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::Detail;
use crate::{
    model::finding::Finding,
    view::{
        verdicts::{self, Group},
        wording,
    },
};

/// How many findings of one kind are written out.
const KIND_LIMIT: u64 = 4;

pub fn write(out: &mut Vec<u8>, groups: &[Group<'_>], detail: Detail) -> io::Result<()> {
    let (mut written, mut left_out) = (BTreeMap::new(), BTreeMap::new());
    for group in groups {
        let number: &mut u64 = written.entry(group.lead.kind()).or_default();
        *number += 1;
        if *number > KIND_LIMIT && detail == Detail::Brief {
            *left_out.entry(group.lead.kind()).or_default() += 1;
            continue;
        }
        let wording::Words { message, hint } = wording::finding(group.lead);
        writeln!(out, "\n{}\n  {message}\n  {hint}", title(group.lead))?;
        match (group.explains(), detail) {
            (None, _) => {}
            (Some(explains), Detail::Brief) => writeln!(out, "  It explains {explains}; --all lists them.")?,
            (Some(explains), Detail::All) => {
                writeln!(out, "  It explains {explains}.")?;
                for finding in &group.explained {
                    writeln!(out, "    {}: {}", title(finding), wording::finding(finding).message)?;
                }
            }
        }
    }
    if !left_out.is_empty() {
        writeln!(out, "\nAnd another {}; --all lists them.", verdicts::by_kind(&left_out))?;
    }
    Ok(())
}

pub fn title(finding: &Finding) -> String {
    let resolved = if finding.active { "" } else { " (resolved)" };
    format!("{} {}{resolved}", wording::severity(finding.severity), finding.kind())
}
