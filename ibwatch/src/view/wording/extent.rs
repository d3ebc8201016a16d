//! What a run has left unread, or could not see.

use super::{
    date,
    no_rdma::{no_rdma, no_sampled_rdma},
};
use crate::{
    model::{Snapshot, Vantage, VantageKind, finding::Kind, sflow::SflowStats},
    units::{bytes, count, percent},
};

/// How far the run got, if it was stopped before the end of its captures.
pub fn interruption(summary: &Snapshot) -> Option<String> {
    let extent = Some(summary.source.extent).filter(|extent| extent.is_interrupted)?;
    let share = extent.total_bytes.map_or("before the end of its input".to_owned(), |total| {
        format!("after about {} of its {}", percent(extent.read_bytes, total), bytes(total))
    });
    let time = match summary.source.totals.frames {
        0 => String::new(),
        _ => format!("; nothing after {} UTC was read", date(summary.at)),
    };
    Some(format!("the run was interrupted {share}{time}"))
}

/// Why a lack of findings does not speak for all of the captures.
pub fn unread(summary: &Snapshot) -> Option<String> {
    let files = summary.source.extent.unread_files;
    interruption(summary)
        .or((files != 0).then(|| format!("{} could not be read in full", count(files, "file"))))
}

/// Why the run has shown no RDMA, or only a part of its operations, and the remedy.
pub fn gap(summary: &Snapshot, vantages: &[Vantage], is_filtered: bool) -> Option<String> {
    let (source, cut) = (&summary.source, summary.source.totals.cut);
    // The findings `blind_spot` and `tcp_fallback` explain it better.
    let has_looked =
        vantages.iter().any(|vantage| vantage.kind != VantageKind::Host || vantage.hook.is_some());
    if has_looked
        && summary.rdma_frames == 0
        && !source.extent.is_file_interrupted()
        && !summary
            .findings
            .iter()
            .any(|finding| matches!(finding.kind(), Kind::BlindSpot | Kind::TcpFallback))
    {
        let names: Vec<_> = vantages.iter().map(|vantage| vantage.interface.as_str()).collect();
        let is_sflow = |sflow: &SflowStats| {
            sflow.datagrams + sflow.cut != 0 || source.totals.frames <= sflow.malformed + sflow.refused
        };
        return Some(match source.sflow.filter(is_sflow) {
            Some(sflow) => no_sampled_rdma(&sflow, &names.join(" and "), is_filtered),
            None => no_rdma(&source.totals, source.commonest, &names.join(" and "), is_filtered),
        });
    }
    match source.sflow {
        Some(SflowStats { cut: datagrams @ 1.., .. }) => Some(format!(
            "the capture cuts off {}, so the estimates may be low; capture with no snap length",
            count(datagrams, "sFlow datagram")
        )),
        _ if cut == 0 => None,
        Some(SflowStats { samples: 1.., .. }) => Some(format!(
            "the switches cut off the RDMA headers of {}, so operations or their sizes are missing; raise their sFlow header size to 256",
            count(cut, "sample")
        )),
        _ => Some(format!(
            "the capture cuts off the RDMA headers of {}, so operations or their sizes are missing; use a snap length of 128 or more, and none for iWARP",
            count(cut, "frame")
        )),
    }
}
