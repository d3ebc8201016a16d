//! Storage commands: in captures of the kernel's own clients and servers, and in built traffic.

mod built;
mod outputs;
mod recorded;
