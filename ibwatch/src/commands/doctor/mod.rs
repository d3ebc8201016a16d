//! `ibwatch doctor`: the check before a job. It changes and attaches nothing.
//!
//! The settings become one tick, and `diagnose` judges that as it does an instance's. So `explain` reads its JSON as a log.

mod check;
mod devices;
mod interfaces;
mod kernel;

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use check::{Check, Mark};

use super::{FAULT_FOUND, random};
use crate::{
    cli::{Doctor, ExplainOutput},
    model::{
        Duration, Fingerprint, OrderedMap,
        finding::Evidence,
        host::PortSettings,
        log::Line,
        names::Names,
        tick::{Place, Tick},
    },
    session::replay,
    source::{
        clock,
        host::settings::SettingsReader,
        own_host,
        sysfs::{Device, Sysfs},
    },
    view::{
        doctor,
        explain::{self, Report},
        json,
        stdout::{Priority, Stdout},
    },
};

pub fn run(arguments: &Doctor) -> Result<ExitCode> {
    let sysfs = Sysfs::default();
    let devices = sysfs.devices();
    let settings = SettingsReader::new(sysfs.clone()).read_before_a_job(&devices);
    let tick = Tick {
        time: clock::wall().at(clock::steady()).timestamp(),
        run: Fingerprint::of(random()),
        place: Place { steady_ns: Duration::from_secs(1), number: 1, part: 0 },
        instance: own_host::instance(&[], false)
            .map(|own| own.with(settings.iter().flat_map(PortSettings::addresses))),
        settings,
        ..Tick::default()
    };
    let (explanation, _) =
        replay([Ok(tick.clone())].into_iter(), tick.time..=tick.time, Arc::default(), |_, _| ())?;
    let is_wrong =
        |evidence: &Evidence| matches!(evidence, Evidence::Misconfigured(wrong) if wrong.setting.is_wrong());
    let has_failed =
        arguments.check && explanation.findings.iter().any(|finding| is_wrong(&finding.evidence));
    let (report, mut stdout) = (
        Report { explanation, sources: Vec::new(), names: Names::default(), run: tick.run },
        Stdout::new(false),
    );
    stdout.entry(Priority::Notable, |out| match arguments.output {
        ExplainOutput::Json => write_json(out, &tick, report),
        ExplainOutput::Text => {
            let kernel = kernel::Features::of_this_host();
            let host_name = tick.instance.as_ref().map_or("", |instance| &instance.host_name);
            writeln!(out, "{host_name}: Linux {}", kernel.release)?;
            if !devices.is_empty() {
                doctor::write_settings(out, &tick.settings, &report)?;
            }
            sections(&sysfs, &devices, &kernel, arguments.all)
                .into_iter()
                .try_for_each(|section| write_section(out, section, arguments.all))
        }
    });
    let printed = stdout.close();
    if has_failed {
        return Ok(FAULT_FOUND.into());
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn write_json(out: &mut Vec<u8>, tick: &Tick, report: Report) -> io::Result<()> {
    tick.parts().try_for_each(|part| json::write(out, &report.names, &<Line>::Tick(part.into())))?;
    for finding in &report.explanation.findings {
        explain::write_change(out, tick.time, tick.run, finding.clone(), &report.names)?;
    }
    explain::write_json(out, report)
}

/// What ibwatch can see here. Devices of which the same holds share a section.
fn sections(
    sysfs: &Sysfs,
    devices: &[Device],
    kernel: &kernel::Features,
    lists_gids: bool,
) -> Vec<(String, Vec<Check>)> {
    let mut alike = OrderedMap::<_, Vec<&str>>::default();
    for device in devices {
        alike.entry(devices::checks(sysfs, device, kernel)).or_default().push(&device.name);
    }
    let gids = devices
        .iter()
        .filter(|_| lists_gids)
        .map(|device| (format!("GIDs of {}", device.name), devices::gids(device)));
    let mut sections: Vec<_> = gids.collect();
    sections.extend([
        ("Kernel".to_owned(), kernel.checks()),
        ("Privileges".to_owned(), kernel::privileges()),
        ("XDP programs".to_owned(), interfaces::xdp_programs(sysfs)),
        ("Interrupt moderation".to_owned(), interfaces::moderation(sysfs)),
    ]);
    sections.extend(
        alike
            .into_iter()
            .map(|(checks, names)| (format!("What ibwatch sees of {}", names.join(", ")), checks)),
    );
    sections.extend(devices.is_empty().then(|| ("RDMA devices".to_owned(), devices::none())));
    sections
}

fn write_section(
    out: &mut Vec<u8>,
    (title, mut checks): (String, Vec<Check>),
    shows_all: bool,
) -> io::Result<()> {
    checks.retain(|check| shows_all || check.mark != Mark::Ok);
    if !checks.is_empty() {
        writeln!(out, "\n{title}")?;
    }
    checks.iter().try_for_each(|Check { mark, text }| writeln!(out, "  {mark:<4}  {text}"))
}
