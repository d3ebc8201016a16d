//! The terminal view. The session fills a [`Feed`], and a thread of its own draws that, so that a slow
//! terminal cannot stall the capture.

mod feed;
mod history;
mod listing;
mod page;
mod panels;
mod screen;
mod state;
#[cfg(test)]
mod tests;
mod theme;

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use feed::{Feed, SharedFeed};
use screen::Screen;

use super::{Detail, Naming, Text, View, stdout::Stdout, text::stream::Stream};
use crate::{
    model::{Event, Moment, Scope, Snapshot, Vantage, names::Names},
    stop::Stop,
};

/// When the screen is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    /// For as long as the capture runs.
    Live,
    /// At once, and still after the input has ended.
    Stream,
    /// Once the input has been read, which a progress bar shows meanwhile.
    File,
}

pub struct Tui {
    feed: SharedFeed,
    screen: Option<Screen>,
    names: Arc<Names>,
    showing: Showing,
    detail: Detail,
    /// Keeps floods from pushing all else out of the log.
    stream: Stream,
    stop: Stop,
}

impl Tui {
    /// Whether standard output can show it.
    pub fn is_possible() -> bool {
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
    }

    pub fn new(
        vantages: &[Vantage],
        names: &Arc<Names>,
        showing: Showing,
        detail: Detail,
        stop: Stop,
    ) -> io::Result<Self> {
        let feed = SharedFeed::new(Feed::new(vantages, names));
        let screen = (showing != Showing::File).then(|| Screen::open(&feed, &stop)).transpose()?;
        Ok(Self { feed, screen, names: names.clone(), showing, detail, stream: Stream::new(detail), stop })
    }

    fn log(&mut self) {
        for line in self.stream.take() {
            self.feed.change(|feed| feed.add_line(line));
        }
    }
}

impl View for Tui {
    fn event(&mut self, event: Event) {
        self.stream.push(event);
        self.log();
    }

    fn advance(&mut self, now: Moment) {
        self.stream.advance(Some(now), Naming::new(&self.names));
        self.log();
    }

    fn interval_scope(&self) -> Option<Scope> {
        Some(Scope::Present)
    }

    fn interval(&mut self, snapshot: &Snapshot) {
        self.feed.change(|feed| feed.add_interval(snapshot));
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn dropped(&self) -> u64 {
        0
    }

    fn stop_dropping(&mut self) {}

    fn summary(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        if self.showing == Showing::Live {
            self.stop.request();
        }
        self.stream.advance(None, Naming::new(&self.names));
        self.log();
        self.feed.change(|feed| feed.finish(snapshot));
        let shown = match self.screen.take() {
            Some(screen) => screen.wait(),
            None if self.stop.is_requested() => Ok(()),
            None => Screen::open(&self.feed, &self.stop).and_then(Screen::wait),
        };
        Text::new(Stdout::new(false), &self.feed.copy().vantages, &self.names, false, self.detail)
            .summary(snapshot)
            .and(shown)
    }
}
