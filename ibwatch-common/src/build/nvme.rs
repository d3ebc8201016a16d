//! The capsules of NVMe over Fabrics.

use alloc::vec::Vec;

use super::Append;
use crate::wire::{
    storage::nvme::{Blocks, Completion, Descriptor, Submission},
    table::Le,
};

pub const WRITE: u8 = 1;
pub const READ: u8 = 2;

/// A command on blocks of 512 bytes of namespace 1, whose buffer is at address 0 under `key`.
pub fn command(opcode: u8, id: u16, first_block: u64, length: u32, key: u32) -> Vec<u8> {
    let entry = Submission {
        opcode,
        data_transfer: 1,
        command_id: Le(id),
        namespace: Le(1),
        length: Le(length),
        key: Le(key),
        descriptor: 0x4f,
        ..Submission::default()
    };
    let blocks = Blocks { first_block: Le(first_block), blocks: Le((length / 512).saturating_sub(1) as u16) };
    Vec::new().and(&entry).and(&blocks).and_bytes(&[0; 12])
}

/// The same with a list of buffers of these lengths in the capsule, as SPDK sends it. They lie 1 MiB apart.
pub fn scattered(opcode: u8, id: u16, block_size: u32, lengths: &[u32], key: u32) -> Vec<u8> {
    let entry = Submission {
        opcode,
        data_transfer: 1,
        command_id: Le(id),
        namespace: Le(1),
        length: Le(16 * lengths.len() as u32),
        descriptor: 0x31,
        ..Submission::default()
    };
    let blocks =
        Blocks { first_block: Le(8), blocks: Le((lengths.iter().sum::<u32>() / block_size - 1) as u16) };
    (0..).zip(lengths).fold(
        Vec::new().and(&entry).and(&blocks).and_bytes(&[0; 12]),
        |capsule, (index, &length)| {
            capsule.and(&Descriptor {
                address: Le(index << 20),
                length: Le(length),
                key: Le(key),
                descriptor: 0x40,
            })
        },
    )
}

/// Of queue 1. `status` is the type and the code.
pub fn completion(id: u16, status: u16) -> Vec<u8> {
    Vec::new().and(&Completion {
        queue: Le(1),
        command_id: Le(id),
        status: Le(status << 1),
        ..Completion::default()
    })
}
