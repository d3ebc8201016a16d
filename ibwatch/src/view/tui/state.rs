//! What the user has chosen to see, and the keys that change it.

use foldhash::HashMap;
use ibwatch_common::wire::Address;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use strum::VariantArray;

use super::{listing::Cursor, page::Page};
use crate::view::tables::Order;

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
    /// As last drawn.
    pub tabs: Vec<Page>,
    pub mode: Mode,
    pub order: Order,
    pub is_frozen: bool,
    /// Whether the findings that a verdict explains are listed.
    pub is_unfolded: bool,
    /// Each page has its own.
    cursors: HashMap<Page, Cursor>,
    /// The hosts to which the connections are narrowed, and the page on which they were chosen.
    pub scope: Option<([Address; 2], Page)>,
    /// The hosts of the selected row, as last drawn.
    pub selected: Option<[Address; 2]>,
    /// The latest, until a key is pressed.
    pub warning: Option<String>,
}

impl State {
    pub fn cursor(&mut self) -> &mut Cursor {
        self.cursors.entry(self.page).or_default()
    }

    pub fn filter(&self) -> &str {
        self.cursors.get(&self.page).map_or("", |cursor| &cursor.filter)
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
        match code {
            KeyCode::Char('?') | KeyCode::F(1) => self.mode = Mode::Help,
            KeyCode::Char('/') => self.mode = Mode::Filtering,
            KeyCode::Char('f' | ' ') => self.is_frozen = !self.is_frozen,
            KeyCode::Char('a') => self.is_unfolded = !self.is_unfolded,
            KeyCode::Char('s') => {
                self.order = Order::VARIANTS[(self.order as usize + 1) % Order::VARIANTS.len()];
                self.cursor().press(KeyCode::Home);
            }
            KeyCode::Char(digit @ '1'..='9') => self.turn_to(Page::NUMBERED[digit as usize - '1' as usize]),
            KeyCode::Char('0') => {
                self.turn_to_next(
                    self.tabs.clone().into_iter().filter(|page| matches!(page, Page::Table(_))),
                );
            }
            KeyCode::Tab | KeyCode::Right => self.turn_to_next(self.tabs.clone().into_iter()),
            KeyCode::BackTab | KeyCode::Left => self.turn_to_next(self.tabs.clone().into_iter().rev()),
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

    fn turn_to(&mut self, page: Page) {
        (self.page, self.scope) = (page, None);
    }

    /// To the one after the current page, or else to the first.
    fn turn_to_next(&mut self, mut pages: impl Iterator<Item = Page> + Clone) {
        if let Some(page) = pages.clone().skip_while(|&page| page != self.page).nth(1).or(pages.next()) {
            self.turn_to(page);
        }
    }
}
