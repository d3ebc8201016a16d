//! sFlow version 5, read in place.
//!
//! The crate `sflow-parser` is not used: it allocates whatever a length on the wire asks for, up to
//! 100 MB, recurses without a bound, and lacks the PFC counters.

mod headers;
mod reason;

pub use headers::{
    CompactCounterSample, CompactFlowSample, CounterSample, DatagramHeader, Discard, EthernetCounters,
    FlowSample, InterfaceCounters, PfcCounters, SampledHeader, TABLES,
};
pub use reason::{DropCause, DropReason};

use super::{Address, Header, Link, network::ether_type};

pub const SFLOW_PORT: u16 = 6343;
pub const VERSION: u32 = 5;

/// The kinds of sample, flow record and counter record. A vendor's have its number above the lowest 12 bits.
pub mod tag {
    pub const COMPACT_FLOW: u32 = 1;
    pub const COMPACT_COUNTERS: u32 = 2;
    pub const FLOW: u32 = 3;
    pub const COUNTERS: u32 = 4;
    pub const DISCARD: u32 = 5;

    pub const SAMPLED_HEADER: u32 = 1;

    pub const INTERFACE: u32 = 1;
    pub const ETHERNET: u32 = 2;
    pub const PFC: u32 = 11;
    pub const PORT_NAME: u32 = 1005;
}

pub struct Datagram<'a> {
    pub agent: Address,
    pub header: DatagramHeader,
    samples: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Sample<'a> {
    Flow(FlowSample, Option<SampledFrame<'a>>),
    Discard(Discard, Option<SampledFrame<'a>>),
    Counters(CounterSample, PortCounters<'a>),
    /// Of a kind that is skipped.
    Other,
}

#[derive(Clone, Copy)]
pub struct SampledFrame<'a> {
    pub header: SampledHeader,
    pub link: Link,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct PortCounters<'a> {
    pub interface: Option<InterfaceCounters>,
    pub ethernet: Option<EthernetCounters>,
    pub pfc: Option<PfcCounters>,
    pub name: Option<&'a [u8]>,
}

impl<'a> Datagram<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut xdr = Xdr(bytes);
        let agent = match [xdr.word()?, xdr.word()?] {
            [VERSION, 1] => Address::from_ipv4(xdr.word()?),
            [VERSION, 2] => Address::from_bits(u128::from_be_bytes(xdr.array()?)),
            _ => return None,
        };
        Some(Self { agent, header: xdr.header()?, samples: xdr.0 })
    }

    /// None stands for a sample that is malformed, or for all from the one in which the datagram ends.
    pub fn samples(&self) -> impl Iterator<Item = Option<Sample<'a>>> + use<'a> {
        let mut rest = Some(Xdr(self.samples));
        (0..self.header.samples).map_while(move |_| {
            let tagged = rest.as_mut()?.tagged();
            rest.take_if(|_| tagged.is_none());
            Some(tagged.and_then(|(tag, body)| sample(tag, body)))
        })
    }
}

fn sample(tag: u32, mut body: Xdr<'_>) -> Option<Sample<'_>> {
    Some(match tag {
        tag::COMPACT_FLOW | tag::FLOW => {
            let flow: FlowSample =
                if tag == tag::FLOW { body.header()? } else { body.header::<CompactFlowSample>()?.into() };
            let mut frame = None;
            body.records(flow.records, |tag, record| find_frame(tag, record, &mut frame))?;
            Sample::Flow(flow, frame)
        }
        tag::DISCARD => {
            let (discard, mut frame) = (body.header::<Discard>()?, None);
            body.records(discard.records, |tag, record| find_frame(tag, record, &mut frame))?;
            Sample::Discard(discard, frame)
        }
        tag::COMPACT_COUNTERS | tag::COUNTERS => {
            let source: CounterSample = if tag == tag::COUNTERS {
                body.header()?
            } else {
                body.header::<CompactCounterSample>()?.into()
            };
            let mut port = PortCounters::default();
            body.records(source.records, |tag, mut record| {
                match tag {
                    tag::INTERFACE => port.interface = Some(record.header()?),
                    tag::ETHERNET => port.ethernet = Some(record.header()?),
                    tag::PFC => port.pfc = Some(record.header()?),
                    tag::PORT_NAME => port.name = Some(record.opaque()?),
                    _ => {}
                }
                Some(())
            })?;
            Sample::Counters(source, port)
        }
        _ => Sample::Other,
    })
}

/// None if the record is malformed.
fn find_frame<'a>(tag: u32, mut record: Xdr<'a>, frame: &mut Option<SampledFrame<'a>>) -> Option<()> {
    if tag == tag::SAMPLED_HEADER {
        let (header, bytes): (SampledHeader, _) = (record.header()?, record.opaque()?);
        let link = match header.protocol {
            1 => Link::ETHERNET,
            11 => Link(ether_type::IPV4),
            12 => Link(ether_type::IPV6),
            _ => return Some(()),
        };
        frame.get_or_insert(SampledFrame { header, link, bytes });
    }
    Some(())
}

impl FlowSample {
    /// The port by which the frame came, and the one by which it left if that is a single one.
    pub fn ports(&self) -> [Option<u32>; 2] {
        [(self.input_format, self.input), (self.output_format, self.output)]
            .map(|(format, index)| port(index).filter(|_| format == 0))
    }

    pub fn drop_reason(&self) -> Option<DropReason> {
        (self.output_format == 1).then_some(DropReason(self.output))
    }

    /// Whether it was taken as the frame left: the data source is the output port.
    pub fn is_egress(&self) -> bool {
        let [input, output] = self.ports();
        self.class == 0 && output == Some(self.index) && input != output
    }

    /// Whether it was taken as the frame came. Of some, such as a flooded frame's, neither can be said.
    pub fn is_ingress(&self) -> bool {
        let [input, output] = self.ports();
        self.class != 0 || output.map_or(input == Some(self.index), |output| output != self.index)
    }
}

impl Discard {
    pub fn ports(&self) -> [Option<u32>; 2] {
        [self.input, self.output].map(port)
    }
}

/// 0 is an unknown port, and the highest compact index the switch itself.
fn port(index: u32) -> Option<u32> {
    (index != 0 && index != 0x3fff_ffff).then_some(index)
}

/// What is left of some XDR (RFC 4506).
#[derive(Clone, Copy)]
struct Xdr<'a>(&'a [u8]);

impl<'a> Xdr<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let array;
        (array, self.0) = self.0.split_first_chunk()?;
        Some(*array)
    }

    fn word(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn header<H: Header>(&mut self) -> Option<H> {
        let header = H::read(self.0, 0)?;
        self.0 = self.0.get(H::SIZE as usize..)?;
        Some(header)
    }

    fn opaque(&mut self) -> Option<&'a [u8]> {
        let length = self.word()? as usize;
        let bytes = self.0.get(..length)?;
        self.0 = self.0.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(bytes)
    }

    fn tagged(&mut self) -> Option<(u32, Self)> {
        Some((self.word()?, Self(self.opaque()?)))
    }

    fn records(mut self, count: u32, mut each: impl FnMut(u32, Self) -> Option<()>) -> Option<()> {
        (0..count).try_for_each(|_| self.tagged().and_then(|(tag, record)| each(tag, record)))
    }
}
