//! What a request to connect asked for, as far as a reject may object to it.

use ibwatch_common::wire::{
    Address, Header,
    cm::{self, IpHeader, Req},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NvmeRequest, Partial, names};
use crate::model::Name;

/// The path values are those of the primary path. An MPA request has only the depths and `nvme`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Requested {
    /// How many reads and atomics the client would issue at once; on iWARP, its ORD.
    pub initiator_depth: Option<u16>,
    /// How many it would serve; on iWARP, its IRD.
    pub responder_resources: Option<u16>,
    pub transport: Option<Name>,
    pub path_mtu: Option<u16>,
    pub rnr_retry_count: Option<u8>,
    pub service_level: Option<u8>,
    pub traffic_class: Option<u8>,
    pub hop_limit: Option<u8>,
    pub rate_code: Option<u8>,
    pub flow_label: Option<u32>,
    pub class_version: Option<u8>,
    /// The client's and the server's.
    pub gids: Option<[Address; 2]>,
    pub lids: Option<[u16; 2]>,
    pub nvme: Option<NvmeRequest>,
}

impl Requested {
    pub fn by_req(req: &Partial<Req>, class_version: u8) -> Self {
        let private_data = req.bytes(|req| &req.private_data.0).get(IpHeader::SIZE as usize..);
        Self {
            initiator_depth: req.get(|req| req.initiator_depth.into()),
            responder_resources: req.get(|req| req.responder_resources.into()),
            transport: req.get(|req| names::transport(req.transport, req.extended_transport).into()),
            path_mtu: req.get(|req| req.path_mtu).and_then(cm::path_mtu),
            rnr_retry_count: req.get(|req| req.rnr_retry_count),
            service_level: req.get(|req| req.service_level),
            traffic_class: req.get(|req| req.traffic_class),
            hop_limit: req.get(|req| req.hop_limit),
            rate_code: req.get(|req| req.rate),
            flow_label: req.get(|req| req.flow_label),
            class_version: Some(class_version),
            gids: req.get(|req| [req.local_gid, req.remote_gid]),
            lids: req.get(|req| [req.local_lid, req.remote_lid]),
            nvme: private_data.and_then(NvmeRequest::parse),
        }
    }

    /// The value that a REJ with this reason objects to, in words.
    pub fn objected_to(&self, reason: u16) -> Option<String> {
        Some(match reason {
            9 => format!("transport {}", self.transport.as_ref()?),
            12 => self.gids.map(|[from, to]| format!("a path from GID {from} to GID {to}"))?,
            13 => self.lids.map(|[from, to]| format!("a path from LID {from} to LID {to}"))?,
            14 => format!("service level {}", self.service_level?),
            15 => format!("traffic class {}", self.traffic_class?),
            16 => format!("hop limit {}", self.hop_limit?),
            17 => format!("rate code {}", self.rate_code?),
            26 => format!("path MTU {}", self.path_mtu?),
            27 => self.depths()?,
            29 => format!("RNR retry count {}", self.rnr_retry_count?),
            31 => format!("class version {}", self.class_version?),
            32 => format!("flow label {:#x}", self.flow_label?),
            _ => return None,
        })
    }

    pub fn depths(&self) -> Option<String> {
        let (depth, resources) = self.initiator_depth.zip(self.responder_resources)?;
        Some(format!("initiator depth {depth} and responder resources {resources}"))
    }
}
