//! The tables of a report.

use maud::{Markup, html};

use super::Page;
use crate::{
    units::count,
    view::{
        Detail, text,
        wording::{self, hosts},
    },
};

const HOST_ROWS: usize = 16;

/// The first `names` columns are text, and the others figures.
pub fn table(titles: &[&str], names: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for (column, title) in titles.iter().enumerate() { th.figure[column >= names] { (title) } } } }
            tbody {
                @for row in rows { tr { @for (column, cell) in row.iter().enumerate() { td.figure[column >= names] { (cell) } } } }
            }
        } }
    }
}

pub fn hosts(page: &Page<'_>) -> Markup {
    let rows = hosts::blamed(page.hosts, page.findings).into_iter().take(HOST_ROWS).map(|(host, verdict)| {
        let verdict = verdict.map_or(String::new(), |verdict| verdict.kind().to_string());
        [wording::host(host.address), verdict, host.peers.to_string()]
            .into_iter()
            .chain(hosts::cells(host))
            .collect()
    });
    html! {
        @if !page.hosts.is_empty() {
            section #hosts {
                h2 { "Hosts" }
                p.muted {
                    "Round trips (RTT) and losses are those of the host's own requests (out), and of the requests made of it (in)."
                    @if page.hosts.len() > HOST_ROWS {
                        " These are the blamed, the troubled and the busiest of " (count(page.hosts.len() as u64, "host")) "."
                    }
                }
                (table(&[&["HOST", "VERDICT", "PEERS"][..], &hosts::TITLES].concat(), 2, rows))
            }
        }
    }
}

pub fn switches(page: &Page<'_>) -> Markup {
    let mut lines = Vec::new();
    let _ = page.summary.map(|summary| text::switches::summary(&mut lines, summary, Detail::Brief));
    html! {
        @if !lines.is_empty() {
            section #switches { h2 { "Paths and switch ports" } pre.scroll { (String::from_utf8_lossy(&lines).trim_matches('\n')) } }
        }
    }
}

/// What the kernel has told, as the text has it.
pub fn own_host(page: &Page<'_>) -> Markup {
    let mut lines = Vec::new();
    let _ = page.summary.map(|summary| text::host::summary(&mut lines, summary, Detail::Brief));
    html! {
        @if !lines.is_empty() {
            section #own-host { h2 { "Ports and QPs of this host" } pre.scroll { (String::from_utf8_lossy(&lines).trim_matches('\n')) } }
        }
    }
}
