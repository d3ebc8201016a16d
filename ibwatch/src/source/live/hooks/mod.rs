//! Attaches the probe to an interface: XDP or TC for frames coming in, and TC for frames going out.
//!
//! Other programs on the interface keep running, and dropping a [`Watched`] leaves nothing behind.

mod filters;
mod offloads;
mod promiscuous;
mod tc;

use std::{fmt, os::fd::OwnedFd};

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::{TcAttachType, Xdp, XdpMode, links::FdLink};
use offloads::{Offloads, Restore};
use tc::TcHooks;

use super::{Options, probe::Probe};
use crate::{
    kernel::errno,
    model::{Vantage, VantageKind},
    source::netlink::{Deletions, Link},
    source::sysfs::Sysfs,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Hook {
    /// Native XDP if the driver has it, else generic; TC beside another XDP program, on an RDMA NIC, and where generic would switch LRO off
    Auto,
    /// XDP in the driver
    Xdp,
    /// XDP in the network stack
    XdpGeneric,
    /// TC ingress
    Tc,
}

/// Looks an interface up, and checks that it can be watched.
pub fn find(name: &str, mirror: bool) -> Result<Link> {
    let shown = name.escape_debug();
    let link = Link::named(name).map_err(|error| match error.raw_os_error() {
        Some(libc::ENODEV) => anyhow!(
            "cannot watch {shown}: no such interface; `ip link` lists those of this network namespace"
        ),
        _ => anyhow!("cannot watch {shown}: {error}; check its name with `ip link`"),
    })?;
    if mirror && link.is_bridge_port {
        bail!(
            "cannot use --mirror on {shown}: it is a port of a bridge, where frames for other hosts are real traffic and must not be dropped; leave out --mirror"
        );
    }
    if !link.is_up {
        log::warn!("{shown} is down, so nothing will be seen until `ip link set {shown} up`");
    }
    Ok(link)
}

/// An interface that is being watched, or that has gone and is being waited for.
pub struct Watched {
    link: Link,
    options: Options,
    /// Never [`Hook::Auto`].
    hook: Hook,
    attachment: Option<Attachment>,
}

struct Attachment {
    _xdp: Option<FdLink>,
    /// After XDP, which keeps those offloads off.
    restore: Option<Restore>,
    tc: TcHooks,
    deletions: Deletions,
    _promiscuous: Option<OwnedFd>,
}

impl Watched {
    pub fn attach(probe: &mut Probe, link: Link, options: &Options) -> Result<Self> {
        let name = link.name.escape_debug().to_string();
        if let Some(mac) = link.mac.filter(|_| options.mirror) {
            probe.set_own_mac(link.index, mac)?;
        }
        let promiscuous = options.mirror.then(|| promiscuous::hold(link.index)).transpose();
        let promiscuous = promiscuous.map_err(|error| {
            anyhow!("cannot make {name} promiscuous: {error}; run it with sudo, or grant CAP_NET_RAW")
        })?;

        let deletions =
            Deletions::subscribe().with_context(|| format!("cannot follow {name} over netlink"))?;
        let offloads = Offloads::of(&link.name);

        // Each program is verified before any is attached, so that both directions start together.
        let modes: &[_] = match options.hook {
            Hook::Auto if link.has_xdp => &[],
            // Native XDP would reset such a NIC's queues, and still see none of its RDMA.
            Hook::Auto if !options.mirror && Sysfs::default().is_offloaded(&link.name) => &[],
            Hook::Auto if offloads.are_on() => &[Hook::Xdp],
            Hook::Auto => &[Hook::Xdp, Hook::XdpGeneric],
            Hook::Tc => &[],
            _ if link.has_xdp => bail!(
                "cannot attach XDP to {name}: another XDP program is there; use --hook tc, which works beside it"
            ),
            Hook::Xdp => &[Hook::Xdp],
            Hook::XdpGeneric => &[Hook::XdpGeneric],
        };
        tc::load(probe, TcAttachType::Egress)?;
        let mut xdp = None;
        for &mode in modes {
            match attach_xdp(probe.program("ibwatch_xdp")?, link.index, mode) {
                Ok(attached) => {
                    xdp = Some((mode, attached));
                    break;
                }
                Err(_) if options.hook == Hook::Auto => {}
                Err(cause) => bail!(
                    "cannot attach XDP to {name}: {cause}; use --hook auto, which falls back to what works"
                ),
            }
        }
        let hook = xdp.as_ref().map_or(Hook::Tc, |&(mode, _)| mode);
        let restore = (hook == Hook::XdpGeneric && offloads.are_on()).then(|| Restore(offloads));
        let mut xdp = xdp.map(|(_, attached)| attached);
        let directions: &[_] = if xdp.is_some() {
            &[TcAttachType::Egress]
        } else {
            &[TcAttachType::Ingress, TcAttachType::Egress]
        };
        let tc = TcHooks::attach(probe, &link, directions).inspect_err(|_| xdp = None)?;
        if options.mirror && xdp.is_none() {
            log::warn!("without XDP on {name}, the mirror's copies go on to the network stack");
        }
        let attachment = Attachment { _xdp: xdp, restore, tc, deletions, _promiscuous: promiscuous };
        Ok(Self { link, options: *options, hook, attachment: Some(attachment) })
    }

    pub fn vantage(&self) -> Vantage {
        let kind = if self.options.mirror { VantageKind::Mirror } else { VantageKind::Interface };
        Vantage {
            kind,
            interface: self.link.name.escape_debug().to_string(),
            device: None,
            hook: Some(<&str>::from(self.hook).into()),
        }
    }

    /// Whether detaching takes `CAP_NET_ADMIN`.
    pub fn changes_settings(&self) -> bool {
        self.attachment
            .as_ref()
            .is_some_and(|attachment| attachment.tc.are_filters() || attachment.restore.is_some())
    }

    /// Notices that the interface has been deleted, come back, or changed its address or its filters.
    pub fn follow(&mut self, probe: &mut Probe) {
        let name = self.link.name.escape_debug().to_string();
        let was_deleted =
            self.attachment.as_ref().is_some_and(|attachment| attachment.deletions.include(self.link.index));
        let current = match Link::named(&self.link.name) {
            Ok(current) => Some(current),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => None,
            Err(_) if was_deleted => None,
            Err(_) => return,
        };
        let is_same =
            !was_deleted && current.as_ref().is_some_and(|current| current.index == self.link.index);
        if !is_same && self.attachment.take().is_some() {
            log::warn!("{name} has gone; it will be watched again if it comes back");
            self.link.index = 0;
        }
        let Some(current) = current else { return };
        if let Some(attachment) = &mut self.attachment {
            attachment.tc.stay_first(probe, &current);
        }
        if !is_same {
            self.link.index = current.index;
            // The privileges to load another program are gone by now.
            let hook = if self.hook == Hook::Tc { Hook::Tc } else { self.options.hook };
            match Self::attach(probe, current, &Options { hook, ..self.options }) {
                Ok(watched) => {
                    log::info!("watching {watched} again");
                    *self = watched;
                }
                Err(error) => log::warn!("{name} is back, but {error:#}"),
            }
        } else if let Some(mac) = current.mac.filter(|_| self.options.mirror && current.mac != self.link.mac)
        {
            // Frames for the new address must not be taken for copies.
            if probe.set_own_mac(current.index, mac).is_ok() {
                self.link.mac = current.mac;
            }
        }
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let incoming = match self.hook {
            Hook::Xdp => "native XDP",
            Hook::XdpGeneric => "generic XDP",
            _ if self.link.has_xdp => "TC, beside another XDP program,",
            _ => "TC",
        };
        let role = if self.options.mirror { " as a mirror port" } else { "" };
        write!(
            f,
            "{}{role} (hook {}: {incoming} in, TC out)",
            self.link.name.escape_debug(),
            <&str>::from(self.hook)
        )
    }
}

fn attach_xdp(program: &mut Xdp, index: u32, hook: Hook) -> Result<FdLink> {
    let mode = if hook == Hook::Xdp { XdpMode::Driver } else { XdpMode::Skb };
    let id = program.attach_to_if_index(index, mode).map_err(|error| match errno(&error) {
        Some(libc::EOPNOTSUPP) => anyhow!("its driver has no native XDP"),
        Some(libc::EBUSY | libc::EEXIST) => anyhow!("another XDP program is there"),
        Some(errno) => std::io::Error::from_raw_os_error(errno).into(),
        None => anyhow::Error::from(error),
    })?;
    // aya may have fallen back to netlink, whose attachment would outlive a killed process.
    program.take_link(id)?.try_into().context("the kernel cannot tie the attachment to this process")
}
