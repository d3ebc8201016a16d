//! The field tables and the frame builder, against themselves and against bytes from elsewhere.

use std::net::Ipv4Addr;

use ibwatch_common::{
    build::{IwarpConnection, Packet, Path},
    wire::{
        Header, Opcode, Psn, cm, iwarp, mad, network, rmpp, sflow,
        storage::{iser, nfs, nvme},
        table::Table,
        transport, tunnel,
    },
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

type UnpackAndPack = fn(&mut [u8]);

fn tables() -> Vec<(&'static Table, UnpackAndPack)> {
    [
        network::TABLES,
        tunnel::TABLES,
        transport::TABLES,
        mad::TABLES,
        cm::TABLES,
        rmpp::TABLES,
        iwarp::TABLES,
        nvme::TABLES,
        nfs::TABLES,
        iser::TABLES,
        sflow::TABLES,
    ]
    .concat()
}

/// The bits that belong to some field.
fn used_bits(table: &Table) -> Vec<u8> {
    let mut used = vec![0; table.size];
    for field in table.fields {
        for bit in field.offset..field.offset + field.width {
            assert_eq!(
                used[bit / 8] & 0x80 >> (bit % 8),
                0,
                "{} {} overlaps another field",
                table.name,
                field.name
            );
            used[bit / 8] |= 0x80 >> (bit % 8);
        }
    }
    used
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(64) })]

    #[test]
    fn unpack_and_pack_undo_each_other(bytes in prop::collection::vec(any::<u8>(), 256)) {
        for (table, unpack_and_pack) in tables() {
            let expected: Vec<_> = used_bits(table).iter().zip(&bytes).map(|(used, byte)| used & byte).collect();
            let mut header = bytes[..table.size].to_vec();
            unpack_and_pack(&mut header);
            prop_assert_eq!(header, expected, "{}", table.name);
        }
    }
}

#[test]
fn a_cnp_is_built_as_a_connectx_4_sends_it() {
    let mut path = Path::new(Ipv4Addr::new(10, 0, 17, 1), Ipv4Addr::new(10, 0, 18, 1));
    (path.traffic_class, path.source_port, path.ip_id) = (0xc2, 0, 0x718b);
    let mut cnp = Packet::new(Opcode::CNP, 0x118, Psn::new(0)).and_zeros(16);
    cnp.bth.becn = true;
    let headers = "45c2003c718c4000401191610a0011010a001201000012b7002800008100ffff4000011800000000";
    assert_eq!(hex::encode(&path.roce(&cnp)[14..]), format!("{headers}{}82fd002a", "00".repeat(16)));
}

#[test]
fn an_fpdu_is_built_as_rfc_5044_shows_it_but_for_its_crc() {
    let mut sender = IwarpConnection::new(Path::new(Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST), 1, 2).client;
    sender.marked = Some(0);
    let expected = format!("00000000002a414300000000000000000000000100000000{}", "00".repeat(24 + 4));
    assert_eq!(hex::encode(sender.untagged(iwarp::opcode::SEND, &[0; 24])), expected);
}

#[test]
fn the_bits_of_a_rej_count_from_the_top() {
    let mut body = [0; 232];
    body[8..12].copy_from_slice(&[0x80, 0x10, 0, 4]);
    let rej = cm::Rej::unpack(&body);
    assert_eq!((rej.rejected, rej.ari_length, rej.reason), (2, 8, 4));
}

#[test]
fn a_header_is_read_only_if_it_is_whole() {
    assert!(transport::Bth::read(&[0_u8; 11][..], 0).is_none());
    assert!(transport::Bth::read(&[0_u8; 12][..], u32::MAX).is_none());
}
