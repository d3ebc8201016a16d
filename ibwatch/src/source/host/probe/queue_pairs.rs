//! Reads the kernel's numbers in the host probe's records of QPs.

use ibwatch_common::{
    host::{Completion, Path, QpRecord, mask, occasion},
    wire::{Address, Operation, Psn, cm},
};

use crate::{
    kernel::error_text,
    model::{
        Hex, RefusedRequest,
        host::{
            FailedCompletion, Observation, Owner, Peer, QpErrorCause, QpReading, QpState, QpType, QueuePair,
        },
    },
    source::{
        host::sockaddr::{gid, lid},
        sysfs::{Device, text},
    },
};

pub const HAS_GRH: u8 = 1;

/// Those of `enum ibv_event_type` that mean harm to a QP.
const ASYNC_ERRORS: [(i32, &str); 4] =
    [(1, "qp_fatal"), (2, "qp_req_err"), (3, "qp_access_err"), (7, "path_mig_err")];

/// What a record has to tell, in order.
pub fn observations(record: &QpRecord, device: &Device) -> Vec<Observation> {
    let Some(reading) = reading(record, device) else { return Vec::new() };
    let failed = completion(reading.facts.clone(), &record.completion);
    let update = match record.occasion {
        occasion::MODIFY => Some(Observation::Modified(reading)),
        occasion::DESTROY => Some(Observation::Destroyed(reading)),
        occasion::QUERY => Some(Observation::Described(reading.facts)),
        occasion::MODIFY_FAILED => {
            let errno = record.code.saturating_neg();
            let error = error_text(errno);
            let cause = QpErrorCause::ModifyFailed { errno, error, state: reading.facts.state };
            Some(Observation::Failed(QueuePair { state: None, ..reading.facts }, cause))
        }
        occasion::ASYNC_EVENT => {
            ASYNC_ERRORS.iter().find(|(event, _)| *event == record.code).map(|&(event, name)| {
                Observation::Failed(
                    reading.facts,
                    QpErrorCause::AsyncEvent { event: event as u32, event_name: name.into() },
                )
            })
        }
        _ => None,
    };
    failed.into_iter().chain(update).collect()
}

/// None unless it has failed.
pub fn completion(qp: QueuePair, found: &Completion) -> Option<Observation> {
    // Other transports put their own headers before those of the request.
    let op = found.operation().filter(|_| matches!(qp.kind, QpType::Rc | QpType::Uc));
    let request = op.map(|op| RefusedRequest {
        op,
        rkey: (op != Operation::Send).then_some(found.rkey),
        remote_address: (op != Operation::Send).then_some(Hex(found.remote_address)),
        length: Some(found.length),
    });
    let failure = FailedCompletion {
        status: found.status,
        status_name: FailedCompletion::name_of(found.status),
        vendor_error: found.vendor_error,
        receive: found.is_receive != 0,
        request,
    };
    (found.status != 0).then_some(Observation::Completion { qp, failure, entry: found.entry })
}

fn reading(record: &QpRecord, device: &Device) -> Option<QpReading> {
    let owner = Owner::new(text(&record.owner), Some(record.pid).filter(|&pid| pid != 0));
    let kind = QpType::of(record.qp_type, Some(&owner))?;
    let given = match record.occasion {
        // Only these two drivers are known to fill in all of a query's answer. On others it tells the owner.
        occasion::QUERY if device.is_mlx5() || device.is_rxe() => set_by_now(kind, record.state),
        occasion::QUERY => 0,
        _ => record.mask,
    };
    let has = |attribute| given & attribute != 0;
    let path = Some(&record.path).filter(|_| has(mask::PATH));
    let routed = path.filter(|path| path.flags & HAS_GRH != 0);
    let port = Some(record.port).filter(|&port| port != 0);
    let facts = QueuePair {
        device: device.name.clone(),
        port,
        qp: record.qp,
        kind,
        state: QpState::from_repr(record.state as usize).filter(|_| has(mask::STATE)),
        owner: Some(owner).filter(|owner| !owner.name.is_empty()),
        peer: Peer {
            address: path.and_then(destination),
            qp: has(mask::REMOTE_QP).then_some(record.remote_qp),
        },
        gid: gid(record.path.local_gid).or_else(|| device.gid(port, routed?.gid_index)),
        gid_index: routed.map(|path| path.gid_index),
        traffic_class: routed.map(|path| path.traffic_class),
        path_mtu: cm::path_mtu(record.mtu as u8).filter(|_| has(mask::MTU)),
        ack_timeout_ns: ack_timeout(record.timeout).filter(|_| has(mask::TIMEOUT)),
        retry_count: has(mask::RETRIES).then_some(record.retries),
        ..QueuePair::default()
    };
    let psns = [(mask::SEND_PSN, record.send_psn), (mask::RECEIVE_PSN, record.receive_psn)];
    let psns = [0, 1].map(|way| (kind.has_psns()[way] && has(psns[way].0)).then_some(Psn::new(psns[way].1)));
    Some(QpReading { facts, psns, ..QpReading::default() })
}

