//! A port that is read once a second, under a virtual clock.

mod failures;
mod links;
mod packets;
mod rates;
mod setups;

use ibwatch_common::{
    layout::{Counter, Counters, FlowKey, Protocol, Transport},
    wire::Address,
};

use super::Host;
use crate::{
    measure::{InputState, Options},
    model::{
        Clock, End, Event, EventKind, EventType, Input, Moment, Snapshot, Span,
        finding::{Evidence, Finding, Kind, Severity},
        host::{
            CmEvent, CmTransition, Count, Listing, Observation, Owner, Peer, PortCounter as C, PortInfo,
            PortReading, QpReading, QpState, QpType, QueuePair, Socket,
        },
        management::{Reject, Side},
        names::Names,
        time::SECOND,
    },
    session::Engine,
};

const DEVICE: &str = "mlx5_0";
const HERE: Address = Address::from_ipv4(0xc000_0201);
const THERE: Address = Address::from_ipv4(0xc000_0202);

struct Bench {
    engine: Engine,
    now: Moment,
    info: PortInfo,
}

impl Bench {
    fn new(first_reading: &[(C, u64)]) -> Self {
        let engine = Engine::new(
            Names::default(),
            Options { events: vec![EventType::Connection], watches_host: true, ..Options::default() },
        );
        let info = PortInfo {
            device: DEVICE.into(),
            port: 1,
            offloads: true,
            state: "active".into(),
            addresses: vec![HERE],
            ..PortInfo::default()
        };
        let mut bench = Self { engine, now: Moment::default(), info };
        bench.read(first_reading);
        bench
    }

    fn observe(&mut self, observation: Observation) -> &mut Self {
        self.engine.measure.take(Input::Host(Box::new(observation), self.now));
        self
    }

    /// A second passes, the port is read, and the rules run.
    fn read(&mut self, values: &[(C, u64)]) -> &mut Self {
        self.read_after(SECOND, values)
    }

    fn read_after(&mut self, nanoseconds: u64, values: &[(C, u64)]) -> &mut Self {
        self.now = Clock::default().at(self.now.steady + nanoseconds);
        let info = self.info.clone();
        let counts = values.iter().map(|&(counter, value)| Count {
            counter,
            origin: format!("{counter:?}"),
            value,
            is_saturated: false,
        });
        self.observe(Observation::Port(PortReading { info, counts: counts.collect() }));
        self.engine.tick(self.now, InputState::Flowing);
        self
    }

    fn wait(&mut self, seconds: u64) -> &mut Self {
        (0..seconds).fold(self, |bench, _| bench.read(&[]))
    }

    /// As without the probe.
    fn list(&mut self, queue_pairs: &[QueuePair]) -> &mut Self {
        let (began, queue_pairs) = (self.now.steady, queue_pairs.iter().cloned().map(reading).collect());
        self.observe(Observation::Listing(Listing {
            device: DEVICE.into(),
            began,
            queue_pairs,
            ..Listing::default()
        }))
    }

    fn list_readings(&mut self, queue_pairs: Vec<QpReading>) -> &mut Self {
        let (device, began) = (DEVICE.into(), self.now.steady);
        self.observe(Observation::Listing(Listing {
            device,
            began,
            queue_pairs,
            has_live_psns: true,
            sees_calls: true,
        }))
    }

    /// Of the whole run.
    fn verdicts(&mut self) -> Vec<(Kind, Severity)> {
        let findings = self.summary().findings.into_iter();
        findings
            .map(|finding| (finding.kind(), finding.severity))
            .filter(|&(_, severity)| severity != Severity::Note)
            .collect()
    }

    fn summary(&mut self) -> Snapshot {
        self.engine.summary(self.now)
    }

    fn findings(&mut self, kind: Kind) -> Vec<Finding> {
        self.summary().findings.into_iter().filter(|finding| finding.kind() == kind).collect()
    }

    fn candidates(&mut self) -> Vec<u32> {
        let [finding] = &self.wait(1).findings(Kind::RetryExceeded)[..] else { panic!("not one finding") };
        let Evidence::RetryExceeded(evidence) = &finding.evidence else { unreachable!() };
        evidence.candidates.iter().map(|candidate| candidate.qp).collect()
    }
}

