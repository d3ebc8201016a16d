//! Storage commands that are slow, never complete or fail, and controllers that are reset.

use ibwatch_common::wire::storage::StorageProtocol;

use super::{Host, Naming, Words, words};
use crate::{
    model::{
        finding::storage::{CommandErrors, CommandsStuck, ControllerReset, FewCredits, SlowServer},
        management::names,
    },
    units::{count, duration},
    view::wording::storage::{command, failure, service},
};

fn clients(client: Host<'_>, all: u64) -> String {
    match all.saturating_sub(1) {
        0 => client.to_string(),
        others => format!("{client} and {}", count(others, "other client")),
    }
}

pub fn slow_server([client, server]: [Host<'_>; 2], slow: &SlowServer) -> Words {
    let usual = slow.usual_ns.map_or(String::new(), |usual| format!(" instead of {}", duration(usual)));
    words(
        format!(
            "{server} takes {}{usual} for each {} {} of {}, and the network {}",
            duration(slow.server_ns),
            slow.protocol.title(),
            names::words(&slow.op),
            clients(client, slow.clients),
            duration(slow.network_ns),
        ),
        "the time passes in the server, not the network: look at its disks with `iostat -x`, and at its CPUs and its log",
    )
}

pub fn commands_stuck([client, server]: [Host<'_>; 2], stuck: &CommandsStuck) -> Words {
    let hint = match (stuck.answers_others, stuck.acknowledged) {
        (false, true) if stuck.needs_no_disk => {
            "the server's NIC acknowledged them and its software never replied, though they need no disk: look at the server's log for a request that it could not parse, a hang or a crash"
        }
        (true, _) => {
            "the server still answers other commands, so the network works: look for a hung disk or a frozen file system there"
        }
        (false, true) => {
            "the server's NIC acknowledged them, so they did arrive: look for a hung disk, a frozen file system or a crash there"
        }
        (false, false) => {
            "look for a hung disk or a frozen file system on the server, and whether it can still be reached"
        }
    };
    words(
        format!(
            "{server} ({}) has not completed {} of {}: the oldest ({}) has waited {}",
            service(stuck.protocol, stuck.nqn.as_deref()),
            count(stuck.commands, "command"),
            clients(client, stuck.clients),
            command(stuck.protocol, &stuck.oldest),
            duration(stuck.waited_ns),
        ),
        hint,
    )
}

pub fn few_credits(
    [client, server]: [Host<'_>; 2],
    FewCredits { asked, granted, replies }: FewCredits,
) -> Words {
    words(
        format!(
            "{client} asks for {asked} RPC-over-RDMA credits and {server} has granted {granted} in {replies} replies in a row, which holds each connection to one call at a time"
        ),
        "it is not the network: have the server grant more; Linux's takes the number from the sysctl sunrpc.svc_rdma.max_requests",
    )
}

pub fn command_errors(
    CommandErrors { first, by_op, by_status }: &CommandErrors,
    naming: Naming<'_>,
) -> Words {
    let parties = first.parties;
    let by_op: Vec<_> = by_op.iter().map(|(op, number)| format!("{number} {}", names::words(op))).collect();
    let others: Vec<_> =
        by_status.keys().filter(|&name| *name != first.status_name).map(|name| names::words(name)).collect();
    let others =
        if others.is_empty() { String::new() } else { format!("; others with {}", others.join(", ")) };
    let hint = match &*first.status_name {
        "connect_invalid_parameters" => {
            "the target has no such subsystem on this port, or does not allow this host: compare the NQN with `nvme discover`"
        }
        "connect_invalid_host" | "login_not_authorized" | "login_authentication_failed" => {
            "the target does not admit this client: check its list of allowed hosts and their secrets"
        }
        "login_target_not_found" => {
            "the server has no such target: compare the IQN with `iscsiadm --mode discovery`"
        }
        "nospc" | "dquot" | "capacity_exceeded" => {
            "not the network: the server has no space left for it, so free some or raise the quota"
        }
        "rofs" | "namespace_write_protected" | "data_protect" => {
            "no fault of the server or the network: the client writes to what is exported read-only"
        }
        "access_denied" => {
            "not the network: the range is locked, or a Linux target's disk has a medium error; its kernel log tells which"
        }
        "data_transfer_error" => {
            "the server could not move the data by RDMA: look at the kernel logs of both"
        }
        "stale" => {
            "not the network: the file was removed, or the export changed, while the client had it open"
        }
        _ if first.server_at_fault => {
            "not the network: the server answers, and reports its own failure; look at its log and its disks"
        }
        _ => "not the network: the server refuses what the client asks; look at the logs of both",
    };
    words(
        format!(
            "{} ({}) {} commands ({}). The first, from {}: {}{others}",
            naming.of(parties.server),
            service(parties.protocol, first.nqn.as_deref()),
            if first.server_at_fault { "fails" } else { "refuses" },
            by_op.join(", "),
            naming.of(parties.client),
            failure(first),
        ),
        hint,
    )
}

pub fn controller_reset([client, server]: [Host<'_>; 2], resets: &ControllerReset) -> Words {
    let what = if resets.protocol == StorageProtocol::Nvme { "controller" } else { "connection" };
    let times = if resets.resets == 1 { String::new() } else { format!(" {} times", resets.resets) };
    words(
        format!(
            "{client} reset its {what} to {server} ({}){times}{}: IO stood still for {}, and {} had to be issued again",
            service(resets.protocol, resets.nqn.as_deref()),
            if resets.reconnected { "" } else { " and has not reconnected" },
            duration(resets.stood_still_ns),
            count(resets.abandoned, "command"),
        ),
        "a client does so after a timeout or a failed QP. If no other finding gives the cause, its kernel log does",
    )
}
