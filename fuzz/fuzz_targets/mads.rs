//! Management datagrams: the connection manager and RMPP.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ibwatch::fuzzing::mads(input));
