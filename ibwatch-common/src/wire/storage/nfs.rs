//! NFS over RPC-over-RDMA (RFC 8166) and RPC (RFC 5531): version 3 (RFC 1813) and version 4 (RFC 8881, 7862).

use super::{
    message::{Memory, Message, kind},
    parser::{Class, Command, Fault, Parser, Payload},
};
use crate::wire::{Frame, Header};

headers! {
    /// Three lists of chunks follow (RFC 8166, 4.2).
    RpcRdma("RPC-over-RDMA", 16) {
        xid: u32 = 0, 32;
        version: u32 = 32, 32;
        credits: u32 = 64, 32;
        procedure: u32 = 96, 32;
    }

    Segment("RPC-over-RDMA segment", 16) {
        key: u32 = 0, 32;
        length: u32 = 32, 32;
        address: u64 = 64, 64;
    }

    /// The body of the credential follows, and then the verifier.
    Call("RPC call", 32) {
        xid: u32 = 0, 32;
        message_type: u32 = 32, 32;
        rpc_version: u32 = 64, 32;
        program: u32 = 96, 32;
        version: u32 = 128, 32;
        procedure: u32 = 160, 32;
        flavor: u32 = 192, 32;
        credential_length: u32 = 224, 32;
    }

    Reply("RPC reply", 20) {
        xid: u32 = 0, 32;
        message_type: u32 = 32, 32;
        denied: u32 = 64, 32;
        flavor: u32 = 96, 32;
        verifier_length: u32 = 128, 32;
    }

    Operation("NFSv4 operation", 4) {
        opcode: u32 = 0, 32;
    }

    Range("NFS range", 12) {
        offset: u64 = 0, 64;
        count: u32 = 64, 32;
    }

    WriteRange("NFSv4 write", 16) {
        offset: u64 = 0, 64;
        stable: u32 = 64, 32;
        count: u32 = 96, 32;
    }

    Status("NFS status", 4) {
        status: u32 = 0, 32;
    }
}

/// The RPC message travels by RDMA. With procedure 0 it follows the lists.
const RDMA_NOMSG: u32 = 1;
const RDMA_ERROR: u32 = 4;
const CALL: u32 = 0;
const REPLY: u32 = 1;
const NFS_PROGRAM: u32 = 100_003;
const ACL_PROGRAM: u32 = 100_227;
/// RFC 2203, 5.
const RPCSEC_GSS: u32 = 6;
const INTEGRITY: u32 = 2;
const PRIVACY: u32 = 3;
/// Of encrypted results, with their length (RFC 4121, 4.2.6.2).
const SHORTEST_TOKEN: u32 = 48;

/// With three empty lists, through the type of the RPC message.
const SHORTEST_MESSAGE: u32 = RpcRdma::SIZE + 20;

/// How far the lists of chunks, and the operations of a compound, are followed.
const READ_SEGMENTS: usize = 16;
const WRITE_CHUNKS: usize = 2;
const OPERATIONS: usize = 6;

const V3_READ: u32 = 6;
const V3_WRITE: u32 = 7;
const V3_COMMIT: u32 = 21;
const COMMIT: u32 = 5;
const GETATTR: u32 = 9;
const GETFH: u32 = 10;
const PUTFH: u32 = 22;
const PUTPUBFH: u32 = 23;
const PUTROOTFH: u32 = 24;
const READ: u32 = 25;
const RESTOREFH: u32 = 31;
const SAVEFH: u32 = 32;
const WRITE: u32 = 38;
const DESTROY_SESSION: u32 = 44;
const SEQUENCE: u32 = 53;
const ALLOCATE: u32 = 59;
const READ_PLUS: u32 = 68;
const SETXATTR: u32 = 73;
const STATEID_SIZE: u32 = 16;

