use ibwatch_common::{
    build::{Datagram, Segmenter},
    wire::mad::{Mad, class},
};

use super::{A, B, Limit, MILLISECOND, Wire, only};

fn plain(mad: Mad) -> Datagram {
    Datagram { mad, body: Vec::new() }
}

fn request(class: u8, method: u8) -> Mad {
    Mad { base_version: 1, class, method, transaction_id: 7, ..Mad::default() }
}

#[test]
fn a_response_counts_under_its_request() {
    let set = request(class::PERFORMANCE, Mad::METHOD_SET);
    let response = Mad { response: true, method: Mad::METHOD_GET, status: 0x0c, ..set };
    let mut wire = Wire::new();
    wire.send(A, &plain(set)).send(B, &plain(response));
    let count = only(wire.management.summary().mads);
    assert_eq!((count.class, count.method, count.datagrams), (class::PERFORMANCE, Mad::METHOD_SET, 2));
    assert_eq!(count.errors, [("unsupported_attribute".into(), 1)].into());
    assert_eq!((count.latency.samples, count.latency.sum), (1, MILLISECOND));
}

#[test]
fn the_direction_of_a_directed_route_is_no_error() {
    let get = request(class::DIRECTED_ROUTE, Mad::METHOD_GET);
    let mut wire = Wire::new();
    wire.send(A, &plain(get)).send(B, &plain(Mad { response: true, status: 0x8000, ..get }));
    assert!(only(wire.management.summary().mads).errors.is_empty());
}

#[test]
fn a_repeated_request_is_not_timed() {
    let get = request(class::PERFORMANCE, Mad::METHOD_GET);
    let mut wire = Wire::new();
    wire.send(A, &plain(get)).send(A, &plain(get)).send(B, &plain(Mad { response: true, ..get }));
    let count = only(wire.management.summary().mads);
    assert_eq!((count.datagrams, count.latency.samples), (3, 0));
}

#[test]
fn a_table_is_timed_to_its_first_segment() {
    let get = request(class::SUBNET_ADMINISTRATION, Mad::METHOD_GET_TABLE);
    let table = Segmenter::new(Mad { response: true, ..get }).unwrap();
    let segments = table.segments(&[0; 400]);
    let mut wire = Wire::new();
    wire.send(A, &plain(get)).send(B, &segments[0]).send(A, &table.ack(1, 9)).send(B, &segments[1]);
    let count = only(wire.management.summary().mads);
    assert_eq!((count.datagrams, count.latency.samples, count.latency.sum), (4, 1, MILLISECOND));
}

#[test]
fn kinds_beyond_the_limit_are_counted_as_turned_away() {
    let mut wire = Wire::new();
    for class in 0..=255 {
        wire.send(A, &plain(request(class, Mad::METHOD_GET)));
    }
    assert_eq!((wire.management.summary().mads.len(), wire.turned_away(Limit::MadKinds)), (128, 128));
}