/// A query answers with every attribute, also those that have yet to be set. The state and the PSNs are
/// left to the listing.
fn set_by_now(kind: QpType, state: u32) -> u32 {
    const FOR_RECEIVING: u32 = mask::PATH | mask::MTU | mask::REMOTE_QP;
    match (kind, QpState::from_repr(state as usize)) {
        (QpType::Ud | QpType::RawPacket | QpType::Other, _)
        | (_, None | Some(QpState::Reset | QpState::Init)) => 0,
        (QpType::Uc, _) | (_, Some(QpState::Rtr)) => FOR_RECEIVING,
        _ => FOR_RECEIVING | mask::TIMEOUT | mask::RETRIES,
    }
}

/// None where it waits for ever.
pub fn ack_timeout(exponent: u8) -> Option<u64> {
    (1..32).contains(&exponent).then(|| cm::timeout(exponent))
}

pub fn destination(path: &Path) -> Option<Address> {
    if path.flags & HAS_GRH == 0 { lid(path.remote_lid) } else { gid(path.remote_gid) }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// A query of a QP in RTS, as the probe reports it.
    fn queried(qp_type: u32, owner: &str, pid: u32) -> QpRecord {
        let mut record = QpRecord::zeroed();
        (record.occasion, record.qp_type, record.pid, record.state) = (occasion::QUERY, qp_type, pid, 3);
        (record.remote_qp, record.path.remote_lid) = (9, 26);
        record.owner[..owner.len()].copy_from_slice(owner.as_bytes());
        record
    }

    fn on(driver: &str, record: &QpRecord) -> Option<QueuePair> {
        let (name, driver) = ("card0".into(), Some(driver.into()));
        let device = Device { name, driver, is_iwarp: false, is_virtual: false, ports: Vec::new() };
        reading(record, &device).map(|reading| reading.facts)
    }

    #[test]
    fn the_qps_that_mlx5_keeps_for_itself_are_left_out() {
        // GSI, UMR, the inner GSI QP, and one of the UD QPs from which that sends.
        for (qp_type, module) in [(1, "ib_core"), (0x1000, "mlx5_ib"), (0x1001, "ib_core"), (4, "mlx5_ib")] {
            assert_eq!(on("mlx5_core", &queried(qp_type, module, 0)), None, "{qp_type:#x}");
        }
        for (qp_type, owner, pid) in [(2, "nvme_rdma", 0), (0xff, "python3", 70), (4, "mlx5_ib", 70)] {
            assert!(on("mlx5_core", &queried(qp_type, owner, pid)).is_some(), "{owner}");
        }
    }

    #[test]
    fn a_query_on_an_unknown_driver_tells_only_the_owner() {
        let qp = on("bnxt_en", &queried(2, "python3", 70)).unwrap();
        assert_eq!((qp.owner.unwrap().pid, qp.peer, qp.retry_count), (Some(70), Peer::default(), None));
    }

    #[test]
    fn the_permissive_lid_is_no_peer() {
        let mut record = queried(2, "python3", 70);
        assert_eq!(on("mlx5_core", &record).unwrap().peer.address, Some(Address::from_lid(26)));
        record.path.remote_lid = 0xffff;
        assert_eq!(on("mlx5_core", &record).unwrap().peer.address, None);
    }
}