/// A command's code is its version 3 procedure, or one of these plus its operation or procedure.
const V4_CODES: u16 = 0x100;
const ACL_CODES: u16 = 0x200;
/// Statuses of the layers below NFS, which has none this high.
const RPC_STATUSES: u32 = 0x10_0000;
const RPC_DENIED: u32 = RPC_STATUSES + 0x100;
const RDMA_FAILED: u32 = RPC_STATUSES + 0x200;

pub struct Nfs;

impl Parser for Nfs {
    const TITLE: &'static str = "NFS";
    /// A client closes an idle connection, and opens another when it needs one.
    const ANNOUNCES_CLOSE: bool = false;

    #[inline(always)]
    fn may_start_with([_, _, _, _, version @ ..]: [u8; 8], length: u32) -> bool {
        u32::from_be_bytes(version) == 1 && length > RpcRdma::SIZE
    }

    #[inline(always)]
    fn send(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
        let header = RpcRdma::read(payload, 0).filter(|header| header.version == 1)?;
        (message.id, message.header_length) = (header.xid, RpcRdma::SIZE as u16);
        message.credits = header.credits.min(0xffff) as u16;
        if header.procedure == RDMA_ERROR {
            (message.kind, message.status) = (kind::COMPLETION, RDMA_FAILED);
            return Some(());
        } else if header.procedure > RDMA_NOMSG {
            return None;
        }
        if payload.length > SHORTEST_MESSAGE && payload.bytes::<4>(SHORTEST_MESSAGE - 4).is_none() {
            message.kind = kind::CUT;
            message.set(Message::CONVINCING, header.xid > 0xffff && (1..=1024).contains(&header.credits));
            return None;
        }
        // Until more has been read, only the flow tells a call from a reply.
        let is_reply = message.memory & Memory::FROM_SERVER != 0 || !message.is_recognised();
        message.kind = if is_reply { kind::COMPLETION } else { kind::COMMAND };
        message.flags |= Message::INCOMPLETE;
        let at = skip_chunks(payload, message)?;
        if header.procedure == RDMA_NOMSG {
            message.header_length = at as u16;
            message.flags &= !Message::INCOMPLETE;
            return Some(());
        }
        let [xid, message_type] = [payload.word(at)?, payload.word(at + 4)?];
        (message.kind, message.header_length) = (kind::NONE, at as u16);
        match message_type {
            CALL if xid == header.xid => call(payload, at, message),
            REPLY if xid == header.xid => {
                message.kind = kind::COMPLETION;
                message.memory |= Memory::WANTS_DATA;
                reply(payload, at, message)
            }
            _ => None,
        }
    }

    /// A long reply is written to the call's reply chunk (RFC 8166, 3.5.3).
    #[inline(always)]
    fn data(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
        message.id = payload.word(0).filter(|_| payload.word(4) == Some(REPLY))?;
        reply(payload, 0, message)?;
        message.kind = if message.status == 0 { kind::NONE } else { kind::STATUS };
        Some(())
    }

    /// `detail` is the reason for which RPC refuses a credential (RFC 5531, 9).
    #[inline(always)]
    fn fault(code: u16, status: u32, detail: u32) -> Fault {
        let (v3, v4) = (u32::from(code), u32::from(code ^ V4_CODES));
        let moves_data =
            matches!(v3, V3_READ | V3_WRITE | V3_COMMIT) || matches!(v4, READ | READ_PLUS | WRITE | COMMIT);
        match status {
            // NULL has no status. Its results are those of RPCSEC_GSS, which sets up a context with it.
            ..RPC_STATUSES if code == 0 => Fault::Routine,
            // NOSPC may only say that an attribute, or a reservation, is too large.
            28 if matches!(v4, ALLOCATE | SETXATTR) => Fault::Request,
            // IO, NOSPC, SERVERFAULT and RPC's SYSTEM_ERR.
            5 | 28 | 10_006 | 0x10_0005 => Fault::Server,
            // To SEEK, NXIO says that no data follows (RFC 7862, 15.11).
            6 if moves_data => Fault::Server,
            // PERM, ACCES and STALE are answers to a look-up, but lose the data of an open file.
            1 | 13 | 70 if moves_data => Fault::Request,
            // The client renews a credential or a context that has expired, and tries flavours until one is strong enough.
            RPC_DENIED if matches!(detail, 2 | 4 | 13 | 14) || (detail == 5 && !moves_data) => Fault::Routine,
            // FBIG, ROFS, DQUOT, BADHANDLE, RESOURCE, BADXDR and GARBAGE_ARGS.
            27 | 30 | 69 | 10_001 | 10_018 | 10_036 | 0x10_0004 | RPC_DENIED.. => Fault::Request,
            // Names, locks, state that the client recovers, and programs that the server may lack.
            _ => Fault::Routine,
        }
    }

