use ibwatch_common::wire::Address;
use serde_json::{Value, json};

use crate::{
    diagnose::testing::{Bench, port},
    model::{
        finding::{Evidence, Finding, Kind, Severity},
        host::{Arp, Dcb, Gid, LinkLayer, PcieHop, PcieLink, PortSettings, PortUse, Subnet},
    },
};

const RAILS: u32 = 8;

fn link(lanes: u8) -> PcieLink {
    PcieLink { gigatransfers_per_second: 32.0, lanes }
}

/// A rail of a well-configured machine, in a subnet of its own, whose QPs send in the class with PFC.
fn sound(machine: u32, rail: u32) -> PortSettings {
    let (address, interface) = (port(machine, rail), format!("eth{rail}"));
    let arp = Arp { answers_for_others: true, ..Arp::default() };
    PortSettings {
        device: format!("mlx5_{rail}"),
        port: 1,
        link_layer: Some(LinkLayer::Roce),
        state: "active".into(),
        link_bits_per_second: Some(400_000_000_000),
        board: Some("MT_0000000838".into()),
        firmware: Some("28.39.1002".into()),
        gids: [(2, true), (3, false)].map(|(index, is_v1)| Gid { index, address, is_v1 }).into(),
        interface: Some(interface.clone()),
        mtu: Some(9000),
        subnets: vec![Subnet { interface, address, prefix_length: 16, vrf: None, arp }],
        dcb: Some(Dcb::with_table(vec![3], &[(26, 3)].into())),
        pcie: Some(PcieHop { device: "0000:03:00.0".into(), link: link(16), possible: link(16) }),
        acs_bridges: Some(Vec::new()),
        iommu: Some("identity".into()),
        gpus: 8,
        has_gpu_direct: Some(true),
        uses: Some(vec![PortUse {
            gid_index: Some(3),
            traffic_class: Some(106),
            routed_peer: None,
            has_received: true,
        }]),
        ..PortSettings::default()
    }
}

fn usage(port: &mut PortSettings) -> &mut PortUse {
    &mut port.uses.as_mut().unwrap()[0]
}

/// Job 100 on all rails of so many machines.
fn cluster(machines: u32, change: impl Fn([u32; 2], &mut PortSettings)) -> Bench {
    let mut bench = Bench::new();
    bench.launch(100, 0..machines, RAILS);
    for (machine, rail) in (0..machines).flat_map(|machine| (0..RAILS).map(move |rail| (machine, rail))) {
        let mut port = sound(machine, rail);
        change([machine, rail], &mut port);
        bench.machine(machine).settings.push(port);
    }
    bench.pass(4);
    bench
}

/// The same where only rail 1 of gpu03 is changed.
fn with_one(change: impl Fn(&mut PortSettings)) -> Bench {
    cluster(4, |place, port| {
        if place == [2, 1] {
            change(port);
        }
    })
}

/// The active ones, such as `note gpu03 acs`.
fn settings(bench: &Bench) -> Vec<String> {
    let words = |finding: &Finding| {
        let keys = serde_json::to_value(finding).unwrap();
        let (setting, property) =
            (keys["evidence"]["setting"].as_str().unwrap(), keys["evidence"]["property"].as_str());
        format!("{} {} {}", finding.severity, keys["machine"].as_str().unwrap(), property.unwrap_or(setting))
    };
    bench
        .findings()
        .iter()
        .filter(|finding| finding.active && finding.kind() == Kind::Misconfigured)
        .map(words)
        .collect()
}

fn report(bench: &mut Bench, machine: u32, ends: &[Address], finding: Value) {
    let report = bench.report(serde_json::from_value::<Evidence>(finding).unwrap(), Severity::Error, ends);
    bench.machine(machine).reports.push(report);
    bench.pass(2);
}

fn local_error(vendor_error: u32) -> Value {
    json!({"kind": "local_error", "evidence": {
        "device": "mlx5_1", "qp": 9, "peer": {}, "status": 4, "status_name": "loc_prot_err", "vendor_error": vendor_error, "receive": false,
    }})
}

