//! What goes wrong: random loss, and faults of hosts, paths and the job.

/// Where a frame goes missing, relative to the point of capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Neither seen nor delivered.
    Before,
    /// Seen, but not delivered.
    Behind,
    /// Delivered, but not seen.
    Capture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Requests,
    Responses,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub place: Place,
    pub probability: f64,
    pub traffic: Traffic,
    /// Only of frames to this host.
    pub towards: Option<usize>,
}

impl Loss {
    /// Of all frames.
    pub fn new(place: Place, probability: f64) -> Self {
        Self { place, probability, traffic: Traffic::Both, towards: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The host sends and answers nothing, for good.
    Dead { host: usize, at: u64 },
    /// The host's link is down. Its application and its retry timers go on. Several make a flap.
    Outage { host: usize, at: u64, until: u64 },
    /// The application posts nothing more. Its NIC still answers.
    Stopped { host: usize, at: u64 },
    /// The rank of a job hangs, and then goes on.
    Paused { host: usize, at: u64, until: u64 },
    /// The application posts `delay` later in each step.
    Slow { host: usize, at: u64, delay: u64 },
    /// The rank of a job computes for `percent` of its usual time.
    Straggler { host: usize, at: u64, percent: u64 },
    /// Frames to the host take `delay` longer, behind the point of capture.
    SlowPath { host: usize, at: u64, delay: u64 },
    /// Frames from the host and to it leave at `percent` of the usual rate.
    SlowNic { host: usize, at: u64, percent: u64 },
    /// The host's link loses frames to it, and with `both_ways` also those from it.
    Lossy { host: usize, at: u64, per_mille: u32, both_ways: bool },
    /// The switch port before the host queues `buffer` bytes, and drops what does not fit.
    Incast { host: usize, at: u64, buffer: u64 },
    /// Frames between the host and those outside its /24 are seen, but not delivered.
    Partitioned { host: usize, at: u64 },
    /// Frames longer than `above` bytes are dropped: all, or those to one host.
    BlackHole { above: usize, place: Place, towards: Option<usize> },
    /// The job ends, and `pause` later runs again from its first step, on the same QP numbers and
    /// first PSNs. What was posted before `at` may complete in the pause. With `mid_message`, each
    /// QP instead goes on until it has sent the first packet of one more message, and stops there.
    Restart { at: u64, pause: u64, mid_message: bool },
}

/// What an operator would call a fault of one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    Dead,
    Stopped,
    Straggler,
    SlowPath,
    Lossy,
    /// One outage or more.
    Flapping,
    Incast,
    Partitioned,
}

impl Fault {
    /// Its kind and when it begins, if it is a fault of one host.
    pub(super) fn onset(self) -> Option<(FaultKind, u64)> {
        Some(match self {
            Self::Dead { at, .. } => (FaultKind::Dead, at),
            Self::Stopped { at, .. } | Self::Paused { at, .. } => (FaultKind::Stopped, at),
            Self::Slow { at, .. } | Self::Straggler { at, .. } => (FaultKind::Straggler, at),
            Self::SlowPath { at, .. } | Self::SlowNic { at, .. } => (FaultKind::SlowPath, at),
            Self::Lossy { at, .. } => (FaultKind::Lossy, at),
            Self::Outage { at, .. } => (FaultKind::Flapping, at),
            Self::Incast { at, .. } => (FaultKind::Incast, at),
            Self::Partitioned { at, .. } => (FaultKind::Partitioned, at),
            Self::BlackHole { .. } | Self::Restart { .. } => return None,
        })
    }

    pub(super) fn culprit(self) -> Option<usize> {
        match self {
            Self::Dead { host, .. }
            | Self::Outage { host, .. }
            | Self::Stopped { host, .. }
            | Self::Paused { host, .. }
            | Self::Straggler { host, .. }
            | Self::SlowPath { host, .. }
            | Self::SlowNic { host, .. }
            | Self::Lossy { host, .. }
            | Self::Incast { host, .. }
            | Self::Partitioned { host, .. }
            | Self::Slow { host, .. } => Some(host),
            Self::BlackHole { place, towards, .. } => towards.filter(|_| place != Place::Capture),
            Self::Restart { .. } => None,
        }
    }

    pub(super) fn kills(self, victim: usize, now: u64) -> bool {
        matches!(self, Self::Dead { host, at } if host == victim && at <= now)
    }

    pub(super) fn disconnects(self, victim: usize, now: u64) -> bool {
        self.kills(victim, now)
            || matches!(self, Self::Outage { host, at, until } if host == victim && (at..until).contains(&now))
    }

    pub(super) fn stops_posting(self, victim: usize, now: u64) -> bool {
        match self {
            Self::Dead { host, at } | Self::Stopped { host, at } => host == victim && at <= now,
            Self::Restart { at, pause, mid_message } => !mid_message && (at..at + pause).contains(&now),
            _ => false,
        }
    }

    pub(super) fn posting_delay(self, victim: usize, now: u64) -> u64 {
        match self {
            Self::Slow { host, at, delay } if host == victim && at <= now => delay,
            _ => 0,
        }
    }

    pub(super) fn compute_time(self, victim: usize, now: u64, usual: u64) -> u64 {
        match self {
            Self::Straggler { host, at, percent } if host == victim && at <= now => usual * percent / 100,
            Self::Paused { host, at, until } if host == victim && at <= now => {
                usual + until.saturating_sub(now)
            }
            _ => usual,
        }
    }

    pub(super) fn sending_time(self, ends: [usize; 2], now: u64, usual: u64) -> u64 {
        match self {
            Self::SlowNic { host, at, percent } if ends.contains(&host) && at <= now => usual * 100 / percent,
            _ => usual,
        }
    }

    pub(super) fn cuts_messages(self, now: u64) -> bool {
        matches!(self, Self::Restart { at, pause, mid_message: true } if (at..at + pause).contains(&now))
    }
}
