//! An interface's subnets, and what keeps it apart from others in them.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    rule::{RuleMessage, RuleMessageBuffer},
};

use crate::{
    model::host::{Arp, Subnet},
    source::{
        netlink::{self, InterfaceAddress, Link},
        sysfs::{Sysfs, read, text},
    },
};

// From `fib_rules.h`.
const RULE_SOURCE: u16 = 2;
const RULE_OUTPUT_INTERFACE: u16 = 17;

pub struct Routing {
    addresses: Vec<InterfaceAddress>,
    rules: Vec<Vec<u8>>,
}

impl Routing {
    pub fn read() -> Self {
        let mut of_ipv4 = RuleMessage::default();
        of_ipv4.header.family = AddressFamily::Inet;
        let rules = netlink::request(RouteNetlinkMessage::GetRule(of_ipv4), NLM_F_DUMP).unwrap_or_default();
        Self { addresses: netlink::addresses(), rules }
    }

    pub fn subnets(&self, interface: &str, sysfs: &Sysfs, proc: &Path) -> Vec<Subnet> {
        let index = Link::named(interface).ok().map(|link| link.index);
        let own =
            self.addresses.iter().filter(|own| Some(own.index) == index && !own.address.is_link_local());
        // The greater of the two counts.
        let sysctl = |name: &str| {
            let of = |scope| read(proc.join("sys/net/ipv4/conf").join(scope).join(name))?.parse::<u8>().ok();
            of("all").max(of(interface))
        };
        let master = fs::read_link(sysfs.interface(interface).join("master")).ok();
        let subnet = |own: &InterfaceAddress| Subnet {
            interface: interface.to_owned(),
            address: own.address,
            prefix_length: own.prefix_length,
            vrf: master.as_ref().and_then(|master| Some(text(master.file_name()?.as_bytes()))),
            arp: Arp {
                answers_for_others: sysctl("arp_ignore") == Some(0) && sysctl("arp_filter") == Some(0),
                has_source_rule: self.rules.iter().any(|rule| singles_out(rule, own, interface).is_some()),
                filters_strictly: sysctl("rp_filter") == Some(1),
            },
        };
        own.map(subnet).collect()
    }
}

/// A rule for the whole subnet does not tell its interfaces apart.
fn singles_out(rule: &[u8], own: &InterfaceAddress, interface: &str) -> Option<()> {
    let rule = RuleMessageBuffer::new_checked(rule).ok()?;
    if netlink::attribute(rule.payload(), RULE_OUTPUT_INTERFACE).is_some_and(|name| text(&name) == interface)
    {
        return Some(());
    }
    let source = netlink::ip_address(&netlink::attribute(rule.payload(), RULE_SOURCE)?)?;
    let sources = Subnet { address: source, prefix_length: rule.src_len(), ..Subnet::default() };
    (rule.src_len() > own.prefix_length && sources.contains(own.address)).then_some(())
}
