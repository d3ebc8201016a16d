//! The host as a source: what its kernel knows of the RDMA devices behind the watched interfaces,
//! beside what the packet probe sees there, if anything.

mod counters;
pub mod devices;
mod ethtool;
mod poller;
pub mod probe;
mod resources;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use devices::{Device, Sysfs, Target};
use poller::Poller;
use probe::HostProbe;

use super::{
    Consumer, Progress, Source,
    live::{Hook, LiveSource, Options, clocks},
};
use crate::analysis::{Analysis, Capture, Moment, Vantage, host::Observation};

/// How often the ring is read where there are no packets to read as well.
const NAP: Duration = Duration::from_millis(20);

/// An observation, and its steady time.
type Timed = (u64, Observation);

pub struct HostSource {
    packets: Option<LiveSource>,
    probe: Option<HostProbe>,
    poller: Poller,
    targets: Vec<Target>,
    observations: Vec<Timed>,
    started: u64,
}

/// Watches interfaces or RDMA devices, by every means that works for them.
pub fn attach(names: &[String], options: &Options) -> Result<Box<dyn Source>> {
    let sysfs = Sysfs::default();
    let all = sysfs.devices();
    let targets: Vec<_> = names.iter().map(|name| sysfs.target(name, &all)).collect();
    let is_watched = |device: &Device| targets.iter().any(|target| target.devices.contains(device));
    let devices: Vec<_> = all.into_iter().filter(is_watched).collect();
    if devices.is_empty() {
        return Ok(Box::new(LiveSource::attach(names, options)?));
    }

    let packets = attach_packets(&targets, options)?;
    let probe = HostProbe::attach(&devices, &options.settings);
    let started = clocks().0;
    let poller = Poller::new(sysfs, &devices);
    let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
    let on_the_wire = packets.as_ref().map_or(String::new(), |packets| format!("{packets} and "));
    log::info!("watching {on_the_wire}{} through the host's kernel", names.join(", "));
    Ok(Box::new(HostSource { packets, probe, poller, targets, observations: Vec::new(), started }))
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
    match LiveSource::attach_quietly(&interfaces, options) {
        Err(error) if is_optional => {
            log::warn!("{error:#}; going on without packets");
            Ok(None)
        }
        attached => attached.map(Some),
    }
}

impl Source for HostSource {
    fn vantages(&self) -> Vec<Vantage> {
        let hooked = self.packets.as_ref().map(Source::vantages).unwrap_or_default();
        let mut vantages = Vec::new();
        for target in &self.targets {
            let is_own = |vantage: &&Vantage| target.interfaces.contains(&vantage.interface);
            let own = hooked.iter().find(is_own).cloned();
            if target.devices.is_empty() {
                vantages.extend(own.clone());
            }
            for device in &target.devices {
                let mut vantage =
                    own.clone().unwrap_or(Vantage { interface: target.name.clone(), ..Vantage::default() });
                if own.is_none() || (device.offloads() && vantage.vantage != "mirror") {
                    vantage.vantage = "host";
                }
                vantages.push(Vantage { device: Some(device.name.clone()), ..vantage });
            }
        }
        let mut seen = foldhash::HashSet::default();
        vantages.retain(|vantage| seen.insert((vantage.interface.clone(), vantage.device.clone())));
        vantages
    }

    fn is_live(&self) -> bool {
        true
    }

    fn now(&self) -> Moment {
        self.packets.as_ref().map_or_else(
            || {
                let (steady, clock) = clocks();
                clock.at(steady)
            },
            Source::now,
        )
    }

    fn poll(&mut self, consumer: &mut dyn Consumer, until: u64) -> Result<Progress> {
        self.poller.start()?;
        if let Some(probe) = &mut self.probe {
            probe.drain(&mut self.observations);
        }
        if let Some(packets) = &mut self.packets {
            return packets.poll(consumer, until);
        }
        std::thread::sleep(NAP.min(Duration::from_nanos(until.saturating_sub(clocks().0))));
        Ok(Progress::Running)
    }

    fn collect(&mut self, analysis: &mut Analysis) -> Capture {
        // Readings first: then the ring has all that happened before the latest of them.
        let readings = self.poller.take();
        if let Some(probe) = &mut self.probe {
            probe.drain(&mut self.observations);
        }
        self.observations.extend(readings);
        self.observations.sort_by_key(|&(time, _)| time);
        let (now, clock) = clocks();
        for (time, observation) in self.observations.drain(..) {
            analysis.observe_host(observation, clock.at(time));
        }
        let capture = match &mut self.packets {
            Some(packets) => packets.collect(analysis),
            None => Capture { duration: now - self.started, ..Capture::default() },
        };
        Capture { host_lost: self.probe.as_ref().map(HostProbe::lost), ..capture }
    }

    /// The host has something to sum up even without a frame, so this is never 0.
    fn stop(&mut self, consumer: &mut dyn Consumer) -> u64 {
        self.poller.finish();
        self.packets.as_mut().map_or(0, |packets| packets.stop(consumer)).max(1)
    }
}

/// A name from the kernel, which may end with a zero and hold anything, as text that is safe to show.
fn text(name: &[u8]) -> String {
    name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().to_string()
}
