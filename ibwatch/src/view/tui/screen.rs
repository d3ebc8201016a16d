//! Takes the terminal over, keeps it drawn, and gives it back.

use std::{
    io,
    sync::mpsc::{Receiver, RecvTimeoutError, sync_channel},
    thread::{self, JoinHandle},
    time::Duration,
};

use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};

use super::{
    feed::SharedFeed,
    panels,
    state::{Outcome, State},
    theme,
};
use crate::{diagnostics::Hold, stop::Stop};

/// How often the feed is looked at for news. A key is answered at once.
const TICK: Duration = Duration::from_millis(100);

/// It closes when a stop is requested, and requests one when it closes.
pub struct Screen {
    drawer: Option<JoinHandle<io::Result<()>>>,
    stop: Stop,
}

impl Screen {
    pub fn open(feed: &SharedFeed, stop: &Stop) -> io::Result<Self> {
        let mut takeover = Takeover { notices: Hold::start(), stop: stop.clone() };
        let (terminal, inputs, feed) = (ratatui::try_init().map_err(explain)?, inputs()?, feed.clone());
        let drawer = thread::Builder::new().name("screen".into());
        let drawer = drawer.spawn(move || takeover.keep_drawn(terminal, &inputs, &feed))?;
        Ok(Self { drawer: Some(drawer), stop: stop.clone() })
    }

    /// Returns when it has closed.
    pub fn wait(mut self) -> io::Result<()> {
        self.join().map_err(explain)
    }

    fn join(&mut self) -> io::Result<()> {
        let joined = self.drawer.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.stop.request();
        // Only a run that has failed gets here without `wait`, and its own error matters more.
        let _ = self.join();
    }
}

fn explain(error: impl std::error::Error) -> io::Error {
    io::Error::other(format!("cannot show the terminal view: {error}; use --output text"))
}

/// Keys and resizes. Nobody waits for their thread, since a read from a terminal that has hung up
/// need never return.
fn inputs() -> io::Result<Receiver<io::Result<Event>>> {
    let (sender, inputs) = sync_channel(0);
    thread::Builder::new().name("keys".into()).spawn(move || while sender.send(event::read()).is_ok() {})?;
    Ok(inputs)
}

/// Dropping it restores the terminal, and then prints what was held back from standard error.
struct Takeover {
    notices: Hold,
    stop: Stop,
}

impl Takeover {
    fn keep_drawn(
        &mut self,
        mut terminal: DefaultTerminal,
        inputs: &Receiver<io::Result<Event>>,
        shared: &SharedFeed,
    ) -> io::Result<()> {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let (mut state, mut feed, mut is_stale) = (State::default(), shared.copy(), true);
        while !self.stop.is_requested() {
            for notice in self.notices.news() {
                if notice.starts_with("warning") {
                    (state.warning, is_stale) = (Some(notice.clone()), true);
                }
                shared.change(|feed| feed.add_notice(notice));
            }
            if !state.is_frozen
                && let Some(newer) = shared.copy_if_newer_than(&feed)
            {
                (feed, is_stale) = (newer, true);
            }
            if is_stale {
                terminal.draw(|frame| {
                    panels::draw(frame, &feed, &mut state);
                    if !has_colour {
                        theme::remove_colour(frame.buffer_mut());
                    }
                })?;
            }
            is_stale = match inputs.recv_timeout(TICK) {
                Ok(input) => match input?.as_key_press_event().map(|key| state.press(key)) {
                    Some(Outcome::Quit) => break,
                    _ => true,
                },
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => break,
            };
        }
        Ok(())
    }
}

impl Drop for Takeover {
    fn drop(&mut self) {
        // It fails only if the terminal has gone.
        let _ = ratatui::try_restore();
        self.stop.request();
    }
}
