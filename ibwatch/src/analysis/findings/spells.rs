//! Spells of trouble: the figures of a pair of hosts from the first sign of it until a quiet minute.

use foldhash::HashMap;
use ibwatch_common::layout::Counter;

use super::board::LAPSE;
use crate::analysis::{Deltas, End, Event, Hosts, Moment, Refusal, Tally, What};

const SPELL_LIMIT: usize = 4096;

#[derive(Default)]
pub struct Spell {
    /// The requester and the responder of the latest NAK; else their hosts.
    ends: Option<[End; 2]>,
    pub total: Tally,
    /// Since the last review.
    pub fresh: Tally,
    /// This minute's figures and the last one's, which decide how severe it is now.
    minutes: [Tally; 2],
    minute_started: u64,
    /// The nanoseconds that those cover.
    pub recent_span: u64,
    pub reviews: u64,
    last_trouble: u64,
    /// What the latest RNR NAK told the requester to wait.
    pub rnr_wait_ns: Option<u64>,
}

impl Spell {
    pub fn ends(&self, hosts: &Hosts) -> [End; 2] {
        self.ends.unwrap_or([hosts.source, hosts.destination].map(End::host))
    }

    /// The last one to two minutes.
    pub fn recent(&self) -> Tally {
        let mut recent = self.minutes[0].clone();
        recent += &self.minutes[1];
        recent
    }
}

#[derive(Default)]
pub struct Spells {
    by_hosts: HashMap<Hosts, Spell>,
    /// The latest NAK between two hosts since the last review. An event does not name its protocol.
    refusals: HashMap<Hosts, ([End; 2], Option<u64>)>,
    last_review: Option<u64>,
    pub turned_away: u64,
}

impl Spells {
    pub fn iter(&self) -> impl Iterator<Item = (&Hosts, &Spell)> {
        self.by_hosts.iter()
    }

    pub(super) fn observe(&mut self, event: &Event) {
        if let What::Nak(Refusal { from, to, wait_ns, .. }) = event.what
            && self.refusals.len() < SPELL_LIMIT
        {
            let hosts = Hosts { source: to.address, destination: from.address, protocol: 0 };
            let (ends, wait) = self.refusals.entry(hosts).or_insert(([to, from], None));
            (*ends, *wait) = ([to, from], wait_ns.or(*wait));
        }
    }

    pub(super) fn update(&mut self, deltas: &Deltas, now: Moment) {
        let last_review = self.last_review.replace(now.steady).unwrap_or(now.steady);
        self.by_hosts.retain(|_, spell| now.steady.saturating_sub(spell.last_trouble) < LAPSE);
        for (hosts, _) in deltas.iter().filter(|(hosts, delta)| hosts.protocol != 0 && shows_trouble(delta)) {
            if self.by_hosts.len() >= SPELL_LIMIT && !self.by_hosts.contains_key(hosts) {
                self.turned_away += 1;
                continue;
            }
            let spell = self
                .by_hosts
                .entry(*hosts)
                .or_insert_with(|| Spell { minute_started: last_review, ..Spell::default() });
            spell.last_trouble = now.steady;
            if let Some(&(ends, wait)) = self.refusals.get(&Hosts { protocol: 0, ..*hosts }) {
                (spell.ends, spell.rnr_wait_ns) = (Some(ends), wait.or(spell.rnr_wait_ns));
            }
        }
        self.refusals.clear();

        for (hosts, spell) in &mut self.by_hosts {
            if now.steady.saturating_sub(spell.minute_started) > LAPSE {
                spell.minutes = [Tally::default(), std::mem::take(&mut spell.minutes[0])];
                (spell.minute_started, spell.recent_span) = (last_review, LAPSE);
            }
            spell.fresh = deltas.get(hosts).map(Tally::without_latencies).unwrap_or_default();
            spell.total += &spell.fresh;
            spell.minutes[0] += &spell.fresh;
            spell.recent_span += now.steady.saturating_sub(last_review);
            spell.reviews += 1;
        }
    }
}

fn shows_trouble(delta: &Tally) -> bool {
    delta.troubles() + delta.losses + delta.rnr_ns + delta.counters[Counter::SKIPPED] != 0
}
