//! Logs from before there were digests. Their intervals still tell who sent to whom.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::{
    End, Timestamp,
    fabric::{Digest, PathDigest},
};

#[derive(Deserialize)]
struct Peer {
    ends: [End; 2],
    sent_packets: [u64; 2],
    sent_bytes: [u64; 2],
    last_seen: Option<Timestamp>,
    #[serde(default)]
    estimated: bool,
}

pub fn digest(time: Timestamp, peers: &RawValue) -> serde_json::Result<Digest> {
    let directions = |peer: Peer| {
        [0, 1].map(|from| PathDigest {
            source: peer.ends[from].address,
            destination: peer.ends[1 - from].address,
            packets: peer.sent_packets[from],
            bytes: peer.sent_bytes[from],
            last_packet: peer.last_seen,
            ..PathDigest::default()
        })
    };
    let peers: Vec<Peer> = serde_json::from_str(peers.get())?;
    // Samples come too seldom to show when a host fell silent.
    let counted = peers.into_iter().filter(|peer| !peer.estimated);
    let paths = counted.flat_map(directions).filter(|path| path.packets != 0).collect();
    Ok(Digest { time, paths, ..Digest::default() })
}
