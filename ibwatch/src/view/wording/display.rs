//! Events, requests and QPs as they stand in a line of text.

use std::fmt;

use super::Named;
use crate::{
    model::{
        End, Number, RefusedRequest,
        host::{Owner, Peer, Placement, QueuePair},
        management::{
            ConnectionChange, MpaTerms, Party, Reject, Side, State, Terms, Transfer,
            names::{self, words},
        },
    },
    units::{count, duration},
};

impl fmt::Display for RefusedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}", self.op.name())?;
        if let Some(length) = self.length {
            write!(f, " of {length} bytes")?;
        }
        match (self.remote_address, self.rkey) {
            (Some(address), Some(key)) => write!(f, " at {address} with key {key:#x}"),
            _ => Ok(()),
        }
    }
}

/// The server and what was asked of it.
struct Destination<'a>(Named<'a, End>, Option<u16>);

impl fmt::Display for Destination<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(server, port) = *self;
        write!(f, "{server}")?;
        if let Some(port) = port.filter(|_| !matches!(server.number, Number::Port(_))) {
            write!(f, " port {port}")?;
        }
        port.and_then(names::service).map_or(Ok(()), |service| write!(f, " ({service})"))
    }
}

impl fmt::Display for Named<'_, &ConnectionChange> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [client, server] = [self.client, self.server].map(|end| self.naming.of(end));
        write!(f, "{client} → {}: ", Destination(server, self.service_port))?;
        match self.state {
            State::Established => f.write_str("established")?,
            State::Closed => f.write_str("closed")?,
            State::TimedOut => f.write_str("timed out with no answer")?,
        }
        if let Some(side) = self.closed_by.filter(|_| self.attempts != 0) {
            write!(f, " by the {side}")?;
        }
        if let Some(lifetime) = self.lifetime_ns {
            write!(f, " after {}", duration(lifetime))?;
        }
        if self.state == State::Closed {
            return Ok(());
        }
        if let Some(latency) = self.latency_ns {
            write!(f, " in {}", duration(latency))?;
        }
        if self.attempts > 1 {
            write!(f, " after {} tries", self.attempts)?;
        }
        if self.state == State::Established { self.terms.fmt(f) } else { Ok(()) }
    }
}

/// The terms that most often explain a slow connection, each after a comma.
impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(mtu) = self.path_mtu {
            write!(f, ", MTU {mtu}")?;
        }
        if let (Some(client), Some(server)) = (self.client_read_depth, self.server_read_depth) {
            write!(f, ", read depth {client}/{server}")?;
        }
        if let (Some(retries), Some(timeout)) = (self.retry_count, self.ack_timeout_ns) {
            write!(f, ", {retries} retries of {}", duration(timeout))?;
        }
        if let Some(class) = self.traffic_class.filter(|&class| class != 0) {
            write!(f, ", traffic class {class}")?;
        }
        if let Some(MpaTerms { revision, crc, markers }) = self.mpa {
            let (crc, markers) = (if crc { ", CRC" } else { "" }, if markers { ", markers" } else { "" });
            write!(f, ", MPA revision {revision}{crc}{markers}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Named<'_, &Reject> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [client, server] = [self.client(), self.server()].map(|end| self.naming.of(end));
        let server = Destination(server, self.service_port);
        write!(f, "{client} → {server}: rejected by the {}, {}", self.by, words(&self.reason))?;
        if let Some(code) = self.reason_code {
            write!(f, " ({code})")?;
        }
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, ": {detail}"))
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Client { "client" } else { "server" })
    }
}

impl fmt::Display for Named<'_, &Transfer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [self.from, self.to].map(|end| self.naming.of(end));
        write!(f, "{from} → {to}: {} ", words(names::class(self.class)))?;
        match &self.attribute_name {
            Some(name) => write!(f, "{}", words(name))?,
            None => write!(f, "class {:#04x} attribute {:#x}", self.class, self.attribute)?,
        }
        write!(f, " {}", self.outcome.name())?;
        if let (Some(by), Some(status), Some(name)) = (self.ended_by, self.status, &self.status_name) {
            let by = if by == Party::Sender { "sender" } else { "receiver" };
            write!(f, " by the {by}, {} ({status})", words(name))?;
        }
        if let Some(segment) = self.expected_segment {
            write!(f, ", before segment {segment}")?;
        }
        if let Some(records) = self.records {
            write!(f, ", {}", count(records, "record"))?;
        }
        match self.expected_bytes.filter(|&expected| expected != self.bytes) {
            Some(expected) => write!(f, ", {} of {expected} bytes", self.bytes)?,
            None => write!(f, ", {}", count(self.bytes, "byte"))?,
        }
        write!(f, " in {}", count(self.segments, "segment"))?;
        if let Some(nanoseconds) = self.duration_ns {
            write!(f, " and {}", duration(nanoseconds))?;
        }
        if self.repeated_segments != 0 {
            write!(f, ", {}", count(self.repeated_segments, "repeat"))?;
        }
        if self.unseen_segments != 0 {
            write!(f, ", {} not captured", self.unseen_segments)?;
        }
        if let Some(breach) = &self.breach {
            write!(f, "; breach of protocol: {}", words(breach))?;
        }
        if self.cut { f.write_str("; cut: too much data to keep") } else { Ok(()) }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(pid) = self.pid else { return write!(f, "{} (kernel)", self.name) };
        write!(f, "{} (pid {pid}", self.name)?;
        let Placement { rank, job, pod, .. } = &self.placement;
        for (what, value) in [("rank", &rank.map(|rank| rank.to_string())), ("job", job), ("pod", pod)] {
            value.iter().try_for_each(|value| write!(f, ", {what} {value}"))?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Named<'_, Peer> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => self.naming.of(address).fmt(f)?,
            None => f.write_str("unknown")?,
        }
        self.qp.map_or(Ok(()), |qp| write!(f, " qp {qp}"))
    }
}

impl fmt::Display for Named<'_, &QueuePair> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "qp {}", self.qp)?;
        if let Some(owner) = &self.owner {
            write!(f, " of {owner}")?;
        }
        write!(f, ", peer {}", self.naming.of(self.peer))?;
        if let Some(index) = self.gid_index {
            write!(f, ", from GID {index}")?;
        }
        self.gid.map_or(Ok(()), |gid| write!(f, " ({gid})"))
    }
}

/// The tests of `measure` compare events as lines of text, and may not use a view.
#[cfg(test)]
mod without_names {
    use std::fmt;

    use super::{ConnectionChange, Reject, Transfer};
    use crate::{
        model::{host::QpError, names::Names},
        view::wording::Naming,
    };

    macro_rules! display {
        ($($event:ty),*) => {$(
            impl fmt::Display for $event {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    Naming::new(&Names::default()).of(self).fmt(f)
                }
            }
        )*};
    }

    display!(ConnectionChange, QpError, Reject, Transfer);
}
