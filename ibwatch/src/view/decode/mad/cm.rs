//! Dissects a message of the connection manager.

use ibwatch_common::wire::{
    Address, Header,
    cm::{self, Drep, Dreq, Ids, IpHeader, Mra, Rej, Rep, Req, Rtu, SidrRep, SidrReq, attribute},
};

use super::{Dissected, Line};
use crate::{
    model::{
        Data, Hex,
        management::{
            NvmeRequest, Partial,
            names::{self, words},
            reason,
        },
    },
    units,
};

/// The summary has the fields that were captured; the headers, only whole ones.
pub fn dissect(attribute: u16, body: &[u8], line: &mut Line) {
    let ids = Partial::<Ids>::new(body);
    let (sender, receiver) =
        (ids.get(|ids| Hex(ids.sender_id.into())), ids.get(|ids| Hex(ids.receiver_id.into())));
    match attribute {
        attribute::REQ | attribute::SIDR_REQ | attribute::SIDR_REP => line.known("id", sender),
        attribute::MRA..=attribute::APR => {
            line.known("id", sender);
            line.known("to id", receiver);
        }
        _ => {}
    }
    match attribute {
        attribute::REQ => req(body, line),
        attribute::MRA => mra(body, line),
        attribute::REJ => rej(body, line),
        attribute::REP => rep(body, line),
        attribute::RTU => whole(body, line, |rtu: &Rtu, header| with_text(header, &rtu.private_data.0)),
        attribute::DREQ => {
            line.known("to qp", Partial::<Dreq>::new(body).get(|dreq| dreq.receiver_qp));
            whole(body, line, |dreq: &Dreq, header| with_text(header, &dreq.private_data.0));
        }
        attribute::DREP => whole(body, line, |drep: &Drep, header| with_text(header, &drep.private_data.0)),
        attribute::SIDR_REQ => sidr_req(body, line),
        attribute::SIDR_REP => sidr_rep(body, line),
        _ => {}
    }
}

fn whole<H: Header>(body: &[u8], line: &mut Line, explain: impl FnOnce(&H, Dissected) -> Dissected) {
    line.headers.extend(H::read(body, 0).map(|message| explain(&message, Dissected::of(&message))));
}

fn req(body: &[u8], line: &mut Line) {
    let req = Partial::<Req>::new(body);
    line.parts.extend(req.get(|req| req.service_id).map(service));
    line.known("from qp", req.get(|req| req.qp));
    line.known("psn", req.get(|req| req.starting_psn));
    line.known("mtu", req.get(|req| req.path_mtu).and_then(cm::path_mtu));

    let Some(req) = Req::read(body, 0) else { return };
    let mtu = cm::path_mtu(req.path_mtu).map_or("undefined".to_owned(), |mtu| format!("{mtu} bytes"));
    let header = Dissected::of(&req)
        .meaning("service_id", service(req.service_id))
        .meaning("responder_resources", ACCEPTS)
        .meaning("initiator_depth", ISSUES)
        .meaning("remote_cm_timeout", timeout(req.remote_cm_timeout))
        .meaning("transport", names::transport(req.transport, req.extended_transport).to_uppercase())
        .meaning("starting_psn", EXPECTS)
        .meaning("local_cm_timeout", timeout(req.local_cm_timeout))
        .meaning("path_mtu", mtu)
        .meaning("rnr_retry_count", rnr_retries(req.rnr_retry_count))
        .meaning(
            "ack_timeout",
            if req.ack_timeout == 0 { "none".to_owned() } else { timeout(req.ack_timeout) },
        );
    line.headers.extend(with_request_data(header, req.service_id, &req.private_data.0));
}

fn mra(body: &[u8], line: &mut Line) {
    line.known("wait", Partial::<Mra>::new(body).get(|mra| mra.service_timeout).map(timeout));
    whole(body, line, |mra: &Mra, header| {
        with_text(header, &mra.private_data.0)
            .meaning("acknowledged", ["REQ", "REP", "LAP", "undefined"][usize::from(mra.acknowledged) % 4])
            .meaning("service_timeout", timeout(mra.service_timeout))
    });
}

