use ibwatch_common::{
    build::{Append, Datagram, Segmenter},
    wire::{
        Header,
        mad::{Mad, class},
        rmpp::{Layout, Rmpp, SaHeader},
    },
};
use proptest::{collection::vec, prelude::*, sample::select};

use super::{A, B, Limit, MILLISECOND, Management, Wire, only, seeded};
use crate::model::management::TransferOutcome::{Aborted, Complete, Stalled, Stopped};

const VENDOR: u8 = 0x30;

fn message(class: u8, transaction_id: u64) -> Segmenter {
    let mad = Mad { base_version: 1, class, method: Mad::METHOD_SEND, transaction_id, ..Mad::default() };
    Segmenter::new(mad).unwrap()
}

fn header(datagram: &Datagram) -> Rmpp {
    Rmpp::read(&datagram.body[..], 0).unwrap()
}

fn altered(datagram: &Datagram, change: impl FnOnce(&mut Rmpp)) -> Datagram {
    let mut rmpp = header(datagram);
    change(&mut rmpp);
    Datagram {
        mad: datagram.mad,
        body: Vec::new().and(&rmpp).and_bytes(&datagram.body[Rmpp::SIZE as usize..]),
    }
}

impl Wire {
    fn send_all(&mut self, segments: &[Datagram]) -> &mut Self {
        segments.iter().fold(self, |wire, segment| wire.send(A, segment))
    }

    /// Numbers copies of one middle segment, since an unoptimised build packs megabytes slowly.
    fn send_long(&mut self, transaction_id: u64, size: usize) -> &mut Self {
        let (per_segment, number_at) = (216, 28..32);
        let count = size.div_ceil(per_segment) as u32;
        let short =
            message(VENDOR, transaction_id)
                .segments(&vec![1; 2 * per_segment + (size - 1) % per_segment + 1]);
        self.send(A, &altered(&short[0], |rmpp| rmpp.length_or_window = 0));
        let mut middle = short[1].bytes();
        for number in 2..count {
            middle[number_at.clone()].copy_from_slice(&number.to_be_bytes());
            self.send_bytes(A, middle);
        }
        self.send(A, &altered(&short[2], |rmpp| rmpp.segment = count))
    }
}

/// A class, data whose size is often at the edge of a segment, and its segments shuffled and repeated.
fn scrambled() -> impl Strategy<Value = (Segmenter, Vec<u8>, Vec<Datagram>)> {
    let rest = prop_oneof![Just(0), Just(1), 0..192_u32];
    (select(&[0x03, 0x06, 0x10, 0x12, 0x30, 0x4f][..]), 0..12_u32, rest)
        .prop_flat_map(|(class, full, rest)| {
            let size = full * Layout::of(class).unwrap().data_per_segment() + rest;
            (Just(class), vec(any::<u8>(), size as usize), vec(any::<usize>(), 0..8))
        })
        .prop_flat_map(|(class, data, repeats)| {
            let mut message = message(class, 1);
            message.class_header = vec![0xee; 28];
            let mut segments = message.segments(&data);
            for repeat in repeats {
                segments.push(segments[repeat % segments.len()].clone());
            }
            (Just(message), Just(data), Just(segments).prop_shuffle())
        })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reassembly_undoes_segmentation((message, data, segments) in scrambled(), acknowledged: bool) {
        let count = message.segments(&data).len() as u32;
        let mut wire = Wire::new();
        wire.send_all(&segments);
        if acknowledged {
            prop_assert_eq!(wire.send(B, &message.ack(count, count)).transfers().len(), 1);
            wire.send_all(&segments);
        }
        let transfer = only(wire.finish().transfers());
        prop_assert_eq!((transfer.outcome, transfer.breach.as_deref()), (Complete, None));
        prop_assert_eq!((transfer.segments, transfer.bytes), (count.into(), data.len() as u64));
        prop_assert_eq!(transfer.repeated_segments, segments.len() as u64 - u64::from(count));
        prop_assert_eq!(&transfer.data.as_ref().unwrap().0, &data);
    }
}

