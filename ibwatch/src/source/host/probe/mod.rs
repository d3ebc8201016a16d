//! Loads the host probe, as much of it as this kernel allows, and reads its ring.

mod attach;
mod btf;
mod connections;
mod contexts;
mod offsets;
mod queue_pairs;
mod support;
mod trace_events;
mod verbs;

use anyhow::{Context, Result, anyhow};
use attach::{Points, attach};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, MapData, RingBuf},
};
use bytemuck::try_pod_read_unaligned as read_as;
use connections::ConnectionDecoder;
use contexts::Contexts;
use foldhash::HashSet;
use ibwatch_common::{
    host::{CmRecord, ContextRecord, ExitRecord, QpRecord, Queues, VerbRecord, occasion},
    layout::Settings,
};
use indexmap::IndexMap;
pub use offsets::is_loaded;
pub use queue_pairs::completion;
pub use support::Support;

use super::{Timed, sampler, selection::Selection};
use crate::{
    model::host::{Listing, Observation, ProcessUpdate, QpState, QpType, QueuePair},
    source::sysfs::{Device, text},
};

/// Built by `cargo xtask ebpf` and committed, so that building ibwatch needs no eBPF tools.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../probe/ibwatch-host.bpf.o");

/// How many records may wait for the analysis. Further ones stay in the ring.
const WAITING_LIMIT: usize = 65_536;

// Records are told apart by their size.
const _: () = assert!(
    size_of::<ExitRecord>() < size_of::<VerbRecord>()
        && size_of::<VerbRecord>() < size_of::<ContextRecord>()
        && size_of::<ContextRecord>() < size_of::<QpRecord>()
        && size_of::<QpRecord>() < size_of::<CmRecord>()
);

pub struct HostProbe {
    _ebpf: Ebpf,
    ring: RingBuf<MapData>,
    lost: Array<MapData, u64>,
    pub sees_calls: bool,
    selection: Selection,
    connections: ConnectionDecoder,
    contexts: Contexts,
    /// The QPs that have been found in the error state, whose owners still have their queues.
    pub to_search: Vec<(QueuePair, Queues)>,
    /// The QPs that have come and gone, and the owners of those.
    pub to_sample: Vec<sampler::Request>,
    sampled: HashSet<u32>,
}