fn rej(body: &[u8], line: &mut Line) {
    let rej = Partial::<Rej>::new(body);
    let Some((code, ari_length)) = rej.get(|rej| (rej.reason, rej.ari_length)) else { return };
    let (name, ari) = (words(reason::name(code)), rej.bytes(|rej| &rej.ari.0));
    let detail = reason::explain(code, &ari[..ari.len().min(ari_length.into())]);
    line.say(format_args!("{name} ({code})"));
    line.parts.extend(detail.clone());
    line.parts.extend(Data::unpadded(rej.bytes(|rej| &rej.private_data.0)).quoted());
    whole(body, line, |rej: &Rej, header| {
        with_text(header, &rej.private_data.0)
            .meaning("rejected", ["REQ", "REP", "other", "undefined"][usize::from(rej.rejected) % 4])
            .meaning("reason", detail.map_or(name.clone(), |detail| format!("{name}; {detail}")))
    });
}

fn rep(body: &[u8], line: &mut Line) {
    let rep = Partial::<Rep>::new(body);
    line.known("from qp", rep.get(|rep| rep.qp));
    line.known("psn", rep.get(|rep| rep.starting_psn));
    whole(body, line, |rep: &Rep, header| {
        with_text(header, &rep.private_data.0)
            .meaning("starting_psn", EXPECTS)
            .meaning("responder_resources", ACCEPTS)
            .meaning("initiator_depth", ISSUES)
            .meaning("target_ack_delay", timeout(rep.target_ack_delay))
            .meaning("rnr_retry_count", rnr_retries(rep.rnr_retry_count))
    });
}

fn sidr_req(body: &[u8], line: &mut Line) {
    line.parts.extend(Partial::<SidrReq>::new(body).get(|req| req.service_id).map(service));
    if let Some(req) = SidrReq::read(body, 0) {
        let header = Dissected::of(&req).meaning("service_id", service(req.service_id));
        line.headers.extend(with_request_data(header, req.service_id, &req.private_data.0));
    }
}

fn sidr_rep(body: &[u8], line: &mut Line) {
    let rep = Partial::<SidrRep>::new(body);
    match rep.get(|rep| rep.status) {
        Some(0) => line.known("use qp", rep.get(|rep| rep.qp)),
        status => line.parts.extend(status.map(|status| words(reason::sidr_name(status)))),
    }
    whole(body, line, |rep: &SidrRep, header| {
        with_text(header, &rep.private_data.0)
            .meaning("status", words(reason::sidr_name(rep.status)))
            .meaning("service_id", service(rep.service_id))
    });
}

const ACCEPTS: &str = "reads and atomics that the sender accepts at once";
const ISSUES: &str = "reads and atomics that the sender issues at once";
const EXPECTS: &str = "the first that the sender expects to receive";

fn timeout(exponent: u8) -> String {
    units::duration(cm::timeout(exponent))
}

fn rnr_retries(count: u8) -> &'static str {
    if count == 7 { "the receiver is to retry for ever" } else { "how often the receiver is to retry" }
}

fn service(service_id: u64) -> String {
    let Some(port) = cm::service_port(service_id) else { return format!("service {service_id:#x}") };
    names::service(port).map_or(format!("port {port}"), |name| format!("port {port} ({name})"))
}

fn with_text(header: Dissected, private_data: &[u8]) -> Dissected {
    match Data::unpadded(private_data).quoted() {
        Some(text) => header.meaning("private_data", text),
        None => header,
    }
}

/// A request's header, and the IP header with which `rdma_cm` opens its private data.
fn with_request_data(header: Dissected, service_id: u64, private_data: &[u8]) -> Vec<Dissected> {
    let Some(mut ip) = IpHeader::read(private_data, 0).filter(|_| cm::service_port(service_id).is_some())
    else {
        return vec![with_text(header, private_data)];
    };
    if ip.ip_version == 4 {
        [ip.source, ip.destination] =
            [ip.source, ip.destination].map(|host| Address::from_ipv4(host.low as u32));
    }
    let application = &private_data[IpHeader::SIZE as usize..];
    let header = match NvmeRequest::parse(application) {
        Some(nvme) if cm::service_port(service_id) == Some(names::NVME_PORT) => {
            header.meaning("private_data", format_args!("NVMe-oF {nvme}"))
        }
        _ => with_text(header, application),
    };
    vec![header, Dissected::of(&ip)]
}
