//! What people call the machine behind an address.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ibwatch_common::wire::Address;

use super::{host::Instance, inventory::Machine};
pub use crate::printable::printable;

/// How many addresses can have a name, and how many characters a name keeps.
const ADDRESS_LIMIT: usize = 1 << 18;
const LENGTH_LIMIT: usize = 253;

#[derive(Clone, Debug, Default)]
pub struct Names {
    by_address: BTreeMap<Address, Arc<str>>,
    /// Names and aliases, in lower case.
    by_name: BTreeMap<String, Vec<Address>>,
}

impl Names {
    pub fn is_empty(&self) -> bool {
        self.by_address.is_empty()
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

    /// These names, with each port shown by the name of its machine.
    pub fn with_machines(&self, machines: &[Machine]) -> Cow<'_, Self> {
        let mut names = Cow::Borrowed(self);
        for machine in machines.iter().filter(|machine| machine.name.parse::<Address>().is_err()) {
            for &address in &machine.addresses {
                if names.name(address) != Some(&machine.name) {
                    names.to_mut().by_address.remove(&address);
                    names.to_mut().add(address, &machine.name);
                }
            }
        }
        names
    }

    pub fn name(&self, address: Address) -> Option<&str> {
        self.by_address.get(&address).map(|name| &**name)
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

    /// Each name or alias, in lower case, with the addresses that have it.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &[Address])> {
        self.by_name.iter().map(|(name, addresses)| (name.as_str(), &addresses[..]))
    }

    /// What to call an instance's machine: the one name that its addresses have here, or else its own.
    pub fn of_instance(&self, instance: &Instance) -> Option<String> {
        let given: BTreeSet<_> =
            instance.addresses.iter().filter_map(|&address| self.name(address)).collect();
        // Many machines may have these, and a URL may hold an address in place of a name.
        let is_a_name =
            |own: &&str| !["", "localhost", "(none)"].contains(own) && own.parse::<Address>().is_err();
        let given = given.first().copied().filter(|_| given.len() == 1);
        given.or(Some(instance.host_name.as_str()).filter(is_a_name)).map(name)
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
