//! A slot of the flow table: a small head, and a body that lies apart. Any CPU may have a frame of any flow, so a slot is
//! only ever shared: its state is behind a lock, and all else in it is a [`Shared`] word.

use bytemuck::{Pod, Zeroable};

use super::{
    counters::{Counter, Counters},
    flow::FlowKey,
    run::Run,
    shared::Shared,
};

pub const STATE_WORDS: usize = 48;

/// All that a search and the middle of a message need, so that the heads of a full table stay in the cache.
#[repr(C)]
#[derive(Default)]
pub struct FlowHead {
    /// The flow's fingerprint, or a [`tag`](super::tag).
    pub tag: Shared<u64>,
    /// A [`Run`]. Only the holder of the lock begins or ends one.
    pub run: Shared<u64>,
    pub(crate) hints: Hints,
}

const _: () = assert!(size_of::<FlowHead>() == 32);

/// `L` is a lock around a [`FlowState`], and `C` are the counters. The defaults have the layout of the probe's, for user
/// space to find the fields by.
#[repr(C)]
#[derive(Default)]
pub struct FlowBody<L = [u32; 1 + STATE_WORDS], C = SharedCounters> {
    /// Since user space last collected them, but for the frames that are still in the run.
    pub counters: C,
    /// An [`Unrecorded`](super::Unrecorded). Only the holder of the lock changes it.
    pub unrecorded: Shared<u32>,
    pub(crate) state: L,
    /// Last, since no frame writes it: the cache line that two bodies share then has one writer.
    pub key: SharedKey,
}

pub struct Flow<'a, L, C> {
    pub head: &'a FlowHead,
    pub body: &'a FlowBody<L, C>,
}

/// Both parts side by side, for a table in user space.
#[repr(C)]
#[derive(Default)]
pub struct WholeFlow<L, C> {
    pub head: FlowHead,
    pub body: FlowBody<L, C>,
}

impl<L: Default, C: Default> WholeFlow<L, C> {
    pub fn new(tag: u64, key: FlowKey) -> Self {
        let mut flow = Self::default();
        flow.head.tag = Shared::new(tag);
        flow.body.key = SharedKey(bytemuck::must_cast::<_, [u64; KEY_WORDS]>(key).map(Shared::new));
        flow
    }

    #[inline]
    pub fn parts(&self) -> Flow<'_, L, C> {
        Flow { head: &self.head, body: &self.body }
    }

    /// Returns all counts and leaves zeros. `add` adds those of the run to the others.
    #[inline]
    pub fn take_counters(&mut self, add: impl Fn(&C, Counter, u64)) -> C {
        let (counters, run) = (core::mem::take(&mut self.body.counters), Run(*self.head.run.get_mut()));
        run.counts(|counter, amount| add(&counters, counter, amount));
        *self.head.run.get_mut() = run.emptied().0;
        counters
    }
}

/// A flow's PSNs or its place in a TCP stream, by its transport. Zeros are a new flow's.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct FlowState(pub [u32; STATE_WORDS]);

impl Default for FlowState {
    fn default() -> Self {
        Self::zeroed()
    }
}

/// All that a reliable flow needs of its state while its requests come in order. The rest is zero until it skips a PSN.
pub type StateStart = [u32; 10];

/// Holds a [`FlowState`], perhaps without room for what is zero.
pub trait State {
    fn start(&mut self) -> &mut StateStart;

    fn whole(&mut self) -> &mut FlowState;
}

impl State for FlowState {
    #[inline(always)]
    fn start(&mut self) -> &mut StateStart {
        self.0.first_chunk_mut().expect("the start is shorter than the whole")
    }

    #[inline(always)]
    fn whole(&mut self) -> &mut FlowState {
        self
    }
}

/// What a flow remembers outside its lock. No two of these have to agree with each other.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Hints {
    /// The PSN that the latest response reached. Above it, what the parser counts of the first few. On
    /// iWARP, a storage server's latest acknowledgement.
    pub responses: Shared<u32>,
    /// When the run's latest frame came, in units of 1.024 µs, and from which UDP port.
    pub run_time: Shared<u32>,
    pub run_port: Shared<u16>,
    /// When a response last made a record, in units of 2^24 ns.
    pub response_recorded_at: Shared<u16>,
    pub last_ip_id: Shared<u16>,
    /// [`Self::CONSTANT_IP_ID`] or [`Self::CHANGING_IP_ID`], once the flow has had two frames.
    pub ip_ids: Shared<u8>,
    /// A storage protocol's [`Memory`](crate::wire::storage::Memory).
    pub storage: Shared<u8>,
}

impl Hints {
    /// Some senders give every packet the same identification, which then proves nothing.
    pub const CONSTANT_IP_ID: u8 = 1;
    pub const CHANGING_IP_ID: u8 = 2;
    /// The other end's MPA frame asked for markers in this direction.
    pub const MARKERS: u16 = 1;
    /// A segment gave up waiting for the lock, and so left a gap that nothing will fill.
    pub const DROPPED_SEGMENT: u16 = 1 << 1;

    /// Nonzero once the TCP connection has shown that it carries iWARP. This and the next take the places of hints that
    /// only a flow with a BTH has, since a slot has no byte to spare.
    #[inline(always)]
    pub fn is_iwarp(&self) -> &Shared<u16> {
        &self.run_port
    }

    /// [`Self::MARKERS`] and [`Self::DROPPED_SEGMENT`].
    #[inline(always)]
    pub fn stream(&self) -> &Shared<u16> {
        &self.response_recorded_at
    }
}

const NARROW: usize = Counter::COUNT - Counter::WIDE;

/// They are collected every second, so 32 bits are enough for all but bytes.
#[repr(C)]
#[derive(Default)]
pub struct SharedCounters {
    pub wide: [Shared<u64>; Counter::WIDE],
    pub narrow: [Shared<u32>; NARROW],
}

/// The same, once they have been taken out of the slot.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SlotCounters {
    wide: [u64; Counter::WIDE],
    narrow: [u32; NARROW],
}

impl From<SlotCounters> for Counters {
    fn from(SlotCounters { wide, narrow }: SlotCounters) -> Self {
        Self(core::array::from_fn(|slot| {
            wide.get(slot).copied().unwrap_or_else(|| narrow[slot - Counter::WIDE].into())
        }))
    }
}

const KEY_WORDS: usize = size_of::<FlowKey>() / size_of::<u64>();

/// Whole once its last word, which has the protocol, is not zero.
#[repr(transparent)]
#[derive(Default)]
pub struct SharedKey([Shared<u64>; KEY_WORDS]);

impl SharedKey {
    pub fn get(&mut self) -> FlowKey {
        bytemuck::must_cast(self.0.each_mut().map(|word| *word.get_mut()))
    }

    /// `publish` writes the last word, and must be a barrier.
    #[inline(always)]
    pub fn set(&self, key: &FlowKey, store: impl Fn(&Shared<u64>, u64), publish: impl Fn(&Shared<u64>, u64)) {
        let ([words @ .., last_word], [values @ .., last]) =
            (&self.0, bytemuck::must_cast_ref::<_, [u64; KEY_WORDS]>(key));
        for (word, &value) in words.iter().zip(values) {
            store(word, value);
        }
        publish(last_word, *last);
    }
}
