//! The charts, as SVG. Their colours come from the style sheet, and none alone carries a meaning.

mod axes;
mod labels;
pub mod latency;
pub mod matrix;
pub mod storage;
pub mod timeline;
pub mod waits;
