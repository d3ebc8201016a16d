//! The whole half, at a cluster's size and over a long time.

use super::testing::{Bench, Fate, host, words};
use crate::model::{Limit, finding::Finding, tick::Loss};

#[test]
fn one_crash_among_1024_machines_of_eight_ports_is_one_verdict() {
    let mut bench = Bench::new();
    bench.launch(7, 0..1024, 8);
    bench.pass(8);
    bench.befall(7, 5003, Fate::Signal(11), 100);
    bench.pass(3);
    bench.befall_all(7, Fate::Signal(15));
    bench.pass(4);
    assert_eq!(bench.verdicts(), ["error rank_failed gpu626 rank 5003 job 7"]);
    assert_eq!((bench.diagnosis.machines().len(), bench.diagnosis.hosts().len()), (1024, 8192));
    assert!(bench.limits.overflow(&[]).iter().all(|(_, turned_away)| turned_away == 0));
}

#[test]
fn every_path_among_256_ports_is_followed() {
    let mut bench = Bench::new();
    for _ in 0..2 {
        bench.all_to_all(256, |[_, to], path| {
            path.loss = (to == 200).then_some(Loss { count: 9, ..Loss::default() }.into());
        });
    }
    assert_eq!(bench.verdicts(), [format!("warning link_errors {}", host(200))]);
    assert!(bench.diagnosis.hosts().iter().all(|port| port.peers == 255));
    assert_eq!(bench.limits.overflow(&[])[Limit::FabricPaths], 0);
}

#[test]
fn the_last_of_a_weeks_thousand_jobs_gets_the_verdict_of_the_first_and_leaves_nothing_behind() {
    let (mut bench, mut sizes) = (Bench::new(), Vec::new());
    for job in 0..1000 {
        let first = 4 * (job % 3);
        bench.launch(job, first..first + 4, 2);
        bench.pass(10);
        bench.befall(job, 5, Fate::Exit(1), 100);
        bench.pass(3);
        bench.befall_all(job, Fate::Signal(15));
        bench.pass(2);
        (0..10).for_each(|_| bench.judge_after(59));
        let mut raised: Vec<_> =
            bench.changes.drain(..).filter(Finding::is_verdict).map(|finding| words(&finding)).collect();
        raised.dedup();
        assert_eq!(raised, [format!("error rank_failed gpu{:02} rank 5 job {job}", first + 3)]);
        assert_eq!(
            (bench.verdicts().len(), bench.diagnosis.inventory.jobs.size()),
            (0, 0),
            "after job {job}"
        );
        sizes.push((
            bench.diagnosis.hosts().len(),
            bench.diagnosis.jobs().len(),
            bench.diagnosis.store.size(),
        ));
    }
    assert_eq!(sizes[500], sizes[999]);
}
