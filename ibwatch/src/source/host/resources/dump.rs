//! Asks RDMA netlink for one kind of a device's resources. The numbers are from `rdma_netlink.h`.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};

use crate::source::{netlink::attribute, sysfs::text};

/// `enum rdma_nldev_attr`
pub mod key {
    pub const DEVICE_INDEX: u16 = 1;
    pub const DEVICE_NAME: u16 = 2;
    pub const PORT: u16 = 3;
    pub const LOCAL_QP: u16 = 21;
    pub const REMOTE_QP: u16 = 22;
    pub const RECEIVE_PSN: u16 = 23;
    pub const SEND_PSN: u16 = 24;
    pub const TYPE: u16 = 26;
    pub const STATE: u16 = 27;
    pub const THREAD: u16 = 28;
    pub const MODULE: u16 = 29;
    pub const DESTINATION: u16 = 34;
    pub const PD: u16 = 60;
    pub const CONTEXT: u16 = 64;
    pub const IS_SHARED: u16 = 66;
    pub const DRIVER_DETAILS: u16 = 97;
}

/// The command that dumps it, and the attribute in which its entries are nested.
#[derive(Clone, Copy)]
pub struct Resource(u16, u16);

pub const QPS: Resource = Resource(10, 19);
pub const CM_IDS: Resource = Resource(11, 30);
pub const CQS: Resource = Resource(12, 35);
pub const PDS: Resource = Resource(14, 46);
pub const CONTEXTS: Resource = Resource(22, 86);

const NLDEV: u16 = 5 << 10;
const GET_DEVICES: u16 = 1;
const GET_SYSTEM: u16 = 6;

/// Sends a request, and returns the payloads of its replies.
pub type Exchange<'a> = &'a dyn Fn(&[u8]) -> io::Result<Vec<Vec<u8>>>;

pub struct Dumps<'a> {
    exchange: Exchange<'a>,
    device: u32,
}

impl<'a> Dumps<'a> {
    pub fn of(exchange: Exchange<'a>, device: &str) -> io::Result<Self> {
        let is_named =
            |reply: &&Vec<u8>| attribute(reply, key::DEVICE_NAME).is_some_and(|name| text(&name) == device);
        let devices = exchange(&request(GET_DEVICES, NLM_F_DUMP, &[]))?;
        let index = devices.iter().find(is_named).and_then(|reply| number(reply, key::DEVICE_INDEX));
        Ok(Self { exchange, device: index.ok_or(io::ErrorKind::NotFound)? })
    }

    /// The attributes of each entry, over all replies.
    pub fn table(&self, Resource(command, nest): Resource) -> io::Result<Vec<Vec<u8>>> {
        // Without the details, recent kernels leave out the QPs of a driver's own type. Older ones ignore the request.
        let attributes =
            [encode(key::DEVICE_INDEX, &self.device.to_ne_bytes()), encode(key::DRIVER_DETAILS, &[1])];
        let mut entries = Vec::new();
        for nested in (self.exchange)(&request(command, NLM_F_DUMP, &attributes.concat()))?
            .iter()
            .filter_map(|reply| attribute(reply, nest))
        {
            entries
                .extend(NlasIterator::new(&nested).map_while(Result::ok).map(|entry| entry.value().to_vec()));
        }
        Ok(entries)
    }
}

/// The attributes of the RDMA core's own settings.
pub fn system(exchange: Exchange<'_>) -> io::Result<Vec<u8>> {
    Ok(exchange(&request(GET_SYSTEM, NLM_F_ACK, &[]))?.concat())
}

pub fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    attribute(attributes, kind)?.try_into().ok().map(u32::from_ne_bytes)
}

/// One attribute, with its padding.
pub fn encode(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn request(command: u16, flags: u16, attributes: &[u8]) -> Vec<u8> {
    const HEADER_SIZE: usize = 16;
    let mut bytes = [&[0; HEADER_SIZE], attributes].concat();
    let length = bytes.len() as u32;
    let mut header = NetlinkBuffer::new(&mut bytes);
    header.set_length(length);
    header.set_message_type(NLDEV | command);
    header.set_flags(NLM_F_REQUEST | flags);
    bytes
}
