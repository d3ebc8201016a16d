//! iWARP's handshake: an MPA request, its reply, and at last the end of the TCP stream.

use ibwatch_common::{
    layout::{FlowKey, MpaRecord},
    wire::{
        Header,
        iwarp::{self, MpaEnhanced},
    },
};

use super::{HANDSHAKE_LIMIT, OPEN_LIMIT};
use crate::{
    measure::management::Outcome,
    model::{
        End, Limit, Limits, Moment, Table,
        management::{ConnectionChange, MpaTerms, NvmeRequest, Reject, Requested, Side, State},
        time::IDLE_LIMIT,
    },
};

/// Both tables go by the client's flow. The parser has already dropped what TCP sent twice.
pub struct Mpa {
    handshakes: Table<FlowKey, Stream>,
    open: Table<FlowKey, Stream>,
}

struct Stream {
    facts: ConnectionChange,
    nvme: Option<NvmeRequest>,
    /// When it was requested, and later when it was established.
    since: Option<Moment>,
    carried_data: bool,
    ended: Option<Ending>,
}

#[derive(Clone, Copy)]
struct Ending {
    by: Side,
    at: Moment,
}

impl Mpa {
    pub fn new(limits: &Limits) -> Self {
        Self {
            handshakes: Table::new(limits.of(Limit::Handshakes), HANDSHAKE_LIMIT),
            open: Table::new(limits.of(Limit::OpenConnections), OPEN_LIMIT),
        }
    }

    pub fn record(&mut self, record: &MpaRecord, at: Moment, out: &mut Vec<Outcome>) {
        let key = record.head.key;
        let Some(frame) = record.frame() else { return self.end(key, at, out) };
        let (depths, private_data) = match record.private_data() {
            all if frame.enhanced => {
                (MpaEnhanced::read(all, 0), all.get(MpaEnhanced::SIZE as usize..).unwrap_or_default())
            }
            all => (None, all),
        };
        let (issues, accepts) = depths.map(|depths| (depths.ord, depths.ird)).unzip();

        if !frame.is_reply() {
            let mut stream = Stream::new(&key);
            stream.agree(frame, issues, accepts);
            (stream.since, stream.nvme, stream.facts.attempts) =
                (Some(at), NvmeRequest::parse(private_data), 1);
            stream.facts.nvme_queue = stream.nvme.map(|nvme| nvme.queue);
            self.open.remove(&key);
            self.handshakes.insert(key, stream, at.steady);
            return;
        }

        let key = key.reversed();
        let mut stream = self.handshakes.remove(&key).unwrap_or_else(|| Stream::new(&key));
        let latency_ns = stream.since.replace(at).and_then(|requested| at.since(requested));
        if frame.reject {
            let ConnectionChange { client, server, service_port, .. } = stream.facts;
            let mut reject = Reject::new(client, server, Side::Server, service_port);
            reject.latency_ns = latency_ns;
            let requested = Requested {
                initiator_depth: stream.facts.terms.client_read_depth,
                responder_resources: stream.facts.terms.server_read_depth,
                nvme: stream.nvme,
                ..Requested::default()
            };
            reject.requested = (stream.facts.attempts != 0).then(|| Box::new(requested));
            out.push(Outcome::reject(reject.by_mpa(private_data), at));
        } else {
            stream.agree(frame, accepts, issues);
            (stream.facts.latency_ns, stream.facts.attempts) = (latency_ns, 1);
            self.establish(key, stream, at, out);
        }
    }

    /// A client sends no FPDU until it is accepted, so one proves a reply that the capture lacks.
    pub fn carried_data(&mut self, flow: &FlowKey) {
        if let Some(stream) = self.handshakes.get_mut(flow) {
            stream.carried_data = true;
        }
    }

    pub fn advance(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        let due = |stream: &Stream, idle| stream.ended.is_some() || idle > IDLE_LIMIT;
        for (key, stream) in self.handshakes.expire_if(now.steady, due) {
            if stream.carried_data {
                self.establish(key, stream, now, out);
            } else {
                out.push(stream.report(State::TimedOut, now));
            }
        }
    }

    /// A request that is merely under way says nothing.
    pub fn finish(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (key, stream) in self.handshakes.expire_if(now.steady, |stream, _| stream.carried_data) {
            self.establish(key, stream, now, out);
        }
    }

    fn establish(&mut self, key: FlowKey, stream: Stream, at: Moment, out: &mut Vec<Outcome>) {
        out.push(stream.report(State::Established, at));
        if let Some(ending) = stream.ended {
            out.push(stream.close(ending, at));
        } else {
            self.open.insert(key, stream, at.steady);
        }
    }

    /// The first FIN or RST ends the connection. One without a reply waits for the next count of its flow.
    fn end(&mut self, flow: FlowKey, at: Moment, out: &mut Vec<Outcome>) {
        for (key, by) in [(flow, Side::Client), (flow.reversed(), Side::Server)] {
            if let Some(stream) = self.open.remove(&key) {
                out.push(stream.close(Ending { by, at }, at));
            } else if let Some(stream) = self.handshakes.get_mut(&key) {
                stream.ended.get_or_insert(Ending { by, at });
            }
        }
    }
}

impl Stream {
    fn new(from_client: &FlowKey) -> Self {
        let mut facts = ConnectionChange::new(End::source_of(from_client), End::destination_of(from_client));
        (facts.service_port, facts.terms.transport) = (Some(from_client.id as u16), Some("iwarp".into()));
        Self { facts, nvme: None, since: None, carried_data: false, ended: None }
    }

    fn agree(&mut self, frame: iwarp::Mpa, client_depth: Option<u16>, server_depth: Option<u16>) {
        let terms = &mut self.facts.terms;
        let (crc, markers) = terms.mpa.map_or((false, false), |asked| (asked.crc, asked.markers));
        terms.mpa = Some(MpaTerms {
            revision: frame.revision,
            crc: crc || frame.crc,
            markers: markers || frame.markers,
        });
        terms.limit_read_depths(client_depth, server_depth);
    }

    fn close(mut self, ending: Ending, now: Moment) -> Outcome {
        self.facts.closed_by = Some(ending.by);
        self.facts.lifetime_ns = self.since.and_then(|established| ending.at.since(established));
        self.report(State::Closed, now)
    }

    fn report(&self, state: State, at: Moment) -> Outcome {
        Outcome::connection(ConnectionChange { state, ..self.facts.clone() }, at)
    }
}
