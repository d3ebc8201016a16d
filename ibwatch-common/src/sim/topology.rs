//! Who is connected to whom, by which addresses and QP numbers.

use alloc::{vec, vec::Vec};
use core::{iter, net::Ipv4Addr};

use fastrand::Rng;

use super::scenario::{FirstPsn, Scenario, Topology};
use crate::wire::Psn;

/// Host 0 is 10.0.0.1, and the others follow.
pub fn address(host: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a00_0001 + host as u32)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: usize,
    pub address: Ipv4Addr,
    pub qp: u32,
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub requester: Endpoint,
    pub responder: Endpoint,
    pub first_psn: Psn,
}

/// A connection that is yet to get its QPs.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    /// The earlier connection whose QPs it uses, the other way round.
    pub reverse_of: Option<usize>,
}

/// Those of the scenario's topology.
pub fn links(scenario: &Scenario) -> Vec<Link> {
    let parallel = |(from, to)| iter::repeat_n(Link { from, to, reverse_of: None }, scenario.qps_per_link);
    host_pairs(scenario.topology, scenario.hosts).into_iter().flat_map(parallel).collect()
}

pub fn connect(scenario: &Scenario, links: &[Link], rng: &mut Rng) -> Vec<Pair> {
    let mut qp_counts = vec![0; scenario.hosts];
    for link in links.iter().filter(|link| link.reverse_of.is_none()) {
        qp_counts[link.from] += 1;
        qp_counts[link.to] += 1;
    }
    let mut unused: Vec<_> = qp_counts.into_iter().map(|count| qp_numbers(count, rng)).collect();
    let mut endpoint = |host: usize| {
        let qp = unused[host].pop().expect("each end was counted");
        Endpoint { host, address: scenario.addresses.get(host).copied().unwrap_or(address(host)), qp }
    };
    let mut pairs: Vec<Pair> = Vec::with_capacity(links.len());
    for link in links {
        pairs.push(match link.reverse_of.map(|id| pairs[id]) {
            Some(pair) => Pair { requester: pair.responder, responder: pair.requester, ..pair },
            None => Pair {
                requester: endpoint(link.from),
                responder: endpoint(link.to),
                first_psn: match scenario.first_psn {
                    FirstPsn::Zero => Psn::new(0),
                    FirstPsn::Random => Psn::new(rng.u32(..)),
                    FirstPsn::NearWrap => Psn::new(0).plus(-rng.i32(1..=32)),
                },
            },
        });
    }
    pairs
}

fn host_pairs(topology: Topology, hosts: usize) -> Vec<(usize, usize)> {
    match topology {
        Topology::Pair => vec![(0, 1)],
        Topology::Ring => (0..hosts).map(|from| (from, (from + 1) % hosts)).collect(),
        Topology::AllToAll => {
            (0..hosts).flat_map(|from| (1..hosts).map(move |hops| (from, (from + hops) % hosts))).collect()
        }
        Topology::Incast => (1..hosts).map(|from| (from, 0)).collect(),
    }
}

/// Consecutive, as a NIC hands them out, but shuffled so that they do not give the pairs away.
/// The ranges of different hosts overlap, as they do in a cluster of like machines.
fn qp_numbers(count: usize, rng: &mut Rng) -> Vec<u32> {
    let mut numbers: Vec<_> = (rng.u32(0x100..0x200)..).take(count).collect();
    rng.shuffle(&mut numbers);
    numbers
}