    fn command(code: u16) -> Command {
        const V3: [&str; 22] = [
            "null",
            "getattr",
            "setattr",
            "lookup",
            "access",
            "readlink",
            "read",
            "write",
            "create",
            "mkdir",
            "symlink",
            "mknod",
            "remove",
            "rmdir",
            "rename",
            "link",
            "readdir",
            "readdirplus",
            "fsstat",
            "fsinfo",
            "pathconf",
            "commit",
        ];
        #[rustfmt::skip]
        const V4: [&str; 76] = [
            "null", "compound", "other", "access", "close", "commit", "create", "delegpurge", "delegreturn",
            "getattr", "getfh", "link", "lock", "lockt", "locku", "lookup", "lookupp", "nverify", "open",
            "openattr", "open_confirm", "open_downgrade", "putfh", "putpubfh", "putrootfh", "read", "readdir",
            "readlink", "remove", "rename", "renew", "restorefh", "savefh", "secinfo", "setattr", "setclientid",
            "setclientid_confirm", "verify", "write", "release_lockowner", "backchannel_ctl",
            "bind_conn_to_session", "exchange_id", "create_session", "destroy_session", "free_stateid",
            "get_dir_delegation", "getdeviceinfo", "getdevicelist", "layoutcommit", "layoutget", "layoutreturn",
            "secinfo_no_name", "sequence", "set_ssv", "test_stateid", "want_delegation", "destroy_clientid",
            "reclaim_complete", "allocate", "copy", "copy_notify", "deallocate", "io_advise", "layouterror",
            "layoutstats", "offload_cancel", "offload_status", "read_plus", "seek", "write_same", "clone",
            "getxattr", "setxattr", "listxattrs", "removexattr",
        ];
        let names: &[&str] = match code & 0xff00 {
            0 => &V3,
            V4_CODES => &V4,
            ACL_CODES => &["null", "getacl", "setacl"],
            _ => return Command::UNKNOWN,
        };
        let Some(&name) = names.get(usize::from(code & 0xff)) else { return Command::OTHER };
        let class = match name {
            "read" | "write" | "read_plus" => Class::Transfer,
            "allocate" | "deallocate" | "copy" | "clone" | "write_same" | "other" => Class::Lengthy,
            "null"
            | "sequence"
            | "renew"
            | "exchange_id"
            | "create_session"
            | "reclaim_complete"
            | "destroy_session"
            | "destroy_clientid"
            | "setclientid"
            | "setclientid_confirm" => Class::Admin,
            _ => Class::Io,
        };
        Command { name, class }
    }

