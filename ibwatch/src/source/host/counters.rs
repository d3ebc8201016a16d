//! Where each driver keeps each counter. Only these are read, since a read may be a firmware command.

use std::path::Path;

use foldhash::HashMap;

use crate::{
    model::host::{Count, PortCounter as C},
    source::sysfs::read,
};

/// Counters that add up to one figure.
#[derive(Clone, Copy)]
enum Origin {
    /// InfiniBand's standard ones, in the port's `counters`.
    Standard(&'static [&'static str]),
    /// The same, in units of four bytes.
    Words(&'static [&'static str]),
    /// In the port's `hw_counters`.
    Driver(&'static [&'static str]),
    /// In `ethtool -S` of each card under the port. `#` stands for each of the eight priorities.
    Ethtool(&'static [&'static str]),
}

use Origin::{Driver, Ethtool, Standard, Words};

/// For each figure, the first origin that a port has is used. The names are those of mlx5, `bnxt_re`
/// (`bnxt_en`), irdma (ice) and rxe, as of Linux 6.12.
#[rustfmt::skip]
const ORIGINS: &[(C, &[Origin])] = &[
    (C::SentBytes, &[Driver(&["tx_bytes"]), Driver(&["ip4OutOctets", "ip6OutOctets"]), Words(&["port_xmit_data"])]),
    (C::ReceivedBytes, &[Driver(&["rx_bytes"]), Driver(&["ip4InOctets", "ip6InOctets"]), Words(&["port_rcv_data"])]),
    (C::SentPackets, &[Driver(&["tx_pkts", "sent_pkts"]), Driver(&["ip4OutPkts", "ip6OutPkts"]), Standard(&["port_xmit_packets"])]),
    (C::ReceivedPackets, &[Driver(&["rx_pkts", "rcvd_pkts"]), Driver(&["ip4InPkts", "ip6InPkts"]), Standard(&["port_rcv_packets"])]),
    (C::SequenceErrors, &[
        Driver(&["out_of_sequence", "packet_seq_err", "implied_nak_seq_err"]),
        Driver(&["oos_drop_count", "seq_err_naks_rcvd"]),
        Driver(&["out_of_seq_request", "rcvd_seq_err"]),
    ]),
    (C::AckTimeouts, &[Driver(&["local_ack_timeout_err", "to_retransmits"])]),
    (C::TcpRetransmits, &[Driver(&["tcpRetransSegs"])]),
    (C::RnrNaksSent, &[Driver(&["out_of_buffer", "rx_out_of_buffer", "send_rnr_err"])]),
    (C::RnrNaksReceived, &[Driver(&["rnr_nak_retry_err", "rnr_naks_rcvd", "rcvd_rnr_err"])]),
    (C::RetryExceeded, &[Driver(&["req_transport_retries_exceeded", "max_retry_exceeded", "retry_exceeded_err"])]),
    (C::RnrRetryExceeded, &[Driver(&["req_rnr_retries_exceeded", "retry_rnr_exceeded_err"])]),
    (C::FailedRequests, &[Driver(&["req_cqe_error", "unrecoverable_err"])]),
    (C::CnpsSent, &[Driver(&["np_cnp_sent", "tx_cnp_pkts", "cnpSent"])]),
    (C::CnpsReceived, &[Driver(&["rp_cnp_handled", "rp_cnp_ignored", "rx_cnp_pkts", "cnpHandled", "cnpIgnored"])]),
    (C::EcnMarked, &[Driver(&["np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd"])]),
    (C::PausesSent, &[Ethtool(&["tx_global_pause", "tx_pause_frames", "link_xoff_tx.nic"])]),
    (C::PausesReceived, &[Ethtool(&["rx_global_pause", "rx_pause_frames", "link_xoff_rx.nic"])]),
    (C::PfcSent, &[Ethtool(&["tx_prio#_pause", "tx_pfc_frames", "tx_priority_#_xoff.nic"])]),
    (C::PfcReceived, &[Ethtool(&["rx_prio#_pause", "rx_pfc_frames", "rx_priority_#_xoff.nic"])]),
    (C::TransmitWait, &[Standard(&["port_xmit_wait"])]),
    (C::Discards, &[
        Ethtool(&["rx_discards_phy", "tx_discards_phy", "rx_stat_discard", "tx_stat_discard", "rx_dropped.nic"]),
        Driver(&["rx_roce_discards", "tx_roce_discards", "ip4InDiscards", "ip6InDiscards"]),
        Standard(&["port_xmit_discards"]),
    ]),
    (C::CrcErrors, &[Ethtool(&["rx_crc_errors_phy", "rx_fcs_err_frames", "rx_crc_errors.nic"]), Standard(&["port_rcv_errors"])]),
    (C::LinkFlaps, &[
        Ethtool(&["link_down_events_phy", "link_down_events"]),
        Ethtool(&[CARRIER_LOSSES]),
        Standard(&["link_downed"]),
    ]),
];

/// The kernel's own count for an interface, which goes with the driver's statistics.
pub const CARRIER_LOSSES: &str = "carrier_down_count";

/// The statistics of each card under a port, by the name of its interface.
pub type Cards = Vec<(String, HashMap<String, u64>)>;

/// Reads one port, time after time.
#[derive(Default)]
pub struct CounterReader {
    /// Once an origin has answered it is kept, so that a failed read cannot have a figure counted twice.
    chosen: HashMap<C, Origin>,
}

impl CounterReader {
    pub fn read(&mut self, port: &Path, cards: &Cards) -> Vec<Count> {
        let mut counts = Vec::new();
        for &(counter, origins) in ORIGINS {
            let chosen = self.chosen.get(&counter).copied();
            let tried = if chosen.is_some() { chosen.as_slice() } else { origins };
            let mut answers = tried.iter().map(|&origin| (origin, origin.read(port, cards)));
            if let Some((origin, values)) = answers.find(|(_, values)| !values.is_empty()) {
                self.chosen.insert(counter, origin);
                counts.extend(values.into_iter().map(|(origin, value)| Count { counter, origin, value }));
            }
        }
        counts
    }
}

impl Origin {
    fn read(self, port: &Path, cards: &Cards) -> Vec<(String, u64)> {
        let (folder, names, unit) = match self {
            Standard(names) => ("counters", names, 1),
            Words(names) => ("counters", names, 4),
            Driver(names) => ("hw_counters", names, 1),
            Ethtool(names) => return in_cards(names, cards),
        };
        let value = |name: &&str| {
            let file = format!("{folder}/{name}");
            // Without a performance agent, the file says "N/A (no PMA)".
            let value = read(port.join(&file))?.parse::<u64>().ok()?;
            Some((file, value.wrapping_mul(unit)))
        };
        names.iter().filter_map(value).collect()
    }
}

fn in_cards(patterns: &[&str], cards: &Cards) -> Vec<(String, u64)> {
    let names = patterns.iter().flat_map(|pattern| {
        (0..if pattern.contains('#') { 8 } else { 1 })
            .map(|priority| pattern.replace('#', &priority.to_string()))
    });
    let in_each = |name: String| {
        cards
            .iter()
            .filter_map(move |(card, statistics)| Some((format!("{card}/{name}"), *statistics.get(&name)?)))
    };
    names.flat_map(in_each).collect()
}
