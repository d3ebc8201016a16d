//! What a port's state and counters say of its link.

use super::*;
use crate::model::host::{Capability, PcieLink};

/// A port that sends a million packets a second, while `counter` rises by each of `rises` in turn.
fn rising(counter: C, rises: impl IntoIterator<Item = u64>) -> Bench {
    let (mut bench, mut value) = (Bench::new(&[(C::SentPackets, 0), (counter, 7)]), 7);
    for (second, rise) in (1..).zip(rises) {
        value += rise;
        bench.read(&[(C::SentPackets, second * 1_000_000), (counter, value)]);
    }
    bench
}

#[test]
fn each_trouble_is_a_verdict_and_its_everyday_level_is_none() {
    for (counter, everyday, troubled, kind) in [
        (C::CrcErrors, 0, 1, Kind::LinkErrors),
        (C::SymbolErrors, 0, 1, Kind::LinkErrors),
        (C::AckTimeouts, 0, 1, Kind::AckTimeouts),
        (C::AdaptiveRetransmissions, 50, 5000, Kind::AckTimeouts),
        (C::Discards, 50, 5000, Kind::PortDiscards),
        (C::PausedMicroseconds, 50_000, 900_000, Kind::PauseStorm),
        (C::PausingMicroseconds, 50_000, 900_000, Kind::PauseStorm),
    ] {
        // With one more every minute.
        let calm = (0..300).map(|second| everyday + u64::from(second % 60 == 0));
        assert_eq!(rising(counter, calm).verdicts(), [], "{counter:?}");
        assert_eq!(rising(counter, [troubled; 15]).verdicts(), [(kind, Severity::Warning)], "{counter:?}");
    }
}

#[test]
fn only_the_port_that_sends_the_pauses_is_blamed() {
    let culprits = |counter| rising(counter, [900_000; 5]).findings(Kind::PauseStorm).remove(0).culprits;
    assert_eq!([C::PausingMicroseconds, C::PausedMicroseconds].map(culprits), [vec![HERE], vec![]]);
}

#[test]
fn a_link_flaps_from_its_second_drop_in_ten_minutes() {
    let every = |period, seconds| {
        rising(C::LinkFlaps, (0..seconds).map(move |second| u64::from(second % period == 0))).verdicts()
    };
    assert_eq!(every(700, 1500), []);
    assert_eq!(every(200, 300), [(Kind::LinkFlapping, Severity::Warning)]);
    assert_eq!(every(200, 500), [(Kind::LinkFlapping, Severity::Error)]);
}

#[test]
fn a_link_that_is_down_is_an_error_only_if_it_was_in_use_and_until_it_is_back() {
    let mut bench = Bench::new(&[]);
    bench.info.state = "down".into();
    assert_eq!(bench.wait(1).verdicts(), []);
    assert_eq!(bench.wait(100).verdicts(), [(Kind::LinkDown, Severity::Error)]);
    bench.info.state = "active".into();
    assert!(!bench.wait(70).findings(Kind::LinkDown)[0].active);

    bench.info = PortInfo { port: 2, state: "down".into(), ..bench.info };
    let unused = bench.wait(100).findings(Kind::LinkDown).into_iter().filter(|finding| finding.active);
    assert_eq!(unused.map(|finding| finding.severity).collect::<Vec<_>>(), [Severity::Note]);
}

#[test]
fn a_slow_slot_is_a_warning_only_if_it_holds_the_port_back() {
    let link = |gigatransfers_per_second, lanes| PcieLink { gigatransfers_per_second, lanes };
    for (now, possible, expected) in [
        (link(32.0, 16), 200, None),
        (link(32.0, 16), 400, Some(Severity::Note)),
        (link(16.0, 16), 200, Some(Severity::Note)),
        (link(16.0, 8), 200, Some(Severity::Warning)),
    ] {
        let mut bench = Bench::new(&[]);
        bench.info.link_bits_per_second = Some(200_000_000_000);
        bench.info.capability = Capability {
            model: None,
            bits_per_second: Some(possible * 1_000_000_000),
            pcie: Some([now, link(32.0, 16)]),
        };
        assert_eq!(
            bench.wait(1).findings(Kind::SlowLink).first().map(|finding| finding.severity),
            expected,
            "{now:?}"
        );
    }
}

/// A port that has been down from the start.
fn uncabled(queue_pairs: &[QueuePair]) -> Vec<(Kind, Severity)> {
    let mut bench = Bench::new(&[]);
    bench.info = PortInfo { port: 2, state: "down".into(), ..bench.info };
    let on_it: Vec<_> = queue_pairs.iter().map(|qp| QueuePair { port: Some(2), ..qp.clone() }).collect();
    bench.wait(1).list(&on_it).wait(10).verdicts()
}

#[test]
fn only_qps_that_need_the_link_make_an_error_of_an_uncabled_port() {
    let of_module = |name: &str, kind| QueuePair {
        owner: Some(Owner::new(name.into(), None)),
        kind,
        ..qp(5, 9, QpState::Rts)
    };
    assert_eq!(uncabled(&[of_module("ib_ipoib", QpType::Ud), qp(6, 0, QpState::Init)]), []);
    for in_use in [of_module("nvme_rdma", QpType::Rc), connected(5, 70)] {
        assert_eq!(uncabled(&[in_use]), [(Kind::LinkDown, Severity::Error)]);
    }
}

#[test]
fn a_virtual_function_that_is_down_is_an_error_only_while_qps_need_it() {
    let gone_down = || {
        let mut bench = Bench::new(&[]);
        bench.info.is_virtual = true;
        bench.list(&[connected(1, 70)]).wait(1).info.state = "down".into();
        // The next listing is late.
        bench.wait(10);
        bench
    };
    assert!(gone_down().list(&[]).wait(100).summary().findings.is_empty());

    let mut bench = gone_down();
    assert_eq!(bench.list(&[connected(1, 70)]).wait(1).verdicts(), [(Kind::LinkDown, Severity::Error)]);
    assert!(!bench.list(&[]).wait(70).findings(Kind::LinkDown)[0].active);
}

#[test]
fn a_card_that_pods_give_back_is_neither_down_nor_flapping() {
    let mut bench = Bench::new(&[(C::LinkFlaps, 0)]);
    for pods in 1..=3 {
        (bench.info.is_lent, bench.info.state) = (true, "active".into());
        bench.wait(30);
        (bench.info.is_lent, bench.info.state) = (false, "down".into());
        bench.read(&[(C::LinkFlaps, pods)]).list(&[]).wait(30);
    }
    assert_eq!(bench.verdicts(), []);
    // Its link fails while the pod has it.
    (bench.info.is_lent, bench.info.state) = (true, "active".into());
    bench.wait(1).info.state = "down".into();
    assert_eq!(bench.wait(5).verdicts(), [(Kind::LinkDown, Severity::Error)]);
}

#[test]
fn a_port_that_has_lost_its_link_is_blamed_by_the_lid_that_it_had() {
    let mut bench = Bench::new(&[]);
    bench.info.addresses = vec![Address::from_lid(26)];
    bench.wait(1);
    (bench.info.state, bench.info.addresses) = ("down".into(), Vec::new());
    assert_eq!(bench.wait(5).findings(Kind::LinkDown)[0].culprits, [Address::from_lid(26)]);
}
