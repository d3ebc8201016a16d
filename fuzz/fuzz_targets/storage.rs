//! Sends and RDMA writes that may be NVMe-oF, NFS or iSER.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ibwatch::fuzzing::storage(input));
