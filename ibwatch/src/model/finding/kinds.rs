//! The kinds of finding: the evidence of each, how long it lasts, whether it is the network, and what it explains.
//! Field names are JSON keys. A field that is added must be optional, since stored logs lack it.

use ibwatch_common::{layout::Protocol, wire::sflow::DropCause};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    evidence::{
        Congestion, Losses, MtuMismatch, NeverAnswered, PortCounts, PortName, Refusal, Rejected,
        RetryExceeded, RnrNaks, SeenBy, Unanswered,
    },
    host::{CounterSaturated, LinkDown, QpStuck, SlowLink},
    storage, switches, verdicts,
};
use crate::model::{
    Duration, Hex, RefusedRequest, Timestamp,
    host::{CompletionError, OwnerChange, QpError},
    management::TransferOutcome,
    points::{LossLocated, SeveralPoints},
    time::LAPSE,
};

// Of two findings that explain a third, the kind that comes first here is taken.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, strum::EnumDiscriminants)]
#[serde(tag = "kind", content = "evidence", rename_all = "snake_case")]
#[strum_discriminants(
    name(Kind),
    derive(PartialOrd, Ord, Hash, clap::ValueEnum, strum::IntoStaticStr, strum::Display),
    clap(rename_all = "snake_case"),
    strum(serialize_all = "snake_case")
)]
pub enum Evidence {
    PauseStorm(SeenBy<verdicts::PauseStorm>),
    LinkFlapping(SeenBy<verdicts::Outages>),
    SwitchDrops(Box<switches::SwitchDrops>),
    RankFailed(Box<verdicts::RankFailed>),
    Partitioned(verdicts::Partitioned),
    HostDown(verdicts::HostDown),
    LinkDown(LinkDown),
    ReceiverStuck(verdicts::ReceiverStuck),
    Incast(verdicts::Incast),
    Reordering(verdicts::SharedLoss),
    LinkErrors(SeenBy<verdicts::SharedLoss>),
    SlowNic(verdicts::SlowNic),
    SlowPath(verdicts::SlowPath),
    HostStalled(verdicts::HostStalled),
    JobStalled(verdicts::JobStalled),
    Straggler(verdicts::Straggler),
    JobSlowed(verdicts::JobSlowed),
    NeverAnswered(NeverAnswered),
    WentSilent {
        #[serde(flatten)]
        unanswered: Unanswered,
        #[serde(serialize_with = "in_milliseconds")]
        last_answer: Option<Timestamp>,
        /// The requester may have been resending before the watch began.
        #[serde(default)]
        joined_late: bool,
    },
    RetryExceeded(RetryExceeded),
    LargePacketsLost {
        #[serde(flatten)]
        unanswered: Unanswered,
        /// None where the large frames are dropped before the point of capture.
        payload_bytes: Option<u32>,
        largest_answered_bytes: u32,
    },
    ResponsesLost {
        #[serde(flatten)]
        unanswered: Unanswered,
    },
    NakLoop {
        #[serde(flatten)]
        unanswered: Unanswered,
        sequence_naks: u32,
    },
    PsnReused {
        psn: u32,
        request: RefusedRequest,
        read: RefusedRequest,
    },
    MtuMismatch(MtuMismatch),
    PacketLoss(SeenBy<Losses>),
    RnrStall(SeenBy<RnrNaks>),
    AccessError(Refusal),
    RemoteError(Refusal),
    ConnectRejected(Rejected),
    ConnectTimeout {
        service_port: Option<u16>,
        attempts: u32,
    },
    ConnectionFlapping {
        service_port: Option<u16>,
        reconnects: u64,
        /// Of a storage controller, over all those reconnects.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stood_still_ns: Option<u64>,
    },
    SlowDisconnect {
        waited_ns: u64,
    },
    DscpMismatch {
        dscp: [u8; 2],
    },
    Congestion(SeenBy<Congestion>),
    OneSourcePort {
        source_port: u16,
        qp_pairs: u64,
    },
    AtomicContention {
        remote_address: Hex,
        rkey: Option<u32>,
        /// Another key is in use at the same address.
        #[serde(skip)]
        is_ambiguous: bool,
        cmp_swaps: u64,
        failed: u64,
        requesters: u64,
    },
    SerialReads {
        reads: u64,
        back_to_back: u64,
    },
    RmppStalled {
        class: u8,
        segments: u64,
        outcome: Option<TransferOutcome>,
    },
    UnevenPaths(Box<switches::UnevenPaths>),
    SlowServer(storage::SlowServer),
    CommandsStuck(storage::CommandsStuck),
    CommandErrors(Box<storage::CommandErrors>),
    ControllerReset(storage::ControllerReset),
    CaptureLoss {
        missed: u64,
        packets: u64,
        protocol: Option<Protocol>,
    },
    DuplicatedCapture {
        copies: u64,
        packets: u64,
    },
    SeveralPoints(SeveralPoints),
    LossLocated(LossLocated),
    FlowTableFull {
        limit: u64,
        untracked_frames: u64,
    },
    DeepReordering {
        frames: u64,
    },
    PossibleCopies {
        frames: u64,
        /// Two captures that share frames, but could not be put on one clock.
        unaligned: Option<[String; 2]>,
    },
    OneDirection {
        packets: u64,
    },
    ClockJump {
        jumps: u64,
        /// Frames without a time stamp.
        #[serde(default)]
        untimed_frames: u64,
        untimed_operations: u64,
    },
    BlindSpot {
        #[serde(flatten)]
        port: PortName,
        packets: u64,
        sniffer: Option<String>,
        offloads: Option<bool>,
    },
    LocalError(CompletionError),
    QpError(QpError),
    QpSetupFailed(QpError),
    QpStuck(QpStuck),
    OwnerKilled(OwnerChange),
    OwnerStopped(OwnerChange),
    PortDiscards(PortCounts),
    AckTimeouts(PortCounts),
    SlowLink(SlowLink),
    CounterSaturated(CounterSaturated),
}

