//! The private data of NVMe over Fabrics. Unlike all around it, it is little-endian.

use std::fmt;

use crate::model::Data;

const REQUEST_SIZE: usize = 32;

/// The queue that an NVMe host asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvmeRequest {
    queue: u16,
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

/// The status in a target's reject, beside what the host had asked for.
pub fn explain(reject: &Data, request: Option<NvmeRequest>) -> Option<String> {
    let [0, 0, status] = reject.0[..] else { return None };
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
    let asked = request.map(|request| format!("; the host asked for {request}")).unwrap_or_default();
    Some(format!("NVMe-oF status {status}, {meaning}{asked}"))
}
