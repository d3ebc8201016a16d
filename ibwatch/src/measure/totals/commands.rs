//! The figures of each storage operation between a client and a server.

use std::cmp::Reverse;

use crate::model::{
    ChangeSet, Limit, Limits, Moment, Scope, Span, Table,
    storage::{CommandKey, CommandRow, CommandStats, CommandTotals},
};

/// When it is full, the row that has been idle longest gives way.
const ROW_LIMIT: usize = 32_768;

#[derive(Default)]
struct Figures {
    interval: CommandStats,
    run: CommandStats,
}

pub struct CommandTable {
    rows: Table<CommandKey, Figures>,
    /// In this interval; or they had commands outstanding at its start.
    changed: ChangeSet,
}

impl CommandTable {
    pub fn new(limits: &Limits) -> Self {
        Self { rows: Table::new(limits.of(Limit::CommandRows), ROW_LIMIT), changed: ChangeSet::default() }
    }

    pub fn add(&mut self, booked: &CommandTotals, now: Moment) {
        for (key, stats) in booked {
            if self.rows.find(key).is_none() {
                self.rows.insert(*key, Figures::default(), now.steady);
            }
            let Some(index) = self.rows.find(key) else { continue };
            self.rows.touch(index, now.steady);
            self.changed.mark(index);
            let figures = &mut self.rows[index];
            figures.interval += stats;
            figures.run += stats;
        }
    }

    pub fn close_interval(&mut self) {
        for index in self.changed.take() {
            self.rows[index].interval = CommandStats::default();
            if self.rows[index].run.outstanding > 0 {
                self.changed.mark(index);
            }
        }
    }

    pub fn rows(&self, scope: Scope) -> Vec<CommandRow> {
        let mut indices: Vec<_> = match scope {
            Scope::Changes => self.changed.marked().collect::<Vec<_>>(),
            Scope::Status => {
                self.changed.marked().filter(|&index| self.rows[index].run.outstanding > 0).collect()
            }
            Scope::Present => self.rows.newest_first().take(Scope::INTERVAL_ROWS).collect(),
            Scope::Run => self.rows.newest_first().collect(),
        };
        let shown = |index: usize| {
            if scope.is_interval() { &self.rows[index].interval } else { &self.rows[index].run }
        };
        indices.sort_by_key(|&index| {
            let (stats, run) = (shown(index), &self.rows[index].run);
            (Reverse((stats.errors != 0, stats.count, run.outstanding, run.count)), self.rows.key(index))
        });
        indices.truncate(if scope == Scope::Run { usize::MAX } else { Scope::INTERVAL_ROWS });
        let row = |index: usize| {
            let ((parties, command), run) = (*self.rows.key(index), &self.rows[index].run);
            CommandRow {
                parties,
                op: command.name.into(),
                stats: if scope == Scope::Status { CommandStats::default() } else { shown(index).clone() },
                outstanding: run.outstanding.try_into().unwrap_or(0),
                all_errors: run.errors,
                seen: run.seen.map(Span::timestamps),
            }
        };
        indices.into_iter().map(row).collect()
    }
}