#[expect(clippy::ref_option, reason = "serde fixes the signature")]
fn in_milliseconds<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.in_milliseconds().to_string()).serialize(serializer)
}

/// One row of the table of kinds.
#[derive(Clone, Copy)]
pub struct Traits {
    /// How long a finding stays active after its cause was last seen. Zero for a state, which is seen in every tick.
    pub lifetime: Duration,
    /// None where the evidence leaves it open.
    pub is_network: Option<bool>,
    pub explains: &'static [(Reach, &'static [Kind])],
}

/// Where a finding must be, for another to explain it. A finding's scope is its ends, unless its report says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// With a port in the cause's scope.
    AnyEnd,
    /// With all its ports there. A place in the fabric says nothing of a port's other paths.
    AllEnds,
    /// With two ends, and both there.
    Pair,
    /// At the same server, from any client.
    Server,
    /// Anywhere, if it names no port, as counters and pause frames do not.
    Unplaced,
    /// Its responder is the cause's requester, which has given up and exited.
    Cascade,
    /// At the same port, and resolved: it was the first sign of the cause, taken for something else.
    Hindsight,
}

/// Requests that are never answered.
pub const SILENCES: &[Kind] = &[Kind::WentSilent, Kind::NeverAnswered, Kind::RetryExceeded];

