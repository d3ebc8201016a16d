//! A capture file, through its container, the parser, the analysis and the views.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ibwatch::fuzzing::capture(input));
