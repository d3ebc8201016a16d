//! A recording as a pcapng file.

use std::borrow::Cow;

use ibwatch_common::{build::Append, parser::Link, wire::network::Ethernet};
use pcap_parser::{
    EnhancedPacketBlock, InterfaceDescriptionBlock, Linktype, OptionCode, PcapNGOption, SectionHeaderBlock,
    ToVec,
};

use super::history::Headers;

const NANOSECONDS: u8 = 9;
const INFINIBAND: Linktype = Linktype(247);

/// The library fills in each block's type and lengths.
pub fn file(comment: &str, frames: &[Headers]) -> Vec<u8> {
    let comment = comment.as_bytes();
    let mut section = SectionHeaderBlock {
        block_type: 0,
        block_len1: 0,
        bom: 0,
        major_version: 1,
        minor_version: 0,
        section_len: -1,
        options: vec![PcapNGOption {
            code: OptionCode::Comment,
            len: comment.len() as u16,
            value: Cow::Borrowed(comment),
        }],
        block_len2: 0,
    };
    let mut file = section.to_vec().unwrap_or_default();

    let mut link_types = Vec::new();
    for frame in frames {
        let link_type = if frame.link == Link::INFINIBAND { INFINIBAND } else { Linktype::ETHERNET };
        if !link_types.contains(&link_type) {
            link_types.push(link_type);
            file.extend(interface(link_type).to_vec().unwrap_or_default());
        }
        let bytes = match frame.link {
            Link::ETHERNET | Link::INFINIBAND => frame.bytes.to_vec(),
            // The capture had no Ethernet header of its own.
            Link(ether_type) => {
                Vec::new().and(&Ethernet { ether_type, ..Ethernet::default() }).and_bytes(&frame.bytes)
            }
        };
        let time = frame.at.timestamp().0;
        let mut packet = EnhancedPacketBlock {
            block_type: 0,
            block_len1: 0,
            if_id: link_types.iter().position(|&known| known == link_type).unwrap_or(0) as u32,
            ts_high: (time >> 32) as u32,
            ts_low: time as u32,
            caplen: bytes.len() as u32,
            origlen: frame.length.max(bytes.len() as u32),
            data: &bytes,
            options: Vec::new(),
            block_len2: 0,
        };
        file.extend(packet.to_vec().unwrap_or_default());
    }
    file
}

fn interface(linktype: Linktype) -> InterfaceDescriptionBlock<'static> {
    InterfaceDescriptionBlock {
        block_type: 0,
        block_len1: 0,
        linktype,
        reserved: 0,
        snaplen: 0,
        options: Vec::new(),
        block_len2: 0,
        if_tsresol: NANOSECONDS,
        if_tsoffset: 0,
    }
}
