//! Turns a command line into sources, a view and a session between them.

pub mod decode;
mod doctor;
mod explain;
mod generate;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ibwatch_common::layout::{FLOW_SLOTS, Settings};

use crate::{
    cli::{Cli, Command, Filter, Output, Watch},
    measure::Options,
    model::{EventType, Fingerprint, VantageKind, host::Instance, time::SECOND},
    privileges::{self, Needs},
    secrets::Token,
    services::{Extra, Server, Services},
    session::{Engine, Schedule, Session},
    source::{self, Merge, capture, demo, live, sflow::SflowSource},
    stop::Stop,
    view::{
        Detail, Json, Showing, Text, Tui, View, export::Exports, gap, metrics::Metrics, recorder::Recorder,
        share::Share, stdout::Stdout,
    },
};

/// With `--check`.
const FAULT_FOUND: u8 = 3;
/// How long the demo runs unless told otherwise. In the terminal view it runs until the user quits.
const DEMO_DURATION: u64 = 15 * SECOND;

pub fn run(cli: Cli) -> Result<ExitCode> {
    let is_sflow_alone = cli.sflow.is_some() && cli.iface.is_empty() && !cli.inspect;
    match (cli.command, &cli.read[..]) {
        (Some(Command::Decode(arguments)), _) => decode::run(&arguments),
        (Some(Command::Doctor(arguments)), _) => return doctor::run(&arguments),
        (Some(Command::Explain(arguments)), _) => return explain::run(&arguments),
        (Some(Command::Generate { folder }), _) => generate::run(&folder),
        (Some(Command::Demo(mut watch)), _) => {
            demo::add_names(Arc::make_mut(&mut watch.filter.known_names));
            session(&watch, &[], Some(DEMO_DURATION), false, |settings| {
                Ok(demo::start(&live_options(&watch, false, settings)))
            })
        }
        (None, paths @ [_, ..]) => session(&cli.watch, paths, None, false, |settings| {
            let outputs: Vec<_> = cli.watch.html.iter().chain(&cli.watch.trace).collect();
            // What collides in the parser's tables must be the same in every run, or the output would not be.
            capture::open(paths, &outputs, &cli.sflow_agents, Settings { seed: 0, ..settings })
        }),
        (None, []) => session(&cli.watch, &[], None, cli.inspect, |settings| {
            let sflow = cli
                .sflow
                .map(|address| SflowSource::listen(address, &cli.sflow_agents, settings))
                .transpose()?;
            if let Some(sflow) = &sflow {
                // Before the other line, for which a script may wait.
                log::info!(
                    "{} sFlow on {}",
                    if is_sflow_alone { "watching" } else { "receiving" },
                    sflow.vantage().interface
                );
            }
            let mut sources = if is_sflow_alone {
                Merge::new(Vec::new(), Vec::new())
            } else {
                source::watch::attach(
                    &cli.iface,
                    &live_options(&cli.watch, cli.mirror, settings),
                    cli.inspect,
                )?
            };
            if let Some(sflow) = sflow {
                let vantage = sflow.vantage();
                sources.add(Box::new(sflow), vantage);
            }
            Ok(sources)
        }),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn live_options(watch: &Watch, mirror: bool, settings: Settings) -> live::Options {
    live::Options {
        hook: watch.hook,
        mirror,
        sample_above: watch.sample_above,
        has_flow_limit: watch.flows.is_some(),
        settings,
    }
}

fn settings(filter: &Filter) -> Settings {
    let mut settings =
        Settings { seed: random(), peer_count: filter.peer.len() as u32, ..Settings::default() };
    settings.peers[..filter.peer.len()].copy_from_slice(&filter.peer);
    settings
}

fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}

fn showing(sources: &Merge) -> Showing {
    match (sources.is_live(), sources.is_stream()) {
        (true, _) => Showing::Live,
        (false, true) => Showing::Stream,
        (false, false) => Showing::File,
    }
}

fn view(
    output: Output,
    watch: &Watch,
    sources: &Merge,
    instance: Option<Instance>,
    stop: Stop,
) -> Result<Box<dyn View>> {
    let (vantages, names) = (&sources.vantages, &watch.filter.known_names);
    let stdout = || Stdout::new(sources.is_live());
    let detail = if watch.all { Detail::All } else { Detail::Brief };
    Ok(match output {
        Output::Tui => Box::new(Tui::new(vantages, names, showing(sources), detail, stop)?),
        Output::Text => Box::new(Text::new(
            stdout(),
            vantages,
            names,
            sources.is_stream() || watch.interval.is_some(),
            detail,
        )),
        Output::Json => Box::new(Json::new(stdout(), vantages, names, sources.is_stream(), instance)),
    })
}

/// The metrics and the recorder need their events whether or not those are printed.
fn needed_events(printed: &[EventType]) -> Vec<EventType> {
    use EventType::{CompletionError, Finding, Owner, Reject, Reset};
    [printed, &[Reject, CompletionError, Owner, Reset, Finding]].concat()
}

fn session(
    watch: &Watch,
    captures: &[PathBuf],
    default_duration: Option<u64>,
    inspects: bool,
    open: impl FnOnce(Settings) -> Result<Merge>,
) -> Result<()> {
    // What can fail without a trace comes first, and signals are caught before anything is attached.
    ensure!(
        watch.output != Some(Output::Tui) || Tui::is_possible(),
        "cannot show the terminal view: standard output is not a terminal that can be drawn on; use --output text or json"
    );
    let inputs: Vec<_> = captures.iter().chain(&watch.filter.names).cloned().collect();
    let (names, is_filtered) = (&watch.filter.known_names, !watch.filter.is_empty());
    let exports =
        Exports::prepare(watch.html.as_deref(), watch.trace.as_deref(), &inputs, names, is_filtered)?;
    let (token, tls) = (watch.token_file.as_deref().map(Token::read).transpose()?, watch.tls.read()?);
    let server = watch
        .listen
        .map(|address| Server::listen(address, watch.share.then_some(Extra::Summary), token, tls));
    let server = server.transpose()?;
    let mut recorder = watch.record.as_deref().map(|folder| Recorder::create(folder, names)).transpose()?;
    let services = Services::prepare(server)?;
    let flow_slots = watch.flows.unwrap_or(FLOW_SLOTS as u32);
    let sources =
        open(Settings { flow_slots, keep_headers: recorder.is_some().into(), ..settings(&watch.filter) })?;
    if let Some(recorder) = &mut recorder {
        recorder.is_live = sources.is_live();
    }
    let vantages = sources.vantages.clone();
    let instance = source::own_host::instance(&vantages, sources.is_stream());
    privileges::keep_only(Needs {
        probe: sources.is_live() && vantages.iter().any(|vantage| vantage.kind != VantageKind::Sflow),
        mirror: vantages.iter().any(|vantage| vantage.kind == VantageKind::Mirror),
        recording: recorder.is_some() || !exports.is_empty(),
        inspection: inspects,
        network_settings: sources.changes_network_settings(),
    })?;
    let controls = services.start()?;
    crate::kernel::release_free_memory();
    // A file's ticks follow each other at once, and would pay for fresh pages each time.
    if sources.is_live() {
        crate::kernel::release_large_blocks_when_freed();
    }

    let usual = if sources.is_live() && Tui::is_possible() { Output::Tui } else { Output::Text };
    let output = watch.output.unwrap_or(usual);
    let default_duration = default_duration.filter(|_| output != Output::Tui);
    let view = view(output, watch, &sources, instance.clone(), controls.stop.clone())?;
    let events = watch.events.clone().unwrap_or_else(|| {
        let all = EventType::value_variants().iter().copied();
        all.filter(|&event| output == Output::Json || event != EventType::Atomic).collect()
    });
    let metric_idle = watch.metric_idle.map(|idle| idle.as_nanos() as u64);
    let machine = instance.as_ref().and_then(|instance| names.of_instance(instance));
    let session = Session {
        run: if sources.is_stream() {
            Fingerprint::of(random())
        } else {
            Fingerprint::of((
                watch.filter.peer.iter().map(bytemuck::bytes_of).collect::<Vec<_>>(),
                &watch.filter.qp,
            ))
        },
        engine: Engine::new(
            names.clone(),
            Options {
                instance,
                has_no_frames: !vantages
                    .iter()
                    .any(|vantage| vantage.kind != VantageKind::Host || vantage.hook.is_some()),
                qps: watch.filter.qp.clone(),
                events: needed_events(&events),
                traces: watch.trace.is_some(),
                flow_limit: Some(sources.flow_limit.unwrap_or(flow_slots) as usize),
                has_no_intervals: view.interval_scope().is_none(),
                gives_bookings: watch.listen.is_some() || watch.html.is_some(),
                watches_host: vantages
                    .iter()
                    .any(|vantage| vantage.device.is_some() || vantage.kind == VantageKind::Host),
            },
        ),
        metrics: watch
            .listen
            .map(|_| Metrics::new(&vantages, machine, watch.metric_pairs.into(), metric_idle)),
        share: watch.share.then(Share::default),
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
    if let Some(gap) = gap(&summary, &vantages, is_filtered) {
        log::warn!("{gap}");
    }
    // The process is about to end, and a large fabric's rows take long to free.
    std::mem::forget(summary);
    Ok(())
}
