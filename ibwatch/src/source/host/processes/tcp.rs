//! Finds the processes that have fallen back to TCP: they have loaded NCCL or UCX and have peers, but no RDMA device open.
//!
//! An open device clears a process even without QPs, since NCCL connects late and netlink lacks the QPs of UCX.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

use foldhash::{HashMap, HashSet};

use super::{
    environment::Environment,
    family::{Family, pids},
    job, rank,
    stat::{Stat, since_boot},
};
use crate::{
    model::{
        host::{Owner, Placement, ProcessOnTcp},
        time::SECOND,
    },
    source::{netlink::ip_address, sysfs::read},
};

const LIBRARIES: [(&str, &str); 3] = [("/libnccl", "NCCL"), ("/librccl", "RCCL"), ("/libucp", "UCX")];
/// A process is looked at again after an eighth of its age, within these bounds. So new ones are found soon, and old ones cost little.
const PERIODS: [u64; 2] = [2 * SECOND, 120 * SECOND];
/// In a socket's queues. No handshake or heartbeat has so much under way.
const BULK_BYTES: u64 = 64 << 10;
const PEER_LIMIT: usize = 8;

#[derive(Default)]
pub struct TcpSearch {
    due: u64,
    /// The kernel's limit on PIDs bounds it.
    processes: BTreeMap<u32, Searched>,
    reported: Vec<ProcessOnTcp>,
}

#[derive(Default)]
struct Searched {
    due: u64,
    found: Option<ProcessOnTcp>,
    /// How often in a row it was found, and how often with bulk data.
    sightings: u32,
    bulk_sightings: u32,
}

/// An established connection to another host.
struct Connection {
    inode: u64,
    peer: IpAddr,
    lower_port: u16,
    queued_bytes: u64,
}

impl TcpSearch {
    /// All of them, if that has changed.
    pub fn search(&mut self, now: u64) -> Option<Vec<ProcessOnTcp>> {
        if now < self.due {
            return None;
        }
        self.due = now + PERIODS[0];
        let (mut earlier, mut namespaces) = (std::mem::take(&mut self.processes), HashMap::default());
        for pid in pids() {
            let mut searched = earlier.remove(&pid).unwrap_or_default();
            if now >= searched.due {
                searched.update(examine(pid, &mut namespaces));
                let age = Stat::of(pid).map_or(0, |stat| now.saturating_sub(since_boot(stat.start_time)));
                let is_undecided = (1..5).contains(&searched.sightings);
                searched.due = now + if is_undecided { 0 } else { (age / 8).clamp(PERIODS[0], PERIODS[1]) };
            }
            self.processes.insert(pid, searched);
        }
        let certain = self.processes.values().filter(|searched| searched.sightings > 1);
        let found: Vec<_> = certain.filter_map(|searched| searched.found.clone()).collect();
        (std::mem::replace(&mut self.reported, found) != self.reported).then(|| self.reported.clone())
    }
}

impl Searched {
    fn update(&mut self, found: Option<ProcessOnTcp>) {
        let Some(found) = found else { return *self = Self::default() };
        self.sightings = self.sightings.saturating_add(1);
        self.bulk_sightings = self.bulk_sightings.saturating_add(found.moves_bulk.into());
        self.found = Some(ProcessOnTcp { moves_bulk: self.bulk_sightings > 1, ..found });
    }
}

/// `namespaces` keeps the connections of each network namespace for one search.
fn examine(pid: u32, namespaces: &mut HashMap<String, Vec<Connection>>) -> Option<ProcessOnTcp> {
    let library = library(pid)?;
    let sockets = sockets_without_device(pid).filter(|sockets| !sockets.is_empty())?;
    let environment = Environment::of(pid);
    // NCCL and UCX let the kernel choose both ports. Only a rank is believed to have peers on others.
    let is_rank = rank::variables(&environment).next().is_some();
    let ephemeral = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let lowest_port = if is_rank { 1024 } else { ephemeral.split_whitespace().next()?.parse().ok()? };
    let namespace = fs::read_link(format!("/proc/{pid}/ns/net")).ok()?.to_string_lossy().into_owned();
    let all = namespaces.entry(namespace).or_insert_with(|| connections(pid));
    let own: Vec<_> =
        all.iter().filter(|own| sockets.contains(&own.inode) && own.lower_port >= lowest_port).collect();
    own.first()?;
    // A launcher has loaded the library too, and a data loader has inherited its rank's sockets.
    let family = Family::read();
    let parent = family.parent(pid);
    let is_inherited = |parents: HashSet<u64>| own.iter().all(|own| parents.contains(&own.inode));
    if family.tree(pid).any(has_device) || parent.and_then(sockets_without_device).is_some_and(is_inherited) {
        return None;
    }
    let (job, pod) = job::with_pod(pid, &environment);
    let placement = Placement { rank: rank::of(pid, &environment, &|_| false), job, pod, parent };
    let peers: BTreeSet<_> = own.iter().map(|own| own.peer.to_canonical().into()).collect();
    Some(ProcessOnTcp {
        owner: Owner { name: read(format!("/proc/{pid}/comm"))?, pid: Some(pid), placement },
        library: library.to_owned(),
        peers: peers.into_iter().take(PEER_LIMIT).collect(),
        moves_bulk: own.iter().any(|own| own.queued_bytes >= BULK_BYTES),
    })
}

fn lines(path: String) -> impl Iterator<Item = String> {
    let lines =
        File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}

fn library(pid: u32) -> Option<&'static str> {
    lines(format!("/proc/{pid}/maps"))
        .find_map(|line| Some(LIBRARIES.iter().find(|(file, _)| line.contains(file))?.1))
}

fn open_files(pid: u32) -> impl Iterator<Item = String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors
        .filter_map(|descriptor| fs::read_link(descriptor.path()).ok()?.into_os_string().into_string().ok())
}

fn has_device(pid: u32) -> bool {
    open_files(pid).any(|file| file.starts_with("/dev/infiniband/uverbs"))
}

/// Their inodes.
fn sockets_without_device(pid: u32) -> Option<HashSet<u64>> {
    let inode = |file: String| file.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    (!has_device(pid)).then(|| open_files(pid).filter_map(inode).collect())
}

fn connections(pid: u32) -> Vec<Connection> {
    ["tcp", "tcp6"]
        .iter()
        .flat_map(|table| lines(format!("/proc/{pid}/net/{table}")))
        .filter_map(|line| connection(&line))
        .collect()
}

/// A line as the kernel's `proc_net_tcp` documents it.
fn connection(line: &str) -> Option<Connection> {
    const ESTABLISHED: &str = "01";
    let &[_, local, remote, ESTABLISHED, queues, _, _, _, _, inode, ..] =
        &line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (local, remote) = socket(local).zip(socket(remote))?;
    let queued_bytes = queues.split(':').filter_map(|bytes| u64::from_str_radix(bytes, 16).ok()).max()?;
    let is_remote = local.ip() != remote.ip() && !remote.ip().is_loopback();
    is_remote.then_some(Connection {
        inode: inode.parse().ok()?,
        peer: remote.ip(),
        lower_port: local.port().min(remote.port()),
        queued_bytes,
    })
}

/// The address is in words of the host's byte order.
fn socket(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let words = hex::decode(address).ok()?;
    let bytes: Vec<_> =
        words.as_chunks().0.iter().flat_map(|&word| u32::from_be_bytes(word).to_ne_bytes()).collect();
    Some(SocketAddr::new(ip_address(&bytes)?.ip(), u16::from_str_radix(port, 16).ok()?))
}
