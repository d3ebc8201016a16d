//! One attempt to connect through the connection manager, and the connection that it may become.

use ibwatch_common::wire::cm::{self, Mra, Rep, Req, SidrReq};

use crate::{
    measure::flows::Agreed,
    measure::management::{
        Outcome,
        datagram::{Datagram, Route},
    },
    model::{
        End, Hex, Moment, Span,
        management::{ConnectionChange, Partial, Reject, Requested, Side, State, Terms, names},
        time::{IDLE_LIMIT, SECOND},
    },
};

/// What `rdma_cm` uses, for where no REQ says otherwise.
const USUAL_TIMEOUT: u64 = cm::timeout(20);
const USUAL_RETRIES: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Requested,
    Replied,
    Established,
    // In the rest it is over, and is kept so that repeated messages are known as such.
    Rejected,
    TimedOut,
    Closed,
}

pub struct Attempt {
    pub phase: Phase,
    /// Of the request, if that was seen.
    pub transaction_id: Option<u64>,
    pub server_id: Option<u32>,
    pub facts: ConnectionChange,
    protocol: u32,
    /// Until the connection is established.
    requested: Option<Box<Requested>>,
    started: Option<Moment>,
    established: Option<Moment>,
    /// How often the message that awaits an answer was seen.
    tries: u32,
    retries_allowed: u32,
    /// How long its sender waits for an answer to each try.
    timeout: u64,
    /// How long the server will wait for the RTU.
    reply_timeout: u64,
    /// An MRA has asked for more time.
    deferred: bool,
    /// When the first DREQ was seen, until its DREP is.
    dreq: Option<Moment>,
}

impl Attempt {
    /// One whose request was not seen. `route` leads from the client.
    pub fn unseen(route: Route) -> Self {
        Self {
            phase: Phase::Requested,
            transaction_id: None,
            server_id: None,
            facts: ConnectionChange::new(End::host(route.from), End::host(route.to)),
            protocol: route.protocol,
            requested: None,
            started: None,
            established: None,
            tries: 0,
            retries_allowed: USUAL_RETRIES,
            timeout: USUAL_TIMEOUT,
            reply_timeout: USUAL_TIMEOUT,
            deferred: false,
            dreq: None,
        }
    }

    pub fn from_req(datagram: &Datagram<'_>) -> Self {
        let req = datagram.body::<Req>();
        let mut attempt = Self::requested(datagram, req.get(|req| req.service_id));
        attempt.learn_qp(Side::Client, req.get(|req| req.qp));
        let ack_timeout = req.get(|req| req.ack_timeout).filter(|&exponent| exponent != 0).map(cm::timeout);
        attempt.facts.terms = Terms {
            transport: req.get(|req| names::transport(req.transport, req.extended_transport).into()),
            path_mtu: req.get(|req| req.path_mtu).and_then(cm::path_mtu),
            client_read_depth: req.get(|req| req.initiator_depth.into()),
            server_read_depth: req.get(|req| req.responder_resources.into()),
            retry_count: req.get(|req| req.retry_count),
            server_rnr_retry_count: req.get(|req| req.rnr_retry_count),
            ack_timeout_ns: ack_timeout,
            traffic_class: req.get(|req| req.traffic_class),
            service_level: req.get(|req| req.service_level),
            ..Terms::default()
        };
        // A sender allows for the round trip, which the ACK timeout stands for, and for the other's work.
        let wait = |work: Option<u8>| work.map_or(USUAL_TIMEOUT, cm::timeout) + ack_timeout.unwrap_or(0);
        attempt.timeout = wait(req.get(|req| req.remote_cm_timeout));
        attempt.reply_timeout = wait(req.get(|req| req.local_cm_timeout));
        attempt.retries_allowed = req.get(|req| req.max_cm_retries.into()).unwrap_or(USUAL_RETRIES);
        let requested = Requested::by_req(&req, datagram.header.class_version);
        attempt.facts.nvme_queue = requested.nvme.map(|nvme| nvme.queue);
        attempt.requested = Some(Box::new(requested));
        attempt
    }

