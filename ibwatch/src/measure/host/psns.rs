//! Packets from PSNs: how far each has moved between two listings, allowing for retries and wraps.

use ibwatch_common::wire::Psn;

const WRAP: u64 = 1 << 24;
/// A PSN that seems to have gone all the way round but for this many has gone back, to resend.
const RETRY_DEPTH: u64 = 1 << 18;
/// A port's counters are read a little before its QPs are listed.
const SLACK: u64 = WRAP / 16;

/// The furthest that a PSN has been.
#[derive(Clone, Copy, Debug, Default)]
pub struct HighWater(Option<Psn>);

impl HighWater {
    pub fn is_known(self) -> bool {
        self.0.is_some()
    }

    pub fn restart(&mut self, psn: Psn) {
        self.0 = Some(psn);
    }

    /// How many new packets `psn` stands for. `port_packets` is all that the port has counted meanwhile.
    pub fn advance(&mut self, psn: Psn, port_packets: Option<u64>) -> u64 {
        let ahead = psn.since(*self.0.get_or_insert(psn));
        let packets = i64::from(ahead).rem_euclid(WRAP as i64) as u64;
        let is_long_way_round =
            packets < WRAP - RETRY_DEPTH && port_packets.is_some_and(|counted| counted + SLACK >= packets);
        if ahead < 0 && !is_long_way_round {
            return 0;
        }
        self.0 = Some(psn);
        packets
    }
}

/// Holds the advances of all PSNs of a port against its count, which has at least one packet for each.
/// Returns whether a PSN may have wrapped unseen. If only one has moved, it gets those wraps, unless it has
/// hardly moved: the port's packets are then likelier those of QPs that no listing has, such as UCX's.
pub fn allow_for_wraps<'a>(advances: impl Iterator<Item = &'a mut u64>, port_packets: u64) -> bool {
    let mut moved: Vec<_> = advances.filter(|advance| **advance != 0).collect();
    let explained: u64 = moved.iter().map(|advance| **advance).sum();
    let wraps = (port_packets.saturating_add(SLACK)).saturating_sub(explained) / WRAP;
    if let [only] = &mut moved[..]
        && **only >= SLACK
    {
        **only += wraps * WRAP;
    }
    wraps != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each reading after the first adds.
    fn advances(psns: &[u32], port_packets: Option<u64>) -> Vec<u64> {
        let mut high = HighWater::default();
        psns.iter().map(|&psn| high.advance(Psn::new(psn), port_packets)).skip(1).collect()
    }

    #[test]
    fn a_wrap_is_crossed_and_a_retry_is_not_counted_again() {
        assert_eq!(advances(&[0xff_fff0, 0x10, 0x04, 0x10, 0x18], None), [0x20, 0, 0, 8]);
    }

    #[test]
    fn more_than_half_a_turn_counts_only_if_the_port_has_moved_that_much() {
        assert_eq!(advances(&[0, 12_000_000], Some(12_100_000)), [12_000_000]);
        assert_eq!(advances(&[0, 12_000_000], Some(50_000)), [0]);
        assert_eq!(advances(&[0, 12_000_000], None), [0]);
    }

    #[test]
    fn a_retry_on_a_busy_port_is_no_turn() {
        assert_eq!(advances(&[5000, 4000], Some(40_000_000)), [0]);
    }

    #[test]
    fn hidden_wraps_go_to_a_lone_psn_and_are_admitted_otherwise() {
        // 400 Gb/s in frames of 1,024 bytes for half a second, with an ACK for every 64.
        let (sent, port) = (23_000_000, 23_000_000 + 23_000_000 / 64);
        let mut lone = [sent % WRAP, 0];
        assert!(allow_for_wraps(lone.iter_mut(), port));
        assert_eq!(lone, [sent, 0]);

        let mut trickle = [3, 0];
        assert!(allow_for_wraps(trickle.iter_mut(), port));
        assert_eq!(trickle, [3, 0]);

        let mut two = [sent % WRAP, 40];
        assert!(allow_for_wraps(two.iter_mut(), port));
        assert_eq!(two, [sent % WRAP, 40]);
        assert!(!allow_for_wraps([6_000_000, 6_000_000].iter_mut(), 12_200_000));
    }
}
