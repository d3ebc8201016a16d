//! Draws every page on every size of screen. What they show is tested in tmux, by `tests/tools`.

use std::{net::Ipv6Addr, sync::Arc};

use ibwatch_common::{
    layout::{Counter, Counters, FlowKey, Protocol},
    wire::{Address, Operation},
};
use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};

use super::{feed::Feed, panels, state::State};
use crate::model::{
    Clock, End, Input, Scope, Snapshot, Span, Timestamp, Vantage, VantageKind,
    finding::{Evidence, Finding, Severity},
    host::{Count, Listing, Observation, Owner, PortCounter, PortInfo, PortReading, QpReading, QueuePair},
    inventory::{Job, JobState, Machine},
    names::Names,
    time::SECOND,
};
use crate::{
    measure::{InputState, Options},
    session::Engine,
};

/// Peers with long addresses. The higher a peer's number, the more it sends.
fn feed(peers: u16) -> Feed {
    observed(peers, Vec::new())
}

/// They all send to a QP of this host, whose port has counted 25 MB in a second.
fn with_host(peers: u16) -> Feed {
    let info = PortInfo {
        device: "mlx5_0".to_owned(),
        port: 1,
        state: "active".to_owned(),
        addresses: vec![host(0xffff)],
        ..PortInfo::default()
    };
    let reading = |value| {
        let counts = vec![Count {
            counter: PortCounter::SentBytes,
            origin: "port_xmit_data".to_owned(),
            value,
            is_saturated: false,
        }];
        Observation::Port(PortReading { info: info.clone(), counts })
    };
    let owner = Some(Owner::new("python3".to_owned(), Some(172)));
    let queue_pairs =
        vec![QueuePair { device: info.device.clone(), qp: 0xff_ffff, owner, ..QueuePair::default() }];
    let listing = Observation::Listing(Listing {
        device: info.device.clone(),
        queue_pairs: queue_pairs
            .into_iter()
            .map(|facts| QpReading { facts, ..QpReading::default() })
            .collect(),
        ..Listing::default()
    });
    observed(peers, vec![(0, reading(0)), (SECOND, reading(25_000_000)), (SECOND, listing)])
}

fn host(number: u16) -> Address {
    std::net::IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0x1111, 0x2222, 0x3333, 0x4444, 0x5555, number))
        .into()
}

fn observed(peers: u16, observations: Vec<(u64, Observation)>) -> Feed {
    let (mut engine, now) = (Engine::new(Names::default(), Options::default()), Clock::default().at(SECOND));
    for (time, observation) in observations {
        engine.measure.take(Input::Host(Box::new(observation), Clock::default().at(time)));
    }
    for peer in 1..=peers {
        let key = FlowKey {
            source: host(peer),
            destination: host(0xffff),
            id: 0xff_ffff,
            protocol: Protocol::RoceV2 as u32,
        };
        let mut counters = Counters::default();
        (counters[Counter::PACKETS], counters[Counter::BYTES]) = (1, 125_000 * u64::from(peer));
        engine.measure.take(Input::Counts(&key, &counters.into(), Span::at(now), None));
    }
    engine.tick(now, InputState::Flowing);
    let mut feed = Feed::new(&[Vantage::new(VantageKind::Mirror, "eth1".to_owned())], &Arc::default());
    feed.add_interval(&engine.close_interval(Scope::Present, now, SECOND));
    feed
}

fn screen(feed: &Feed, state: &mut State, (width, height): (u16, u16)) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let frame = terminal.draw(|frame| panels::draw(frame, feed, state)).unwrap();
    frame.buffer.content.iter().map(ratatui::buffer::Cell::symbol).collect()
}

