//! The verdicts across hosts.

use super::{Host, Named, Words, jobs::chain, stalls, words};
use crate::{
    model::{
        fabric::{HostFact, HostState},
        finding::verdicts::{
            HostDown, HostStalled, Incast, Outages, Partitioned, PauseStorm, ReceiverStuck, Reference,
            SharedLoss, SlowNic, SlowPath, Straggler,
        },
    },
    units::{bit_rate, count, duration, percent},
};

fn peers(peers: usize) -> String {
    count(peers as u64, "peer")
}

fn fact(&HostFact { time, state, .. }: &HostFact) -> String {
    let what = match state {
        HostState::Stopped => "was stopped",
        HostState::Continued => "was continued",
        HostState::Killed => "was killed",
        HostState::Exited => "exited",
        HostState::Unreachable => return "its ibwatch does not answer".into(),
    };
    format!("its process {what} at {}", time.in_milliseconds())
}

pub fn host_down(host: Host<'_>, evidence: &HostDown) -> Words {
    let signs = [
        (evidence.losing_peers != 0)
            .then(|| format!("no answer from it reaches {}", peers(evidence.losing_peers))),
        (evidence.lost_peers != 0).then(|| format!("it gets no answer from {}", peers(evidence.lost_peers))),
        (evidence.working_peers != 0)
            .then(|| format!("it still works with {}", peers(evidence.working_peers))),
        evidence.fact.as_ref().map(fact),
    ];
    let signs = signs.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let hint = match evidence.fact.map(|fact| fact.state) {
        Some(HostState::Killed | HostState::Exited) => {
            format!(
                "it is not the network: read the job's log and `dmesg` on {host}, for a crash or the OOM killer"
            )
        }
        _ if evidence.working_peers != 0 => format!(
            "{host} itself is up, so a process on it has ended or some of its paths have failed: read its logs, and check its routes"
        ),
        _ if evidence.lost_peers != 0 => {
            format!(
                "{host} still sends, but is cut off: check its link, its switch port, its routes and its GID index"
            )
        }
        _ => format!(
            "the others only time out on it: check whether {host} and its link are up, and read its logs first"
        ),
    };
    let state = if evidence.working_peers == 0 { "has been down" } else { "has lost connections" };
    words(format!("{host} {state} since {}: {signs}", evidence.since.in_milliseconds()), hint)
}

pub fn partitioned(culprit: Option<Host<'_>>, evidence: Named<'_, &Partitioned>) -> Words {
    let &Partitioned { since, prefix_length, failing_pairs, working_pairs, example } = evidence.value;
    let [one, other] = example.map(|host| evidence.naming.of(host));
    let since = since.in_milliseconds();
    match culprit {
        Some(host) => words(
            format!(
                "{host} reaches only its own /{prefix_length}, since {since}: it works with {} inside that prefix, and fails with {} outside",
                peers(working_pairs),
                peers(failing_pairs)
            ),
            format!(
                "check the gateway and the routes of {host}, and that its GID index has a routable address"
            ),
        ),
        None => words(
            format!(
                "hosts reach each other only within a /{prefix_length}, since {since}: {working_pairs} such pairs work, and {failing_pairs} across prefixes fail, as {one} and {other}"
            ),
            "check the routes and the switches between these subnets; if they are rails that are not meant to be joined, keep the job on its rails (NCCL_CROSS_NIC=0)",
        ),
    }
}

pub fn receiver_stuck(host: Host<'_>, &ReceiverStuck { since, senders, rnr_naks }: &ReceiverStuck) -> Words {
    words(
        format!(
            "{host} has accepted no send from anyone since {}: {senders} senders are still waiting, after {}",
            since.in_milliseconds(),
            count(rnr_naks, "RNR NAK")
        ),
        format!(
            "it is not the network: the application on {host} posts no more receives; take a stack trace of it, and check whether its shared receive queue leaks buffers"
        ),
    )
}