fn qp(qp: u32, remote: u32, state: QpState) -> QueuePair {
    let peer = Peer { address: None, qp: Some(remote) };
    QueuePair {
        device: DEVICE.into(),
        qp,
        kind: QpType::Rc,
        state: Some(state),
        peer,
        ..QueuePair::default()
    }
}

fn connected(number: u32, pid: u32) -> QueuePair {
    let (owner, peer) =
        (Some(Owner::new("python3".into(), Some(pid))), Peer { address: Some(THERE), qp: Some(9) });
    QueuePair { owner, peer, gid: Some(HERE), ..qp(number, 9, QpState::Rts) }
}

fn reading(facts: QueuePair) -> QpReading {
    QpReading { facts, ..QpReading::default() }
}

fn client(transition: CmTransition) -> CmEvent {
    CmEvent {
        remote_qp: (transition == CmTransition::Established).then_some(9),
        transition,
        id: Some(1),
        side: None,
        device: DEVICE.into(),
        transport: Transport::Bth,
        local: Socket { address: HERE, port: Some(40_000) },
        remote: Socket { address: THERE, port: Some(4420) },
        qp: Some(1),
        service_id: None,
        comm_ids: [0; 2],
    }
}

#[test]
fn counts_start_at_the_first_reading_and_survive_a_gap_and_a_reset() {
    let mut bench = Bench::new(&[(C::SentBytes, 5000)]);
    bench.read(&[(C::SentBytes, 6000)]).read(&[]).read(&[(C::SentBytes, 8000)]).read(&[(C::SentBytes, 1000)]);
    let port = &bench.summary().host.ports[0];
    assert_eq!((port.counters.get(C::SentBytes), port.sent_bytes_per_second), (Some(4000), Some(1000.0)));
    assert_eq!((port.counters.get(C::ReceivedBytes), port.received_bytes_per_second), (None, None));
}

#[test]
fn rising_counters_raise_their_findings() {
    for (counter, kind) in [
        (C::SequenceErrors, Kind::PacketLoss),
        (C::RnrNaksSent, Kind::RnrStall),
        (C::RnrNaksReceived, Kind::RnrStall),
        (C::CnpsReceived, Kind::Congestion),
        (C::PfcReceived, Kind::Congestion),
    ] {
        let mut bench = Bench::new(&[(counter, 9000)]);
        let mut severities = |value| {
            bench
                .read(&[(counter, value)])
                .findings(kind)
                .iter()
                .map(|finding| finding.severity)
                .collect::<Vec<_>>()
        };
        assert_eq!(severities(9000), [], "{counter:?}");
        assert_eq!(severities(9001), [Severity::Note], "{counter:?}");
        assert_eq!(severities(20_000), [Severity::Warning], "{counter:?}");
    }
}

#[test]
fn candidates_are_the_qps_that_failed_or_closed_at_that_moment() {
    let calm = [(C::RetryExceeded, 0)];
    let mut bench = Bench::new(&calm);
    bench.list(&[1, 2, 3, 4].map(|number| qp(number, 9, QpState::Rts)));
    bench.observe(Observation::Destroyed(reading(qp(1, 9, QpState::Rts)))).read(&calm).read(&calm);
    bench.list(&[qp(3, 9, QpState::Error), qp(4, 9, QpState::Rts)]).read(&[(C::RetryExceeded, 1)]);
    assert_eq!(bench.candidates(), [3, 2]);
}

#[test]
fn without_the_counter_failures_after_timeouts_stand_in() {
    let counters = |timeouts, failures| [(C::AckTimeouts, timeouts), (C::FailedRequests, failures)];
    let mut bench = Bench::new(&counters(0, 0));
    bench
        .observe(Observation::Destroyed(reading(qp(1, 9, QpState::Rts))))
        .read(&counters(0, 1))
        .read(&counters(7, 1));
    assert!(bench.findings(Kind::RetryExceeded).is_empty());
    bench.observe(Observation::Destroyed(reading(qp(2, 9, QpState::Rts)))).read(&counters(7, 2));
    assert_eq!(bench.candidates(), [2]);
}