fn selected(feed: &Feed, state: &mut State) -> String {
    let screen = screen(feed, state, (80, 24));
    screen.split_once('›').unwrap().1.split_whitespace().take(4).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_page_survives_any_size_and_names_the_vantage_point() {
    let mut ended = feed(3);
    ended.has_ended = true;
    for feed in [feed(0), feed(30), ended, with_host(0), with_host(3)] {
        let mut state = State::default();
        for key in "1G2G3G4G5G6G7G8G9G0G?".chars() {
            state.press(KeyCode::Char(key).into());
            for size in
                [0, 1, 3, 12, 41].into_iter().flat_map(|width| [0, 1, 4, 5, 9].map(|height| (width, height)))
            {
                screen(&feed, &mut state, size);
            }
            let screen = screen(&feed, &mut state, (80, 24));
            assert!(
                screen.contains("mirror eth1") && screen.contains("not sampled, nothing lost"),
                "{screen}"
            );
        }
    }
}

#[test]
fn sampling_and_loss_are_shown() {
    let mut feed = feed(1);
    let source = &mut Arc::make_mut(feed.snapshot.as_mut().unwrap()).source;
    (source.sampling, source.totals.lost, source.totals.malformed) = (true, [3, 4], 5);
    assert!(screen(&feed, &mut State::default(), (80, 24)).contains("SAMPLING, 7 LOST, 5 not analysed"));
}

#[test]
fn long_addresses_keep_their_ends_and_the_selection_keeps_its_row() {
    let mut state = State::default();
    assert_eq!(selected(&feed(5), &mut state), "…22:3333:4444:5555:5 …3333:4444:5555:ffff 5.00 Mb/s");
    assert!(selected(&feed(6), &mut state).ends_with("6.00 Mb/s"), "until it is moved, it stays at the top");
    state.press(KeyCode::Down.into());
    assert!(selected(&feed(6), &mut state).ends_with("5.00 Mb/s"));
    assert!(selected(&feed(90), &mut state).ends_with("5.00 Mb/s"));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let (mut feed, mut state) = (feed(1), State::default());
    feed.add_notice("before\x1b]0;title\x07\u{9b}2J\rafter".to_owned());
    state.press(KeyCode::Char('5').into());
    let screen = screen(&feed, &mut state, (80, 24));
    assert!(screen.contains("before") && !screen.contains(char::is_control), "{screen:?}");
}

#[test]
fn the_log_forgets_the_oldest_and_says_so() {
    let (mut feed, mut state) = (feed(1), State::default());
    (0..1007).for_each(|number| feed.add_notice(format!("notice {number}")));
    state.press(KeyCode::Char('5').into());
    state.press(KeyCode::End.into());
    let screen = screen(&feed, &mut state, (80, 24));
    assert!(
        screen.contains("without the oldest 7")
            && screen.contains("notice 7 ")
            && !screen.contains("notice 6 ")
    );
}

#[test]
fn a_connection_names_its_owner() {
    let mut state = State::default();
    state.press(KeyCode::Char('2').into());
    assert!(screen(&with_host(1), &mut state, (80, 24)).contains("owned by python3[172]"));
}

#[test]
fn without_frames_the_ports_and_their_qps_are_shown() {
    let (feed, mut state) = (with_host(0), State::default());
    let overview = screen(&feed, &mut state, (80, 24));
    assert!(
        overview.contains("peak 200 Mb/s") && overview.contains("mlx5_0/1  active   200 Mb/s"),
        "{overview}"
    );
    state.press(KeyCode::Char('6').into());
    assert!(selected(&feed, &mut state).starts_with("mlx5_0 16777215 python3[172]"));
}

#[test]
fn a_resolved_finding_is_told_apart_from_an_active_one() {
    let (mut engine, at) =
        (Engine::new(Names::default(), Options::default()), |second| Clock::default().at(second * SECOND));
    let pages = |engine: &mut Engine, peer, seconds: std::ops::Range<u64>| {
        let key =
            FlowKey { source: host(peer), destination: host(9), id: 17, protocol: Protocol::RoceV2 as u32 };
        let mut counters = Counters::default();
        (counters[Counter::PACKETS], counters[Counter::CNPS]) = (200, 200);
        engine.measure.take(Input::Counts(&key, &counters.into(), Span::at(at(seconds.start)), None));
        for second in seconds.clone() {
            engine.tick(at(second), InputState::Flowing);
        }
        let mut feed = Feed::new(&[], &Arc::default());
        feed.add_interval(&engine.close_interval(Scope::Present, at(seconds.end), SECOND));
        ['1', '2', '3'].map(|page| {
            let mut state = State::default();
            state.press(KeyCode::Char(page).into());
            screen(&feed, &mut state, (160, 40))
        })
    };
    let [overview, connections, findings] = pages(&mut engine, 1, 1..300);
    assert!(
        overview.contains("None now") && overview.contains("resolved 00:00:01 congestion: "),
        "{overview}"
    );
    assert!(connections.contains("None is in use now"), "{connections}");
    assert!(findings.contains("resolved") && findings.contains("congestion"), "{findings}");

    let [overview, _, findings] = pages(&mut engine, 2, 300..301);
    assert!(overview.contains("WARNING") && !overview.contains("resolved"), "{overview}");
    assert!(findings.split_once("WARNING").unwrap().1.contains("resolved"), "{findings}");
}

fn page(feed: &Feed, keys: &str) -> String {
    let mut state = State::default();
    keys.chars().for_each(|key| _ = state.press(KeyCode::Char(key).into()));
    screen(feed, &mut state, (80, 24)).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn latency_and_owner_stay_at_80_columns_beside_long_addresses() {
    let mut feed = with_host(1);
    let row = &mut Arc::make_mut(feed.snapshot.as_mut().unwrap()).unpaired[0];
    row.directions[0].latency_mut(Operation::Write).record(100_000);
    let connections = page(&feed, "2");
    assert!(
        connections.contains("OWNER SENT P99 ") && connections.contains("3[172] 1.00 Mb/s 100 µs"),
        "{connections}"
    );
}

#[test]
fn a_stopped_connection_comes_before_idle_datagrams() {
    let mut feed = feed(2);
    let snapshot = Arc::make_mut(feed.snapshot.as_mut().unwrap());
    snapshot.unpaired.iter_mut().for_each(|row| row.directions = Default::default());
    // It has the higher address, and has carried less.
    let mut stopped = snapshot.unpaired.pop().unwrap();
    stopped.ends[0] = End::qp(host(7), 17);
    snapshot.connections.push(stopped);
    let mut state = State::default();
    state.press(KeyCode::Char('2').into());
    assert!(selected(&feed, &mut state).contains("5555:7 17 "));
}

#[test]
fn a_verdict_folds_what_it_explains_and_outlasts_it() {
    let finding = |id: u64, evidence| Finding {
        example: None,
        id,
        active: true,
        evidence,
        severity: Severity::Error,
        ends: Vec::new(),
        count: 1,
        first_seen: Some(Timestamp(SECOND)),
        last_seen: Some(Timestamp(2 * SECOND)),
        culprits: Vec::new(),
        attribution: crate::model::inventory::Attribution::default(),
        is_network: None,
        raised: Timestamp(SECOND),
        explained_by: (id != 0).then_some(0),
    };
    let mut feed = feed(1);
    let quiet = Snapshot::clone(feed.snapshot.as_ref().unwrap());
    let explained = (1..=63).map(|id| finding(id, Evidence::DeepReordering { frames: id }));
    let findings =
        explained.clone().chain([finding(0, Evidence::SlowDisconnect { waited_ns: 2 * SECOND })]).collect();
    feed.add_interval(&Snapshot { findings, ..quiet.clone() });
    assert_eq!(page(&feed, "1").matches("ERROR").count(), 1);
    let folded = page(&feed, "3");
    for text in ["1 of 1,", "slow_disconnect +63", "63 findings: 63 deep_reordering", "waited 2.00 s"] {
        assert!(folded.contains(text), "no {text} in {folded}");
    }
    assert!(page(&feed, "3a").contains("1 of 64,"));

    let mut muted = Feed::default();
    muted.add_interval(&Snapshot { findings: explained.collect(), ..quiet.clone() });
    let overview = page(&muted, "1");
    assert!(
        overview.contains("explains 63 findings")
            && !overview.contains("ERROR")
            && !overview.contains("None"),
        "{overview}"
    );

    (0..600).for_each(|_| feed.add_interval(&quiet));
    let overview = page(&feed, "1");
    assert!(
        overview.contains("resolved 00:00:02 slow_disconnect") && overview.contains("in 602 s"),
        "{overview}"
    );
}

#[test]
fn only_pages_with_something_to_show_have_tabs() {
    let (mut feed, mut state) = (feed(1), State::default());
    let tabs =
        |feed: &Feed| page(feed, "1").split_once("lost ").unwrap().1.split_once(" 00:").unwrap().0.to_owned();
    assert_eq!(tabs(&with_host(0)), "1 Overview 6 Host");

    let mut snapshot = Snapshot::clone(feed.snapshot.as_ref().unwrap());
    snapshot.hosts.clear();
    snapshot.machines = vec![Machine { name: "gpu01".to_owned(), addresses: vec![host(1)] }];
    snapshot.jobs = vec![Job {
        job: Some("100".to_owned()),
        machines: vec!["gpu01".to_owned()],
        ranks: vec![0, 1],
        state: JobState::Running,
        step_ns: None,
        first_seen: Timestamp(0),
        last_seen: Timestamp(SECOND),
    }];
    feed.add_interval(&snapshot);
    assert_eq!(tabs(&feed), "1 Overview 2 Connections 0 Jobs 0 Machines");
    assert!(page(&feed, "1").contains("› gpu01 "));
    for (key, expected) in [
        (KeyCode::Tab, "─ Connections"),
        (KeyCode::Tab, "100  running"),
        (KeyCode::Char('0'), "─ Machines"),
        (KeyCode::Char('0'), "─ Jobs"),
    ] {
        screen(&feed, &mut state, (80, 24));
        state.press(key.into());
        let screen = screen(&feed, &mut state, (80, 24));
        assert!(screen.contains(expected), "{screen}");
    }
}
