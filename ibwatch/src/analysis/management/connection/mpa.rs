//! iWARP's handshake: an MPA request, its reply, and at last the end of the TCP stream.

use ibwatch_common::{
    layout::{FlowKey, MpaRecord},
    wire::{
        Header,
        iwarp::{self, MpaEnhanced},
    },
};

use super::{ConnectionChange, HANDSHAKE_LIMIT, MpaTerms, OPEN_LIMIT, State};
use crate::analysis::{
    End, Moment,
    management::{Outcome, Reject, Side, Table, reject::NvmeRequest},
    time::IDLE_LIMIT,
};

/// Both tables go by the client's flow. The step has already dropped what TCP sent twice.
#[derive(Default)]
pub struct Mpa {
    handshakes: Table<FlowKey, Stream, HANDSHAKE_LIMIT>,
    open: Table<FlowKey, Stream, OPEN_LIMIT>,
}

struct Stream {
    facts: ConnectionChange,
    nvme: Option<NvmeRequest>,
    /// When it was requested, and later when it was established.
    since: Option<Moment>,
}

impl Mpa {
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
            self.open.remove(&key);
            self.handshakes.insert(key, stream, at);
            return;
        }

        let key = key.reversed();
        let mut stream = self.handshakes.remove(&key).unwrap_or_else(|| Stream::new(&key));
        let latency_ns = stream.since.replace(at).and_then(|requested| at.since(requested));
        if frame.reject {
            let ConnectionChange { client, server, service_port, .. } = stream.facts;
            let mut reject = Reject::new(client, server, Side::Server, service_port);
            reject.latency_ns = latency_ns;
            out.push(Outcome::reject(reject.by_mpa(private_data, stream.nvme), at));
        } else {
            stream.agree(frame, accepts, issues);
            (stream.facts.latency_ns, stream.facts.attempts) = (latency_ns, 1);
            out.push(stream.report(State::Established, at));
            self.open.insert(key, stream, at);
        }
    }

    pub fn advance(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        for (_, stream) in self.handshakes.expire(now, |_, idle| idle > IDLE_LIMIT) {
            out.push(stream.report(State::TimedOut, now));
        }
    }

    /// Handshakes and established connections.
    pub fn turned_away(&self) -> (u64, u64) {
        (self.handshakes.turned_away, self.open.turned_away)
    }

    /// The first FIN or RST ends the connection.
    fn end(&mut self, flow: FlowKey, at: Moment, out: &mut Vec<Outcome>) {
        for (key, side) in [(flow, Side::Client), (flow.reversed(), Side::Server)] {
            if let Some(mut stream) = self.open.remove(&key) {
                stream.facts.closed_by = Some(side);
                stream.facts.lifetime_ns = stream.since.and_then(|established| at.since(established));
                out.push(stream.report(State::Closed, at));
            } else if let Some(stream) = self.handshakes.remove(&key) {
                out.push(stream.report(State::TimedOut, at));
            }
        }
    }
}

impl Stream {
    fn new(from_client: &FlowKey) -> Self {
        let mut facts = ConnectionChange::new(End::source_of(from_client), End::destination_of(from_client));
        (facts.service_port, facts.terms.transport) = (Some(from_client.id as u16), Some("iwarp"));
        Self { facts, nvme: None, since: None }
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

    fn report(&self, state: State, at: Moment) -> Outcome {
        Outcome::connection(ConnectionChange { state, ..self.facts.clone() }, at)
    }
}
