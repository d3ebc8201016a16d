//! Soft-RoCE's queues, as `rdma_user_rxe.h` has them. All is in the host's byte order.

use super::{Completion, Layout, Memory, Queues, Ring, SEARCH_LIMIT};
use crate::wire::Operation;

// `struct rxe_queue_buf`
const CONSUMER: u64 = 256;
const ENTRIES: u64 = 384;

// `struct ib_uverbs_wc` and `struct rxe_send_wqe`, which both start with the request's ID.
const STATUS: u64 = 8;
const VENDOR_ERROR: u64 = 16;
const QP: u64 = 28;
const OPCODE: u64 = 12;
const REMOTE_ADDRESS: u64 = 24;
const REQUEST_STATUS: u64 = 144;
const LENGTH: u64 = 184;

// `enum ibv_wc_status`
const FLUSHED: u32 = 5;
const REMOTE_INVALID_REQUEST: u32 = 9;
const REMOTE_OPERATION: u32 = 11;
const RETRIES_EXCEEDED: u32 = 12;
const RNR_RETRIES_EXCEEDED: u32 = 13;
const LAST_STATUS: u32 = 21;

pub struct Rxe;

impl Layout for Rxe {
    #[inline(always)]
    fn consumer(memory: impl Memory, ring: Ring) -> u32 {
        memory.read(ring.address.wrapping_add(CONSUMER))
    }

    #[inline(always)]
    fn is_failure(memory: impl Memory, cq: Ring, index: u32, qp: u32) -> bool {
        let status: u32 = memory.read(cq.entry(ENTRIES + STATUS, index));
        (1..=LAST_STATUS).contains(&status)
            && status != FLUSHED
            && memory.read::<u32>(cq.entry(ENTRIES + QP, index)) == qp
    }

    #[inline(always)]
    fn decode(memory: impl Memory, queues: &Queues, cq: Ring, index: u32, completion: &mut Completion) {
        let (id, status): (u64, u32) =
            (memory.read(cq.entry(ENTRIES, index)), memory.read(cq.entry(ENTRIES + STATUS, index)));
        completion.status = status;
        completion.vendor_error = memory.read(cq.entry(ENTRIES + VENDOR_ERROR, index));

        let send = queues.send;
        let status_of = move |index| memory.read::<u32>(send.entry(ENTRIES + REQUEST_STATUS, index));
        // Linux 6.1 overwrites the status of a request that is refused while it is still being sent.
        let is_refusal = (REMOTE_INVALID_REQUEST..=REMOTE_OPERATION).contains(&status);
        let is_request = move |index: u32| {
            let own = status_of(index);
            (own == status || is_refusal && own != 0 && status_of(index.wrapping_sub(1)) == 0)
                && memory.read::<u64>(send.entry(ENTRIES, index)) == id
        };
        let Some(request) = send.search(memory, Self::consumer(memory, send), SEARCH_LIMIT, is_request)
        else {
            // A failed completion does not say which queue it is from.
            completion.is_receive = (status != RETRIES_EXCEEDED && status != RNR_RETRIES_EXCEEDED).into();
            return;
        };
        let field = |offset| send.entry(ENTRIES + offset, request);
        // `enum ib_uverbs_wr_opcode`, and where each keeps its key.
        let (operation, key) = match memory.read::<u32>(field(OPCODE)) {
            0 | 1 => (Operation::Write, 32),
            2 | 3 | 9 => (Operation::Send, 0),
            4 => (Operation::Read, 32),
            5 => (Operation::CmpSwap, 48),
            6 => (Operation::FetchAdd, 48),
            14 => (Operation::Flush, 36),
            15 => (Operation::AtomicWrite, 32),
            _ => return,
        };
        completion.set_operation(operation);
        completion.length = memory.read(field(LENGTH));
        if key != 0 {
            (completion.remote_address, completion.rkey) =
                (memory.read(field(REMOTE_ADDRESS)), memory.read(field(key)));
        }
    }
}
