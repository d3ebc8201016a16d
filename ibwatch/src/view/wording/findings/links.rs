//! The link of a port of this host.

use super::{Words, words};
use crate::{
    model::{
        finding::{
            evidence::{PortCounts, PortName},
            host::{CounterSaturated, LinkDown, SlowLink},
        },
        host::{LinkLayer, PortCounter},
    },
    units::{bit_rate, count, duration, percent},
    view::wording::pcie,
};

pub fn name(port: &PortName) -> String {
    format!("{}/{}", port.device, port.port)
}

/// Where to look for a fault of the cable or the optics.
pub fn physical_hint(port: &PortName) -> &'static str {
    match port.link_layer {
        Some(LinkLayer::InfiniBand) => {
            "reseat or replace the cable and its transceivers; `mlxlink` and `ibqueryerrors` show the signal and the switch port's errors"
        }
        Some(LinkLayer::Efa) => {
            "the link is the provider's: stop and start the instance to move it, and report it"
        }
        _ => {
            "reseat or replace the cable and its transceivers; see their levels with `ethtool -m`, and that both ends use the same FEC"
        }
    }
}

pub fn down(down: &LinkDown) -> Words {
    let (port, state) = (name(&down.port), &down.state);
    let message = match (down.was_active, down.open_queue_pairs) {
        (false, 0) => format!("port {port} is {state}, and has been since ibwatch started"),
        (_, 0) => format!("port {port} was active, and is now {state}"),
        (_, open) => format!("port {port} is {state}, with {} open", count(open, "QP")),
    };
    let hint = match (down.port.link_layer, state.as_str()) {
        (Some(LinkLayer::InfiniBand), "init" | "armed") => {
            "the link is up, but no subnet manager has configured it; see with `sminfo` that one runs"
                .to_owned()
        }
        _ if !down.was_active && down.open_queue_pairs == 0 => {
            "that is no fault if it has no cable; name the devices to watch with --iface".to_owned()
        }
        _ => format!("see that neither end was shut down on purpose; then {}", physical_hint(&down.port)),
    };
    words(message, hint)
}

pub fn flapping(drops: u64, counts: &PortCounts) -> Words {
    let within = counts.window_ns.map_or(String::new(), |window| format!(" within {}", duration(window)));
    words(
        format!("the link of port {} has dropped {}{within}", name(&counts.port), count(drops, "time")),
        physical_hint(&counts.port),
    )
}

pub fn pause_storm(counts: &PortCounts) -> Words {
    let (port, window) = (name(&counts.port), counts.window_ns.unwrap_or(0));
    let time =
        counts.counters.values().flatten().next().map_or(0, |microseconds| microseconds.saturating_mul(1000));
    let share = format!("{} of the last {}", percent(time.min(window), window), duration(window));
    if counts.counters.contains_key(&PortCounter::PausingMicroseconds) {
        return words(
            format!("port {port} has kept its switch paused for {share}"),
            "this host does not take what arrives, and the pauses spread to other hosts; look for a slow PCIe link, a busy memory bus or a hung NIC, and for the switch's PFC watchdog",
        );
    }
    words(
        format!("port {port} has been paused by its switch for {share}"),
        "the cause lies elsewhere: follow the pauses from switch to switch, to the port that first sends them",
    )
}

pub fn slow(slow: &SlowLink) -> Words {
    let rate = |bits: u64| bit_rate(bits as f64 / 8.0);
    let own = slow.link_bits_per_second.unwrap_or(0);
    let (mut facts, mut hints) = (Vec::new(), Vec::new());
    if let Some(possible) = slow.possible_bits_per_second {
        facts.push(format!("runs at {}, where it could do {}", rate(own), rate(possible)));
        hints.push("unless the switch port or the cable is meant to be slower, the link has come up degraded: reseat the cable");
    }
    if let Some([now, best]) = slow.pcie {
        let effect = if now.bits_per_second() < own {
            format!(", too little for the port's {}", rate(own))
        } else {
            String::new()
        };
        facts.push(format!(
            "has a PCIe link of {}{effect}, where the card could do {}",
            pcie(now),
            pcie(best)
        ));
        hints.push("see with `lspci -vv` whether the slot can do more; if so, reseat the card");
    }
    words(format!("port {} {}", name(&slow.port), facts.join(", and ")), hints.join("; "))
}

pub fn saturated(saturated: &CounterSaturated) -> Words {
    words(
        format!(
            "port {} has counters that are stuck at their maximum: {}",
            name(&saturated.port),
            saturated.counters.join(", ")
        ),
        "what they count goes unseen from here on; note them, and reset them with `perfquery -R`",
    )
}
