//! What the user has chosen to see, and the keys that change it.

use ibwatch_common::wire::Address;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use strum::{EnumCount, VariantArray};

use super::listing::Cursor;
use crate::model::End;

#[derive(Clone, Copy, Default, PartialEq, Eq, EnumCount, VariantArray, strum::Display)]
pub enum Page {
    #[default]
    Overview,
    Connections,
    Findings,
    Atomics,
    Events,
    Host,
    Fabric,
    Storage,
    Switches,
}

/// How peers and connections are sorted.
#[derive(Clone, Copy, Default, PartialEq, Eq, VariantArray, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Trouble,
    Traffic,
    Operations,
    Latency,
    Address,
}

/// One host, or two in either order.
#[derive(Clone, Copy)]
pub struct Scope(pub [Address; 2]);

impl Scope {
    pub fn of(ends: &[End]) -> Option<Self> {
        Some(Self([ends.first()?, ends.get(1).or(ends.first())?].map(|end| end.address)))
    }

    pub fn covers(self, ends: &[End]) -> bool {
        self.0.iter().all(|&host| ends.iter().any(|end| end.address == host))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Browsing,
    Filtering,
    Help,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Continue,
    Quit,
}

#[derive(Default)]
pub struct State {
    pub page: Page,
    pub mode: Mode,
    pub order: Order,
    pub is_frozen: bool,
    /// Whether the findings that a verdict explains are listed.
    pub is_unfolded: bool,
    /// Each page has its own.
    cursors: [Cursor; Page::COUNT],
    /// The hosts to which the connections are narrowed, and the page on which they were chosen.
    pub scope: Option<(Scope, Page)>,
    /// The hosts of the selected row, as last drawn.
    pub selected: Option<Scope>,
    /// The latest, until a key is pressed.
    pub warning: Option<String>,
}

impl State {
    pub fn cursor(&mut self) -> &mut Cursor {
        &mut self.cursors[self.page as usize]
    }

    pub fn filter(&self) -> &str {
        &self.cursors[self.page as usize].filter
    }

    pub fn press(&mut self, key: KeyEvent) -> Outcome {
        self.warning = None;
        match (self.mode, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers == KeyModifiers::CONTROL => return Outcome::Quit,
            (_, KeyCode::Char(_)) if key.modifiers == KeyModifiers::CONTROL => {}
            (Mode::Filtering, code) => self.edit_filter(code),
            (_, KeyCode::Char('q')) => return Outcome::Quit,
            (Mode::Help, _) => self.mode = Mode::Browsing,
            (Mode::Browsing, code) => self.browse(code),
        }
        Outcome::Continue
    }

    fn edit_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) => self.cursor().filter.push(letter),
            KeyCode::Backspace => drop(self.cursor().filter.pop()),
            KeyCode::Enter => self.mode = Mode::Browsing,
            KeyCode::Esc => {
                self.cursor().filter.clear();
                self.mode = Mode::Browsing;
            }
            _ => self.cursor().press(code),
        }
    }

    fn browse(&mut self, code: KeyCode) {
        let page = self.page as usize;
        match code {
            KeyCode::Char('?') | KeyCode::F(1) => self.mode = Mode::Help,
            KeyCode::Char('/') => self.mode = Mode::Filtering,
            KeyCode::Char('f' | ' ') => self.is_frozen = !self.is_frozen,
            KeyCode::Char('a') => self.is_unfolded = !self.is_unfolded,
            KeyCode::Char('s') => {
                self.order = Order::VARIANTS[(self.order as usize + 1) % Order::VARIANTS.len()];
                self.cursor().press(KeyCode::Home);
            }
            KeyCode::Char(digit @ '1'..='9') => self.turn_to(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.turn_to(page + 1),
            KeyCode::BackTab | KeyCode::Left => self.turn_to(page + Page::COUNT - 1),
            KeyCode::Enter => {
                if let Some(scope) = self.selected {
                    (self.scope, self.page) = (Some((scope, self.page)), Page::Connections);
                    *self.cursor() = Cursor::default();
                }
            }
            KeyCode::Esc if !self.filter().is_empty() => self.cursor().filter.clear(),
            KeyCode::Esc => self.page = self.scope.take().map_or(Page::Overview, |(_, origin)| origin),
            _ => self.cursor().press(code),
        }
    }

    fn turn_to(&mut self, page: usize) {
        (self.page, self.scope) = (Page::VARIANTS[page % Page::COUNT], None);
    }
}
