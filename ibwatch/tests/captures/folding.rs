//! Text leads with the verdict, and stays short however many hosts suffer.

use ibwatch_common::sim::{Fault, MILLISECOND, SECOND, Scenario, Workload};

use crate::support::{fabric::capture, run};

#[test]
fn one_dead_host_among_300_fits_in_120_lines() {
    let (file, _) = capture(&Scenario {
        handshakes: true,
        qps_per_link: 2,
        faults: vec![Fault::Dead { host: 0, at: SECOND }],
        workload: Workload { steps: 8, period: 200 * MILLISECOND, size: 64, ..Workload::default() },
        ..Scenario::incast(300)
    });
    let text = |args: &[&str]| run(&[&["--read", file.path().to_str().unwrap()], args].concat()).1.stdout;
    let lines = text(&[]);
    let whole = lines.join("\n");
    assert!(lines.len() <= 120, "{} lines:\n{whole}", lines.len());
    let (events, summary) = whole.split_once("\nSummary of ").unwrap();
    assert_eq!([events, summary].map(|part| part.matches("ERROR").count()), [1, 1], "{whole}");
    assert!(
        events.contains("host_down explains 299 findings") && events.contains("582 more connection events"),
        "{events}"
    );
    assert_eq!(summary.lines().nth(2), Some("ERROR host_down"), "{summary}");
    assert!(summary.contains("and 292 more;") && summary.contains("and 283 more;"), "{summary}");

    let muted = text(&["--mute", "host_down"]).join("\n");
    assert_eq!(muted.matches("explains 299 findings").count(), 2, "{muted}");
    assert!(!muted.contains("ERROR") && !muted.contains("No findings"), "{muted}");

    let whole = text(&["--all"]).join("\n");
    let summary = whole.split_once("\nSummary of ").unwrap().1;
    assert_eq!(summary.matches("ERROR went_silent").count(), 299);
    assert!(!summary.contains(" more;") && !whole.contains("folded"));
}
