//! What `ibwatch explain` prints.

mod text;
mod timeline;

use std::io;

use super::{
    Detail, Naming,
    json::{worded, write},
    text::events,
};
use crate::{
    model::{
        EventKind, Timestamp,
        fabric::Explanation,
        finding::Finding,
        log::{ExplainLine, Line, SCHEMA, SourceReport, Timed},
        names::Names,
        tick::RunId,
    },
    printable::printable_lines,
    units::count,
};

pub struct Report {
    pub explanation: Explanation,
    pub sources: Vec<SourceReport>,
    /// Those of `--names`, and the instances' host names.
    pub names: Names,
    pub run: RunId,
}

impl Report {
    /// A clause for each sentence that would otherwise be an all-clear.
    pub fn unread(&self) -> Option<String> {
        let unread = self.sources.iter().filter(|source| source.is_unread()).count();
        (unread != 0)
            .then(|| format!("{unread} of {} could not be read", count(self.sources.len() as u64, "source")))
    }

    /// On the common clock.
    fn start(&self) -> Timestamp {
        let starts = self.sources.iter().filter_map(|source| Some(aligned(source.first_seen?, source)));
        starts.min().unwrap_or(self.explanation.end)
    }
}

fn aligned(time: Timestamp, source: &SourceReport) -> Timestamp {
    Timestamp(time.0.saturating_add_signed(source.clock_offset_ns))
}

/// The logs may hold any text.
pub fn write_text(out: &mut Vec<u8>, report: &Report, detail: Detail) -> io::Result<()> {
    let mut text = Vec::new();
    text::write(&mut text, report, detail)?;
    out.extend(printable_lines(&String::from_utf8_lossy(&text)).bytes());
    Ok(())
}

pub fn write_change(
    out: &mut Vec<u8>,
    time: Timestamp,
    run: RunId,
    finding: Finding,
    names: &Names,
) -> io::Result<()> {
    write(out, names, &<Line>::Finding(Timed { time, run, body: Box::new(worded(finding, names)) }))
}

pub fn write_change_as_text(
    out: &mut Vec<u8>,
    time: Timestamp,
    finding: Finding,
    names: &Names,
) -> io::Result<()> {
    let change = events::describe(&EventKind::Finding(finding.into()), Naming::new(names));
    change.write(out, time)
}

pub fn write_json(out: &mut Vec<u8>, report: Report) -> io::Result<()> {
    let (start, names) = (report.start(), &report.names);
    let Explanation { findings, hosts, machines, jobs, end, .. } = report.explanation;
    let name = |address| Some((ToString::to_string(&address), names.name(address)?.to_owned()));
    let summary = ExplainLine::Summary {
        time: end,
        run: report.run,
        schema: SCHEMA,
        duration_ns: end.0.saturating_sub(start.0),
        packets: hosts.iter().map(|host| host.sent.packets).fold(0, u64::saturating_add),
        bytes: hosts.iter().map(|host| host.sent.bytes).fold(0, u64::saturating_add),
        instances: report.sources,
        names: hosts.iter().filter_map(|host| name(host.address)).collect(),
        hosts,
        machines,
        jobs,
        findings: findings.into_iter().map(|finding| worded(finding, names)).collect(),
    };
    write(out, names, &summary)
}
