//! A real process whose memory holds mlx5's rings, as `mlx5_rings.c` lays them out.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
};

use ibwatch_common::{
    host::{Completion, Queues, Ring, driver},
    wire::Operation,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::source::host::processes::queues::search;

struct Fixture {
    process: Child,
    cases: Vec<Value>,
}

fn compiled() -> TempDir {
    super::compiled(include_str!("mlx5_rings.c"), &[])
}

impl Fixture {
    fn start(folder: &TempDir) -> Self {
        let mut process = Command::new(folder.path().join("fixture"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let cases = lines
            .take_while(|line| !line.is_empty())
            .map(|line| serde_json::from_str(&line).unwrap())
            .collect();
        Self { process, cases }
    }

    fn search(&self, queues: Queues) -> Option<Completion> {
        search(self.process.id(), queues, || None)
    }

    fn finish(mut self) {
        drop(self.process.stdin.take());
        assert!(self.process.wait().unwrap().success());
    }
}

fn queues(case: &Value) -> Queues {
    let number = |key: &str| case[key].as_u64().unwrap();
    let cq = Ring {
        address: number("cq"),
        link: number("doorbell"),
        mask: number("entries") as u32 - 1,
        entry_size: number("entry_size") as u32,
    };
    let send = Ring { address: number("send"), link: 0, mask: number("blocks") as u32 - 1, entry_size: 64 };
    Queues { driver: driver::MLX5, qp: number("qp") as u32, send, completions: [cq; 2], ..Queues::default() }
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn mlx5s_rings_give_the_status_and_the_request_and_a_wrong_layout_nothing() {
    let fixture = Fixture::start(&compiled());
    assert_eq!(fixture.cases.len(), 9);
    for case in &fixture.cases {
        let found = fixture.search(queues(case)).unwrap_or_default();
        let op =
            if found.is_receive == 0 { found.operation().map_or("", Operation::name) } else { "receive" };
        let told =
            json!([found.status, found.vendor_error, op, found.length, found.remote_address, found.rkey]);
        assert_eq!(told, case["truth"], "{}", case["name"]);

        for shift in [1, 4, 8, 16, 32] {
            let mut wrong = queues(case);
            wrong.completions.iter_mut().for_each(|cq| cq.address += shift);
            assert_eq!(fixture.search(wrong), None, "{} by {shift}", case["name"]);
        }
    }
    fixture.finish();
}

#[test]
#[ignore = "needs mlx5dv.h"]
fn a_process_that_exits_execs_unmaps_or_scribbles_in_mid_read_harms_neither_side() {
    let folder = compiled();
    for word in ["exit", "exec", "unmap", "scribble"] {
        let mut fixture = Fixture::start(&folder);
        let queues = queues(&fixture.cases[0]);
        let truth = fixture.search(queues).unwrap();
        writeln!(fixture.process.stdin.as_mut().unwrap(), "{word}").unwrap();
        // Until the change has come. The send queue lies first, so a scribbler's request goes before its completion.
        let found = std::iter::repeat_with(|| fixture.search(queues)).take(200_000);
        let is_over = found.inspect(|found| {
            assert!(found.is_none_or(|found| found.status == truth.status), "{word}: {found:?}");
        });
        assert!({ is_over }.any(|found| found.is_none()), "{word}");
        fixture.finish();
    }
}

#[test]
fn rings_of_any_shape_at_any_address_yield_nothing() {
    for (address, mask, entry_size) in [(u64::MAX - 40, u32::MAX, u32::MAX), (8, 0, 0), (1 << 47, 4095, 1)] {
        let ring = Ring { address, link: address, mask, entry_size };
        let queues =
            Queues { driver: driver::MLX5, qp: 17, send: ring, receive: ring, completions: [ring; 2] };
        assert_eq!(search(std::process::id(), queues, || None), None);
    }
}
