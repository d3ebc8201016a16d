//! Soft-RoCE's rings, as `rdma_user_rxe.h` has them. Each has its own producer and consumer, and a send is consumed when it is
//! acknowledged.

use ibwatch_common::{
    host::{Queues, Ring},
    layout::Purpose,
};

use super::driver::Driver;
use crate::{
    model::host::{PostedRequest, Progress},
    source::host::memory::ProcessMemory,
};

// `struct rxe_queue_buf`
const PRODUCER: u64 = 128;
const CONSUMER: u64 = 256;
const ENTRIES: u64 = 384;
// `struct rxe_send_wqe`
const OPCODE: u64 = 12;
const LENGTH: u64 = 184;
// `enum ib_uverbs_wr_opcode`
const WRITE: u32 = 0;
const WRITE_WITH_IMMEDIATE: u32 = 1;

pub struct Rxe;

impl Driver for Rxe {
    fn progress(&mut self, memory: ProcessMemory, qps: &[Queues], _: u64) -> Vec<Option<[Progress; 2]>> {
        let places = |ring: Ring| [PRODUCER, CONSUMER].map(|index| ring.address.wrapping_add(index));
        let rings = qps.iter().flat_map(|qp| [qp.send, qp.receive]).filter(|ring| ring.address != 0);
        let words = memory.words(rings.flat_map(places));
        let progress = |ring: Ring| {
            let index = |place| {
                Some(u32::from_ne_bytes(*words.get(place)?.first_chunk()?))
                    .filter(|&index| index <= ring.mask)
            };
            let [posted, completed] = places(ring).map(index);
            Some(Progress { posted: posted?, completed: Some(completed?), mask: ring.mask })
        };
        qps.iter().map(|qp| Some([progress(qp.send)?, progress(qp.receive).unwrap_or_default()])).collect()
    }

    fn request(&self, memory: ProcessMemory, qp: &Queues, posted: u32) -> Option<(PostedRequest, bool)> {
        let field = |back: u32, offset: u64| {
            let mut bytes = [0; 4];
            memory
                .fill(qp.send.entry(ENTRIES + offset, posted.wrapping_sub(back)), &mut bytes)
                .then(|| u32::from_ne_bytes(bytes))
        };
        let request = match (field(1, OPCODE)?, field(1, LENGTH)?) {
            // The ring is still empty.
            (WRITE, 0) => return None,
            (opcode @ (WRITE | WRITE_WITH_IMMEDIATE), bytes) => PostedRequest::write(opcode != WRITE, bytes),
            (_, bytes) => PostedRequest { purpose: Purpose::Other, bytes },
        };
        Some((request, true))
    }
}