#[test]
fn payload_lengths_count_every_class_header() {
    let lengths = |size| {
        let segments = message(class::SUBNET_ADMINISTRATION, 1).segments(&vec![0; size]);
        segments.iter().map(|segment| header(segment).length_or_window).collect::<Vec<_>>()
    };
    assert_eq!((lengths(448), lengths(400), lengths(0)), (vec![508, 0, 68], vec![440, 220], vec![20]));
}

#[test]
fn an_sa_table_has_records() {
    for records in [0, 7] {
        let (mut wire, mut table) = (Wire::new(), message(class::SUBNET_ADMINISTRATION, 1));
        table.mad.attribute = 0x35;
        table.class_header = Vec::new().and(&SaHeader { record_words: 8, ..SaHeader::default() });
        let transfer = only(wire.send_all(&table.segments(&vec![1; 64 * records])).finish().transfers());
        assert_eq!(
            (transfer.attribute_name.as_deref(), transfer.records),
            (Some("path_record"), Some(records as u64))
        );
    }
}

#[test]
fn the_length_need_not_be_announced() {
    let mut segments = message(VENDOR, 1).segments(&[1; 500]);
    segments[0] = altered(&segments[0], |rmpp| rmpp.length_or_window = 0);
    let mut wire = Wire::new();
    let transfer = only(wire.send_all(&segments).finish().transfers());
    assert_eq!((transfer.outcome, transfer.bytes, transfer.breach.as_deref()), (Complete, 500, None));
}

#[test]
fn an_unfinished_transfer_stalls_after_40_seconds_and_only_once() {
    let (mut wire, message) = (Wire::new(), message(VENDOR, 1));
    let segments = message.segments(&[1; 1000]);
    wire.send(A, &segments[0]).send(B, &message.ack(1, 65));
    for _ in 0..19 {
        wire.wait(2).send(A, &segments[1]).send(A, &segments[3]);
    }
    assert!(wire.wait(1).transfers().is_empty());
    assert_eq!(wire.wait(1).transfers().len(), 1);
    assert_eq!(
        only(wire.send(A, &segments[1]).send(B, &message.refuse(118)).finish().transfers()).to_string(),
        "192.0.2.1 qp 1 → 192.0.2.2 qp 1: vendor class 0x30 attribute 0x0 stalled, before segment 3, \
         648 of 1000 bytes in 3 segments and 38.0 s, 36 repeats"
    );
}

#[test]
fn either_end_may_stop_or_abort() {
    let message = message(VENDOR, 1);
    let cases = [
        (B, message.refuse(1), Stopped, "by the receiver, resources exhausted (1)"),
        (B, message.refuse(118), Aborted, "by the receiver, total time too long (118)"),
        (A, message.reversed().refuse(126), Aborted, "by the sender, too many retries (126)"),
        (A, message.refuse(127), Aborted, "by the sender, unspecified (127)"),
    ];
    for (from, refusal, outcome, words) in cases {
        let mut wire = Wire::new();
        wire.send(A, &message.segments(&[1; 500])[0]).send(from, &refusal).send(from, &refusal);
        let transfer = only(wire.finish().transfers());
        assert_eq!((transfer.outcome, transfer.from.address, transfer.breach.as_deref()), (outcome, A, None));
        assert!(transfer.to_string().contains(words), "{transfer}");
    }
}

#[test]
fn a_breach_is_named_by_the_status_that_it_deserves() {
    let message = message(VENDOR, 1);
    let segments = message.segments(&[1; 800]);
    let cases = [
        (119, A, altered(&segments[2], |rmpp| (rmpp.last, rmpp.length_or_window) = (true, 220))),
        (119, A, altered(&segments[3], |rmpp| rmpp.last = false)),
        (119, A, altered(&segments[3], |rmpp| rmpp.length_or_window = u32::MAX)),
        (120, A, altered(&segments[1], |rmpp| rmpp.first = true)),
        (120, A, altered(&segments[1], |rmpp| rmpp.segment = 0)),
        (121, A, altered(&segments[1], |rmpp| rmpp.kind = 0)),
        (122, B, message.ack(1, 0)),
        (123, B, message.ack(2, 9)),
        (123, B, message.ack(5, 9)),
        (124, A, altered(&segments[1], |rmpp| rmpp.status = 1)),
        (125, A, altered(&segments[1], |rmpp| rmpp.version = 2)),
    ];
    for (status, from, datagram) in cases {
        let mut wire = Wire::new();
        let transfer = only(wire.send(A, &segments[0]).send(from, &datagram).finish().transfers());
        assert_eq!((transfer.outcome, transfer.status), (Stalled, Some(status)), "{:?}", header(&datagram));
        assert_eq!(transfer.breach.as_deref(), transfer.status_name.as_deref());
    }
}

