//! One frame's pass through the parser, and the stages into which that is cut.

use super::scratch::Scratch;
use crate::wire::Link;

pub struct Parser<'a, F, E> {
    pub frame: F,
    pub env: E,
    pub scratch: &'a mut Scratch,
}

/// How a frame came to be seen.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub link: Link,
    /// Stands for the interface and direction. The same frame at another place is a copy.
    pub place: u32,
    /// The capture kept only the start of the frame.
    pub cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Other,
    Rdma,
    /// RDMA inside ERSPAN: a copy that nobody is waiting for.
    Mirrored,
}

/// A part of the parser that takes all it needs from [`Scratch`]. The probe makes each a function that
/// the verifier checks once, on its own, and not again for every path that leads to it.
#[derive(Clone, Copy)]
pub enum Stage {
    Layer,
    Identify,
    Record,
    Headers,
    Management,
    FindDisplaced,
    Displace,
    SecondSighting,
    Cause,
    SecondAnswer,
    Segment,
    Walk,
    Storage,
    Parse,
    Command,
}

/// Like a [`Stage`], but lent the counters and the state of a flow whose lock the caller holds.
#[derive(Clone, Copy)]
pub enum LockedStage {
    FirstRequest,
    OutOfOrder,
    MissingBlock,
    SecondMessage,
    NextFpdu,
    Message,
}
