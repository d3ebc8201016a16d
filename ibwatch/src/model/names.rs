//! What people call the host behind an address. Only the output reads this, never the analysis.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use ibwatch_common::wire::Address;

pub use crate::printable::printable;

/// How many addresses can have a name, and how many characters a name keeps.
const ADDRESS_LIMIT: usize = 1 << 18;
const LENGTH_LIMIT: usize = 253;

#[derive(Debug, Default)]
pub struct Names {
    by_address: BTreeMap<Address, Arc<str>>,
    /// Names and aliases, in lower case.
    by_name: BTreeMap<String, Vec<Address>>,
    /// Such as "rank 2 of job 77".
    ranks: BTreeMap<Address, String>,
}

/// An end is printed and serialised where no context can be passed, so the names are set once for the process.
static INSTALLED: OnceLock<Names> = OnceLock::new();

impl Names {
    /// Only the first call counts.
    pub fn install(self) {
        let _ = INSTALLED.set(self);
    }

    pub fn installed() -> Option<&'static Self> {
        INSTALLED.get()
    }

    /// The first name that an address is given is the one shown; later ones are aliases. False if there is no room.
    pub fn add(&mut self, address: Address, name: &str) -> bool {
        if self.by_address.len() >= ADDRESS_LIMIT || self.by_name.len() >= 4 * ADDRESS_LIMIT {
            return false;
        }
        let name = self::name(name);
        if !name.is_empty() {
            let addresses = self.by_name.entry(name.to_lowercase()).or_default();
            if let Err(place) = addresses.binary_search(&address) {
                addresses.insert(place, address);
            }
            self.by_address.entry(address).or_insert_with(|| name.into());
        }
        true
    }

    pub fn add_rank(&mut self, address: Address, rank: &str) {
        if self.ranks.len() < ADDRESS_LIMIT {
            self.ranks.insert(address, name(rank));
        }
    }

    pub fn name(&self, address: Address) -> Option<&str> {
        self.by_address.get(&address).map(|name| &**name)
    }

    pub fn rank(&self, address: Address) -> Option<&str> {
        self.ranks.get(&address).map(String::as_str)
    }

    /// Those that have this name or alias, in any case; failing that, those whose domain name begins with it.
    pub fn addresses(&self, name: &str) -> Vec<Address> {
        let name = name.to_lowercase();
        if let Some(addresses) = self.by_name.get(&name) {
            return addresses.clone();
        }
        let start = name + ".";
        let longer = self.by_name.range(start.clone()..).take_while(|(name, _)| name.starts_with(&start));
        let mut addresses: Vec<_> = longer.flat_map(|(_, addresses)| addresses).copied().collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// Whether its name also stands for another address, as on a host with several NICs.
    pub fn is_shared(&self, address: Address) -> bool {
        let addresses = self.name(address).and_then(|name| self.by_name.get(&name.to_lowercase()));
        addresses.is_some_and(|addresses| addresses.len() > 1)
    }
}

/// Printable, and no longer than a domain name.
pub fn name(text: &str) -> String {
    printable(&text.chars().take(LENGTH_LIMIT).collect::<String>())
}