    pub fn from_sidr_req(datagram: &Datagram<'_>) -> Self {
        let mut attempt = Self::requested(datagram, datagram.body::<SidrReq>().get(|req| req.service_id));
        attempt.facts.terms.transport = Some("ud".into());
        attempt
    }

    fn requested(datagram: &Datagram<'_>, service_id: Option<u64>) -> Self {
        let mut attempt = Self::unseen(datagram.route);
        (attempt.transaction_id, attempt.started) = (Some(datagram.header.transaction_id), Some(datagram.at));
        attempt.learn_service(service_id);
        attempt.tried();
        attempt
    }

    pub fn learn_service(&mut self, service_id: Option<u64>) {
        if let Some(id) = service_id.filter(|_| self.facts.service_id.is_none()) {
            (self.facts.service_id, self.facts.service_port) = (Some(Hex(id)), cm::service_port(id));
        }
    }

    pub fn learn_qp(&mut self, side: Side, qp: Option<u32>) {
        let end = if side == Side::Client { &mut self.facts.client } else { &mut self.facts.server };
        if let Some(qp) = qp.filter(|_| *end == End::host(end.address)) {
            *end = End::qp(end.address, qp);
        }
    }

    /// The message that awaits an answer was seen, perhaps again.
    pub fn tried(&mut self) {
        self.tries = self.tries.saturating_add(1);
        self.facts.attempts = self.facts.attempts.max(self.tries);
    }

    pub fn defer(&mut self, mra: &Partial<Mra>) {
        self.deferred = true;
        self.timeout = self.timeout.max(mra.get(|mra| mra.service_timeout).map_or(IDLE_LIMIT, cm::timeout));
    }

    pub fn reply(&mut self, rep: &Partial<Rep>, out: &mut Vec<Outcome>) {
        if matches!(self.phase, Phase::Requested | Phase::TimedOut) {
            (self.phase, self.tries, self.deferred) = (Phase::Replied, 0, false);
            self.timeout = self.reply_timeout;
            let is_xrc = self.facts.terms.transport.as_deref() == Some("xrc");
            self.learn_qp(Side::Server, rep.get(|rep| if is_xrc { rep.end_to_end_context } else { rep.qp }));
            let terms = &mut self.facts.terms;
            terms.client_rnr_retry_count = rep.get(|rep| rep.rnr_retry_count);
            terms.limit_read_depths(
                rep.get(|rep| rep.responder_resources.into()),
                rep.get(|rep| rep.initiator_depth.into()),
            );
            if self.is_paired() {
                let ConnectionChange { client, server, ref terms, .. } = self.facts;
                let agreed =
                    |read_depth, rnr_retries| Agreed { path_mtu: terms.path_mtu, read_depth, rnr_retries };
                let terms = [
                    agreed(terms.client_read_depth, terms.client_rnr_retry_count),
                    agreed(terms.server_read_depth, terms.server_rnr_retry_count),
                ];
                out.push(Outcome::Connected { protocol: self.protocol, client, server, terms });
            }
        }
        if self.phase == Phase::Replied {
            self.tried();
        }
    }

    /// The message that completes the handshake was seen.
    pub fn confirm(&mut self, at: Moment, out: &mut Vec<Outcome>) {
        if matches!(self.phase, Phase::Requested | Phase::Replied | Phase::TimedOut) {
            self.facts.latency_ns = self.started.and_then(|started| at.since(started));
            (self.established, self.requested) = (Some(at), None);
            self.enter(Phase::Established, State::Established, at, out);
        }
    }

