//! Machines with several ports. Each port is one of the simulator's hosts, with its own rank.

use alloc::{format, string::String, vec::Vec};
use core::{net::Ipv4Addr, ops::Range};

use super::{fault::Fault, job::Job};

/// Like machines. Their ports of one number form a rail, and a rail's hosts are consecutive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machines {
    pub count: usize,
    pub ports: usize,
}

impl Machines {
    /// What a fault of one rank or one port names.
    pub fn host(self, machine: usize, rail: usize) -> usize {
        assert!(machine < self.count && rail < self.ports, "{self:?} lack port {rail} of machine {machine}");
        rail * self.count + machine
    }

    pub fn hosts(self, machine: usize) -> impl Iterator<Item = usize> {
        (0..self.ports).map(move |rail| self.host(machine, rail))
    }

    /// None for a further host, such as a storage server.
    pub fn machine_of(self, host: usize) -> Option<usize> {
        (host < self.count * self.ports).then(|| host % self.count)
    }

    /// Rail 0 is 10.1.0.0/16, rail 1 is 10.2.0.0/16, and machine 0 has the first address of each.
    pub fn address(self, host: usize) -> Ipv4Addr {
        let (rail, machine) = ((host / self.count) as u32, (host % self.count) as u32);
        Ipv4Addr::from_bits(0x0a01_0001 + (rail << 16) + machine)
    }

    pub fn name(machine: usize) -> String {
        format!("gpu{:02}", machine + 1)
    }

    /// In the format of /etc/hosts, for `--names`.
    pub fn names_file(self) -> String {
        let line = |host| format!("{} {}\n", self.address(host), Self::name(host % self.count));
        (0..self.count).flat_map(|machine| self.hosts(machine)).map(line).collect()
    }

    /// Puts a job on these rails of the machines that its `hosts` count.
    pub fn place(self, job: Job, rails: Range<usize>) -> Job {
        assert!(job.hosts.end <= self.count && rails.end <= self.ports, "{job:?} does not fit {self:?}");
        let first = self.host(job.hosts.start, rails.start);
        Job { hosts: first..first + job.hosts.len(), rails: rails.len(), ..job }
    }

    /// All the machine's ports and ranks die at once.
    pub fn death(self, machine: usize, at: u64) -> Vec<Fault> {
        self.hosts(machine).map(|host| Fault::Dead { host, at }).collect()
    }
}
