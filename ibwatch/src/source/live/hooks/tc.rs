//! The TC hooks: TCX links where the kernel has those, and otherwise [`filters`](super::filters).
//!
//! The programs go first, so that they see frames that a later one drops or redirects.

use anyhow::{Context, Result, anyhow};
use aya::programs::{
    LinkOrder, SchedClassifier, TcAttachType,
    tc::{SchedClassifierLink, TcAttachOptions},
};

use super::filters::Qdisc;
use crate::{
    kernel::errno,
    source::{live::probe::Probe, netlink::Link},
};

pub fn load(probe: &mut Probe, direction: TcAttachType) -> Result<&mut SchedClassifier> {
    probe.program(if direction == TcAttachType::Ingress { "ibwatch_in" } else { "ibwatch_out" })
}

pub struct TcHooks {
    // First, so that the filters go before their qdisc.
    hooks: Vec<TcHook>,
    qdisc: Option<Qdisc>,
}

struct TcHook {
    direction: TcAttachType,
    _link: SchedClassifierLink,
    /// There is a filter that it cannot get ahead of.
    is_behind: bool,
}

impl TcHooks {
    pub fn attach(probe: &mut Probe, link: &Link, directions: &[TcAttachType]) -> Result<Self> {
        for &direction in directions {
            load(probe, direction)?;
        }
        let mut hooks = Self { hooks: Vec::new(), qdisc: None };
        for &direction in directions {
            hooks
                .add(probe, link, direction)
                .map_err(|error| anyhow!("cannot attach TC to {}: {error:#}", link.name.escape_debug()))?;
        }
        Ok(hooks)
    }

    pub fn are_filters(&self) -> bool {
        self.qdisc.is_some()
    }

    /// Attaches anew where a filter has since been put ahead of ours, or ours has been removed.
    pub fn stay_first(&mut self, probe: &mut Probe, link: &Link) {
        let Some(qdisc) = &self.qdisc else { return };
        let is_overtaken = |hook: &mut TcHook| !hook.is_behind && !qdisc.is_first(hook.direction);
        for direction in
            self.hooks.extract_if(.., is_overtaken).map(|hook| hook.direction).collect::<Vec<_>>()
        {
            if let Err(error) = self.add(probe, link, direction) {
                log::warn!(
                    "the TC filter on {} is gone: {error:#}; restart ibwatch",
                    link.name.escape_debug()
                );
            }
        }
    }

    fn add(&mut self, probe: &mut Probe, link: &Link, direction: TcAttachType) -> Result<()> {
        const REMEDY: &str =
            "check that the kernel has CONFIG_NET_CLS_BPF, and that the interface still exists";
        let (program, mut is_behind) = (load(probe, direction)?, false);
        let mut attach = |options| program.attach_with_options(&link.name, direction, options);
        let id = match self.qdisc.is_none().then(|| attach(TcAttachOptions::TcxOrder(LinkOrder::first()))) {
            // A kernel without TCX calls its attach type invalid.
            Some(result) if result.as_ref().err().is_none_or(|error| errno(error) != Some(libc::EINVAL)) => {
                result
            }
            _ => {
                let qdisc = match self.qdisc.take() {
                    Some(qdisc) => self.qdisc.insert(qdisc),
                    None => self.qdisc.insert(Qdisc::prepare(link.index as i32)?),
                };
                attach(qdisc.ahead_of_all(direction)).or_else(|_| {
                    is_behind = true;
                    attach(qdisc.anywhere())
                })
            }
        };
        let attached = program.take_link(id.context(REMEDY)?)?;
        if is_behind {
            log::warn!(
                "{} has a TC filter of priority 1 that is not BPF, so ibwatch will miss the frames which that one ends; give it a later priority",
                link.name.escape_debug()
            );
        }
        self.hooks.push(TcHook { direction, _link: attached, is_behind });
        Ok(())
    }
}