impl Evidence {
    /// The table of kinds. A kind without a row lasts a minute and explains nothing.
    #[rustfmt::skip]
    pub fn traits(&self) -> Traits {
        use Kind as K;
        use Reach::{AllEnds, AnyEnd, Cascade, Hindsight, Pair, Server, Unplaced};
        use SeenBy::{Port, Switch, Wire};
        const LOSSES: &[K] = &[K::Incast, K::Reordering, K::LinkErrors, K::PacketLoss];
        const DELAYS: &[K] = &[K::SlowNic, K::SlowPath, K::Straggler, K::JobSlowed];
        const FAILURES: &[K] = &[
            K::WentSilent, K::NeverAnswered, K::RetryExceeded, K::ResponsesLost, K::ConnectTimeout, K::QpError,
            K::QpStuck, K::AckTimeouts, K::CommandsStuck, K::HostStalled, K::JobStalled,
        ];
        const TIMEOUTS: (Reach, &[K]) = (Unplaced, &[K::AckTimeouts, K::RetryExceeded]);
        const STORAGE: (Reach, &[K]) = (Pair, &[K::CommandsStuck, K::SlowServer, K::ConnectionFlapping]);
        const FIRST_SIGNS: (Reach, &[K]) =
            (Hindsight, &[K::LinkFlapping, K::Partitioned, K::HostDown, K::Incast, K::Reordering, K::HostStalled]);
        const OF_BLACK_HOLES: &[K] = &[K::Partitioned, K::HostDown, K::LargePacketsLost, K::NakLoop];

        let (yes, no, unknown) = (Some(true), Some(false), None);
        let (state, minute) = (Duration::ZERO, Duration::from_nanos(LAPSE));
        let (lifetime, is_network, explains): (_, _, &[(Reach, &[K])]) = match self {
            // A port that is paused is a victim.
            Self::PauseStorm(Port(_)) => (minute, unknown, &[]),
            Self::PauseStorm(_) => (minute, unknown, &[
                (AnyEnd, DELAYS), (AnyEnd, &[K::SwitchDrops, K::Congestion, K::PacketLoss]),
                (Unplaced, &[K::Congestion, K::PacketLoss]),
            ]),
            // On the wire, a link shows only when it drops again. A port counts its drops for ten minutes itself.
            Self::LinkFlapping(seen_by) => (if matches!(seen_by, Wire(_)) { minute * 5 } else { minute }, yes, &[
                (AnyEnd, LOSSES), (AnyEnd, DELAYS), (AnyEnd, FAILURES), TIMEOUTS,
                (AnyEnd, &[K::LinkFlapping, K::SwitchDrops, K::HostDown, K::ConnectionFlapping]),
            ]),
            Self::SwitchDrops(drops) => match drops.reason().cause() {
                // A full queue does not silence a port for good.
                DropCause::Congestion => (minute, yes, &[
                    (AllEnds, LOSSES), (AllEnds, DELAYS), (AllEnds, &[K::Congestion, K::AckTimeouts]),
                ]),
                DropCause::Other => (minute, yes, &[
                    (AllEnds, LOSSES), (AllEnds, DELAYS), (AllEnds, &[K::Congestion, K::AckTimeouts]),
                    (Pair, FAILURES), (Pair, OF_BLACK_HOLES),
                ]),
                // The scope is the receivers that do not answer the switch.
                DropCause::Neighbour => (minute, unknown, &[
                    (AnyEnd, LOSSES), (AnyEnd, DELAYS), (AnyEnd, FAILURES), (AnyEnd, OF_BLACK_HOLES),
                ]),
                cause => (minute, (cause != DropCause::Address).then_some(true), &[
                    (AllEnds, LOSSES), (AllEnds, DELAYS), (AllEnds, FAILURES), (AllEnds, OF_BLACK_HOLES),
                    (AllEnds, &[K::Congestion]),
                ]),
            },
            Self::RankFailed(_) => (minute, no, &[
                (AllEnds, FAILURES), (AllEnds, &[K::HostDown, K::PacketLoss, K::RnrStall, K::OwnerKilled]),
            ]),
            Self::Partitioned(_) => {
                (state, yes, &[(AnyEnd, FAILURES), (AnyEnd, &[K::HostDown, K::PacketLoss]), TIMEOUTS])
            }
            Self::HostDown(_) => (state, unknown, &[
                (AnyEnd, FAILURES), (AnyEnd, &[K::LinkDown, K::PacketLoss, K::OwnerKilled]), TIMEOUTS,
            ]),
            Self::LinkDown(_) => (minute, yes, &[(AnyEnd, FAILURES)]),
            Self::ReceiverStuck(_) => (state, no, &[(AnyEnd, &[K::HostStalled, K::JobStalled, K::RnrStall])]),
            Self::Incast(_) => (minute, yes, &[
                (AnyEnd, &[K::Reordering, K::LinkErrors, K::PacketLoss, K::Congestion, K::WentSilent]),
                (AnyEnd, DELAYS), FIRST_SIGNS,
            ]),
            Self::Reordering(_) => (minute, yes, &[(AnyEnd, &[K::LinkErrors, K::PacketLoss]), (AnyEnd, DELAYS)]),
            Self::LinkErrors(Switch(port)) if port.identity.host.is_none() => {
                (minute, yes, &[(AllEnds, &[K::PacketLoss, K::WentSilent]), (AllEnds, DELAYS)])
            }
            Self::LinkErrors(_) => (minute, yes, &[
                (AnyEnd, &[K::LinkErrors, K::PacketLoss, K::WentSilent]), (AnyEnd, DELAYS), FIRST_SIGNS,
            ]),
            Self::SlowNic(_) => (minute, yes, &[(AnyEnd, &[K::SlowPath, K::Straggler, K::JobSlowed])]),
            Self::SlowPath(_) => (minute, yes, &[(AnyEnd, &[K::Straggler, K::JobSlowed])]),
            Self::HostStalled(_) => (state, no, &[(AnyEnd, &[K::JobStalled, K::RnrStall, K::OwnerStopped])]),
            Self::JobStalled(_) => (state, unknown, &[(AllEnds, &[K::OwnerKilled])]),
            // It is judged only when a window of steps ends.
            Self::Straggler(straggler) => {
                (minute.max(Duration::from_nanos(straggler.step_ns) * 16), no, &[(AnyEnd, &[K::JobSlowed])])
            }
            Self::JobSlowed(slowed) => (minute.max(Duration::from_nanos(slowed.step_ns) * 4), unknown, &[]),
            // A connection that was idle until its peer fell silent has never been seen to answer.
            Self::WentSilent { .. } => {
                (minute, unknown, &[(Cascade, SILENCES), (Pair, &[K::NeverAnswered, K::RetryExceeded]), STORAGE])
            }
            Self::NeverAnswered(_) => (minute, unknown, &[(Cascade, SILENCES), (Pair, &[K::NeverAnswered]), STORAGE]),
            Self::RetryExceeded(_) => (minute, unknown, &[(Cascade, SILENCES), STORAGE]),
            Self::ResponsesLost { .. } | Self::NakLoop { .. } => (minute, unknown, &[STORAGE]),
            Self::LargePacketsLost { .. } => (minute, yes, &[STORAGE]),
            // A completion that is lost before the point of capture looks like one that the server sent late.
            Self::PacketLoss(_) => (minute, yes, &[
                (Pair, &[K::PacketLoss, K::SlowServer, K::ConnectionFlapping]), (AnyEnd, &[K::JobSlowed]),
            ]),
            Self::CommandsStuck(_) => (state, no, &[(Server, &[K::CommandsStuck, K::SlowServer, K::ConnectionFlapping])]),
            Self::SlowServer(_) => (minute, no, &[(Server, &[K::SlowServer])]),
            Self::CommandErrors(_) => (minute, no, &[(Server, &[K::CommandErrors])]),
            Self::Congestion(_) | Self::UnevenPaths(_) | Self::PortDiscards(_) => (minute, yes, &[]),
            Self::RnrStall(_) | Self::AccessError(_) | Self::ConnectRejected(_) | Self::AtomicContention { .. }
            | Self::OwnerKilled(_) | Self::OwnerStopped(_) => (minute, no, &[]),
            _ => (minute, unknown, &[]),
        };
        Traits { lifetime, is_network, explains }
    }

