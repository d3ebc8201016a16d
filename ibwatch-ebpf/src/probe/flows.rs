//! The flow table: open addressing over two arrays.
//!
//! An array slot costs a tenth of a hash map look-up, and user space can map arrays into its own
//! memory, to collect the counters without a system call. The probe only ever claims slots; user
//! space frees them.

use ibwatch_common::{
    layout::{Flow, FlowKey, FlowState, tag},
    parser::Flows,
};

use super::{
    atomic::{compare_exchange, load, store},
    lock::SpinLock,
    maps::{self, Slot},
};

/// With the table three quarters full, one new flow in 10,000 finds all of these taken.
const PROBE_LIMIT: u32 = 32;
/// Marks a slot that has just been claimed, and has no key yet.
const CLAIMED: u32 = 1 << 31;

pub struct FlowTable;

impl Flows for FlowTable {
    type Lock = SpinLock<FlowState>;

    #[inline(always)]
    fn find(&mut self, fingerprint: u64) -> Option<&Slot> {
        first_choice(fingerprint).or_else(|| {
            let slot = flow_search(fingerprint);
            if slot == no_slot() { None } else { maps::entry(&maps::FLOWS, slot) }
        })
    }

    #[inline(always)]
    fn find_or_add(&mut self, fingerprint: u64, key: &FlowKey) -> Option<&Slot> {
        if let Some(flow) = first_choice(fingerprint) {
            return Some(flow);
        }
        let slot = flow_claim(fingerprint);
        let flow = maps::entry(&maps::FLOWS, slot & !CLAIMED)?;
        if slot & CLAIMED != 0 {
            flow.key.set(key, store);
            // A barrier, so that whoever sees the fingerprint sees the key.
            compare_exchange(&flow.fingerprint, 0, fingerprint);
        } else if slot == no_slot() {
            store(&flow.fingerprint, Flow::UNTRACKED);
        }
        Some(flow)
    }
}

/// Most flows are in the first slot that they tried, and are found without a look at the tags.
#[inline(always)]
fn first_choice(fingerprint: u64) -> Option<&'static Slot> {
    maps::entry(&maps::FLOWS, nth_slot(fingerprint, 0)).filter(|flow| load(&flow.fingerprint) == fingerprint)
}

#[inline(always)]
fn no_slot() -> u32 {
    maps::settings().flow_slots
}

/// Double hashing, scaled to a table of any size. The stride is between an eighth and three eighths of it.
#[inline(always)]
fn nth_slot(fingerprint: u64, n: u32) -> u32 {
    let stride = (fingerprint >> 32) as u32 % (1 << 30) + (1 << 29);
    let position = (fingerprint as u32).wrapping_add(n.wrapping_mul(stride));
    ((u64::from(position) * u64::from(maps::settings().flow_slots)) >> 32) as u32
}

/// This and the next are global functions, so that the verifier follows their loops only once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn flow_search(fingerprint: u64) -> u32 {
    for n in 0..PROBE_LIMIT {
        let slot = nth_slot(fingerprint, n);
        match maps::entry(&maps::TAGS, slot).map(load) {
            Some(found) if found == fingerprint => return slot,
            Some(tag::FREE) | None => break,
            Some(_) => {}
        }
    }
    no_slot()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn flow_claim(fingerprint: u64) -> u32 {
    let slot = flow_search(fingerprint);
    if slot != no_slot() {
        return slot;
    }
    for n in 0..PROBE_LIMIT {
        let slot = nth_slot(fingerprint, n);
        let Some(entry) = maps::entry(&maps::TAGS, slot) else { break };
        let mut found = load(entry);
        if found == tag::FREE || found == tag::VACATED {
            let expected = found;
            found = compare_exchange(entry, expected, fingerprint);
            if found == expected {
                return slot | CLAIMED;
            }
        }
        // Another CPU, with a frame of the same flow, got there first.
        if found == fingerprint {
            return slot;
        }
    }
    warn_once();
    no_slot()
}

#[inline(always)]
fn warn_once() {
    if maps::entry(&maps::HAS_WARNED, 0).is_some_and(|flag| compare_exchange(flag, 0, 1) == 0) {
        aya_log_ebpf::warn!(
            (),
            "the flow table is full, so new flows count under no peer until others expire; raise --flows, or narrow the watch with --peer"
        );
    }
}
