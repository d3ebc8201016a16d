//! Storage commands: in captures of the kernel's own clients and servers, and in built traffic.

mod built;
mod gaps;
mod outputs;
mod recorded;
mod scattered;
mod statuses;
