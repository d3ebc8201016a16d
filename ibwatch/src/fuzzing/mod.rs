//! What the fuzz targets call. Most make frames of arbitrary bytes, and have them [`check`]ed.

mod check;
mod log;
mod observer;
mod sflow;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

pub use self::log::log;
use check::check;
use ibwatch_common::{
    build::{Append, IwarpConnection, Packet, Path},
    parser::{Arrival, Link},
    wire::{
        Opcode, Psn, Role,
        mad::{GENERAL_SERVICES_KEY, GENERAL_SERVICES_QP, MAD_SIZE},
        table::Bytes,
        transport::Deth,
    },
};
use observer::Observer;
pub use sflow::sflow;

use crate::source::capture::batch_of;

/// The input is a capture file.
pub fn capture(input: &[u8]) {
    let batch = batch_of(input);
    let frames: Vec<_> = batch.frames().map(|(frame, bytes)| (frame.stamp, frame.arrival, bytes)).collect();
    check(&frames, Observer::of(input));
}

/// The input is a run of [`Piece`]s, each the start of a management datagram.
pub fn mads(input: &[u8]) {
    let (mut paths, mut psn) = ([path(), path().reversed()], Psn::default());
    play(input, Vec::new(), |piece| {
        psn = psn.plus(1);
        let packet = Packet::new(Opcode::UD | Opcode::SEND_ONLY, GENERAL_SERVICES_QP, psn)
            .and(&Deth { queue_key: GENERAL_SERVICES_KEY, source_qp: GENERAL_SERVICES_QP })
            .and_bytes(&Bytes::<MAD_SIZE>::padded(piece.bytes).0);
        paths[piece.direction].roce(&packet)
    });
}

/// The first byte says whether a handshake is seen, and who sends markers. Each [`Piece`] after it is
/// a TCP segment: how far it jumps in the stream, its flags, and its payload.
pub fn stream(input: &[u8]) {
    let Some((&setup, input)) = input.split_first() else { return };
    let mut connection = IwarpConnection::new(path(), 40_000, 5000);
    (connection.client.marked, connection.server.marked) =
        ((setup & 2 != 0).then_some(0), (setup & 4 != 0).then_some(0));
    connection.client.sequence = u32::MAX - 600;
    let [request, reply] = connection.handshake(false, &[]);
    let mut senders = [connection.client, connection.server];
    let mut opening = vec![senders[0].segment(&request), senders[1].segment(&reply)];
    opening.retain(|_| setup & 1 != 0);
    play(input, opening, |piece| {
        let (&[jump, flags], payload) = piece.bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let sender = &mut senders[piece.direction];
        sender.sequence = sender.sequence.wrapping_add_signed(4 * i32::from(jump as i8));
        sender.segment_with_flags(flags, payload)
    });
}

/// Each [`Piece`] is a packet of one connection: a byte that picks its opcode, a byte of further zeros in
/// words, and its bytes from the extension headers on. An ACK is for the other end's latest packet.
pub fn storage(input: &[u8]) {
    const OPCODES: [u8; 8] = [
        Opcode::SEND_ONLY,
        Opcode::SEND_FIRST,
        Opcode::SEND_LAST,
        Opcode::WRITE_ONLY,
        Opcode::WRITE_FIRST,
        Opcode::READ_REQUEST,
        Opcode::READ_ONLY,
        Opcode::ACKNOWLEDGE,
    ];
    let (mut paths, mut psns) = ([path(), path().reversed()], [Psn::default(); 2]);
    play(input, Vec::new(), |piece| {
        let (&[choice, zeros], bytes) = piece.bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let opcode = OPCODES[usize::from(choice) % OPCODES.len()];
        let is_response = Opcode(opcode).shape().role == Role::Response;
        let psn = &mut psns[piece.direction ^ usize::from(is_response)];
        *psn = psn.plus((!is_response).into());
        let packet = Packet::new(opcode, 17, *psn).asking_for_ack(true).and_bytes(bytes);
        paths[piece.direction].roce(&packet.and_zeros(4 * u32::from(zeros)))
    });
}

/// In the input: a byte with the direction in its top bit and the pause below, a length, and that many bytes.
struct Piece<'a> {
    direction: usize,
    bytes: &'a [u8],
}

fn play(mut input: &[u8], opening: Vec<Vec<u8>>, mut frame: impl FnMut(Piece<'_>) -> Vec<u8>) {
    let observer = Observer::of(input);
    let (mut frames, mut time): (Vec<_>, u64) = (opening.into_iter().map(|bytes| (0, bytes)).collect(), 0);
    while let Some((&[head, length], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(length.into()));
        // From a microsecond to half a minute, which lets timers run out.
        time += 1000 << (head % 128 / 5);
        frames.push((time, frame(Piece { direction: usize::from(head / 128), bytes })));
    }
    let arrival = Arrival { link: Link::ETHERNET, place: 0, cut: false };
    let frames: Vec<_> = frames.iter().map(|(time, bytes)| (*time, arrival, &bytes[..])).collect();
    check(&frames, observer);
}

fn path() -> Path {
    Path::new(Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2))
}
