//! Which RDMA devices are watched.

use crate::source::sysfs::{Device, Sysfs};

/// A host with virtual functions may have hundreds.
const DEVICE_LIMIT: usize = 256;

#[derive(Clone)]
pub struct Selection {
    pub sysfs: Sysfs,
    /// As they were when they were first seen.
    pub devices: Vec<Device>,
    /// Those that appear later are watched too.
    pub takes_all: bool,
}

impl Selection {
    /// None unless it is watched.
    pub fn find(&mut self, name: &str) -> Option<&Device> {
        let known = self.devices.iter().position(|device| device.name == name);
        if known.is_none() && self.takes_all && !name.is_empty() {
            if self.devices.len() >= DEVICE_LIMIT {
                self.devices.retain(|device| self.sysfs.device_folder(&device.name).exists());
            }
            self.devices.push(self.sysfs.device(name).filter(|_| self.devices.len() < DEVICE_LIMIT)?);
            return self.devices.last();
        }
        self.devices.get(known?)
    }

    /// The same with its present GIDs, which takes some reads of sysfs.
    pub fn refresh(&mut self, name: &str) -> Option<&Device> {
        self.find(name)?;
        let device = self.devices.iter_mut().find(|device| device.name == name)?;
        if let Some(present) = self.sysfs.device(name) {
            *device = present;
        }
        Some(device)
    }

    /// Looks for new devices, if those are watched.
    pub fn discover(&mut self) {
        if self.takes_all {
            for name in self.sysfs.device_names() {
                self.find(&name);
            }
        }
    }
}
