//! Where each driver keeps each counter. Only these are read, since a read may be a firmware command.

use std::path::Path;

use foldhash::HashMap;

use crate::{
    model::host::{Count, PortCounter as C},
    source::{
        ethtool,
        sysfs::{Device, Port, Sysfs, read},
    },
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
/// (`bnxt_en`), irdma (ice), EFA and rxe, and those that the firmware gives ionic.
#[rustfmt::skip]
const ORIGINS: &[(C, &[Origin])] = &[
    (C::SentBytes, &[Driver(&["tx_bytes"]), Driver(&["ip4OutOctets", "ip6OutOctets"]), Driver(&["tx_rdma_ucast_bytes"]), Words(&["port_xmit_data"])]),
    (C::ReceivedBytes, &[Driver(&["rx_bytes"]), Driver(&["ip4InOctets", "ip6InOctets"]), Driver(&["rx_rdma_ucast_bytes"]), Words(&["port_rcv_data"])]),
    (C::SentPackets, &[Driver(&["tx_pkts", "sent_pkts"]), Driver(&["ip4OutPkts", "ip6OutPkts"]), Driver(&["tx_rdma_ucast_pkts"]), Standard(&["port_xmit_packets"])]),
    (C::ReceivedPackets, &[Driver(&["rx_pkts", "rcvd_pkts"]), Driver(&["ip4InPkts", "ip6InPkts"]), Driver(&["rx_rdma_ucast_pkts"]), Standard(&["port_rcv_packets"])]),
    (C::SequenceErrors, &[
        Driver(&["out_of_sequence", "packet_seq_err", "implied_nak_seq_err"]),
        Driver(&["oos_drop_count", "seq_err_naks_rcvd"]),
        Driver(&["out_of_seq_request", "rcvd_seq_err"]),
        Driver(&["req_rx_pkt_seq_err", "resp_rx_outouf_seq"]),
    ]),
    (C::AckTimeouts, &[Driver(&["local_ack_timeout_err", "to_retransmits", "tx_rdma_ack_timeout", "retrans_timeout_events"])]),
    (C::AdaptiveRetransmissions, &[Driver(&["roce_adp_retrans"])]),
    (C::Retransmissions, &[Driver(&["retrans_pkts", "tx_rdma_retx_pkts"])]),
    (C::UnresponsivePeers, &[Driver(&["unresponsive_remote_events"])]),
    (C::TcpRetransmits, &[Driver(&["tcpRetransSegs"])]),
    (C::RnrNaksSent, &[Driver(&["out_of_buffer", "rx_out_of_buffer", "send_rnr_err", "resp_rx_outof_buf"])]),
    (C::RnrNaksReceived, &[Driver(&["rnr_nak_retry_err", "rnr_naks_rcvd", "rcvd_rnr_err"])]),
    (C::RetryExceeded, &[Driver(&["req_transport_retries_exceeded", "max_retry_exceeded", "retry_exceeded_err", "req_tx_retry_excd_err"])]),
    (C::RnrRetryExceeded, &[Driver(&["req_rnr_retries_exceeded", "retry_rnr_exceeded_err"])]),
    (C::FailedRequests, &[Driver(&["req_cqe_error", "unrecoverable_err"])]),
    (C::FlushedRequests, &[Driver(&["req_cqe_flush_error"])]),
    (C::CnpsSent, &[Driver(&["np_cnp_sent", "tx_cnp_pkts", "cnpSent", "tx_rdma_cnp_pkts"])]),
    (C::CnpsReceived, &[Driver(&["rp_cnp_handled", "rp_cnp_ignored", "rx_cnp_pkts", "cnpHandled", "cnpIgnored", "rx_rdma_cnp_pkts"])]),
    (C::EcnMarked, &[Driver(&["np_ecn_marked_roce_packets", "rx_ecn_marked_pkts", "RxECNMrkd", "rx_rdma_ecn_pkts"])]),
    (C::PausesSent, &[Ethtool(&["tx_global_pause", "tx_pause_frames", "link_xoff_tx.nic"])]),
    (C::PausesReceived, &[Ethtool(&["rx_global_pause", "rx_pause_frames", "link_xoff_rx.nic"])]),
    (C::PfcSent, &[Ethtool(&["tx_prio#_pause", "tx_pfc_frames", "tx_priority_#_xoff.nic"])]),
    (C::PfcReceived, &[Ethtool(&["rx_prio#_pause", "rx_pfc_frames", "rx_priority_#_xoff.nic"])]),
    (C::PausedMicroseconds, &[Ethtool(&["rx_prio#_pause_duration", "rx_global_pause_duration"])]),
    (C::PausingMicroseconds, &[Ethtool(&["tx_prio#_pause_duration", "tx_global_pause_duration"])]),
    (C::TransmitWait, &[Standard(&["port_xmit_wait"])]),
    (C::Discards, &[
        Ethtool(&["rx_discards_phy", "tx_discards_phy", "rx_stat_discard", "tx_stat_discard", "rx_dropped.nic"]),
        Driver(&["rx_roce_discards", "tx_roce_discards", "ip4InDiscards", "ip6InDiscards", "rx_drops"]),
        Standard(&["port_xmit_discards"]),
    ]),
    (C::CrcErrors, &[Ethtool(&["rx_crc_errors_phy", "rx_fcs_err_frames", "rx_crc_errors.nic"]), Standard(&["port_rcv_errors"])]),
    (C::SymbolErrors, &[Ethtool(&["rx_symbol_err_phy"]), Standard(&["symbol_error"])]),
    (C::LinkFlaps, &[
        Ethtool(&["link_down_events_phy", "link_down_events"]),
        Ethtool(&[CARRIER_LOSSES]),
        Standard(&["link_downed"]),
    ]),
];

/// InfiniBand's counters stop at their maximum. The last four have 64 bits on any recent card.
const MAXIMA: [(&str, u64); 9] = [
    ("counters/link_downed", 0xff),
    ("counters/symbol_error", 0xffff),
    ("counters/port_rcv_errors", 0xffff),
    ("counters/port_xmit_discards", 0xffff),
    ("counters/port_xmit_wait", 0xffff_ffff),
    ("counters/port_xmit_packets", 0xffff_ffff),
    ("counters/port_rcv_packets", 0xffff_ffff),
    ("counters/port_xmit_data", 4 * 0xffff_ffff),
    ("counters/port_rcv_data", 4 * 0xffff_ffff),
];

/// The kernel's own count for an interface, which goes with the driver's statistics.
const CARRIER_LOSSES: &str = "carrier_down_count";

/// The statistics of each card under a port, by the name of its interface.
pub type Cards = Vec<(String, HashMap<String, u64>)>;

pub fn cards(sysfs: &Sysfs, device: &Device, port: &Port) -> Cards {
    let interface = port.interfaces.first().filter(|_| port.is_ethernet);
    let with_statistics = |card: String| {
        let mut statistics = ethtool::statistics(&card).unwrap_or_default();
        let losses = read(sysfs.interface(&card).join(CARRIER_LOSSES)).and_then(|count| count.parse().ok());
        // A virtual function loses its carrier whenever a pod takes it or gives it back.
        let losses = losses.filter(|_| !device.is_virtual);
        statistics.extend(losses.map(|losses| (CARRIER_LOSSES.to_owned(), losses)));
        (card, statistics)
    };
    interface.into_iter().flat_map(|name| sysfs.cards_under(name)).map(with_statistics).collect()
}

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
                counts.extend(values.into_iter().map(|(origin, value)| {
                    let is_saturated = MAXIMA.contains(&(&origin, value));
                    Count { counter, origin, value, is_saturated }
                }));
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
