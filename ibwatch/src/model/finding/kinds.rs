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
    host::{CounterSaturated, LinkDown, QpStuck, SlowLink, TcpFallback, VerbsFailed},
    settings::{Misconfigured, Setting},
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
    Misconfigured(Box<Misconfigured>),
    VerbsFailed(Box<VerbsFailed>),
    TcpFallback(Box<TcpFallback>),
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
    /// The handshake had allowed no retry after an RNR NAK.
    RnrRetryExceeded {
        request: Option<RefusedRequest>,
    },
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
    FewCredits(storage::FewCredits),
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
    /// Anywhere, if its evidence names the same [`Cause`](super::Cause).
    SameCause,
}

/// Requests that are never answered.
pub const SILENCES: &[Kind] = &[Kind::WentSilent, Kind::NeverAnswered, Kind::RetryExceeded];

impl Evidence {
    /// The table of kinds. A kind without a row lasts a minute and explains nothing.
    #[rustfmt::skip]
    #[expect(clippy::too_many_lines, reason = "it is a table, with a row for each kind")]
    pub fn traits(&self) -> Traits {
        use Kind as K;
        use Reach::{AllEnds, AnyEnd, Cascade, Hindsight, Pair, SameCause, Server, Unplaced};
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

        const SAME_OBSTACLE: (Reach, &[K]) =
            (SameCause, &[K::WentSilent, K::NeverAnswered, K::ResponsesLost, K::LargePacketsLost, K::NakLoop]);
        const OF_A_FAILED_RANK: (Reach, &[K]) =
            (AnyEnd, &[K::RankFailed, K::OwnerKilled, K::HostStalled, K::JobStalled, K::QpError]);
        let (yes, no, unknown) = (Some(true), Some(false), None);
        let (state, minute) = (Duration::ZERO, Duration::from_nanos(LAPSE));
        let (lifetime, is_network, explains): (_, _, &[(Reach, &[K])]) = match self {
            // A port that is paused is a victim.
            Self::PauseStorm(Port(_)) => (minute, unknown, &[]),
            Self::PauseStorm(_) => (minute, unknown, &[
                (AnyEnd, DELAYS), (AnyEnd, &[K::SwitchDrops, K::Congestion, K::PacketLoss]),
                (Unplaced, &[K::Congestion, K::PacketLoss]), (AnyEnd, &[K::OneSourcePort]),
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
            Self::Misconfigured(wrong) => match wrong.setting {
                _ if wrong.fault.is_none() => (state, unknown, &[]),
                Setting::Acs { .. } | Setting::Iommu { .. } => {
                    (state, no, &[(AnyEnd, &[K::LocalError, K::RemoteError]), OF_A_FAILED_RANK])
                }
                Setting::Pcie(_) => (state, yes, &[(AnyEnd, DELAYS), (AnyEnd, &[K::SlowLink])]),
                Setting::Pfc { .. } => (state, yes, &[
                    (AnyEnd, &[K::Incast, K::PacketLoss, K::PortDiscards, K::AckTimeouts, K::JobSlowed]),
                ]),
                _ => (state, yes, &[
                    (AnyEnd, FAILURES), (AnyEnd, OF_BLACK_HOLES), OF_A_FAILED_RANK,
                    (AnyEnd, &[K::MtuMismatch, K::QpSetupFailed, K::RemoteError, K::PacketLoss]),
                ]),
            },
            Self::VerbsFailed(_) => (minute, no, &[(SameCause, &[K::VerbsFailed]), OF_A_FAILED_RANK]),
            Self::TcpFallback(_) => (state, no, &[(SameCause, &[K::TcpFallback])]),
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
            Self::WentSilent { .. } => (minute, unknown, &[
                (Cascade, SILENCES), (Pair, &[K::NeverAnswered, K::RetryExceeded]), STORAGE, SAME_OBSTACLE,
            ]),
            Self::NeverAnswered(_) => {
                (minute, unknown, &[(Cascade, SILENCES), (Pair, &[K::NeverAnswered]), STORAGE, SAME_OBSTACLE])
            }
            Self::RetryExceeded(_) => (minute, unknown, &[(Cascade, SILENCES), STORAGE]),
            Self::ResponsesLost { .. } | Self::NakLoop { .. } => (minute, unknown, &[STORAGE, SAME_OBSTACLE]),
            Self::LargePacketsLost { .. } => (minute, yes, &[STORAGE, SAME_OBSTACLE]),
            // One port with another MTU fails with each of its peers.
            Self::MtuMismatch(_) => (minute, unknown, &[(AnyEnd, &[K::MtuMismatch])]),
            Self::RnrRetryExceeded { .. } => (minute, no, &[
                (Pair, &[K::RnrStall, K::RetryExceeded]), STORAGE, (Server, &[K::RnrRetryExceeded]),
            ]),
            Self::OneSourcePort { .. } => (minute, yes, &[
                (Pair, &[K::Congestion]), (Unplaced, &[K::Congestion, K::PauseStorm]), (SameCause, &[K::OneSourcePort]),
            ]),
            Self::FewCredits(_) => (minute, no, &[(Server, &[K::FewCredits])]),
            // A completion that is lost before the point of capture looks like one that the server sent late.
            Self::PacketLoss(_) => (minute, yes, &[
                (Pair, &[K::PacketLoss, K::SlowServer, K::ConnectionFlapping]), (AnyEnd, &[K::JobSlowed]),
            ]),
            Self::CommandsStuck(_) => (state, no, &[(Server, &[K::CommandsStuck, K::SlowServer, K::ConnectionFlapping])]),
            Self::SlowServer(_) => (minute, no, &[(Server, &[K::SlowServer])]),
            Self::CommandErrors(_) => (minute, no, &[(Server, &[K::CommandErrors])]),
            Self::Congestion(_) | Self::UnevenPaths(_) | Self::PortDiscards(_) => (minute, yes, &[]),
            Self::AccessError(_) => (minute, no, &[(SameCause, &[K::AccessError])]),
            Self::RnrStall(_) | Self::ConnectRejected(_) | Self::AtomicContention { .. }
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

    /// The request that is resent in vain.
    pub fn unanswered(&self) -> Option<&Unanswered> {
        match self {
            Self::NeverAnswered(NeverAnswered { unanswered, .. })
            | Self::WentSilent { unanswered, .. }
            | Self::LargePacketsLost { unanswered, .. }
            | Self::ResponsesLost { unanswered }
            | Self::NakLoop { unanswered, .. } => Some(unanswered),
            _ => None,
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
