//! The table of hosts: the blamed ones, and then the troubled and the busiest.

use super::{Detail, tables};
use crate::{
    model::{fabric::HostFigures, finding::Finding},
    units::count,
    view::wording::{self, hosts},
};

const ROW_LIMIT: usize = 8;

pub fn table(all: &[HostFigures], findings: &[Finding], detail: Detail) -> String {
    let mut rows = hosts::blamed(all, findings);
    let has_verdicts = rows.first().is_some_and(|(_, verdict)| verdict.is_some());
    let more = rows.split_off(rows.len().min(detail.limit(ROW_LIMIT))).len();
    let names = if has_verdicts { &["HOST", "VERDICT"][..] } else { &["HOST"] };
    let rows = rows.into_iter().map(|(host, verdict)| {
        let verdict =
            has_verdicts.then(|| verdict.map_or(String::new(), |verdict| verdict.kind().to_string()));
        let first = std::iter::once(wording::host(host.address)).chain(verdict);
        first.chain([host.peers.to_string()]).chain(hosts::cells(host)).collect()
    });
    let table = tables::table(&[names, &["PEERS"], &hosts::TITLES].concat(), names.len(), rows);
    if more == 0 {
        table
    } else {
        format!("{table}\n  and {}; --all lists them", count(more as u64, "other host"))
    }
}
