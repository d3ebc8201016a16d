//! The private data of NVMe over Fabrics. Unlike all around it, it is little-endian.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Data;

const REQUEST_SIZE: usize = 32;

/// The queue that an NVMe host asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NvmeRequest {
    pub queue: u16,
    receive_queue_size: u16,
    send_queue_size: u16,
    controller: u16,
}

impl NvmeRequest {
    /// If the application's private data has the shape of one: format 0, four values, then zeros.
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let (words, _) = private_data.get(..REQUEST_SIZE)?.as_chunks();
        let [format, queue, receive_queue_size, send_queue_size, controller] =
            words.first_chunk()?.map(u16::from_le_bytes);
        let fits = format == 0
            && receive_queue_size | send_queue_size != 0
            && private_data[10..].iter().all(|&byte| byte == 0);
        fits.then_some(Self { queue, receive_queue_size, send_queue_size, controller })
    }
}

impl fmt::Display for NvmeRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, receive_queue_size, send_queue_size, controller } = self;
        write!(
            f,
            "queue {queue} of controller {controller:#x}, \
             send queue size {send_queue_size}, receive queue size {receive_queue_size}"
        )
    }
}

/// The status in the private data of a target's reject.
pub fn status(reject: &Data) -> Option<u8> {
    let [0, 0, status] = reject.0[..] else { return None };
    Some(status)
}

/// Whether the status objects to something that the host sent.
pub fn blames_host(status: u8) -> bool {
    matches!(status, 1..=5 | 7..=9)
}

/// A status, beside what the host had asked for.
pub fn explain(status: u8, queue: Option<NvmeRequest>, depths: Option<String>) -> String {
    let meaning = match status {
        1 => "invalid private data length",
        2 => "invalid record format",
        3 => "invalid queue ID",
        4 => "invalid host send queue size",
        5 => "invalid host receive queue size",
        6 => "no resources",
        7 => "invalid IRD",
        8 => "invalid ORD",
        9 => "invalid controller ID",
        _ => "unknown",
    };
    let depths = depths.filter(|_| matches!(status, 7 | 8));
    let queue = queue.map(|queue| queue.to_string());
    let asked = depths.into_iter().chain(queue).reduce(|depths, queue| format!("{depths}, on {queue}"));
    let asked = asked.map(|asked| format!("; the host asked for {asked}")).unwrap_or_default();
    format!("NVMe-oF status {status}, {meaning}{asked}")
}