/// What the host will not tell of, by the cause.
#[derive(Default)]
struct Gaps(IndexMap<String, Vec<&'static str>>);

impl Gaps {
    fn note(&mut self, what: &'static str, result: Result<()>) -> bool {
        result.map_err(|error| self.0.entry(format!("{error:#}")).or_default().push(what)).is_ok()
    }
}

impl HostProbe {
    /// Whatever fails costs one warning for each cause.
    pub fn attach(selection: &Selection, settings: &Settings, inspects: bool) -> Option<Self> {
        let mut gaps = Gaps::default();
        let probe = Self::load(selection, settings, inspects, &mut gaps);
        let probe = probe.map_err(|error| {
            gaps.note("connection events, the addresses of QPs' peers, or how QPs fail", Err(error))
        });
        for (cause, lacking) in gaps.0 {
            log::warn!("the host will not tell of {}: {cause}", lacking.join(", or "));
        }
        probe.ok()
    }

    fn load(selection: &Selection, settings: &Settings, inspects: bool, gaps: &mut Gaps) -> Result<Self> {
        let support = Support::of_kernel(inspects)?;
        let mut ebpf = EbpfLoader::new()
            .override_global("OFFSETS", bytemuck::bytes_of(&support.offsets), true)
            .load(OBJECT)
            .map_err(|error| attach::explain("cannot load the host probe", &error))?;
        let mut map = |name| ebpf.take_map(name).with_context(|| format!("the host probe has no map {name}"));
        let (ring, lost) = (map("RECORDS")?.try_into()?, map("LOST")?.try_into()?);
        let sees_calls = attach_all(&mut ebpf, support, &selection.devices, inspects, gaps);
        Ok(Self {
            _ebpf: ebpf,
            ring,
            lost,
            sees_calls,
            selection: selection.clone(),
            connections: ConnectionDecoder::new(settings),
            contexts: Contexts::new(),
            to_search: Vec::new(),
            to_sample: Vec::new(),
            sampled: HashSet::default(),
        })
    }

    pub fn drain(&mut self, out: &mut Vec<Timed>, waiting: usize) {
        let mut bytes = Vec::new();
        for _ in waiting..WAITING_LIMIT {
            let Some(()) = self.ring.next().map(|record| record[..].clone_into(&mut bytes)) else { break };
            if let Ok(record) = read_as::<CmRecord>(&bytes) {
                let event = self.connections.decode(&record, &mut self.selection);
                out.extend(event.map(|event| (record.time, Observation::Connection(event))));
            } else if let Ok(record) = read_as::<QpRecord>(&bytes) {
                out.extend(self.of_queue_pair(&record).into_iter().map(|found| (record.time, found)));
            } else if let Ok(record) = read_as::<ContextRecord>(&bytes) {
                self.contexts.add(&record);
            } else if let Ok(record) = read_as::<VerbRecord>(&bytes) {
                out.extend(verbs::result(&record).map(|result| (record.time, Observation::Verb(result))));
            } else if let Ok(ExitRecord { time, pid, status }) = read_as(&bytes) {
                let update = match libc::WTERMSIG(status) {
                    0 => ProcessUpdate::Exited(libc::WEXITSTATUS(status) as u8),
                    signal => ProcessUpdate::Killed(signal as u8),
                };
                self.to_sample.extend(self.sampled.take(&pid).map(sampler::Request::ForgetAll));
                out.push((time, Observation::Process { pid, update }));
            }
        }
    }

    /// Adds what the probe has seen of a listing's queries. The ring must have been drained since.
    pub fn complete(&mut self, listing: &mut Listing) {
        listing.sees_calls = self.sees_calls;
        if self.selection.find(&listing.device).is_some_and(Device::is_mlx5)
            && let Some(device) = self.selection.refresh(&listing.device)
        {
            listing.queue_pairs.iter_mut().for_each(|listed| self.contexts.complete(listed, device));
        }
    }

    /// How many records have found the ring full.
    pub fn lost(&self) -> u64 {
        self.lost.get(&0, 0).unwrap_or(0)
    }

    fn of_queue_pair(&mut self, record: &QpRecord) -> Vec<Observation> {
        let name = text(&record.device);
        // Such a record has only the index of its GID, and a wrong GID is the likeliest cause.
        let device = if record.occasion == occasion::MODIFY_FAILED {
            self.selection.refresh(&name)
        } else {
            self.selection.find(&name)
        };
        let found = device.map(|device| queue_pairs::observations(record, device)).unwrap_or_default();
        if let [Observation::Described(qp)] = &found[..]
            && record.queues.driver != 0
            && record.state == QpState::Error as u32
        {
            self.to_search.push((qp.clone(), record.queues));
        }
        let key = || (record.pid, name.as_str().into());
        let is_connected = (record.qp_type, record.state) == (QpType::Rc as u32, QpState::Rts as u32);
        if record.queues.driver != 0 && is_connected && !found.is_empty() {
            self.sampled.insert(record.pid);
            self.to_sample.push(sampler::Request::Follow(key(), record.queues));
        } else if record.occasion == occasion::DESTROY && self.sampled.contains(&record.pid) {
            self.to_sample.push(sampler::Request::Forget(key(), record.qp));
        }
        found
    }
}

/// Returns whether the calls that change QPs are seen.
fn attach_all(
    ebpf: &mut Ebpf,
    support: Support,
    devices: &[Device],
    inspects: bool,
    gaps: &mut Gaps,
) -> bool {
    const PEERS: &str = "the addresses of QPs' peers";
    const FAILURES: &str = "how QPs fail";
    let mut put = |points: Points| attach(ebpf, points);
    let copy = |result: &Result<()>| result.as_ref().map(drop).map_err(|error| anyhow!("{error:#}"));

    if support.connections.is_err() {
        gaps.note(
            "connection events",
            support.traced_connections.and_then(|()| put(attach::TRACED_CONNECTIONS)),
        )
        .then(|| gaps.note("the private data of rejects, or those that it sends", support.connections));
    } else if gaps.note("connection events", put(attach::CONNECTIONS)) {
        gaps.note("the rejects that it sends", put(attach::REJECTS_SENT));
    }
    gaps.note("owners that exit", put(attach::EXITS));
    if is_loaded("ib_uverbs") && gaps.note("verbs that fail", put(attach::VERBS)) {
        for points in attach::FURTHER_VERBS {
            let _ = put(points);
        }
    }
    let has_contexts =
        is_loaded("mlx5_ib") && gaps.note("unacknowledged packets", put(attach::MLX5_CONTEXTS));

    let calls = support.queue_pairs.and_then(|()| put(attach::QUEUE_PAIRS));
    if !(has_contexts && devices.iter().all(Device::is_mlx5)) {
        gaps.note(PEERS, copy(&calls));
    }
    let sees_calls = gaps.note(FAILURES, calls);
    if sees_calls && is_loaded("ib_uverbs") {
        gaps.note("asynchronous errors", put(attach::ASYNC_EVENTS));
    }
    if sees_calls && inspects {
        gaps.note("the failed completions of a process that exits at once", put(attach::QUEUES_AT_EXIT));
        let unknown = || Err(anyhow!("ibwatch knows the queues of mlx5 and rxe only"));
        let drivers = [
            (devices.iter().any(Device::is_rxe), "failed completions on rxe", support.rxe_queues),
            (is_loaded("mlx5_ib"), "failed completions on mlx5", support.mlx5_queues),
            (
                devices.iter().any(|device| !device.is_rxe() && !device.is_mlx5()),
                "failed completions on other drivers",
                unknown(),
            ),
        ];
        for (_, what, result) in drivers.into_iter().filter(|(is_present, ..)| *is_present) {
            gaps.note(what, result);
        }
    }
    sees_calls
}
