//! The flow table: open addressing over two arrays.
//!
//! An array slot costs a tenth of a hash map look-up, and user space can map arrays into its own
//! memory, to collect the counters without a system call. The probe only ever claims slots; user
//! space frees them.

use ibwatch_common::{
    layout::{Flow, FlowHead, FlowKey, FlowState, Shared, SharedCounters, tag},
    parser::Flows,
};

use super::{
    atomic::{compare_exchange, load, store, swap},
    lock::SpinLock,
    maps,
};

/// With the table three quarters full, one new flow in 10,000 finds all of these taken.
const PROBE_LIMIT: u32 = 32;
/// Marks a slot that has just been claimed, and has no key yet.
const CLAIMED: u32 = 1 << 31;

pub struct FlowTable;

impl Flows<SharedCounters> for FlowTable {
    type Lock = SpinLock<FlowState>;

    #[inline(always)]
    fn find(&mut self, fingerprint: u64) -> Option<Flow<'_, Self::Lock, SharedCounters>> {
        let slot = first_choice(fingerprint).unwrap_or_else(|| flow_search(fingerprint));
        if slot == no_slot() { None } else { flow_in(slot) }
    }

    #[inline(always)]
    fn find_head(&mut self, fingerprint: u64) -> Option<&FlowHead> {
        let has_flow = |head: &&FlowHead| load(&head.tag) == fingerprint;
        let head_in = |slot| maps::entry(&maps::HEADS, slot).filter(has_flow);
        head_in(nth_slot(fingerprint, 0)).or_else(|| head_in(flow_search(fingerprint)))
    }

    #[inline(always)]
    fn find_or_add(
        &mut self,
        fingerprint: u64,
        key: &FlowKey,
    ) -> Option<Flow<'_, Self::Lock, SharedCounters>> {
        let slot = first_choice(fingerprint).unwrap_or_else(|| flow_claim(fingerprint));
        let flow = flow_in(slot & !CLAIMED)?;
        if slot & CLAIMED != 0 {
            flow.body.key.set(key, store, |word, value| _ = swap(word, value));
        } else if slot == no_slot() {
            store(&flow.head.tag, tag::UNTRACKED);
        }
        Some(flow)
    }
}

#[inline(always)]
fn flow_in(slot: u32) -> Option<Flow<'static, SpinLock<FlowState>, SharedCounters>> {
    Some(Flow { head: maps::entry(&maps::HEADS, slot)?, body: maps::entry(&maps::BODIES, slot)? })
}

/// Most flows are in the first slot that they tried, and are found without a call.
#[inline(always)]
fn first_choice(fingerprint: u64) -> Option<u32> {
    Some(nth_slot(fingerprint, 0)).filter(|&slot| tag_of(slot).map(load) == Some(fingerprint))
}

#[inline(always)]
fn tag_of(slot: u32) -> Option<&'static Shared<u64>> {
    maps::entry(&maps::HEADS, slot).map(|head| &head.tag)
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
        match tag_of(slot).map(load) {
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
        let Some(entry) = tag_of(slot) else { break };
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
