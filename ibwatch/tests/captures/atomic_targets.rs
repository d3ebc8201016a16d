//! An atomic target is an address in one region.

use serde_json::json;

use crate::support::{
    answers::assert_has,
    run,
    tape::{Tape, connection},
};

#[test]
fn regions_at_one_address_are_told_apart_by_their_keys() {
    let (mut tape, mut lockers) = (Tape::new(), [connection(17, 18), connection(19, 20)]);
    (lockers[0].rkey, lockers[1].rkey) = (0x100, 0x200);
    for round in 0..100 {
        tape.exchange(lockers[0].cmp_swap(0x1000, round, round + 1, round));
        if round < 40 {
            tape.exchange(lockers[1].cmp_swap(0x1000, 0, 1, 7));
        }
    }
    let summary = tape.summary();
    assert_has(&summary["hot_addresses"][0], &json!({ "rkey": 0x100, "count": 100, "failed": 0 }), "");
    assert_has(&summary["hot_addresses"][1], &json!({ "rkey": 0x200, "count": 40, "failed": 40 }), "");
    let evidence = json!({ "rkey": 0x200, "cmp_swaps": 40, "requesters": 1 });
    assert_has(&summary["findings"][0], &json!({ "kind": "atomic_contention", "evidence": evidence }), "");

    let text = run(&["--read", tape.file().path().to_str().unwrap()]).1.stdout.concat();
    assert!(text.contains("  0x1000 key 0x100 ") && text.contains("at 0x1000 key 0x200 on"), "{text}");
}
