//! What stands in the way of watching an interface's frames.

use super::check::{Check, Mark};
use crate::source::{
    ethtool::{self, Moderation},
    netlink::Link,
    sysfs::Sysfs,
};

pub fn xdp_programs(sysfs: &Sysfs) -> Vec<Check> {
    let taken =
        sysfs.interfaces().into_iter().filter(|name| Link::named(name).is_ok_and(|link| link.has_xdp));
    let checks: Vec<_> = taken
        .map(|name| {
            Mark::Note.says(format!(
                "{name} has one, so ibwatch will use TC there and miss what that program drops or redirects"
            ))
        })
        .collect();
    if checks.is_empty() { vec![Mark::Ok.says("none is attached in this network namespace")] } else { checks }
}

/// Any interface may be the one that a mirror is wired to.
pub fn moderation(sysfs: &Sysfs) -> Vec<Check> {
    let check = |name: String| {
        let delay = match ethtool::moderation(&name)? {
            Moderation { is_adaptive: true, .. } => "for a time that it adapts".to_owned(),
            Moderation { microseconds: 0, .. } => return None,
            Moderation { microseconds, .. } => format!("for up to {microseconds} µs"),
        };
        Some(Mark::Note.says(format!(
            "{name} holds frames back {delay}, which latencies on a mirror port there would include; for one, run `ethtool -C {name} adaptive-rx off rx-usecs 0`"
        )))
    };
    let checks: Vec<_> = sysfs.interfaces().into_iter().filter_map(check).collect();
    if checks.is_empty() {
        vec![Mark::Ok.says("no interface says that it holds frames back")]
    } else {
        checks
    }
}