fn retry_exceeded(path_mtu: u32) -> Value {
    let qp =
        json!({"device": "mlx5_1", "qp": 9, "type": "rc", "closed": false, "peer": {}, "path_mtu": path_mtu});
    json!({"kind": "retry_exceeded", "evidence": {"source": "host", "device": "mlx5_1", "port": 1, "candidates": [qp], "candidate_count": 1}})
}

fn in_subnet_of_rail_0(port: &mut PortSettings) {
    port.subnets[0].prefix_length = 15;
}

#[test]
fn a_well_configured_cluster_raises_nothing() {
    assert_eq!(cluster(256, |_, _| ()).findings().len(), 0);
}

#[test]
fn what_may_well_be_meant_raises_nothing() {
    let meant: [fn(&mut PortSettings); 5] = [
        |port| {
            (port.dcb, usage(port).traffic_class) =
                (Some(Dcb::with_table(vec![], &[(26, 3)].into())), Some(0));
        },
        |port| (port.gpus, port.iommu) = (0, Some("DMA-FQ".into())),
        |port| usage(port).gid_index = Some(2),
        |port| port.mtu = Some(4200 + port.subnets[0].address.low as u32 % 256),
        |port| {
            in_subnet_of_rail_0(port);
            port.subnets[0].arp = Arp { has_source_rule: true, ..Arp::default() };
        },
    ];
    for (index, change) in meant.into_iter().enumerate() {
        assert_eq!(settings(&cluster(4, |_, port| change(port))), [""; 0], "{index}");
    }
}

#[test]
fn each_wrong_setting_is_one_note_on_its_machine() {
    type Change = fn(&mut PortSettings);
    let wrong: [(&[&str], Change); 10] = [
        (&["acs"], |port| port.acs_bridges = Some(vec!["0000:02:00.0".into()])),
        (&["iommu"], |port| port.iommu = Some("DMA-FQ".into())),
        (&["gpu_direct"], |port| port.has_gpu_direct = Some(false)),
        (&["pcie"], |port| port.pcie.as_mut().unwrap().link = link(8)),
        (&["pfc"], |port| usage(port).traffic_class = Some(0)),
        (&["arp"], in_subnet_of_rail_0),
        (&["mtu"], |port| port.mtu = Some(1500)),
        (&["firmware"], |port| port.firmware = Some("28.43.1014".into())),
        (&["trust"], |port| port.dcb.as_mut().unwrap().dscp_priorities.clear()),
        (&["gid", "gid"], |port| {
            *usage(port) =
                PortUse { gid_index: Some(2), routed_peer: Some(Address::from_ipv4(1)), ..*usage(port) }
        }),
    ];
    for (names, change) in wrong {
        let expected: Vec<_> = names.iter().map(|name| format!("note gpu03 {name}")).collect();
        assert_eq!(settings(&with_one(change)), expected);
    }
}

#[test]
fn ports_share_a_finding_only_where_their_values_are_the_same() {
    let bench = cluster(4, |place, port| match place {
        [2, 0 | 1] => port.mtu = Some(1500),
        [2, 2] => port.mtu = Some(2200),
        [3, 0] => {
            port.pcie = Some(PcieHop { device: "0000:01:00.0".into(), link: link(8), possible: link(8) });
        }
        [3, 1] => port.pcie.as_mut().unwrap().link = link(4),
        _ => {}
    });
    let wrong = |finding: &Finding| match &finding.evidence {
        Evidence::Misconfigured(wrong) => (wrong.ports.join(" "), wrong.setting.is_wrong()),
        other => panic!("{other:?}"),
    };
    let mut found: Vec<_> = bench.findings().iter().map(wrong).collect();
    found.sort();
    let expected = [("mlx5_0/1", false), ("mlx5_0/1 mlx5_1/1", true), ("mlx5_1/1", true), ("mlx5_2/1", true)];
    assert_eq!(found, expected.map(|(ports, is_wrong)| (ports.to_owned(), is_wrong)));
}

