//! The files that a run leaves behind: a report as one page, and a trace.

mod activity;
mod html;
mod output_file;
mod trace;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use activity::Activity;
use anyhow::Result;
pub use html::{Page, fleet_page};
use output_file::Format;
pub use output_file::OutputFile;
use trace::Trace;

use super::Naming;
use crate::model::{Moment, Snapshot, TimedOperation, Vantage, names::Names, time::MILLISECOND};

/// The finest step of the time line. A live source is not asked for its counts more often.
const FINEST_STEP: u64 = MILLISECOND / 100;
const FINEST_LIVE_STEP: u64 = 125 * MILLISECOND;

pub const REPORT: Format = Format { noun: "report", start: "<!DOCTYPE html>", extensions: &["html", "htm"] };
const TRACE: Format =
    Format { noun: "trace", start: r#"{"displayTimeUnit":"#, extensions: &["json", "trace"] };

#[derive(Default)]
pub struct Exports {
    html: Option<OutputFile>,
    activity: Option<Activity>,
    trace: Option<(OutputFile, Trace)>,
    names: Arc<Names>,
    /// `--peer` or `--qp` was given.
    is_filtered: bool,
}

impl Exports {
    /// Refuses a file that cannot be written.
    pub fn prepare(
        html: Option<&Path>,
        trace: Option<&Path>,
        inputs: &[PathBuf],
        names: &Arc<Names>,
        is_filtered: bool,
    ) -> Result<Self> {
        let taken: Vec<_> = inputs.iter().cloned().chain(html.map(Path::to_owned)).collect();
        Ok(Self {
            html: html.map(|path| OutputFile::prepare(path, &REPORT, inputs)).transpose()?,
            activity: None,
            trace: trace
                .map(|path| OutputFile::prepare(path, &TRACE, &taken))
                .transpose()?
                .zip(Some(Trace::default())),
            names: names.clone(),
            is_filtered,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.html.is_none() && self.trace.is_none()
    }

    pub fn start(&mut self, now: Moment, is_live: bool) {
        let step = if is_live { FINEST_LIVE_STEP } else { FINEST_STEP };
        self.activity = self.html.as_ref().map(|_| Activity::of_frames(now.steady, step));
    }

    pub fn activity(&mut self) -> Option<&mut Activity> {
        self.activity.as_mut()
    }

    pub fn add_operations(&mut self, operations: impl Iterator<Item = TimedOperation>) {
        if let Some((_, trace)) = &mut self.trace {
            operations.for_each(|operation| trace.add(operation));
        }
    }

    pub fn write(&mut self, summary: &Snapshot, vantages: &[Vantage]) -> Result<()> {
        let report = self.html.as_ref().zip(self.activity.as_ref()).map_or(Ok(()), |(file, activity)| {
            file.write(|out| {
                Page::of_run(summary, vantages, self.is_filtered, &self.names, activity).write(out)
            })
        });
        let names = self.names.with_machines(&summary.machines);
        let trace = self
            .trace
            .take()
            .map_or(Ok(()), |(file, trace)| file.write(|out| trace.write(out, summary, Naming::new(&names))));
        report.and(trace)
    }
}
