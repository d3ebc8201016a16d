//! pcap and pcapng: what each block means for the frames that follow.

use pcap_parser::{
    Block, EPB_MAGIC, EnhancedPacketBlock, IDB_MAGIC, OptionCode, PcapError, PcapHeader, SHB_MAGIC,
    SPB_MAGIC, UnknownBlock, nom, parse_block_be, parse_block_le, parse_pcap_header,
    traits::PcapNGPacketBlock,
};

use super::link::LinkType;
use crate::model::time::SECOND;

/// No record is longer. tcpdump's limit is a quarter of this.
pub const RECORD_LIMIT: usize = 1 << 20;
/// How many interfaces a section of a pcapng file may describe.
const INTERFACE_LIMIT: usize = 4096;

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
/// The library does not know the obsolete packet block (pcapng, appendix A).
const OBSOLETE_PACKET: u32 = 2;
/// Those types of block that are read.
const BLOCK_TYPES: [u32; 5] = [SHB_MAGIC, IDB_MAGIC, OBSOLETE_PACKET, SPB_MAGIC, EPB_MAGIC];

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    /// None on an interface whose link type is not supported.
    pub link_type: Option<LinkType>,
    pub interface: u32,
    pub is_outbound: bool,
    /// Nanoseconds since 1970.
    pub stamp: u64,
    /// If not, it has the stamp of the record before.
    pub is_timed: bool,
    pub is_cut: bool,
}

enum Parsed<'a> {
    /// A block of this size, which may be a frame. One that is not may reach beyond the input.
    Block(usize, Option<Record<'a>>),
    Incomplete,
}

struct Interface {
    link_type: Option<LinkType>,
    ticks_per_second: u64,
    offset_seconds: i64,
}

#[derive(Default)]
pub struct Container {
    format: Format,
    interfaces: Vec<Interface>,
    latest_stamp: u64,
    has_usable_interface: bool,
    pub is_from_mergecap: bool,
    /// Why some interface's frames cannot be read.
    pub unusable: Option<String>,
}

#[derive(Default)]
enum Format {
    #[default]
    Unknown,
    Pcap(Pcap),
    PcapNg {
        big_endian: bool,
    },
}

impl Container {
    pub fn has_begun(&self) -> bool {
        !matches!(self.format, Format::Unknown)
    }

    pub fn has_usable_interface(&self) -> bool {
        self.has_usable_interface
    }

    /// Hands `take` the records among the blocks that `input` starts with, and returns where the next block starts. The
    /// error gives the cause and the remedy.
    #[inline]
    pub fn split<'a>(&mut self, input: &'a [u8], mut take: impl FnMut(Record<'a>)) -> Result<usize, String> {
        let mut used = 0;
        while let Some(rest) = input.get(used..) {
            if let Format::Pcap(pcap) = &self.format {
                return Ok(used + pcap.split(rest, take)?);
            }
            let Parsed::Block(size, record) = self.block(rest)? else { break };
            record.into_iter().for_each(&mut take);
            used += size;
        }
        Ok(used)
    }

