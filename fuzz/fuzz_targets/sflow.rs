//! Datagrams that may be sFlow.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ibwatch::fuzzing::sflow(input));
