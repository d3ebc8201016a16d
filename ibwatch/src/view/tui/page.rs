//! The pages, and which of them have anything to show.

use super::feed::Feed;
use crate::view::tables::{Figures, OF_SUMMARY};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum Page {
    #[default]
    Overview,
    Connections,
    Findings,
    Atomics,
    Events,
    Host,
    Ports,
    Storage,
    Switches,
    /// By its place in [`OF_SUMMARY`].
    Table(usize),
}

impl Page {
    /// Each keeps its key, whichever others have tabs.
    pub const NUMBERED: [Self; 9] = [
        Self::Overview,
        Self::Connections,
        Self::Findings,
        Self::Atomics,
        Self::Events,
        Self::Host,
        Self::Ports,
        Self::Storage,
        Self::Switches,
    ];

    /// Those that are not blank, and the current one.
    pub fn tabs(self, feed: &Feed, figures: Option<Figures<'_>>) -> Vec<Self> {
        let tables = (0..OF_SUMMARY.len()).filter(|&place| OF_SUMMARY[place].1.is_some()).map(Self::Table);
        let all = Self::NUMBERED.into_iter().chain(tables);
        all.filter(|&page| page == self || !page.is_blank(feed, figures)).collect()
    }

    pub fn label(self) -> &'static str {
        if let Self::Table(place) = self { OF_SUMMARY[place].1.unwrap_or_default() } else { self.into() }
    }

    fn is_blank(self, feed: &Feed, figures: Option<Figures<'_>>) -> bool {
        let Some(figures @ Figures { snapshot, .. }) = figures else {
            return self != Self::Overview && (self != Self::Events || feed.log.is_empty());
        };
        match self {
            Self::Overview => false,
            Self::Connections => snapshot.connections.is_empty() && snapshot.unpaired.is_empty(),
            Self::Findings => snapshot.findings.is_empty(),
            Self::Atomics => snapshot.hot_addresses.is_empty(),
            Self::Events => feed.log.is_empty(),
            Self::Host => snapshot.host.ports.is_empty(),
            Self::Ports => snapshot.hosts.is_empty(),
            Self::Storage => snapshot.storage.commands.is_empty(),
            Self::Switches => snapshot.switches.ports.is_empty(),
            Self::Table(place) => OF_SUMMARY[place].0(figures).rows.is_empty(),
        }
    }
}
