//! Chooses the sources for the interfaces and RDMA devices that are to be watched.

use anyhow::Result;
use ibwatch_common::layout::{INTERFACE_LIMIT, Settings};

use super::{
    Merge, Source,
    host::{HostSource, Selection},
    live::{Hook, LiveSource, Options},
    sysfs::{Device, Sysfs, Target},
};
use crate::model::{Vantage, VantageKind};

/// The probe on a NIC that offloads is there to notice that it sees nothing.
const STRAY_FLOWS: u32 = 4096;

/// Watches each of them by every means that works for it; without names, every RDMA device. It looks
/// into the owners of QPs only if it `inspects`.
pub fn attach(names: &[String], options: &Options, inspects: bool) -> Result<Merge> {
    let (sysfs, takes_all) = (Sysfs::default(), names.is_empty());
    let all = sysfs.devices();
    let targets: Vec<_> = if takes_all {
        every_device(&sysfs, &all)
    } else {
        names.iter().map(|name| sysfs.target(name, &all)).collect()
    };
    let is_watched = |device: &Device| targets.iter().any(|target| target.devices.contains(device));
    let devices: Vec<_> = all.into_iter().filter(is_watched).collect();
    if devices.is_empty() && !takes_all {
        let packets = LiveSource::attach(names, options)?;
        log::info!("watching {packets}");
        if inspects {
            log::warn!(
                "--inspect does nothing here, since no RDMA device is behind {}",
                names.join(" or ").escape_debug()
            );
        }
        let vantages = packets.vantages();
        return Ok(Merge::new(vec![Box::new(packets)], vantages));
    }

    let is_offloaded =
        |target: &Target| !target.devices.is_empty() && target.devices.iter().all(Device::offloads);
    let expects_no_frames = !takes_all && !options.mirror && targets.iter().all(is_offloaded);
    let flow_limit = (expects_no_frames && !options.has_flow_limit).then_some(STRAY_FLOWS);
    let settings =
        Settings { flow_slots: flow_limit.unwrap_or(options.settings.flow_slots), ..options.settings };
    let packets = attach_packets(&targets, &Options { settings, ..*options })?;
    let names = devices.iter().map(|device| device.name.as_str()).collect::<Vec<_>>().join(", ");
    let host = HostSource::attach(Selection { sysfs, devices, takes_all }, &options.settings, inspects);
    let mut vantages = vantages(&targets, &packets.as_ref().map(LiveSource::vantages).unwrap_or_default());
    if names.is_empty() {
        log::info!(
            "watching for RDMA devices: this host has none yet; --iface watches an interface, and --help has more"
        );
        vantages.push(Vantage::new(VantageKind::Host, "all".to_owned()));
    } else {
        let on_the_wire = packets.as_ref().map_or(String::new(), |packets| format!("{packets} and "));
        log::info!("watching {on_the_wire}{names} through the host's kernel");
    }
    let mut sources: Vec<Box<dyn Source>> = vec![Box::new(host)];
    sources.extend(packets.map(|packets| Box::new(packets) as _));
    let mut sources = Merge::new(sources, vantages);
    sources.flow_limit = flow_limit;
    Ok(sources)
}

/// The packet probe goes only where frames pass: on the interfaces of software devices.
fn every_device(sysfs: &Sysfs, all: &[Device]) -> Vec<Target> {
    let mut room = INTERFACE_LIMIT;
    let target = |device: &Device| {
        let interfaces = device.ports.iter().filter_map(|port| port.interfaces.first());
        let is_useful = |name: &&String| !device.offloads() && sysfs.interface(name).exists();
        let interfaces: Vec<_> = interfaces.filter(is_useful).take(room).cloned().collect();
        room -= interfaces.len();
        Target { name: device.name.clone(), interfaces, devices: vec![device.clone()] }
    };
    all.iter().map(target).collect()
}

/// A failure is borne where the host can stand in, unless a hook or a mirror was asked for.
fn attach_packets(targets: &[Target], options: &Options) -> Result<Option<LiveSource>> {
    let interfaces: Vec<_> = targets.iter().flat_map(|target| target.interfaces.clone()).collect();
    if interfaces.is_empty() {
        return Ok(None);
    }
    let is_optional = options.hook == Hook::Auto
        && !options.mirror
        && targets.iter().all(|target| !target.devices.is_empty());
    match LiveSource::attach(&interfaces, options) {
        Err(error) if is_optional => {
            log::warn!("{error:#}; going on without packets");
            Ok(None)
        }
        attached => attached.map(Some),
    }
}

/// One for each device behind each target, given those of the interfaces that the probe is on.
fn vantages(targets: &[Target], hooked: &[Vantage]) -> Vec<Vantage> {
    let mut vantages = Vec::new();
    for target in targets {
        let own = hooked.iter().find(|vantage| target.interfaces.contains(&vantage.interface));
        if target.devices.is_empty() {
            vantages.extend(own.cloned());
        }
        for device in &target.devices {
            let mut vantage = own.cloned().unwrap_or(Vantage::new(VantageKind::Host, target.name.clone()));
            if device.offloads() && vantage.kind != VantageKind::Mirror {
                vantage.kind = VantageKind::Host;
            }
            vantages.push(Vantage { device: Some(device.name.clone()), ..vantage });
        }
    }
    let mut seen = foldhash::HashSet::default();
    vantages.retain(|vantage| seen.insert((vantage.interface.clone(), vantage.device.clone())));
    vantages
}