#[test]
fn flushes_after_a_timeout_do_not_stand_in_for_exhausted_retries() {
    let counters = |timeouts, failed, flushed| {
        [(C::AckTimeouts, timeouts), (C::FailedRequests, failed), (C::FlushedRequests, flushed)]
    };
    let mut bench = Bench::new(&counters(0, 0, 0));
    // The second counter is read a moment after the first.
    bench.read(&counters(1, 0, 0)).read(&counters(1, 60, 64)).read(&counters(1, 64, 64));
    assert_eq!(bench.wait(5).verdicts(), []);
    bench.observe(Observation::Destroyed(reading(qp(2, 9, QpState::Rts)))).read(&counters(8, 100, 99));
    assert_eq!(bench.candidates(), [2]);
}

#[test]
fn a_reused_number_is_a_new_qp_and_a_late_listing_revives_none() {
    let mut bench = Bench::new(&[]);
    let [first, second] = [8, 9].map(|remote| qp(1, remote, QpState::Rts));
    bench
        .observe(Observation::Destroyed(reading(first.clone())))
        .list(&[first])
        .observe(Observation::Modified(reading(second)));
    let listed: Vec<_> = bench.summary().host.queue_pairs.iter().map(|qp| (qp.peer.qp, qp.closed)).collect();
    assert_eq!(listed, [(Some(9), false), (Some(8), true)]);
}

#[test]
fn the_qp_table_pairs_flows_that_nothing_else_could() {
    let mut bench = Bench::new(&[]);
    let mut counters = Counters::default();
    counters[Counter::PACKETS] = 1;
    for (source, destination, id) in [(THERE, HERE, 5), (THERE, HERE, 6), (HERE, THERE, 8), (HERE, THERE, 9)]
    {
        bench.engine.measure.take(Input::Counts(
            &FlowKey { source, destination, id, protocol: Protocol::RoceV2 as u32 },
            &counters.into(),
            Span::at(bench.now),
            None,
        ));
    }
    bench.list(&[qp(5, 9, QpState::Rts), qp(6, 8, QpState::Rts)]).read(&[]);
    let pairs: Vec<_> = bench.summary().connections.iter().map(|row| row.ends).collect();
    assert_eq!(pairs, [(5, 9), (6, 8)].map(|(here, there)| [End::qp(HERE, here), End::qp(THERE, there)]));
}

#[test]
fn each_connection_on_a_reused_qp_is_reported() {
    let mut bench = Bench::new(&[]);
    let transitions = [
        CmTransition::RequestSent,
        CmTransition::Confirmed,
        CmTransition::Established,
        CmTransition::Disconnected,
        CmTransition::Destroyed,
    ];
    for transition in transitions.iter().chain(&transitions).cloned() {
        bench.observe(Observation::Connection(client(transition)));
    }
    let events = bench.read(&[]).engine.measure.events().map(|event| match event.kind {
        EventKind::Connection(change) => (change.state.name(), change.server, change.service_port),
        other => panic!("{other:?}"),
    });
    let expected = ["established", "closed", "established", "closed"]
        .map(|state| (state, End::qp(THERE, 9), Some(4420)));
    assert_eq!(events.collect::<Vec<_>>(), expected);
}

#[test]
fn a_reject_on_the_wire_before_the_first_reading_is_not_repeated() {
    let (mut host, at) = (Host::new(&crate::model::Limits::default(), true), Moment::default());
    let mut reject = Reject::from_host(Some(8), End::qp(HERE, 1), End::qp(THERE, 9), Side::Server, None, &[]);
    reject.comm_ids = Some([0, 77]);
    assert!(host.is_news(&Event { at, kind: EventKind::Reject(reject.into()) }));

    let transition = CmTransition::RejectReceived { reason: 8, private_data: Vec::new() };
    host.observe(Observation::Connection(CmEvent { comm_ids: [77, 0], ..client(transition) }), at);
    assert!(host.release(None).is_empty());
}
