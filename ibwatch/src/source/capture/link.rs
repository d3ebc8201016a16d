//! The link types of captures: where a frame starts, and what the capture says about it.

use ibwatch_common::parser::Link;
use pcap_parser::Linktype;

/// A record's frame, as the parser needs it.
pub struct Unwrapped {
    /// How much of the record comes before the frame.
    pub skip: usize,
    pub link: Link,
    /// Tells interfaces and directions apart.
    pub place: u32,
    /// From the link header, where it has a finer time than the record's.
    pub stamp: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum LinkType {
    Ethernet,
    Cooked,
    CookedV2,
    RawIp,
    Erf,
    InfiniBand,
}

/// An EtherType that the parser ignores.
const OTHER: Link = Link(0);

impl LinkType {
    /// The error says why not, and what to do.
    pub fn of(number: Linktype) -> Result<Self, String> {
        // The high bits may give the length of a frame check sequence.
        match number.0 & 0xffff {
            1 => Ok(Self::Ethernet),
            113 => Ok(Self::Cooked),
            276 => Ok(Self::CookedV2),
            12 | 101 | 228 | 229 => Ok(Self::RawIp),
            197 => Ok(Self::Erf),
            247 => Ok(Self::InfiniBand),
            242 => Err("its link type is IPoIB (242), which leaves out the InfiniBand transport headers; capture on the RDMA device instead, with `tcpdump -i mlx5_0` or ibdump".to_owned()),
            other => Err(format!("its link type {other} is not supported; capture as Ethernet, Linux cooked, raw IP, ERF or InfiniBand")),
        }
    }

    #[inline(always)]
    pub fn unwrap(self, record: &[u8]) -> Unwrapped {
        const OUTGOING: u8 = 4;
        let plain = |skip, link, place| Unwrapped { skip, link, place, stamp: None };
        match (self, record) {
            (Self::Ethernet, _) => plain(0, Link::ETHERNET, 0),
            (Self::InfiniBand, _) => plain(0, Link::INFINIBAND, 0),
            (Self::RawIp, &[first, ..]) => plain(0, Link::ip(first), 0),
            (Self::Cooked, &[_, direction, _, _, _, _, _, _, _, _, _, _, _, _, high, low, ..]) => {
                plain(16, Link(u16::from_be_bytes([high, low])), (direction == OUTGOING).into())
            }
            (Self::CookedV2, &[high, low, _, _, a, b, c, d, _, _, direction, ..]) => {
                let place = u32::from_be_bytes([a, b, c, d]) << 1 | u32::from(direction == OUTGOING);
                plain(20, Link(u16::from_be_bytes([high, low])), place)
            }
            (Self::Erf, _) => erf(record).unwrap_or(plain(0, OTHER, 0)),
            _ => plain(0, OTHER, 0),
        }
    }
}

#[inline(never)]
fn erf(record: &[u8]) -> Option<Unwrapped> {
    const MORE: u8 = 0x80;
    let (&time, &[kind, flags, ..]) = record.split_first_chunk::<8>()? else { return None };
    let (mut skip, mut more) = (16, kind & MORE != 0);
    while more {
        (skip, more) = (skip + 8, record.get(skip)? & MORE != 0);
    }
    let (link, pad) = match kind & !MORE {
        2 => (Link::ETHERNET, 2),
        21 => (Link::INFINIBAND, 0),
        _ => return None,
    };
    // Seconds in the high half, and a binary fraction in the low.
    let stamp = ((u128::from(u64::from_le_bytes(time)) * 1_000_000_000 + (1 << 31)) >> 32) as u64;
    Some(Unwrapped { skip: skip + pad, link, place: (flags & 3).into(), stamp: Some(stamp) })
}
