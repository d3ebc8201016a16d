//! Replies as the kernel's `nldev.c` makes them, with the numbers of `rdma_netlink.h` written out.

use super::{dump::encode, *};

type Entry = Vec<u8>;

fn numbers(attributes: &[(u16, u32)]) -> Entry {
    attributes.iter().flat_map(|&(kind, value)| encode(kind, &value.to_ne_bytes())).collect()
}

/// In RTS, with a send PSN. Netlink has one byte for the type.
fn qp(number: u32, kind: u32, owner: Entry) -> Entry {
    [numbers(&[(3, 1), (21, number), (24, 500)]), owner, encode(26, &[kind as u8]), encode(27, &[3])].concat()
}

fn module(name: &str) -> Entry {
    encode(29, format!("{name}\0").as_bytes())
}

/// The thread that runs the test, which need not be its process's first.
fn this_thread() -> (u16, u32) {
    (28, rustix::thread::gettid().as_raw_pid() as u32)
}

#[derive(Default)]
struct Kernel {
    queue_pairs: Vec<Entry>,
    /// Those of a driver's own type, which are listed only on request.
    details: Vec<Entry>,
    domains: Vec<Entry>,
    contexts: Vec<Entry>,
    cqs: Vec<Entry>,
}

impl Kernel {
    fn answer(&self, request: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let has_details = attribute(&request[16..], 97).is_some_and(|value| value == [1]);
        let details = if has_details { &self.details[..] } else { &[] };
        let (nest, entries) = match u16::from_ne_bytes([request[4], request[5]]) - (5 << 10) {
            1 => return Ok(vec![[numbers(&[(1, 7)]), encode(2, b"card0\0")].concat()]),
            _ if number(&request[16..], 1) != Some(7) => return Err(io::ErrorKind::InvalidInput.into()),
            10 => (19, [&self.queue_pairs, details].concat()),
            12 => (35, self.cqs.clone()),
            14 => (46, self.domains.clone()),
            22 => (86, self.contexts.clone()),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        };
        Ok(entries.iter().map(|entry| encode(nest, &encode(nest + 1, entry))).collect())
    }

    fn list(&self) -> Vec<QpReading> {
        list(&|request| self.answer(request), "card0", true).unwrap()
    }

    fn pids(&self) -> Vec<Option<u32>> {
        self.list().into_iter().map(|listed| listed.facts.owner?.pid).collect()
    }
}

#[test]
fn an_idle_mlx5_port_has_no_qps() {
    let management = [qp(0, 0, module("ib_core")), qp(1, 1, module("ib_core")), qp(71, 4, module("mlx5_ib"))];
    // The driver adds a second type to that of its UMR QP.
    let umr = [qp(70, 0x1000, module("mlx5_ib")), encode(98, b"REG_UMR\0"), encode(26, &[0xff])].concat();
    assert!(
        Kernel { queue_pairs: management.into(), details: vec![umr], ..Kernel::default() }.list().is_empty()
    );
}

#[test]
fn srd_and_dc_are_listed_with_their_owners_and_without_packets() {
    let kernel = Kernel { details: vec![qp(5, 0xff, numbers(&[this_thread()]))], ..Kernel::default() };
    let [listed] = &kernel.list()[..] else { panic!("not one QP") };
    assert_eq!((listed.facts.qp, listed.facts.kind, listed.psns), (5, QpType::Other, [None; 2]));
    assert_eq!(kernel.pids(), [Some(std::process::id())]);
}

#[test]
fn a_qp_whose_thread_has_ended_belongs_to_the_process_that_has_its_context() {
    let own = Some(std::process::id());
    // Domains 3 and 4 are of context 8. Domain 5 is of another, of which no thread is left.
    let orphans = || Kernel {
        queue_pairs: vec![qp(20, 2, numbers(&[(60, 3)])), qp(21, 2, numbers(&[(60, 5)]))],
        domains: [(3, 8), (4, 8), (5, 9)].map(|(pd, context)| numbers(&[(60, pd), (64, context)])).into(),
        ..Kernel::default()
    };
    let of_context = || vec![numbers(&[(64, 8), this_thread()])];
    assert_eq!(orphans().pids(), [None; 2]);
    assert_eq!(Kernel { contexts: of_context(), ..orphans() }.pids(), [own, None]);
    assert_eq!(Kernel { cqs: of_context(), ..orphans() }.pids(), [own, None]);

    let mut kernel = orphans();
    kernel.domains[0].extend(numbers(&[this_thread()]));
    assert_eq!(kernel.pids(), [own, None]);

    let mut kernel = orphans();
    kernel.queue_pairs.push(qp(22, 2, numbers(&[(60, 4), this_thread()])));
    assert_eq!(kernel.pids(), [own, None, own]);
    // Two processes share the context.
    kernel.contexts.push(numbers(&[(64, 8), (28, std::os::unix::process::parent_id())]));
    assert_eq!(kernel.pids(), [None, None, own]);
}
