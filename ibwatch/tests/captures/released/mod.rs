//! Today's binary against what the released one printed, which is in `tests/released`.

mod corrections;
mod help;
mod metrics;
mod pinned;
mod reports;
