//! What `ibwatch doctor` prints of the settings: the rails side by side, and then what is wrong and how to mend it.

use std::io::{self, Write};

use super::{
    Detail, Naming,
    explain::Report,
    tables::rails,
    text::table,
    wording::{self, list},
};
use crate::model::{finding::Evidence, host::PortSettings};

pub fn write_settings(out: &mut Vec<u8>, ports: &[PortSettings], report: &Report) -> io::Result<()> {
    table::write(out, &rails::table(ports), Detail::All)?;
    writeln!(out, "\nSettings")?;
    for finding in &report.explanation.findings {
        let words = wording::finding(finding, Naming::new(&report.names));
        let is_wrong =
            matches!(&finding.evidence, Evidence::Misconfigured(wrong) if wrong.setting.is_wrong());
        writeln!(
            out,
            "  {:<5} {}\n        {}",
            if is_wrong { "wrong" } else { "note" },
            words.message,
            words.hint
        )?;
    }
    let is_hidden = |port: &&PortSettings| port.gpus != 0 && port.is_bare_x86 && port.acs_bridges.is_none();
    let hidden: Vec<_> = ports.iter().filter(is_hidden).map(PortSettings::name).collect();
    if !hidden.is_empty() {
        writeln!(
            out,
            "  note  whether ACS is on for {} could not be read; run it with sudo",
            list(&hidden, 4)
        )?;
    }
    match ports.iter().any(PortSettings::is_active) {
        false => writeln!(out, "  note  no port is active, so none was checked"),
        true if report.explanation.findings.is_empty() => {
            writeln!(out, "  ok    none that could be read is wrong")
        }
        true => Ok(()),
    }
}
