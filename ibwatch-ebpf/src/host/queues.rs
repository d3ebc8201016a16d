//! Finds a QP's queues through its driver's structures, and searches them while they still exist.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_kernel, bpf_probe_read_user};
use bytemuck::Pod;
use ibwatch_common::host::{Completion, Memory, Queues, Ring, driver};

use crate::{
    kernel::{OFFSETS, Pointer, setting},
    records,
};

#[inline(always)]
pub fn is_inspected(driver: u32) -> bool {
    match driver {
        driver::MLX5 => setting(&OFFSETS.mlx5.is_inspected) != 0,
        driver::RXE => setting(&OFFSETS.rxe.is_inspected) != 0,
        _ => false,
    }
}

/// Leaves `queues` alone unless they are a process's, and to be inspected.
#[inline(always)]
pub fn locate(qp: Pointer, queues: &mut Queues) {
    let driver = records::driver(qp);
    if !is_inspected(driver) || records::owner(qp).0 == 0 {
        return;
    }
    (queues.driver, queues.qp) = (driver, qp.at(&OFFSETS.qp_number).get());
    for (ring, offset) in queues.completions.iter_mut().zip(&OFFSETS.qp_cqs) {
        let cq = qp.at(offset).follow();
        *ring = if driver == driver::RXE { rxe_ring(cq.at(&OFFSETS.rxe.cq_queue)) } else { mlx5_cq(cq) };
    }
    if driver == driver::RXE {
        queues.send = rxe_ring(qp.at(&OFFSETS.rxe.send_queue));
        queues.receive = rxe_ring(qp.at(&OFFSETS.rxe.receive_queue));
    } else {
        queues.send = mlx5_send_queue(qp);
    }
}

/// On mlx5 it finds something only if the caller is the owner, and still has its memory.
#[inline(always)]
pub fn search(queues: &Queues, limit: u32, completion: &mut Completion) {
    queues.find_failure(AddressSpace { is_user: queues.driver == driver::MLX5 }, limit, completion);
}

#[inline(always)]
fn rxe_ring(field: Pointer) -> Ring {
    let (queue, offsets) = (field.follow(), &OFFSETS.rxe);
    Ring {
        address: queue.at(&offsets.queue_buffer).get(),
        link: queue.at(&offsets.queue_mapping).follow().at(&offsets.mapping_offset).get(),
        mask: queue.at(&offsets.queue_mask).get(),
        entry_size: 1_u32.wrapping_shl(queue.at(&offsets.queue_shift).get()),
    }
}

#[inline(always)]
fn mlx5_send_queue(qp: Pointer) -> Ring {
    let offsets = &OFFSETS.mlx5;
    let start = qp.at(&offsets.send_start).get::<u32>();
    Ring {
        address: qp.at(&offsets.buffer).get::<u64>().wrapping_add(start.into()),
        link: mlx5_doorbell(qp.at(&offsets.qp_doorbell)),
        mask: qp.at(&offsets.send_blocks).get::<u32>().wrapping_sub(1),
        entry_size: 64,
    }
}

#[inline(always)]
fn mlx5_cq(cq: Pointer) -> Ring {
    let offsets = &OFFSETS.mlx5;
    Ring {
        address: cq.at(&offsets.cq_memory).follow().at(&offsets.memory_address).get(),
        link: mlx5_doorbell(cq.at(&offsets.cq_doorbell)),
        mask: cq.at(&offsets.cq_mask).get(),
        entry_size: cq.at(&offsets.cq_entry_size).get(),
    }
}

/// The driver keeps the record's page, and its place in that page only as part of a DMA address.
#[inline(always)]
fn mlx5_doorbell(doorbell: Pointer) -> u64 {
    let offsets = &OFFSETS.mlx5;
    let page = doorbell.at(&offsets.doorbell_page).follow().at(&offsets.page_address).get::<u64>();
    page | doorbell.at(&offsets.doorbell_dma).get::<u64>() & u64::from(setting(&offsets.page_mask))
}

#[derive(Clone, Copy)]
struct AddressSpace {
    is_user: bool,
}

impl Memory for AddressSpace {
    #[inline(always)]
    fn read<T: Pod>(self, address: u64) -> T {
        let mut value = T::zeroed();
        let (target, size, source) = ((&raw mut value).cast(), size_of::<T>() as u32, address as *const _);
        // SAFETY: the helpers write no more than the target's size, and check the source themselves.
        unsafe {
            if self.is_user {
                bpf_probe_read_user(target, size, source);
            } else {
                bpf_probe_read_kernel(target, size, source);
            }
        }
        value
    }

    /// The verifier checks the body of such a loop once, and not for each turn.
    #[inline(always)]
    fn repeat(self, count: u32, mut step: impl FnMut(u32) -> bool) {
        extern "C" fn call<F: FnMut(u32) -> bool>(index: u64, step: &mut F) -> u64 {
            step(index as u32).into()
        }
        #[inline(always)]
        fn run<F: FnMut(u32) -> bool>(count: u32, step: &mut F) {
            // SAFETY: the helper passes the closure on to `call`, and only before it returns.
            unsafe { bpf_loop(count, call::<F> as *mut c_void, core::ptr::from_mut(step).cast(), 0) };
        }
        run(count, &mut step);
    }
}
