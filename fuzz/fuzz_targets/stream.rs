//! TCP segments of an iWARP connection, in any order.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ibwatch::fuzzing::stream(input));