pub fn host_stalled(host: Host<'_>, evidence: &HostStalled) -> Words {
    let step = evidence.step_ns.map_or(String::new(), |step| format!(" with steps of {}", duration(step)));
    let acknowledged = if evidence.all_acknowledged { ", with nothing unacknowledged" } else { "" };
    let signs = [
        (!evidence.began_unseen)
            .then(|| format!("its last request was at {}", evidence.last_request.in_milliseconds())),
        (evidence.waiting_peers != 0 && evidence.waits.is_empty())
            .then(|| format!("it left the last step unfinished with {}", peers(evidence.waiting_peers))),
        evidence.fact.as_ref().map(fact),
        chain(&evidence.waits, host.naming, ""),
    ];
    let (hosts, signs) = (
        evidence.hosts,
        stalls::signs(evidence).into_iter().chain(signs.into_iter().flatten()).collect::<Vec<_>>().join("; "),
    );
    let message = if evidence.began_unseen {
        let since = evidence.quiet_since.in_milliseconds();
        format!(
            "a job of {hosts} hosts waits for {host}; when that began is unknown, since it was so when the watch began at {since}: {signs}"
        )
    } else if evidence.others_go_on {
        format!("{host} sends nothing, while the rest of a job of {hosts} hosts goes on: {signs}")
    } else {
        let since = evidence.quiet_since.in_milliseconds();
        format!(
            "{host} stopped first, and a job of {hosts} hosts{step} has been quiet since {since}{acknowledged}: {signs}"
        )
    };
    let hint = match evidence.fact.map(|fact| fact.state) {
        Some(HostState::Stopped) => {
            format!(
                "it is not the network: find what stopped the process on {host}, such as a debugger or the scheduler; `kill -CONT` resumes it"
            )
        }
        _ if evidence.all_acknowledged => {
            format!(
                "it is not the network: the rank on {host} hangs, is stopped or has died, unless it is writing a checkpoint; take a stack trace of it, and check its GPU and its storage"
            )
        }
        _ => format!(
            "the others wait for the rank on {host}: take a stack trace of it, and check its GPU and its storage"
        ),
    };
    words(message, stalls::next_step(evidence).map_or(hint, |step| format!("it is not the network: {step}")))
}

pub fn link_flapping(
    host: Host<'_>,
    &Outages { times, peers: cut_off, unreachable_ns, latest }: &Outages,
) -> Words {
    let whom = if cut_off > 1 { format!(" for {cut_off} peers at once") } else { String::new() };
    words(
        format!(
            "{host} was unreachable{whom}, {} and for {} in all, last at {}",
            count(times as u64, "time"),
            duration(unreachable_ns),
            latest.from.in_milliseconds()
        ),
        format!(
            "the link of {host} drops and comes back: check its cable, its optics and its switch port, and `link_downed` on both"
        ),
    )
}

fn way(loss: &SharedLoss) -> &'static str {
    match (
        loss.inbound > 4 * loss.outbound.min(u64::MAX / 4),
        loss.outbound > 4 * loss.inbound.min(u64::MAX / 4),
    ) {
        (true, _) => "to",
        (_, true) => "from",
        _ => "to or from",
    }
}

fn shared(loss: &SharedLoss) -> String {
    let elsewhere = match loss.other_packets {
        0 => "no other path is in sight".into(),
        packets => format!("all other paths had {} in {}", loss.other_losses, count(packets, "packet")),
    };
    format!(
        "{} in {} ({}), at a cost of {}; {elsewhere}",
        count(loss.losses, "time"),
        count(loss.packets, "packet"),
        percent(loss.losses, loss.packets),
        duration(loss.stall_ns)
    )
}

pub fn link_errors(host: Host<'_>, loss: &SharedLoss) -> Words {
    let doubt = if loss.other_packets == 0 {
        "; if other hosts report the same, it is the fabric instead"
    } else {
        ""
    };
    words(
        format!(
            "frames are lost on the way {} {host}, with {}: {}",
            way(loss),
            peers(loss.peers),
            shared(loss)
        ),
        format!(
            "what these paths share is the link of {host}: check its cable and optics, and the CRC and discard counters at both its ends{doubt}"
        ),
    )
}

pub fn reordering(host: Host<'_>, loss: &SharedLoss) -> Words {
    words(
        format!(
            "frames are reordered on the way {} {host}, with {}, and resent as if lost: {}",
            way(loss),
            peers(loss.peers),
            shared(loss)
        ),
        format!(
            "reordering, not loss: look for a bond or load balancing by packet at {host}, or let the NICs accept frames out of order"
        ),
    )
}

