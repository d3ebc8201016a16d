//! Everything that is not a result goes to standard error, through the `log` macros.

use std::{
    io::Write,
    sync::{Mutex, MutexGuard, PoisonError},
};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::printable::{printable, printable_lines};

/// How many messages are remembered for a [`Hold`].
const MESSAGE_LIMIT: usize = 1000;

struct Said {
    messages: Vec<String>,
    /// While there is a hold: how many had been printed before it, and how many have not fitted since.
    hold: Option<(usize, u64)>,
}

fn said() -> MutexGuard<'static, Said> {
    static SAID: Mutex<Said> = Mutex::new(Said { messages: Vec::new(), hold: None });
    SAID.lock().unwrap_or_else(PoisonError::into_inner)
}

fn say(message: String) {
    let mut said = said();
    let fits = said.messages.len() < MESSAGE_LIMIT;
    match &mut said.hold {
        Some((_, left_out)) => *left_out += u64::from(!fits),
        None => print(&message),
    }
    said.messages.extend(fits.then_some(message));
}

fn print(message: &str) {
    // With standard error gone, there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Keeps messages off a terminal that is being drawn on, and prints them when it is dropped.
pub struct Hold {
    seen: usize,
}

impl Hold {
    pub fn start() -> Self {
        let mut said = said();
        said.hold = Some((said.messages.len(), 0));
        Self { seen: 0 }
    }

    /// The messages since the last call; at first also the earlier ones, which the drawing hides.
    pub fn news(&mut self) -> Vec<String> {
        let news = said().messages[self.seen..].to_vec();
        self.seen += news.len();
        news
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut said = said();
        let Some((printed, left_out)) = said.hold.take() else { return };
        said.messages[printed..].iter().for_each(|message| print(message));
        if left_out != 0 {
            print(&format!("and {left_out} more"));
        }
    }
}

/// Without what would steer a terminal, and without the secrets of a URL among the arguments, whichever flag got it.
pub fn fit_to_show(message: &str) -> String {
    let mut shown = message.to_owned();
    for argument in std::env::args_os().skip(1) {
        let argument = argument.to_string_lossy();
        let argument = argument
            .split_once('=')
            .filter(|_| argument.starts_with("--"))
            .map_or(&*argument, |(_, value)| value);
        let after_scheme = argument.split_once("://").map(|(_, rest)| rest);
        let rest = after_scheme.unwrap_or(argument);
        let login = rest
            .rfind('@')
            .map(|at| &rest[..=at])
            .filter(|login| after_scheme.is_some() || login.contains(':'));
        let query = after_scheme.and_then(|rest| Some(&rest[rest.find('?')?..]));
        for secret in login.into_iter().chain(query).filter(|secret| secret.len() > 1) {
            for spelling in [secret.to_owned(), secret.escape_debug().to_string(), printable(secret)] {
                shown = shown.replace(&spelling, "");
            }
        }
    }
    printable_lines(&shown)
}

struct StandardError;

impl Log for StandardError {
    /// The libraries' own remarks would mean nothing to a user.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ibwatch")
    }

    fn log(&self, record: &Record<'_>) {
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        if self.enabled(record.metadata()) {
            say(fit_to_show(&format!("{prefix}{}", record.args())));
        }
    }

    fn flush(&self) {}
}

pub fn install() {
    if log::set_logger(&StandardError).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}
