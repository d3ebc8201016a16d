//! Storage commands, their failures and their controllers in words.

use std::{collections::BTreeMap, fmt};

use ibwatch_common::wire::storage::StorageProtocol;

use super::Named;
use crate::{
    model::{
        Row,
        management::names::words,
        storage::{CommandDetails, CommandError, Controller, Parties, Reset, Unreadable},
    },
    units::{count, duration},
};

/// Such as "read of 4096 bytes at block 8 of namespace 1".
pub fn command(protocol: StorageProtocol, details: &CommandDetails) -> String {
    let length = details.length.filter(|_| details.block.is_some() || protocol == StorageProtocol::Nfs);
    let unit = if protocol == StorageProtocol::Iser { "LUN" } else { "namespace" };
    let parts = [
        Some(words(&details.op)),
        length.map(|length| format!("of {}", count(length.into(), "byte"))),
        details.block.map(|block| format!("at block {block}")),
        details.namespace.map(|number| format!("of {unit} {number}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// As the protocol's own documents and the kernel's log write it.
pub fn status(protocol: StorageProtocol, status: u32, name: &str, sense: Option<[u8; 3]>) -> String {
    match (protocol, sense) {
        (StorageProtocol::Nfs, _) if status < 1 << 16 => format!("NFSERR_{} ({status})", name.to_uppercase()),
        (StorageProtocol::Nfs, _) => words(name),
        (_, Some([key, code, qualifier])) => {
            format!("{} (sense {key:x}/{code:02x}/{qualifier:02x})", words(name))
        }
        (_, None) => format!("{} ({status:#x})", words(name)),
    }
}

pub fn failure(error: &CommandError) -> String {
    let protocol = error.parties.protocol;
    let status = status(protocol, error.status, &error.status_name, error.sense);
    format!("{} failed with {status}", command(protocol, &error.command))
}

/// Such as "NVMe-oF nqn.2014-08.org.example:disk".
pub fn service(protocol: StorageProtocol, nqn: Option<&str>) -> String {
    nqn.map_or(protocol.title().to_owned(), |nqn| format!("{} {nqn}", protocol.title()))
}

fn between(parties: Named<'_, Parties>, nqn: Option<&str>) -> String {
    let [client, server] = [parties.client, parties.server].map(|host| parties.naming.of(host));
    format!("{client} → {server} ({})", service(parties.protocol, nqn))
}

impl fmt::Display for Named<'_, &CommandError> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", between(self.naming.of(self.parties), self.nqn.as_deref()), failure(self))
    }
}

impl fmt::Display for Named<'_, &Reset> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (queues, time) = (count(self.queues, "queue"), duration(self.stood_still_ns));
        write!(f, "{}: {queues} ", between(self.naming.of(self.parties), self.nqn.as_deref()))?;
        f.write_str(if self.reconnected { "reconnected" } else { "lost, and not reconnected" })?;
        write!(f, "; {} abandoned, IO stood still for {time}", count(self.abandoned, "command"))
    }
}

impl fmt::Display for Named<'_, &Controller> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.parties.protocol == StorageProtocol::Nvme { "queue" } else { "connection" };
        write!(
            f,
            "{}: {}",
            between(self.naming.of(self.parties), self.nqn.as_deref()),
            count(self.most_queues, noun)
        )?;
        if self.resets != 0 {
            write!(
                f,
                ", {}, IO stood still for {}",
                count(self.resets, "reset"),
                duration(self.stood_still_ns)
            )?;
        }
        if self.queues == 0 { f.write_str(", closed or idle") } else { Ok(()) }
    }
}

/// A sentence for each protocol and reason, on the connections whose commands could not be read in full.
pub fn unreadable<'a>(connections: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for service in connections.into_iter().filter_map(|row| row.service) {
        if let Some(reason) = service.unreadable {
            *counts.entry((service.protocol, reason)).or_default() += 1;
        }
    }
    let sentence = |((protocol, reason), number): ((StorageProtocol, _), _)| {
        let cause = match reason {
            Unreadable::Cut => "frames end inside their headers, as with a snap length below 512 bytes",
            Unreadable::Encrypted => "RPCSEC_GSS privacy encrypts their arguments and results",
        };
        format!(
            "{} commands cannot be followed in full on {}: {cause}. The latency of a send is only the transport's, and says nothing of the server.",
            protocol.title(),
            count(number, "connection")
        )
    };
    counts.into_iter().map(sentence).collect()
}
