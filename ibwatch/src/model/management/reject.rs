//! A reject, and what its reason, ARI and private data say.

use ibwatch_common::wire::cm::{Ids, Rej, SidrRep, answers};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Partial, Requested, Side, Source, names, nvme, reason};
use crate::model::{Data, End, Hex, Name};

/// A refused attempt to connect: a CM REJ, a failed SIDR, or an MPA reply with the reject bit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reject {
    pub from: End,
    pub to: End,
    pub by: Side,
    /// The sender's and the receiver's, as the REJ gives them.
    pub comm_ids: Option<[u32; 2]>,
    pub source: Source,
    /// Only a CM REJ has one.
    pub reason_code: Option<u16>,
    pub reason: Name,
    pub rejected: Option<Name>,
    pub service_port: Option<u16>,
    pub service_id: Option<Hex>,
    pub service: Option<Name>,
    pub ari: Option<Data>,
    pub private_data: Data,
    /// The status of an NVMe-oF target, from the private data.
    pub nvme_status: Option<u8>,
    /// What the request asked for, if it was seen.
    pub requested: Option<Box<Requested>>,
    /// What the reason, the ARI and the private data say, in words.
    pub detail: Option<String>,
    /// From the first request.
    pub latency_ns: Option<u64>,
}

impl Reject {
    /// A reject of which this host's kernel tells. On iWARP it has no `reason_code`.
    pub fn from_host(
        reason_code: Option<u16>,
        client: End,
        server: End,
        by: Side,
        service_port: Option<u16>,
        private_data: &[u8],
    ) -> Self {
        let reject = Self { source: Source::Host, ..Self::new(client, server, by, service_port) };
        let Some(code) = reason_code else { return reject.by_mpa(private_data) };
        let reject = Self { reason_code, reason: reason::name(code).into(), ..reject };
        reject.explained(reason::explain(code, &[]), private_data)
    }

    pub fn client(&self) -> End {
        if self.by == Side::Client { self.from } else { self.to }
    }

    pub fn server(&self) -> End {
        if self.by == Side::Client { self.to } else { self.from }
    }

    /// Whether the server objects to a value that the client chose. A GID or LID is not among them,
    /// since it is mostly the server that cannot resolve it.
    pub fn blames_client(&self) -> bool {
        self.by == Side::Server
            && (self.nvme_status.is_some_and(nvme::blames_host)
                || matches!(self.reason_code, Some(9 | 14..=17 | 20..=23 | 26 | 27 | 29 | 31..=33)))
    }

    pub fn new(client: End, server: End, by: Side, service_port: Option<u16>) -> Self {
        let (from, to) = if by == Side::Client { (client, server) } else { (server, client) };
        Self {
            from,
            to,
            by,
            comm_ids: None,
            source: Source::Wire,
            reason_code: None,
            reason: names::UNKNOWN.into(),
            rejected: None,
            service_port,
            service_id: None,
            service: service_port.and_then(names::service).map(Name::from),
            ari: None,
            private_data: Data::default(),
            nvme_status: None,
            requested: None,
            detail: None,
            latency_ns: None,
        }
    }

    pub fn by_cm(mut self, ids: Ids, rej: &Partial<Rej>) -> Self {
        self.comm_ids = Some([ids.sender_id, ids.receiver_id]);
        self.rejected = rej.get(|rej| rej.rejected).map(|rejected| match rejected {
            answers::REQ => "req".into(),
            answers::REP => "rep".into(),
            _ => "other".into(),
        });
        let Some((code, ari_length)) = rej.get(|rej| (rej.reason, rej.ari_length)) else {
            return Self { detail: Some("the capture cut the reason off".into()), ..self };
        };
        let ari = leading(rej.bytes(|rej| &rej.ari.0), ari_length);
        (self.reason_code, self.reason, self.ari) =
            (Some(code), reason::name(code).into(), Some(Data(ari.into())));
        self.explained(reason::explain(code, ari), rej.bytes(|rej| &rej.private_data.0))
    }

    pub fn by_sidr(mut self, status: u8, rep: &Partial<SidrRep>) -> Self {
        let info = leading(rep.bytes(|rep| &rep.info.0), rep.get(|rep| rep.info_length).unwrap_or(0));
        (self.reason, self.rejected, self.ari) =
            (reason::sidr_name(status).into(), Some("req".into()), Some(Data(info.into())));
        self.explained(reason::explain_sidr(status, info), rep.bytes(|rep| &rep.private_data.0))
    }

    pub fn by_mpa(self, private_data: &[u8]) -> Self {
        Self { reason: "mpa_reject".into(), rejected: Some("req".into()), ..self }
            .explained(None, private_data)
    }

    fn explained(mut self, reason: Option<String>, private_data: &[u8]) -> Self {
        self.private_data = Data::unpadded(private_data);
        let requested = self.requested.as_deref();
        let queue = requested.and_then(|requested| requested.nvme);
        let may_be_nvme = self.service_port == Some(names::NVME_PORT) || queue.is_some();
        self.nvme_status = nvme::status(&self.private_data).filter(|_| may_be_nvme);
        // A client's REJ is about the REP.
        let asked = requested.filter(|_| self.by == Side::Server).zip(self.reason_code);
        let asked = asked.and_then(|(requested, code)| requested.objected_to(code));
        let asked = asked.map(|asked| format!("the client asked for {asked}"));
        let said = match self.nvme_status {
            Some(status) => {
                self.service = names::service(names::NVME_PORT).map(Name::from);
                Some(nvme::explain(status, queue, requested.and_then(Requested::depths)))
            }
            None if self.private_data.0.is_empty() => None,
            None => Some(self.private_data.quoted().map_or_else(
                || format!("private data {}", hex::encode(&self.private_data.0)),
                |text| format!("it says {text}"),
            )),
        };
        self.detail =
            [reason, asked, said].into_iter().flatten().reduce(|first, next| format!("{first}; {next}"));
        self
    }
}

/// A length on the wire may exceed its field.
fn leading(field: &[u8], length: u8) -> &[u8] {
    &field[..field.len().min(length.into())]
}
