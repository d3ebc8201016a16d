//! Turns a command line into sources, a view and a session between them.

pub mod decode;
mod doctor;
mod explain;
mod generate;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ibwatch_common::layout::Settings;

use crate::{
    analysis::{Analysis, Options},
    cli::{Cli, Command, Filter, Output, Watch},
    model::{EventType, VantageKind, finding::Kind, time::SECOND},
    privileges::{self, Needs},
    services::{self, Services},
    session::{Schedule, Session},
    source::{self, Merge, capture, demo, live},
    view::{
        Detail, Json, Showing, Text, Tui, View, export::Exports, metrics::Metrics, no_rdma,
        recorder::Recorder, share::Share, stdout::Stdout,
    },
};

/// How long the demo runs unless told otherwise. In the terminal view it runs until the user quits.
const DEMO_DURATION: u64 = 5 * SECOND;

pub fn run(cli: Cli) -> Result<()> {
    match (cli.command, &cli.read[..]) {
        (Some(Command::Decode(arguments)), _) => decode::run(&arguments),
        (Some(Command::Doctor), _) => doctor::run(),
        (Some(Command::Explain(arguments)), _) => explain::run(&arguments),
        (Some(Command::Generate { folder }), _) => generate::run(&folder),
        (Some(Command::Demo(watch)), _) => session(&watch, &[], Some(DEMO_DURATION), false, |settings| {
            Ok(demo::start(&live_options(&watch, false, settings)))
        }),
        (None, paths @ [_, ..]) => {
            session(&cli.watch, paths, None, false, |settings| capture::open(paths, settings))
        }
        (None, []) => session(&cli.watch, &[], None, cli.inspect, |settings| {
            source::watch::attach(&cli.iface, &live_options(&cli.watch, cli.mirror, settings), cli.inspect)
        }),
    }
}

fn live_options(watch: &Watch, mirror: bool, settings: Settings) -> live::Options {
    live::Options { hook: watch.hook, mirror, sample_above: watch.sample_above, settings }
}

fn settings(filter: &Filter) -> Settings {
    let mut settings = Settings {
        seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0),
        peer_count: filter.peer.len() as u32,
        ..Settings::default()
    };
    settings.peers[..filter.peer.len()].copy_from_slice(&filter.peer);
    settings
}

fn showing(sources: &Merge) -> Showing {
    match (sources.is_live(), sources.is_stream()) {
        (true, _) => Showing::Live,
        (false, true) => Showing::Stream,
        (false, false) => Showing::File,
    }
}

fn session(
    watch: &Watch,
    inputs: &[PathBuf],
    default_duration: Option<u64>,
    inspects: bool,
    open: impl FnOnce(Settings) -> Result<Merge>,
) -> Result<()> {
    // What can fail without a trace comes first, and signals are caught before anything is attached.
    ensure!(
        watch.output != Some(Output::Tui) || Tui::is_possible(),
        "cannot show the terminal view: standard output is not a terminal that can be drawn on; use --output text or json"
    );
    let exports = Exports::prepare(watch.html.as_deref(), watch.trace.as_deref(), inputs)?;
    let listener = watch.listen.map(services::listen).transpose()?;
    let mut recorder = watch.record.as_deref().map(Recorder::create).transpose()?;
    let services = Services::prepare(listener, watch.share)?;
    let sources = open(Settings { keep_headers: recorder.is_some().into(), ..settings(&watch.filter) })?;
    if let Some(recorder) = &mut recorder {
        recorder.is_live = sources.is_live();
    }
    let vantages = sources.vantages.clone();
    let instance = source::own_host::instance(&vantages, sources.is_stream());
    privileges::keep_only(Needs {
        probe: sources.is_live(),
        mirror: vantages.iter().any(|vantage| vantage.kind == VantageKind::Mirror),
        recording: recorder.is_some() || !exports.is_empty(),
        inspection: inspects,
        network_settings: sources.changes_network_settings(),
    })?;
    let controls = services.start()?;

    let usual = if sources.is_live() && Tui::is_possible() { Output::Tui } else { Output::Text };
    let output = watch.output.unwrap_or(usual);
    let default_duration = default_duration.filter(|_| output != Output::Tui);
    let stdout = || Stdout::new(sources.is_live());
    let detail = if watch.all { Detail::All } else { Detail::Brief };
    let view: Box<dyn View> = match output {
        Output::Tui => Box::new(Tui::new(&vantages, showing(&sources), detail, controls.stop.clone())?),
        Output::Text => {
            Box::new(Text::new(stdout(), &vantages, sources.is_stream() || watch.interval.is_some(), detail))
        }
        Output::Json => Box::new(Json::new(stdout(), &vantages, sources.is_stream(), instance.clone())),
    };
    let events = watch.events.clone().unwrap_or_else(|| {
        let all = EventType::value_variants().iter().copied();
        all.filter(|&event| output == Output::Json || event != EventType::Atomic).collect()
    });
    // The metrics, `--share` and the recorder need their events whether or not those are printed.
    let needed = events
        .iter()
        .copied()
        .chain([EventType::Reject, EventType::CompletionError, EventType::Reset, EventType::Finding])
        .collect();
    let metric_idle = watch.metric_idle.map(|idle| idle.as_nanos() as u64);
    let session = Session {
        analysis: Analysis::new(Options {
            qps: watch.filter.qp.clone(),
            events: needed,
            traces: watch.trace.is_some(),
            watches_host: vantages
                .iter()
                .any(|vantage| vantage.device.is_some() || vantage.kind == VantageKind::Host),
        }),
        metrics: watch.listen.map(|_| Metrics::new(&vantages, watch.metric_pairs.into(), metric_idle)),
        share: watch.share.then(|| Share::new(instance)),
        sources,
        muted: watch.mute.clone(),
        view,
        recorder,
        exports,
        printed: events,
        controls,
    };
    let summary = session.run(Schedule {
        interval: watch.interval.map_or(SECOND, |interval| interval.as_nanos() as u64),
        duration: watch.duration.map(|duration| duration.as_nanos() as u64).or(default_duration),
    })?;
    // Where the host has had its say, the finding `blind_spot` explains it better.
    let has_looked =
        vantages.iter().any(|vantage| vantage.kind != VantageKind::Host || vantage.hook.is_some());
    if has_looked
        && summary.rdma_frames == 0
        && !summary.findings.iter().any(|finding| finding.kind() == Kind::BlindSpot)
    {
        let names: Vec<_> = vantages.iter().map(|vantage| vantage.interface.as_str()).collect();
        let (source, is_filtered) = (&summary.source, !watch.filter.is_empty());
        log::warn!("{}", no_rdma(&source.totals, source.commonest, &names.join(" and "), is_filtered));
    } else if summary.source.totals.cut != 0 {
        log::warn!(
            "the capture cuts off the RDMA headers of {}, so operations or their sizes are missing; use a snap length of 128 or more, and none for iWARP",
            crate::units::count(summary.source.totals.cut, "frame")
        );
    }
    Ok(())
}
