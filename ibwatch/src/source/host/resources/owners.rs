//! The owner of a listed QP. The kernel names the thread that made it, which in NCCL is not the main one,
//! and nobody once that thread has ended.

use std::fs;

use foldhash::HashMap;

use super::dump::{self, Dumps, key, number};
use crate::{
    model::host::Owner,
    source::{
        netlink::attribute,
        sysfs::{read, text},
    },
};

/// For one listing.
#[derive(Default)]
pub struct Owners {
    by_thread: HashMap<u32, Option<Owner>>,
    /// The verbs context of each protection domain.
    contexts: HashMap<u32, u32>,
    /// None where several processes share it.
    by_context: HashMap<u32, Option<Owner>>,
}

impl Owners {
    /// If one of `queue_pairs` names no owner, finds out whose threads made the other things of each context.
    pub fn infer(&mut self, queue_pairs: &[Vec<u8>], dumps: &Dumps<'_>) {
        if queue_pairs.iter().all(|entry| self.of(entry).is_some()) {
            return;
        }
        let [domains, contexts, cqs] =
            [dump::PDS, dump::CONTEXTS, dump::CQS].map(|resource| dumps.table(resource).unwrap_or_default());
        self.contexts =
            domains.iter().filter_map(|pd| number(pd, key::PD).zip(number(pd, key::CONTEXT))).collect();
        for entry in [queue_pairs, &domains, &contexts, &cqs].into_iter().flatten() {
            if let Some((context, owner)) = self.context_of(entry).zip(self.process_of(entry)) {
                let known = self.by_context.entry(context).or_insert_with(|| Some(owner.clone()));
                known.take_if(|known| known.pid != owner.pid);
            }
        }
    }

    pub fn of(&mut self, entry: &[u8]) -> Option<Owner> {
        if let Some(module) = attribute(entry, key::MODULE) {
            return Some(Owner::new(text(&module), None));
        }
        self.process_of(entry).or_else(|| self.by_context.get(&self.context_of(entry)?)?.clone())
    }

    fn context_of(&self, entry: &[u8]) -> Option<u32> {
        number(entry, key::CONTEXT).or_else(|| self.contexts.get(&number(entry, key::PD)?).copied())
    }

    fn process_of(&mut self, entry: &[u8]) -> Option<Owner> {
        let thread = number(entry, key::THREAD)?;
        let look_up = || {
            let status = fs::read(format!("/proc/{thread}/status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())?;
            Some(Owner::new(read(format!("/proc/{pid}/comm"))?, Some(pid)))
        };
        self.by_thread.entry(thread).or_insert_with(look_up).clone()
    }
}
