//! The interface of a storage protocol.

use super::message::Message;
use crate::wire::{Frame, table::Table};

/// `send` and `data` run in the probe. They fill in a [`Message`] as they go, so that it says what was read
/// even if they stop early, and they size nothing by what they read.
pub trait Parser {
    /// Its name in a sentence.
    const TITLE: &'static str;
    /// A client keeps its connection until it announces the end, so any other close is a reset.
    const ANNOUNCES_CLOSE: bool;

    /// A quick test, which every send on every other connection takes.
    fn may_start_with(start: [u8; 8], length: u32) -> bool;

    fn send(payload: Payload<impl Frame>, message: &mut Message) -> Option<()>;

    /// The start of an RDMA write or read response, if the flow's memory asks for it.
    #[inline(always)]
    fn data(_payload: Payload<impl Frame>, _message: &mut Message) -> Option<()> {
        None
    }

    /// What a status other than 0 means for that command. For [`Message::UNKNOWN_CODE`] it is the mildest that
    /// the status can mean, so that a command which was not seen raises no false alarm.
    fn fault(code: u16, status: u32, detail: u32) -> Fault;

    fn command(code: u16) -> Command;

    fn status_name(status: u32, detail: u32) -> &'static str;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Command {
    pub name: &'static str,
    pub class: Class,
}

impl Command {
    pub const UNKNOWN: Self = Self { name: "unknown", class: Class::Lengthy };
    pub(super) const OTHER: Self = Self { name: "other", class: Class::Lengthy };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// A read or a write.
    Transfer,
    /// Other work that an application waits for.
    Io,
    /// It sets up, probes or maintains the connection.
    Admin,
    /// It may take minutes on a sound server.
    Lengthy,
    /// It completes only when the server has something to tell.
    Waits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Clients meet it in the normal course of their work.
    Routine,
    /// The server refuses what the client has asked for, or the status does not say whose fault it is.
    Request,
    /// The server reports its own failure.
    Server,
}

/// The part of a message's payload that lies in one frame. Offsets count from its start.
#[derive(Clone, Copy)]
pub struct Payload<F> {
    pub frame: F,
    pub at: u32,
    /// How much of it the frame carries, by the length fields.
    pub available: u32,
    /// The message is at least this long, and exactly if it `is_whole`.
    pub length: u32,
    pub is_whole: bool,
}

impl<F: Frame> Payload<F> {
    #[inline(always)]
    pub(super) fn word(self, at: u32) -> Option<u32> {
        self.bytes(at).map(u32::from_be_bytes)
    }

    /// The offset after `length` bytes at `at`, which are padded to a word. An absurd length leads beyond any frame.
    ///
    /// The verifier knows nothing of the result, and so follows what comes next once, not once for each offset.
    #[inline(always)]
    pub(super) fn after(self, at: u32, length: u32) -> u32 {
        let end = at.wrapping_add((length.min(1 << 20) + 3) & !3);
        self.frame.opaque(end ^ self.at) ^ self.at
    }

    /// Whether the message may be `least` to `most` bytes long.
    #[inline(always)]
    pub(super) fn may_measure(self, least: u32, most: u32) -> bool {
        self.length <= most && (self.length >= least || !self.is_whole)
    }
}

impl<F: Frame> Frame for Payload<F> {
    #[inline(always)]
    fn captured(self) -> u32 {
        self.frame.captured().saturating_sub(self.at).min(self.available)
    }

    #[inline(always)]
    fn bytes<const N: usize>(self, at: u32) -> Option<[u8; N]> {
        if u64::from(at) + N as u64 > u64::from(self.available) {
            return None;
        }
        self.frame.bytes(self.at.wrapping_add(at))
    }

    #[inline(always)]
    fn copy<const N: usize>(self, at: u32, wanted: u32, into: &mut [u8; N]) -> u32 {
        self.frame.copy(self.at.wrapping_add(at), wanted.min(self.available.saturating_sub(at)), into)
    }

    #[inline(always)]
    fn note(self, table: &'static Table, at: u32) {
        self.frame.note(table, self.at.wrapping_add(at));
    }
}

/// Whether `length` bytes are so many blocks of a usual size, with or without metadata.
#[inline(always)]
pub(super) fn is_in_blocks(length: u32, blocks: u32) -> bool {
    let size = length / blocks.max(1);
    size.wrapping_mul(blocks) == length && (512..=0x1_0080).contains(&size) && size.is_multiple_of(8)
}
