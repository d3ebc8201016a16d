//! The names, types and labels of the metrics.

use std::collections::BTreeSet;

use ibwatch_common::{
    build::Datagram,
    wire::{
        Psn,
        mad::{Mad, class},
    },
};

use super::{LATEST, text};
use crate::support::{
    fault,
    instance::Instance,
    lab,
    tape::{SECOND, Tape, connection, path},
};

/// `NAME TYPE LABEL...` for each series, with its labels sorted.
fn families(scrape: &str) -> BTreeSet<String> {
    let (mut families, mut family) = (BTreeSet::new(), "");
    for line in scrape.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            family = declared;
        } else if !line.starts_with('#') {
            let before_values = line.split('"').filter_map(|part| part.strip_suffix('='));
            let labels = before_values.filter_map(|part| part.rsplit(['{', ',']).next());
            let labels: BTreeSet<_> = labels.filter(|&label| label != "le").collect();
            families.insert([family].into_iter().chain(labels).collect::<Vec<_>>().join(" "));
        }
    }
    families
}

/// Many families appear only once they have something to count.
fn something_of_everything(tape: &mut Tape) {
    let faults = ["sflow-ovs", "nvme-link-down", "nvme-error-status"].map(fault);
    let labs = ["rping", "cas-lock-lossy", "ecn-marked", "rmpp", "rnr-stall", "reject-nvme"].map(lab);
    for file in faults.iter().chain(&labs) {
        let frames = Tape::load(file).frames;
        let (first, start) = (frames[0].time, tape.wait(SECOND).now);
        for frame in frames {
            tape.now = start + frame.time.saturating_sub(first);
            tape.add(frame.bytes);
        }
    }
    let get = Mad { base_version: 1, class: class::PERFORMANCE, method: Mad::METHOD_GET, ..Mad::default() };
    let refusal = Mad { response: true, status: 0x0c, ..get };
    let packet = |mad| Datagram { mad, body: Vec::new() }.packet(Psn::new(100));
    tape.send([path().roce(&packet(get)), path().reversed().roce(&packet(refusal))]);
    tape.send([connection(17, 18).cnp()]).idle(2 * SECOND);
}

#[test]
fn every_released_family_keeps_its_type_and_labels() {
    let mut instance = Instance::start();
    something_of_everything(&mut instance.tape);
    let today = families(&instance.feed().text);
    for family in text(&super::path(&format!("{LATEST}/metrics.txt"))).lines() {
        let name = family.split(' ').next();
        let mut forms = today.iter().filter(|form| form.split(' ').next() == name).peekable();
        assert!(forms.peek().is_some(), "{family} is gone");
        for form in forms {
            assert!(
                family.split(' ').all(|word| form.split(' ').any(|kept| kept == word)),
                "{family} is now {form}"
            );
        }
    }
}