#[test]
fn before_a_job_a_machine_is_held_against_those_of_its_kind() {
    let mut bench = Bench::new();
    for (machine, rail) in (0..8).flat_map(|machine| (0..RAILS).map(move |rail| (machine, rail))) {
        let mut port = PortSettings { uses: None, ..sound(machine, rail) };
        match (machine, rail) {
            // The last two are storage servers.
            (1, 7) | (6.., 2..) => continue,
            (6.., _) => (port.gpus, port.mtu) = (0, Some(1500)),
            (2, 3) => port.gids.clear(),
            _ => {}
        }
        let tick = bench.machine(machine);
        tick.instance.get_or_insert_default().host_name = format!("gpu{:02}", machine + 1);
        tick.settings.push(port);
    }
    bench.judge(true);
    assert_eq!(settings(&bench), ["note gpu03 gid_index", "note gpu02 state"]);
}

#[test]
fn ports_are_compared_only_within_a_job() {
    let mut bench = cluster(4, |_, _| ());
    bench.launch(200, 4..6, 1);
    (4..6).for_each(|machine| {
        bench.machine(machine).settings.push(PortSettings { mtu: Some(1500), ..sound(machine, 0) });
    });
    bench.pass(4);
    assert_eq!(settings(&bench), [""; 0]);
}

#[test]
fn a_note_resolves_when_its_setting_is_mended() {
    let mut bench = with_one(|port| port.mtu = Some(1500));
    bench.machine(2).settings.push(sound(2, 1));
    bench.pass(4);
    assert_eq!((settings(&bench).len(), bench.findings().len()), (0, 1));
}

#[test]
fn acs_accounts_only_for_the_vendor_error_that_it_causes() {
    for (vendor_error, verdict) in [(81, "error misconfigured gpu03"), (50, "error local_error gpu03")] {
        let mut bench = with_one(|port| port.acs_bridges = Some(vec!["0000:02:00.0".into()]));
        report(&mut bench, 2, &[port(2, 1), port(3, 1)], local_error(vendor_error));
        assert!(
            matches!(&bench.verdicts()[..], [only] if only.starts_with(verdict)),
            "{:?}",
            bench.verdicts()
        );
        assert_eq!(settings(&bench).len(), 1);
    }
}

#[test]
fn a_narrow_bridge_accounts_for_a_slow_port_only_if_it_cannot_carry_what_others_do() {
    for (usual_gigabits, severity) in [(380_u64, "error"), (100, "note")] {
        let mut bench = with_one(|port| port.pcie.as_mut().unwrap().link = link(4));
        let evidence = json!({"bits_per_second": 30_000_000_000_u64, "usual_bits_per_second": usual_gigabits * 1_000_000_000, "peers": 2});
        report(&mut bench, 2, &[port(2, 1)], json!({"kind": "slow_nic", "evidence": evidence}));
        assert_eq!((settings(&bench), bench.verdicts().len()), (vec![format!("{severity} gpu03 pcie")], 1));
    }
}

#[test]
fn a_class_without_pfc_accounts_for_loss() {
    let mut bench = with_one(|port| usage(port).traffic_class = Some(0));
    let evidence = json!({"losses": 90, "packets": 9000, "loss_rate": 0.01, "retransmitted_frames": 400, "sequence_naks": 90});
    report(&mut bench, 2, &[port(2, 1), port(3, 1)], json!({"kind": "packet_loss", "evidence": evidence}));
    assert_eq!((settings(&bench), bench.verdicts().len()), (vec!["error gpu03 pfc".into()], 1));
}

#[test]
fn arp_accounts_only_for_a_rail_that_nothing_has_ever_reached() {
    for (has_received, severity) in [(false, "error"), (true, "note")] {
        let mut bench = with_one(|port| {
            in_subnet_of_rail_0(port);
            usage(port).has_received = has_received;
        });
        report(&mut bench, 1, &[port(1, 1), port(2, 1)], retry_exceeded(4096));
        assert_eq!((settings(&bench), bench.verdicts().len()), (vec![format!("{severity} gpu03 arp")], 1));
    }
}

#[test]
fn a_smaller_mtu_accounts_only_for_a_qp_that_exceeds_it() {
    for (path_mtu, severity) in [(4096, "error"), (1024, "note")] {
        let mut bench = with_one(|port| port.mtu = Some(1500));
        report(&mut bench, 1, &[port(1, 1), port(2, 1)], retry_exceeded(path_mtu));
        assert_eq!((settings(&bench), bench.verdicts().len()), (vec![format!("{severity} gpu03 mtu")], 1));
    }
}