    /// The header of a pcap file, or any block of a pcapng file.
    #[inline(never)]
    fn block<'a>(&mut self, input: &'a [u8]) -> Result<Parsed<'a>, String> {
        let parsed = match &self.format {
            Format::Unknown if !input.starts_with(&PCAPNG_MAGIC) => match parse_pcap_header(input) {
                Ok((rest, header)) => {
                    self.format = Format::Pcap(Pcap::of(&header)?);
                    Ok((rest, None))
                }
                Err(nom::Err::Incomplete(needed)) => Err(nom::Err::Incomplete(needed)),
                Err(_) if input.starts_with(b"{") => return Err("it is JSON, and no capture; give a log to `ibwatch explain`".to_owned()),
                Err(_) => return Err("it is neither pcap nor pcapng; if it is a capture in another format, convert it with `editcap -F pcapng IN OUT`".to_owned()),
            },
            format => {
                let big_endian = matches!(format, Format::PcapNg { big_endian: true });
                // Secrets, names and a vendor's data can be of any size.
                if let Some([kind, size]) = self.words(input)
                    && !BLOCK_TYPES.contains(&kind)
                    && size as usize > RECORD_LIMIT
                    && size.is_multiple_of(4)
                {
                    return Ok(Parsed::Block(size as usize, None));
                }
                (if big_endian { parse_block_be(input) } else { parse_block_le(input) }).map(|(rest, block)| (rest, self.take(&block)))
            }
        };
        match parsed {
            Ok((rest, record)) => Ok(Parsed::Block(input.len() - rest.len(), record)),
            Err(nom::Err::Incomplete(nom::Needed::Size(needed)))
                if input.len() + needed.get() > RECORD_LIMIT =>
            {
                Err(overlong(input.len() + needed.get()))
            }
            Err(nom::Err::Incomplete(_)) if input.len() <= RECORD_LIMIT => Ok(Parsed::Incomplete),
            Err::<_, nom::Err<PcapError<&[u8]>>>(_) => {
                Err("a block is malformed, so the file is damaged; `pcapfix` may repair it".to_owned())
            }
        }
    }

    fn take<'a>(&mut self, block: &Block<'a>) -> Option<Record<'a>> {
        let (bytes, interface, ticks, length) = match block {
            Block::SectionHeader(section) => {
                self.format = Format::PcapNg { big_endian: section.big_endian() };
                self.interfaces.clear();
                self.is_from_mergecap |= section
                    .shb_userappl()
                    .and_then(Result::ok)
                    .is_some_and(|name| name.starts_with("Mergecap"));
                return None;
            }
            Block::InterfaceDescription(description) if self.interfaces.len() < INTERFACE_LIMIT => {
                let link_type =
                    LinkType::of(description.linktype).map_err(|cause| self.unusable = Some(cause)).ok();
                self.has_usable_interface |= link_type.is_some();
                // The library reads the offset as little-endian whatever the section's byte order.
                let is_swapped = matches!(self.format, Format::PcapNg { big_endian: true });
                self.interfaces.push(Interface {
                    link_type,
                    ticks_per_second: ticks_per_second(description.if_tsresol),
                    offset_seconds: if is_swapped {
                        description.if_tsoffset.swap_bytes()
                    } else {
                        description.if_tsoffset
                    },
                });
                return None;
            }
            Block::EnhancedPacket(packet) => {
                let ticks = u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low);
                (&packet.data[..packet.packet_data().len()], packet.if_id, Some(ticks), packet.origlen)
            }
            Block::SimplePacket(packet) => {
                (&packet.data[..packet.packet_data().len()], 0, None, packet.origlen)
            }
            Block::Unknown(UnknownBlock { data, block_type, .. })
                if [*block_type, block_type.swap_bytes()].contains(&OBSOLETE_PACKET) =>
            {
                let [both, high, low, captured, length] = self.words(data)?;
                // The interface has two bytes, and a count of drops the other two.
                let interface = if matches!(self.format, Format::PcapNg { big_endian: true }) {
                    both >> 16
                } else {
                    both & 0xffff
                };
                (
                    data[20..].get(..captured as usize)?,
                    interface,
                    Some(u64::from(high) << 32 | u64::from(low)),
                    length,
                )
            }
            _ => return None,
        };
        let described = self.interfaces.get(interface as usize);
        if let (Some(ticks), Some(described)) = (ticks, described) {
            let nanoseconds = i128::from(ticks) * i128::from(SECOND) / i128::from(described.ticks_per_second);
            let stamp = nanoseconds + i128::from(described.offset_seconds) * i128::from(SECOND);
            self.latest_stamp = stamp.clamp(0, i64::MAX.into()) as u64;
        }
        let link_type = described.and_then(|described| described.link_type);
        self.has_usable_interface.then(|| Record {
            bytes,
            link_type,
            interface,
            is_outbound: matches!(block, Block::EnhancedPacket(packet) if self.is_outbound(packet)),
            stamp: self.latest_stamp,
            is_timed: ticks.is_some(),
            is_cut: bytes.len() < length as usize,
        })
    }

    /// The first words of `bytes`, in the section's byte order.
    fn words<const N: usize>(&self, bytes: &[u8]) -> Option<[u32; N]> {
        words(bytes, matches!(self.format, Format::PcapNg { big_endian: true }))
    }

    /// By the two lowest bits of the `epb_flags` option.
    fn is_outbound(&self, packet: &EnhancedPacketBlock<'_>) -> bool {
        const EPB_FLAGS: OptionCode = OptionCode(2);
        const OUTBOUND: u8 = 2;
        let lowest = if matches!(self.format, Format::PcapNg { big_endian: true }) { 3 } else { 0 };
        let flags = packet.options.iter().find(|option| option.code == EPB_FLAGS);
        flags.and_then(|flags| flags.value().get(lowest)).is_some_and(|byte| byte & 3 == OUTBOUND)
    }
}

/// How the records of a pcap file are laid out. The library takes a hundred instructions for the four words of each.
struct Pcap {
    header_size: usize,
    tick_ns: u64,
    is_big_endian: bool,
    link_type: LinkType,
}

impl Pcap {
    fn of(file: &PcapHeader) -> Result<Self, String> {
        Ok(Self {
            header_size: if file.is_modified_format() { 24 } else { 16 },
            tick_ns: if file.is_nanosecond_precision() { 1 } else { 1000 },
            is_big_endian: file.is_bigendian(),
            link_type: LinkType::of(file.network)?,
        })
    }

    #[inline]
    fn split<'a>(&self, input: &'a [u8], mut take: impl FnMut(Record<'a>)) -> Result<usize, String> {
        let (&Self { header_size, tick_ns, is_big_endian, link_type }, mut rest) = (self, input);
        while let Some([seconds, ticks, captured, length]) = words(rest, is_big_endian) {
            let size = header_size + captured as usize;
            let Some((record, later)) = rest.split_at_checked(size) else {
                return if size > RECORD_LIMIT { Err(overlong(size)) } else { Ok(input.len() - rest.len()) };
            };
            take(Record {
                bytes: &record[header_size..],
                link_type: Some(link_type),
                interface: 0,
                is_outbound: false,
                stamp: u64::from(seconds) * SECOND + u64::from(ticks) * tick_ns,
                is_timed: true,
                is_cut: captured < length,
            });
            rest = later;
        }
        Ok(input.len() - rest.len())
    }
}

#[inline]
fn words<const N: usize>(bytes: &[u8], is_big_endian: bool) -> Option<[u32; N]> {
    let words = bytes.as_chunks().0.first_chunk::<N>()?;
    Some(if is_big_endian { words.map(u32::from_be_bytes) } else { words.map(u32::from_le_bytes) })
}

fn overlong(size: usize) -> String {
    format!("a record claims a length of about {size} bytes, so the file is damaged; `pcapfix` may repair it")
}

/// A power of ten, or of two if the top bit is set.
fn ticks_per_second(resolution: u8) -> u64 {
    let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
    base.saturating_pow((resolution & 0x7f).into())
}