pub fn incast(host: Host<'_>, &Incast { ref loss, dscp, marked, paused }: &Incast) -> Words {
    let class = dscp.map_or(String::new(), |dscp| format!(", in DSCP {dscp}"));
    let (control, hint) = if marked || paused {
        (
            "",
            "flow control is at work but does not hold the bursts: mark earlier, give this class more buffer, or stagger the senders",
        )
    } else {
        (
            ", with no ECN mark or pause in sight",
            "their bursts overflow the switch port before it, in a class without flow control: send in a class that has PFC or ECN (NCCL_IB_TC), or stagger the senders",
        )
    };
    words(
        format!(
            "{} senders that send together lose frames towards {host}{class}{control}: {}",
            loss.peers,
            shared(loss)
        ),
        hint,
    )
}

pub fn pause_storm(culprit: Option<Host<'_>>, evidence: &PauseStorm) -> Words {
    let mac = evidence.mac.escape_debug();
    let (sender, hint) = match culprit {
        Some(host) => (
            format!("{host} (MAC {mac})"),
            format!("its NIC cannot pass on what it receives: check the receive path of {host}, its PCIe link, memory and driver; a PFC watchdog limits the harm"),
        ),
        None => (
            format!("the port with MAC {mac}"),
            "no one host sends from that MAC, so it is likely a switch that passes pauses on: follow its pause counters to where they start".into(),
        ),
    };
    let what = match &evidence.priorities[..] {
        [] => "the whole link".into(),
        [priority] => format!("priority {priority}"),
        priorities => format!("priorities {priorities:?}"),
    };
    let message = format!(
        "{sender} has held {what} paused for {} of {}, going by the quanta of {} at {} Gb/s",
        percent(evidence.paused_ns, evidence.during_ns),
        duration(evidence.during_ns),
        count(evidence.pause_frames, "pause frame"),
        evidence.gigabits_per_second
    );
    words(message, hint)
}

pub fn slow_path(hosts: &[Host<'_>], evidence: &SlowPath) -> Words {
    let (which, hint) = match hosts {
        [host] => (
            format!("between {host} and {}", peers(evidence.peers)),
            format!("the NIC answers these itself, so it is not the application: check the link of {host} and the queue before it, and its PCIe link and ACS"),
        ),
        [one, other] => (
            format!("between {one} and {other}"),
            "the NICs answer these themselves, so it is the network and not the application: look for a full queue or a detour on this path".into(),
        ),
        _ => ("on many paths".into(), "it is the network, and no one host: look for a congested or failed link between switches".into()),
    };
    let usual = match evidence.compared_with {
        Reference::OwnPast => "before",
        Reference::OtherPaths => "on other paths",
    };
    let [now, then] = [evidence.round_trip_ns, evidence.usual_ns].map(duration);
    words(format!("round trips {which} take {now}, against {then} {usual}"), hint)
}

pub fn slow_nic(host: Host<'_>, evidence: &SlowNic) -> Words {
    let [rate, usual] =
        [evidence.bits_per_second, evidence.usual_bits_per_second].map(|bits| bit_rate(bits as f64 / 8.0));
    words(
        format!(
            "{host} moves data at no more than {rate}, where the other ports of its job reach {usual}; {} of it are quicker with others",
            peers(evidence.peers)
        ),
        format!(
            "check the speed of the link and of the PCIe slot of {host}, with `ibwatch doctor` there, and any rate limit on its port"
        ),
    )
}

pub fn straggler(host: Host<'_>, evidence: &Straggler) -> Words {
    let (steps, [step, added]) = (evidence.steps, [evidence.step_ns, evidence.added_ns].map(duration));
    let cost = match (steps, evidence.usual_step_ns) {
        (0, _) => format!(
            "again and again: its messages were waited for {added} longer than before, in the last {step}"
        ),
        (_, Some(usual)) => format!(
            "step after step: the last {steps} steps took {step} each, against {} before",
            duration(usual)
        ),
        (_, None) => format!("step after step: it added {added} to each of the last {steps} steps of {step}"),
    };
    let waits = chain(&evidence.waits, host.naming, " on average")
        .map_or(String::new(), |waits| format!("; {waits}"));
    words(
        format!("the others wait for {host}, {cost}{waits}"),
        format!(
            "it is not the network: the rank on {host} computes for longer; check its GPU's clocks and temperature, its input, and what else runs there"
        ),
    )
}