    /// Who waits for the culprit, who for that one, and so on.
    pub fn waits(&self) -> &[verdicts::Wait] {
        match self {
            Self::HostStalled(stalled) => &stalled.waits,
            Self::JobStalled(stalled) => &stalled.waits,
            Self::Straggler(straggler) => &straggler.waits,
            _ => &[],
        }
    }

    pub fn is_from_a_switch(&self) -> bool {
        use SeenBy::Switch;
        matches!(
            self,
            Self::SwitchDrops(_)
                | Self::LinkErrors(Switch(_))
                | Self::PauseStorm(Switch(_))
                | Self::Congestion(Switch(_))
        )
    }

    pub fn kind(&self) -> Kind {
        self.into()
    }
}

/// The keys of evidence that `/summary` may give out. Keys and addresses of memory, and what applications say to each
/// other, are not among them.
pub const SHARED_KEYS: &str = "\
    abandoned ack_timeout_ns acknowledged added_ns address addresses agreed ahead_ns all_acknowledged \
    answers_others are_inputs attempts awaited back_to_back began_unseen bits_per_second block \
    busy_bytes_per_second by by_op by_status candidate_count candidates capture captures cause change class \
    client clients clocks closed cmp_swaps cnps commands compared_with completion copies counters \
    destination device direction dscp during_ns ecn_marked ended_since errno error error_code error_type \
    event event_name example exit_code fact failed failing_pairs far file_system first flow_count flows \
    frames from function gid gid_index gigabits_per_second gigatransfers_per_second has_launched hop_limit \
    host hosts idle_port_count idle_ports inbound index is_waiting job joined_late jumps lanes \
    largest_answered_bytes largest_bytes last_answer last_received last_request last_sent latency_ns latest \
    layer lead_ns length limit link_bits_per_second link_layer logged longest_pause_ns losing_peers \
    loss_rate losses lost_peers mac machines marked may_be_resends may_have_wrapped mean_latency_ns messages \
    missed mount nak name namespace near network_ns number offloads oldest op open_queue_pairs other_losses \
    other_packets other_ports others_go_on others_ns outbound outcome outstanding owner packet_rates packets \
    page_faults path_mtu pause_frames paused paused_ns payload_bytes pcie peer peers pid pod port port_count \
    ports possible_bits_per_second prefix_length priorities protocol psn qp qp_pairs queues quiet_ns \
    quiet_since rank ranks read reads reason reason_code receive received_messages received_packets \
    received_packets_per_second reconnected reconnects reference reordered request requesters requests_lost \
    requests_lost_before requests_lost_beyond resends resets responses_lost responses_lost_beyond \
    retransmitted_frames retry_count retry_exceeded rnr_naks roce_versions round_trip_ns samples segments \
    senders sense sent_messages sent_packets sent_packets_per_second sequence_naks server server_at_fault \
    server_ns service service_port signal signal_name silent_ns since sniffer source source_port spinning \
    stall stall_ns state status status_name step_ns steps stood_still_ns stopped_together stuck_ns switch \
    threads time timer_ms times together traffic_class type udp_source_port unacknowledged_packets unaligned \
    unreachable_ns until untimed_frames untimed_operations untracked_frames usual_bits_per_second usual_ns \
    usual_step_ns vendor_error waited_ns waiter waiting_ns waiting_peers waiting_share waits was_active \
    window_ns working_pairs working_peers";
