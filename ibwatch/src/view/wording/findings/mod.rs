//! A finding in words: what was seen, and what to try.

mod capture;
mod connect;
mod jobs;
mod links;
mod points;
mod ports;
mod queue_pairs;
mod refusals;
mod settings;
mod setup;
mod silence;
mod slowdowns;
mod stalls;
mod storage;
mod switches;
mod uncertain;
mod verbs;
mod verdicts;

use ibwatch_common::wire::Address;

use super::names::{Ends, Host, Named, Naming};
use crate::model::{
    End,
    finding::{
        Evidence, Finding,
        evidence::{
            MtuMismatch,
            SeenBy::{Port, Switch, Wire},
        },
    },
};

pub struct Words {
    pub message: String,
    pub hint: String,
}

fn words(message: String, hint: impl Into<String>) -> Words {
    Words { message, hint: hint.into() }
}

pub fn finding(finding: &Finding, naming: Naming<'_>) -> Words {
    let words = of_kind(finding, naming);
    Words { hint: silence::exact_hint(finding, naming).unwrap_or(words.hint), ..words }
}

#[expect(clippy::too_many_lines, reason = "it is a table, with a row for each kind")]
fn of_kind(finding: &Finding, naming: Naming<'_>) -> Words {
    let end = |index: usize| finding.ends.get(index).copied().unwrap_or(End::host(Address::default()));
    let (ends, count) = ([0, 1].map(|index| naming.of(end(index))), finding.count);
    let hosts = ends.map(Named::host);
    let culprit = finding.culprits.first().map(|&culprit| naming.of(culprit));
    match &finding.evidence {
        Evidence::NeverAnswered(evidence) => silence::never_answered(ends, count, evidence),
        Evidence::WentSilent { unanswered, joined_late: true, .. } => {
            silence::already_silent(ends, count, unanswered)
        }
        Evidence::WentSilent { unanswered, last_answer, .. } => {
            silence::went_silent(ends, count, unanswered, *last_answer)
        }
        Evidence::ResponsesLost { unanswered } => silence::responses_lost(ends, count, unanswered),
        Evidence::NakLoop { unanswered, sequence_naks } => {
            silence::nak_loop(ends, unanswered, *sequence_naks)
        }
        &Evidence::PsnReused { psn, request, read } => refusals::psn_reused(ends, psn, request, read),
        Evidence::LargePacketsLost { unanswered, payload_bytes, largest_answered_bytes } => {
            silence::large_packets_lost(ends, count, unanswered, *payload_bytes, *largest_answered_bytes)
        }
        &Evidence::RnrRetryExceeded { request } => refusals::rnr_retry_exceeded(ends, count, request),
        &Evidence::FewCredits(credits) => storage::few_credits(hosts, credits),
        Evidence::Misconfigured(wrong) => settings::misconfigured(wrong, naming),
        Evidence::VerbsFailed(failed) => verbs::failed(count, failed),
        Evidence::TcpFallback(fallback) => verbs::tcp_fallback(fallback, naming),
        Evidence::AccessError(refusal) => refusals::access_error(ends, refusal),
        Evidence::RemoteError(refusal) => refusals::remote_error(ends, refusal),
        &Evidence::MtuMismatch(MtuMismatch::Refused { request, payload_bytes, .. }) => {
            refusals::mtu_mismatch(ends, request, payload_bytes)
        }
        &Evidence::MtuMismatch(MtuMismatch::Segmented { path_mtu }) => setup::mtu_mismatch(ends, path_mtu),
        &Evidence::DscpMismatch { dscp } => setup::dscp_mismatch(ends, dscp),
        &Evidence::OneSourcePort { source_port, qp_pairs } => {
            setup::one_source_port(hosts, source_port, qp_pairs)
        }
        Evidence::PacketLoss(Wire(losses)) => slowdowns::packet_loss(hosts, losses),
        Evidence::RnrStall(Wire(naks)) => slowdowns::rnr_stall(ends, naks),
        Evidence::Congestion(Wire(signs)) => slowdowns::congestion(hosts, signs),
        &Evidence::AtomicContention { remote_address, rkey, is_ambiguous, cmp_swaps, failed, requesters } => {
            let target = super::memory(remote_address, rkey.filter(|_| is_ambiguous));
            slowdowns::atomic_contention(hosts[0], &target, [failed, cmp_swaps], requesters)
        }
        &Evidence::SerialReads { reads, back_to_back } => slowdowns::serial_reads(ends, reads, back_to_back),
        Evidence::PacketLoss(Port(counts))
        | Evidence::RnrStall(Port(counts))
        | Evidence::Congestion(Port(counts))
        | Evidence::LinkErrors(Port(counts))
        | Evidence::PortDiscards(counts)
        | Evidence::AckTimeouts(counts) => ports::counted(count, counts),
        Evidence::HostDown(evidence) => verdicts::host_down(hosts[0], evidence),
        Evidence::Partitioned(evidence) => verdicts::partitioned(culprit, naming.of(evidence)),
        Evidence::ReceiverStuck(evidence) => verdicts::receiver_stuck(hosts[0], evidence),
        Evidence::HostStalled(evidence) => verdicts::host_stalled(hosts[0], evidence),
        Evidence::JobStalled(stalled) => {
            jobs::job_stalled(finding.attribution.job.as_deref(), stalled, naming)
        }
        Evidence::JobSlowed(slowed) => jobs::job_slowed(finding.attribution.job.as_deref(), slowed),
        Evidence::SlowNic(evidence) => verdicts::slow_nic(hosts[0], evidence),
        Evidence::RankFailed(failed) => {
            let machine =
                finding.attribution.machine.clone().or(culprit.map(|port| naming.machine(port.value)));
            jobs::rank_failed(machine.as_deref(), failed)
        }
        Evidence::LinkFlapping(Wire(evidence)) => verdicts::link_flapping(hosts[0], evidence),
        Evidence::LinkErrors(Wire(evidence)) => verdicts::link_errors(hosts[0], evidence),
        Evidence::Reordering(evidence) => verdicts::reordering(hosts[0], evidence),
        Evidence::Incast(evidence) => verdicts::incast(hosts[0], evidence),
        Evidence::PauseStorm(Wire(evidence)) => verdicts::pause_storm(culprit, evidence),
        Evidence::SlowPath(evidence) => verdicts::slow_path(&hosts[..finding.ends.len().min(2)], evidence),
        Evidence::Straggler(evidence) => verdicts::straggler(hosts[0], evidence),
        Evidence::SwitchDrops(drops) => switches::drops(drops, naming),
        Evidence::UnevenPaths(uneven) => switches::uneven_paths(uneven, naming),
        Evidence::Congestion(Switch(port)) => switches::congested(port, naming),
        Evidence::PauseStorm(Switch(port)) | Evidence::RnrStall(Switch(port)) => {
            switches::paused(port, naming)
        }
        Evidence::LinkErrors(Switch(port))
        | Evidence::LinkFlapping(Switch(port))
        | Evidence::PacketLoss(Switch(port)) => switches::damaged(port, naming),
        Evidence::RetryExceeded(evidence) => ports::retry_exceeded(count, evidence, naming),
        Evidence::LocalError(error) => queue_pairs::local_error(count, naming.of(error)),
        Evidence::QpError(error) => queue_pairs::error(naming.of(error)),
        Evidence::QpSetupFailed(error) => queue_pairs::setup_failed(naming.of(error)),
        Evidence::QpStuck(stuck) => queue_pairs::stuck(naming.of(stuck)),
        Evidence::OwnerKilled(change) => queue_pairs::owner_killed(change),
        Evidence::OwnerStopped(change) => queue_pairs::owner_stopped(change),
        Evidence::LinkDown(down) => links::down(down),
        Evidence::LinkFlapping(Port(counts)) => links::flapping(count, counts),
        Evidence::PauseStorm(Port(counts)) => links::pause_storm(counts),
        Evidence::SlowLink(slow) => links::slow(slow),
        Evidence::CounterSaturated(saturated) => links::saturated(saturated),
        Evidence::BlindSpot { port, packets, sniffer, offloads } => {
            ports::blind_spot(port, *packets, sniffer.as_deref(), *offloads)
        }
        Evidence::ConnectRejected(rejected) => connect::rejected(hosts, rejected),
        &Evidence::ConnectTimeout { service_port, .. } => connect::timeout(hosts, service_port),
        &Evidence::ConnectionFlapping { service_port, reconnects, stood_still_ns } => {
            connect::flapping(hosts, service_port, reconnects, stood_still_ns)
        }
        Evidence::SlowServer(slow) => storage::slow_server(hosts, slow),
        Evidence::CommandsStuck(stuck) => storage::commands_stuck(hosts, stuck),
        Evidence::CommandErrors(errors) => storage::command_errors(errors, naming),
        Evidence::ControllerReset(resets) => storage::controller_reset(hosts, resets),
        &Evidence::SlowDisconnect { waited_ns } => connect::slow_disconnect(ends, waited_ns),
        &Evidence::RmppStalled { class, segments, outcome } => {
            connect::rmpp_stalled(hosts, class, segments, outcome)
        }
        &Evidence::CaptureLoss { missed, protocol, .. } => capture::loss(hosts, missed, protocol),
        &Evidence::DuplicatedCapture { copies, packets } => capture::duplicated(copies, packets),
        &Evidence::FlowTableFull { limit, untracked_frames } => capture::table_full(limit, untracked_frames),
        &Evidence::DeepReordering { frames } => uncertain::deep_reordering(frames),
        Evidence::PossibleCopies { frames, unaligned } => {
            uncertain::possible_copies(*frames, unaligned.as_ref())
        }
        &Evidence::OneDirection { packets } => capture::one_direction(hosts, packets),
        Evidence::SeveralPoints(several) => points::several(several),
        Evidence::LossLocated(loss) => points::loss_located(hosts, loss),
        &Evidence::ClockJump { untimed_frames: frames @ 1.., untimed_operations, .. } => {
            capture::no_stamps(frames, untimed_operations)
        }
        &Evidence::ClockJump { untimed_operations, .. } => capture::clock_jump(untimed_operations),
    }
}
