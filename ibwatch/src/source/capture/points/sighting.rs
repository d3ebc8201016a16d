//! What a frame has in common with itself at every point of its path.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ibwatch_common::{
    layout::{Settings, Transport},
    parser::{Arrival, Scratch},
    wire::{Address, Header, Opcode, Role, network::Tcp, transport::Bth},
};

use crate::source::replay::Replay;

#[derive(Clone, Copy)]
pub struct Sighting {
    /// Of the fields that no switch or router changes. A resend shares it unless it has an IPv4 identification.
    pub fingerprint: u64,
    /// The same for a request and its response.
    pub exchange: u64,
    /// The requester and the responder. On TCP, the end with the higher port counts as the requester.
    pub hosts: [Address; 2],
    pub is_response: bool,
    pub has_ip_id: bool,
    pub is_tcp: bool,
}

pub struct Recognizer(Replay);

#[inline]
pub fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Recognizer {
    pub fn new() -> Self {
        Self(Replay::new(Settings::default()))
    }

    /// None unless the frame has a BTH or a TCP header.
    pub fn sighting(&mut self, bytes: &[u8], arrival: Arrival) -> Option<Sighting> {
        self.sighting_if(bytes, arrival, |_| true)
    }

    /// The same, if the frame's exchange `is_wanted`.
    #[inline]
    pub fn sighting_if(
        &mut self,
        bytes: &[u8],
        arrival: Arrival,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<Sighting> {
        self.0
            .glance(
                bytes,
                arrival,
                #[inline(always)]
                |found| Sighting::of(bytes, found, &is_wanted),
            )
            .unwrap_or_else(|| self.walk(bytes, arrival, &is_wanted))
    }

    #[inline(never)]
    fn walk(&mut self, bytes: &[u8], arrival: Arrival, is_wanted: impl Fn(u64) -> bool) -> Option<Sighting> {
        self.0.find(bytes, arrival).then(|| Sighting::of(bytes, self.0.latest(), is_wanted))?
    }
}

impl Sighting {
    #[inline(always)]
    fn of(bytes: &[u8], found: &Scratch, is_wanted: impl Fn(u64) -> bool) -> Option<Self> {
        let (key, (at, length), ip_id) = (found.key(), found.transport(), found.ip_id());
        let (identity, serial, is_response) = match key.transport()? {
            Transport::Bth => {
                let bth = Bth::read(bytes, at)?;
                // An ACK and a NAK may have one PSN.
                let is_response = Opcode(bth.opcode).shape().role == Role::Response;
                let syndrome = bytes.get((at + Bth::SIZE) as usize).filter(|_| is_response);
                ([bth.psn, bth.opcode.into(), syndrome.copied().unwrap_or(0).into()], bth.psn, is_response)
            }
            Transport::Tcp => {
                let tcp = Tcp::read(bytes, at)?;
                let end = tcp.sequence.wrapping_add(length.saturating_sub(4 * u32::from(tcp.header_words)));
                let identity = [tcp.sequence, tcp.acknowledgement, tcp.flags.into()];
                (identity, end ^ tcp.acknowledgement, tcp.source_port < tcp.destination_port)
            }
        };
        let hosts = if is_response { [key.destination, key.source] } else { [key.source, key.destination] };
        let exchange = Some(hash((hosts, serial))).filter(|&exchange| is_wanted(exchange))?;
        let fingerprint = hash((exchange, key.id, identity, length, ip_id));
        let is_tcp = key.transport() == Some(Transport::Tcp);
        Some(Self { fingerprint, exchange, hosts, is_response, has_ip_id: ip_id != 0, is_tcp })
    }
}