    /// Its receiver may go on using the connection until it has answered.
    pub fn request_disconnect(&mut self, by: Side, at: Moment, out: &mut Vec<Outcome>) {
        if !matches!(self.phase, Phase::Closed | Phase::Rejected) {
            self.close(by, at, out);
            self.dreq = Some(at);
            out.push(Outcome::DreqSent {
                protocol: self.protocol,
                ends: [self.facts.client, self.facts.server],
            });
        } else if self.transaction_id.is_none() && self.dreq.is_some() && self.facts.closed_by != Some(by) {
            // Without the handshake, only the other end's DREQ names the second QP.
            self.disconnect(out);
        }
    }

    /// `by` sent the DREP.
    pub fn confirm_disconnect(&mut self, by: Side, at: Moment, out: &mut Vec<Outcome>) {
        self.close(by.other(), at, out);
        if let Some(dreq) = self.dreq.take() {
            let ConnectionChange { client, server, .. } = self.facts;
            let ends = if by == Side::Client { [server, client] } else { [client, server] };
            out.push(Outcome::DreqAnswered {
                protocol: self.protocol,
                ends,
                wait: Span { first: dreq, last: at },
            });
        }
    }

    fn close(&mut self, by: Side, at: Moment, out: &mut Vec<Outcome>) {
        if self.phase == Phase::Replied {
            self.enter(Phase::Established, State::Established, at, out);
        }
        if !matches!(self.phase, Phase::Closed | Phase::Rejected) {
            self.facts.closed_by = Some(by);
            self.facts.lifetime_ns = self.established.and_then(|established| at.since(established));
            self.enter(Phase::Closed, State::Closed, at, out);
            self.disconnect(out);
        }
    }

    /// Reports the first reject, which `explain` completes from what the attempt knows.
    pub fn reject(
        &mut self,
        by: Side,
        at: Moment,
        out: &mut Vec<Outcome>,
        explain: impl FnOnce(Reject) -> Reject,
    ) {
        if self.phase == Phase::Rejected {
            return;
        }
        let mut reject = Reject::new(self.facts.client, self.facts.server, by, self.facts.service_port);
        reject.service_id = self.facts.service_id;
        reject.latency_ns = self.started.and_then(|started| at.since(started));
        reject.requested = self.requested.take();
        out.push(Outcome::reject(explain(reject), at));
        if self.is_paired() && self.phase != Phase::Closed {
            self.disconnect(out);
        }
        self.phase = Phase::Rejected;
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, Phase::Requested | Phase::Replied)
    }

    /// Whether it was sent again without any sign that it had arrived.
    pub fn is_unanswered(&self) -> bool {
        self.is_waiting() && self.tries > 1 && !self.deferred
    }

    /// After this much silence no retry can follow.
    pub fn patience(&self) -> u64 {
        if self.dreq.is_some() {
            return IDLE_LIMIT;
        }
        let retries_left = self.retries_allowed.saturating_sub(self.tries.saturating_sub(1));
        let periods = if self.is_waiting() { retries_left + 1 } else { 2 };
        (self.timeout * u64::from(periods) + SECOND).min(IDLE_LIMIT)
    }

    /// No answer will come. But a server that did not repeat its REP needed none: the capture missed
    /// the RTU, or the first data overtook it.
    pub fn give_up(&mut self, now: Moment, out: &mut Vec<Outcome>) {
        if self.phase == Phase::Replied && self.tries == 1 && !self.deferred {
            self.enter(Phase::Established, State::Established, now, out);
        } else {
            self.enter(Phase::TimedOut, State::TimedOut, now, out);
        }
    }

    fn enter(&mut self, phase: Phase, state: State, at: Moment, out: &mut Vec<Outcome>) {
        self.phase = phase;
        out.push(Outcome::connection(ConnectionChange { state, ..self.facts.clone() }, at));
    }

    fn is_paired(&self) -> bool {
        [self.facts.client, self.facts.server].iter().all(|end| *end != End::host(end.address))
    }

    fn disconnect(&self, out: &mut Vec<Outcome>) {
        let ConnectionChange { client, server, .. } = self.facts;
        out.push(Outcome::Disconnected { protocol: self.protocol, client, server });
    }
}