    fn status_name(status: u32, _: u32) -> &'static str {
        match status {
            0 => "ok",
            1 => "perm",
            2 => "noent",
            5 => "io",
            6 => "nxio",
            13 => "access",
            17 => "exist",
            18 => "xdev",
            20 => "notdir",
            21 => "isdir",
            22 => "inval",
            27 => "fbig",
            28 => "nospc",
            30 => "rofs",
            63 => "nametoolong",
            66 => "notempty",
            69 => "dquot",
            70 => "stale",
            10_001 => "badhandle",
            10_004 => "notsupp",
            10_006 => "serverfault",
            10_008 => "delay",
            10_010 => "denied",
            10_011 => "expired",
            10_013 => "grace",
            10_016 => "wrongsec",
            10_018 => "resource",
            10_021 => "minor_vers_mismatch",
            10_022 => "stale_clientid",
            10_024 => "old_stateid",
            10_025 => "bad_stateid",
            10_036 => "badxdr",
            10_052 => "badsession",
            10_095 => "noxattr",
            0x10_0001 => "rpc_prog_unavail",
            0x10_0002 => "rpc_prog_mismatch",
            0x10_0003 => "rpc_proc_unavail",
            0x10_0004 => "rpc_garbage_args",
            0x10_0005 => "rpc_system_err",
            RPC_DENIED => "rpc_denied",
            RDMA_FAILED => "rdma_error",
            _ => "unknown",
        }
    }
}

/// Notes the first segment, and returns where the RPC message starts.
#[inline(always)]
fn skip_chunks(payload: Payload<impl Frame>, message: &mut Message) -> Option<u32> {
    let mut at = RpcRdma::SIZE;
    // An entry of the read list is a position and a segment; one of the others, a count of segments.
    for index in 0..=READ_SEGMENTS {
        if payload.word(at)? == 0 {
            break;
        } else if index == READ_SEGMENTS {
            return None;
        }
        at = payload.after(at, 8 + Segment::SIZE);
    }
    let has_reads = at != RpcRdma::SIZE;
    at = payload.after(at, 4);
    let writes_at = at;
    for index in 0..=WRITE_CHUNKS {
        if payload.word(at)? == 0 {
            break;
        } else if index == WRITE_CHUNKS {
            return None;
        }
        at = payload.after(at + 8, payload.word(at + 4)?.saturating_mul(Segment::SIZE));
    }
    if has_reads || at != writes_at {
        let segment = Segment::read(payload, if has_reads { RpcRdma::SIZE } else { writes_at } + 8)?;
        (message.key, message.address) = (segment.key, segment.address);
    }
    Some(match payload.word(at + 4)? {
        0 => payload.after(at, 8),
        _ => payload.after(at + 12, payload.word(at + 8)?.saturating_mul(Segment::SIZE)),
    })
}

#[inline(always)]
fn call(payload: Payload<impl Frame>, at: u32, message: &mut Message) -> Option<()> {
    let Some(call) = Call::read(payload, at) else {
        // The XID has come twice, as no other application would have it.
        message.kind = kind::COMMAND;
        message.set(Message::CONVINCING, payload.length > at + Call::SIZE && message.id > 0xffff);
        return None;
    };
    // The server's callbacks have a program of their own.
    let is_nfs = call.program == NFS_PROGRAM && matches!(call.version, 3 | 4);
    if call.rpc_version != 2 || !(is_nfs || call.program == ACL_PROGRAM) {
        return None;
    }
    let (is_compound, procedure) =
        (is_nfs && call.version == 4 && call.procedure == 1, call.procedure.min(0xff));
    (message.kind, message.header_length) = (kind::COMMAND, (at + Call::SIZE) as u16);
    message.code = procedure as u16 | if is_compound { V4_CODES } else { u16::from(!is_nfs) * ACL_CODES };
    message.flags = Message::CONVINCING | (u8::from(is_compound) * Message::INCOMPLETE);

    let service = if call.flavor == RPCSEC_GSS { payload.word(at + Call::SIZE + 12)? } else { 0 };
    let verifier_at = payload.after(at + Call::SIZE, call.credential_length);
    let mut at = payload.after(verifier_at + 8, payload.word(verifier_at + 4)?);
    if service == PRIVACY {
        message.header_length = at as u16;
        message.flags = Message::CONVINCING | Message::ENCRYPTED;
        return None;
    }
    // A length and a sequence number come first (RFC 2203, 5.3.2.2).
    at = payload.after(at, 8 * u32::from(service == INTEGRITY));
    if is_compound {
        compound(payload, at, message)
    } else if is_nfs && matches!(procedure, V3_READ | V3_WRITE) {
        range(payload, payload.after(at + 4, payload.word(at)?), message)
    } else {
        Some(())
    }
}