#[test]
fn a_two_sided_transfer_turns_around() {
    let (mut wire, request) = (Wire::new(), message(class::SUBNET_ADMINISTRATION, 1));
    let response = request.reversed();
    wire.send_all(&request.segments(&[1; 100])).send(B, &request.ack(1, 1)).send(A, &response.ack(0, 1));
    wire.send(B, &response.segments(&[2; 50])[0]).send(A, &response.ack(1, 1)).finish();
    let seen = wire.transfers().into_iter().map(|t| (t.from.address, t.bytes, t.two_sided, t.duration_ns));
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [(A, 100, false, Some(MILLISECOND)), (B, 50, true, Some(MILLISECOND))]
    );
}

#[test]
fn what_the_capture_missed_did_not_stall() {
    let message = message(VENDOR, 1);
    let segments = message.segments(&[1; 500]);
    for missed in 0..3 {
        let mut wire = Wire::new();
        wire.send_all(&segments[..missed]).send(B, &message.ack(1, 9)).send_all(&segments[missed + 1..]);
        let transfer = only(wire.send(B, &message.ack(3, 9)).wait(2).transfers());
        assert_eq!((transfer.outcome, transfer.bytes, transfer.unseen_segments), (Complete, 500, 1));
        assert_eq!((&transfer.data, transfer.breach.as_deref()), (&None, None));
    }

    let mut wire = Wire::new();
    wire.snap_length = 64;
    let transfer = only(wire.send_all(&segments).finish().transfers());
    assert_eq!((transfer.outcome, transfer.bytes, &transfer.data), (Complete, 500, &None));
}

#[test]
fn events_carry_up_to_64_kib_of_data() {
    for (size, all, kept) in [(65_536, false, true), (65_537, false, false), (65_537, true, true)] {
        let mut wire = Wire::new();
        if all {
            wire.management = Management::reporting_all_data();
        }
        wire.send_all(&message(VENDOR, 1).segments(&vec![1; size])).finish();
        assert_eq!(only(wire.transfers()).data.is_some(), kept);
    }
}

#[test]
fn a_transfer_beyond_16_mib_is_cut_and_still_followed() {
    for (size, cut) in [(16 << 20, false), ((16 << 20) + 1000, true)] {
        let mut wire = Wire::new();
        let transfer = only(wire.send_long(1, size).finish().transfers());
        assert_eq!((transfer.outcome, transfer.bytes, transfer.cut), (Complete, size as u64, cut));
    }
}

#[test]
fn all_transfers_together_hold_64_mib() {
    let mut wire = Wire::new();
    for transaction_id in 1..=5 {
        wire.send_long(transaction_id, 13 << 20);
    }
    let cut: Vec<_> = wire.wait(41).finish().transfers().iter().map(|transfer| transfer.cut).collect();
    assert_eq!((cut, wire.turned_away(Limit::RmppData)), (vec![false, false, false, false, true], 1));
}

#[test]
fn a_flood_of_first_segments_is_bounded_whatever_they_claim() {
    let mut wire = Wire::new();
    for transaction_id in 0..10_000 {
        let first = &message(VENDOR, transaction_id).segments(&[1; 500])[0];
        wire.send(A, &altered(first, |rmpp| rmpp.length_or_window = u32::MAX));
    }
    let stalled = wire.finish().transfers().len() as u64;
    assert!(stalled <= 4096);
    assert_eq!(
        (stalled + wire.turned_away(Limit::RmppTransfers), wire.turned_away(Limit::RmppData)),
        (10_000, 0)
    );
}