/// Names a compound by its first operation that does more than choose a file or fetch its attributes.
#[inline(always)]
fn compound(payload: Payload<impl Frame>, at: u32, message: &mut Message) -> Option<()> {
    let count_at = payload.after(at + 4, payload.word(at)?) + 4;
    let (count, mut at) = (payload.word(count_at)?, count_at + 4);
    let mut opcode = 0;
    for index in 0..OPERATIONS as u32 {
        if index >= count {
            break;
        }
        opcode = Operation::read(payload, at)?.opcode;
        at += Operation::SIZE;
        message.header_length = at as u16;
        let arguments = match opcode {
            SEQUENCE => 32,
            PUTFH => payload.word(at)?.saturating_add(4),
            GETATTR if index + 1 < count => payload.word(at)?.saturating_add(1).saturating_mul(4),
            PUTROOTFH | PUTPUBFH | SAVEFH | RESTOREFH | GETFH => 0,
            _ => break,
        };
        at = payload.after(at, arguments);
    }
    message.code = V4_CODES | opcode.min(0xff) as u16;
    message.flags = Message::CONVINCING | (u8::from(opcode == DESTROY_SESSION) * Message::CLOSES);
    at = payload.after(at, STATEID_SIZE);
    if opcode == WRITE {
        let write = WriteRange::read(payload, at)?;
        (message.block, message.length) = (write.offset, write.count);
        message.header_length = (at + WriteRange::SIZE) as u16;
    } else if matches!(opcode, READ | READ_PLUS) {
        range(payload, at, message)?;
    }
    Some(())
}

#[inline(always)]
fn range(payload: Payload<impl Frame>, at: u32, message: &mut Message) -> Option<()> {
    let range = Range::read(payload, at)?;
    (message.block, message.length) = (range.offset, range.count);
    message.header_length = (at + Range::SIZE) as u16;
    Some(())
}

#[inline(always)]
fn reply(payload: Payload<impl Frame>, at: u32, message: &mut Message) -> Option<()> {
    let reply = Reply::read(payload, at).filter(|reply| reply.denied <= 1)?;
    if reply.denied != 0 {
        (message.status, message.flags) = (RPC_DENIED, 0);
        // The two words are now the kind of denial and, for AUTH_ERROR, its reason.
        message.detail = u32::from(reply.flavor == 1) * reply.verifier_length.min(0xff);
        message.header_length = (at + Reply::SIZE) as u16;
        return Some(());
    }
    let mut at = payload.after(at + Reply::SIZE, reply.verifier_length) + 4;
    let accepted = payload.word(at - 4)?;
    // The reply to NULL has no results.
    if accepted != 0 || (payload.is_whole && at == payload.length) {
        (message.status, message.flags) = (u32::from(accepted != 0) * (RPC_STATUSES + accepted.min(0xff)), 0);
        message.header_length = at as u16;
        return Some(());
    }
    // A reply does not name its service. Only wrapped results start with a length that leads to their
    // end, or to a checksum like the verifier (RFC 2203, 5.3.3.2).
    if reply.flavor == RPCSEC_GSS {
        let end = payload.after(at + 4, payload.word(at)?);
        if payload.is_whole
            && end != at + 4
            && payload.after(end + 4, reply.verifier_length) == payload.length
        {
            at += 8;
        } else if end >= at + SHORTEST_TOKEN && payload.may_measure(end, end) {
            (message.header_length, message.flags) = (at as u16, Message::ENCRYPTED);
            return Some(());
        }
    }
    message.status = Status::read(payload, at)?.status.min(RPC_STATUSES - 1);
    (message.header_length, message.flags) = ((at + Status::SIZE) as u16, 0);
    Some(())
}
