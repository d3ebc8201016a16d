//! NVMe over Fabrics: a send is a command capsule or a response capsule (NVMe Base Specification 2.0, 3.3.2
//! and 3.3.3). Its fields are little-endian.

use super::{
    message::{Memory, Message, kind},
    parser::{Class, Command, Fault, Parser, Payload, is_in_blocks},
};
use crate::wire::{Frame, Header, table::Le};

headers! {
    /// The first ten dwords of a submission queue entry, with its one SGL descriptor.
    Submission("NVMe command", 40) {
        opcode: u8 = 0, 8;
        /// 1 for an SGL, as Fabrics requires.
        data_transfer: u8 = 8, 2;
        reserved: u8 = 10, 4;
        fused: u8 = 14, 2;
        command_id: Le<u16> = 16, 16;
        /// A Fabrics command has its type here.
        namespace: Le<u32> = 32, 32;
        metadata: Le<u64> = 128, 64;
        address: Le<u64> = 192, 64;
        length: Le<u32> = 256, 24;
        key: Le<u32> = 280, 32;
        descriptor: u8 = 312, 8;
    }

    /// One of a list in the capsule. Only a keyed one has a key.
    Descriptor("NVMe SGL descriptor", 16) {
        address: Le<u64> = 0, 64;
        length: Le<u32> = 64, 24;
        key: Le<u32> = 88, 32;
        descriptor: u8 = 120, 8;
    }

    /// This and the next three start at dword 10.
    Blocks("NVMe blocks", 12) {
        first_block: Le<u64> = 0, 64;
        /// Less one.
        blocks: Le<u16> = 64, 16;
    }

    LogPage("NVMe log page", 8) {
        page: u8 = 0, 8;
        /// Less one.
        dwords: Le<u32> = 16, 32;
    }

    Connect("NVMe Connect", 12) {
        format: Le<u16> = 0, 16;
        queue: Le<u16> = 16, 16;
        queue_size: Le<u16> = 32, 16;
        attributes: u8 = 48, 8;
        keep_alive_ms: Le<u32> = 64, 32;
    }

    Property("NVMe property", 16) {
        size: u8 = 0, 8;
        offset: Le<u32> = 32, 32;
        value: Le<u64> = 64, 64;
    }

    Completion("NVMe completion", 16) {
        result: Le<u64> = 0, 64;
        queue_head: Le<u16> = 64, 16;
        queue: Le<u16> = 80, 16;
        command_id: Le<u16> = 96, 16;
        /// Above the phase tag: the code, its type, the retry delay, More and Do Not Retry.
        status: Le<u16> = 112, 16;
    }
}

const COMMAND_SIZE: u32 = 64;
/// Where the subsystem's NQN lies in the data of a Connect (6.3).
const NQN_AT: u32 = 256;

/// SGL descriptors (4.1.2). The second and the last refer to the capsule itself.
const KEYED: u8 = 0x40;
const IN_CAPSULE: u8 = 0x01;
const KEYED_INVALIDATE: u8 = 0x4f;
const LAST_SEGMENT: u8 = 0x31;
/// How far a list of descriptors is followed. SPDK sends no more.
const DESCRIPTORS: u32 = 16;
const SMALLEST_BLOCK: u32 = 512;

/// A completion's `detail` is its queue, and this bit.
const DO_NOT_RETRY: u32 = 1 << 31;

const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
/// On the admin queue, Get Log Page.
const READ: u8 = 0x02;
const COMPARE: u8 = 0x05;
const IDENTIFY: u8 = 0x06;
const WRITE_ZEROES: u8 = 0x08;
const KEEP_ALIVE: u8 = 0x18;
const ZONE_APPEND: u8 = 0x7d;
const FABRICS: u8 = 0x7f;
const PROPERTY_SET: u32 = 0x00;
const CONNECT: u32 = 0x01;
const PROPERTY_GET: u32 = 0x04;

/// The property CC, and its shutdown notification (3.1.3.5).
const CONFIGURATION: u32 = 0x14;
const SHUTDOWN: u64 = 3 << 14;

/// A command's code is its opcode, or its Fabrics type, plus one of these.
const ADMIN_CODES: u16 = 0x100;
const FABRICS_CODES: u16 = 0x200;

/// In the flow's memory. The two kinds of queue use the same opcodes.
const ADMIN_QUEUE: u8 = Memory::OWN;
const IO_QUEUE: u8 = Memory::OWN << 1;

pub struct Nvme;

impl Parser for Nvme {
    const TITLE: &'static str = "NVMe-oF";
    const ANNOUNCES_CLOSE: bool = true;

    #[inline(always)]
    fn may_start_with(start: [u8; 8], length: u32) -> bool {
        length == Completion::SIZE || (start[1] & 0xfc == 0x40 && length >= COMMAND_SIZE)
    }

    #[inline(always)]
    fn send(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
        if payload.length == Completion::SIZE {
            completion(payload, message)
        } else {
            command(payload, message)
        }
    }

    /// Nothing else is outstanding beside a Connect, so the first read response has its data.
    #[inline(always)]
    fn data(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
        message.memory &= !Memory::WANTS_DATA;
        find_nqn(payload, 0, message)
    }

    /// The statuses are those of 3.3.3.2.1, and of the NVM, Zoned and Key Value command sets.
    #[inline(always)]
    fn fault(code: u16, status: u32, detail: u32) -> Fault {
        let is_unknown = code == Message::UNKNOWN_CODE;
        // Connect and the two of authentication.
        let admits = matches!(code, 0x201 | 0x205 | 0x206);
        let is_admin = code >= ADMIN_CODES && !admits;
        let is_optional = !admits && !matches!(code, 0x000..=0x002 | 0x07d);
        let fault = match status {
            // Aborted: by the host, with its queue, with the other half of a fused pair, or by a preempt.
            0x007..=0x009 | 0x01b | 0x371
            // A reservation, a format under way, a key that is or is not there, a miscompare, an unwritten block.
            | 0x083 | 0x084 | 0x087 | 0x089 | 0x285 | 0x287
            // The discovery log has changed; by ANA, another path is to be used.
            | 0x190 | 0x301..=0x303 => Fault::Routine,
            // Interrupted, a transient error of the transport, or not ready yet: the host retries.
            0x021 | 0x022 | 0x024 | 0x082 if detail & DO_NOT_RETRY == 0 => Fault::Routine,
            // The controller is busy, or sends the host back to discovery.
            0x181 | 0x183 if code == 0x201 || is_unknown => Fault::Routine,
            // A host tries commands, fields and sizes that the controller may lack.
            0x001 | 0x002 | 0x00b | 0x018 | 0x183 if is_optional => Fault::Routine,
            // Data that fails its check as it is written came that way.
            0x282..=0x284 | 0x288 if code != u16::from(READ) => Fault::Request,
            // Power loss, an internal error, a failed sanitize, no capacity, lost data, an offline zone, a broken path.
            0x005 | 0x006 | 0x01c | 0x081 | 0x088 | 0x1bb | 0x280..=0x284 | 0x288 | 0x300 | 0x360 => Fault::Server,
            0x021 | 0x024 | 0x082 if !is_admin => Fault::Server,
            _ => Fault::Request,
        };
        // Tools probe with admin commands, and firmware answers a commit with the reset that it needs. These
        // statuses alone show that an unknown command was IO or a Connect.
        let is_no_probe = is_unknown && matches!(status, 0x020 | 0x080 | 0x180..=0x2ff);
        if matches!(fault, Fault::Request) && is_admin && !is_no_probe { Fault::Routine } else { fault }
    }

    fn command(code: u16) -> Command {
        use Class::{Admin, Io, Lengthy, Transfer, Waits};
        let (name, class) = match code {
            0x000 => ("flush", Io),
            0x001 => ("write", Transfer),
            0x002 => ("read", Transfer),
            0x004 => ("write_uncorrectable", Io),
            0x005 => ("compare", Io),
            0x008 => ("write_zeroes", Lengthy),
            0x009 => ("dsm", Lengthy),
            0x00c => ("verify", Lengthy),
            0x00d | 0x00e | 0x011 | 0x015 => ("reservation", Io),
            0x019 => ("copy", Lengthy),
            0x079 | 0x07a => ("zone_management", Lengthy),
            0x07d => ("zone_append", Transfer),
            0x102 => ("get_log_page", Admin),
            0x106 => ("identify", Admin),
            0x108 => ("abort", Lengthy),
            0x109 => ("set_features", Admin),
            0x10a => ("get_features", Admin),
            0x10c => ("async_event", Waits),
            0x10d | 0x115 => ("namespace_management", Lengthy),
            0x110 | 0x111 => ("firmware", Lengthy),
            0x118 => ("keep_alive", Admin),
            0x180 => ("format", Lengthy),
            0x184 => ("sanitize", Lengthy),
            0x200 => ("property_set", Admin),
            0x201 => ("connect", Admin),
            0x204 => ("property_get", Admin),
            0x205 | 0x206 => ("authentication", Admin),
            0x208 => ("disconnect", Admin),
            Message::UNKNOWN_CODE => return Command::UNKNOWN,
            _ => return Command::OTHER,
        };
        Command { name, class }
    }

    /// By type and code (3.3.3.2.1). From 0x180 on, Fabrics and IO commands share numbers, which `detail`
    /// tells apart.
    fn status_name(status: u32, detail: u32) -> &'static str {
        let is_fabrics = detail & !DO_NOT_RETRY == 0;
        match status {
            0x000 => "success",
            0x001 => "invalid_opcode",
            0x002 => "invalid_field",
            0x003 => "command_id_conflict",
            0x004 => "data_transfer_error",
            0x005 => "aborted_by_power_loss",
            0x006 => "internal_error",
            0x007 => "abort_requested",
            0x008 => "aborted_by_queue_deletion",
            0x009 | 0x00a => "aborted_fused_command",
            0x00b => "invalid_namespace",
            0x00c => "command_sequence_error",
            0x00d..=0x011 | 0x016 => "invalid_sgl",
            0x015 => "operation_denied",
            0x019 => "keep_alive_expired",
            0x01b => "aborted_by_preempt",
            0x01c => "sanitize_failed",
            0x01d => "sanitize_in_progress",
            0x020 => "namespace_write_protected",
            0x021 => "command_interrupted",
            0x022 => "transient_transport_error",
            0x023 => "prohibited_by_lockdown",
            0x024 => "media_not_ready",
            0x080 => "lba_out_of_range",
            0x081 => "capacity_exceeded",
            0x082 => "namespace_not_ready",
            0x083 => "reservation_conflict",
            0x084 => "format_in_progress",
            0x087 => "key_does_not_exist",
            0x088 => "unrecovered_error",
            0x089 => "key_exists",
            0x109 => "invalid_log_page",
            0x10d => "feature_not_saveable",
            0x180 if is_fabrics => "connect_incompatible_format",
            0x181 if is_fabrics => "connect_controller_busy",
            0x182 if is_fabrics => "connect_invalid_parameters",
            0x180 => "conflicting_attributes",
            0x181 => "invalid_protection_information",
            0x182 => "write_to_read_only_range",
            0x183 if is_fabrics => "connect_restart_discovery",
            0x183 => "size_limit_exceeded",
            0x184 => "connect_invalid_host",
            0x190 => "discover_restart",
            0x191 => "authentication_required",
            0x1b8 => "zone_boundary_error",
            0x1b9 => "zone_full",
            0x1ba => "zone_read_only",
            0x1bb => "zone_offline",
            0x1bc => "zone_invalid_write",
            0x1bd | 0x1be => "too_many_zones",
            0x1bf => "invalid_zone_transition",
            0x280 => "write_fault",
            0x281 => "unrecovered_read_error",
            0x282..=0x284 | 0x288 => "end_to_end_check_error",
            0x285 => "compare_failure",
            0x286 => "access_denied",
            0x287 => "unwritten_block",
            0x300 => "internal_path_error",
            0x301 => "ana_persistent_loss",
            0x302 => "ana_inaccessible",
            0x303 => "ana_transition",
            0x360 => "controller_path_error",
            0x370 => "host_path_error",
            0x371 => "aborted_by_host",
            0x700..=0x7ff => "vendor_specific",
            _ => "unknown",
        }
    }
}

#[inline(always)]
fn completion(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
    let entry = Completion::read(payload, 0)?;
    // An empty buffer would pass for the answer to command 0.
    if message.is_recognised() || entry != Completion::default() {
        (message.kind, message.header_length) = (kind::COMPLETION, Completion::SIZE as u16);
        (message.id, message.status) = (entry.command_id.0.into(), u32::from(entry.status.0) >> 1 & 0x7ff);
        // A queue that has failed to connect has no number yet.
        message.detail = u32::from(entry.queue.0) | (u32::from(entry.status.0 >> 15) * DO_NOT_RETRY);
    }
    Some(())
}

#[inline(always)]
fn command(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
    let Some(entry) = Submission::read(payload, 0) else {
        let [opcode, flags, _, _, _, _, a, b] = payload.bytes(0)?;
        let is_likely = matches!(opcode, WRITE | READ | FABRICS) && [flags, a, b] == [0x40, 0, 0];
        message.kind = kind::CUT;
        message.set(Message::CONVINCING, is_likely && payload.length == COMMAND_SIZE);
        return None;
    };
    let (opcode, namespace, length) = (entry.opcode, entry.namespace.0, entry.length.0);
    let is_keyed = entry.descriptor == KEYED || entry.descriptor == KEYED_INVALIDATE;
    let size = COMMAND_SIZE + if is_keyed { 0 } else { length };
    // The length of a last segment is that of its descriptors, which the data in the capsule may follow.
    let is_list = entry.descriptor == LAST_SEGMENT && length != 0 && length.is_multiple_of(Descriptor::SIZE);
    let is_sound = (is_keyed || entry.descriptor == IN_CAPSULE || is_list)
        && entry.metadata.0 == 0
        && payload.may_measure(size, size + if is_list { u32::MAX / 2 } else { 0 });
    if entry.data_transfer == 0 || entry.reserved != 0 || !(is_sound || message.is_recognised()) {
        return None;
    }
    (message.kind, message.header_length) = (kind::COMMAND, COMMAND_SIZE as u16);
    (message.id, message.length) = (entry.command_id.0.into(), length);
    if is_keyed {
        (message.key, message.address) = (entry.key.0, entry.address.0);
    } else if is_list {
        message.flags |= Message::INCOMPLETE;
        message.length = 0;
        if entry.address.0 == 0 && add_descriptors(payload, length / Descriptor::SIZE, message).is_some() {
            message.flags &= !Message::INCOMPLETE;
        }
    }
    if opcode == FABRICS {
        message.code = FABRICS_CODES | namespace as u16 & 0xff;
        return fabrics(payload, namespace, message);
    }

    let has_namespace = namespace != 0 && namespace != u32::MAX;
    let is_admin = match message.memory & (ADMIN_QUEUE | IO_QUEUE) {
        0 => guess_queue(payload, opcode, has_namespace, message),
        queue => queue == ADMIN_QUEUE,
    };
    (message.code, message.namespace) = (u16::from(opcode) | (u16::from(is_admin) * ADMIN_CODES), namespace);
    message.set(Message::HAS_NAMESPACE, has_namespace);
    if !is_admin && matches!(opcode, WRITE | READ | COMPARE | WRITE_ZEROES | ZONE_APPEND) {
        let blocks = Blocks::read(payload, Submission::SIZE)?;
        (message.block, message.blocks) = (blocks.first_block.0, u32::from(blocks.blocks.0) + 1);
        message.flags |= Message::HAS_BLOCK;
        if message.has(Message::INCOMPLETE) {
            message.length = message.length.max(message.blocks * SMALLEST_BLOCK);
        }
    }
    Some(())
}

/// Sums the lengths of the descriptors that follow the command, and notes the first buffer. None if some are left.
#[inline(always)]
fn add_descriptors(payload: Payload<impl Frame>, count: u32, message: &mut Message) -> Option<()> {
    let first = Descriptor::read(payload, COMMAND_SIZE)?;
    (message.key, message.address, message.length) = (first.key.0, first.address.0, first.length.0);
    message.header_length = (COMMAND_SIZE + count.min(DESCRIPTORS) * Descriptor::SIZE) as u16;
    for index in 1..DESCRIPTORS {
        if index >= count {
            break;
        }
        message.length += Descriptor::read(payload, COMMAND_SIZE + index * Descriptor::SIZE)?.length.0;
    }
    (count <= DESCRIPTORS).then_some(())
}

#[inline(always)]
fn fabrics(payload: Payload<impl Frame>, fabrics_type: u32, message: &mut Message) -> Option<()> {
    const CONNECT_DATA: u32 = 1024;
    if fabrics_type == CONNECT && message.length == CONNECT_DATA {
        message.flags |= Message::CONVINCING;
        message.memory &= !(ADMIN_QUEUE | IO_QUEUE);
        let connect = Connect::read(payload, Submission::SIZE)?;
        message.memory |= if connect.queue.0 == 0 { ADMIN_QUEUE } else { IO_QUEUE };
        message.set(Message::JOINS, connect.queue.0 != 0);
        if payload.length > COMMAND_SIZE {
            return find_nqn(payload, COMMAND_SIZE, message);
        }
        message.memory |= Memory::WANTS_DATA;
    } else if matches!(fabrics_type, PROPERTY_SET | PROPERTY_GET) && message.length == 0 {
        message.flags |= Message::CONVINCING;
        message.memory = message.memory & !IO_QUEUE | ADMIN_QUEUE;
        let property = Property::read(payload, Submission::SIZE)?;
        let shuts_down = property.offset.0 == CONFIGURATION && property.value.0 & SHUTDOWN != 0;
        message.set(Message::CLOSES, fabrics_type == PROPERTY_SET && shuts_down);
    }
    Some(())
}

#[inline(always)]
fn find_nqn(payload: Payload<impl Frame>, data_at: u32, message: &mut Message) -> Option<()> {
    (payload.bytes(data_at + NQN_AT)? == *b"nqn.").then(|| message.name_at = (data_at + NQN_AT) as u16)
}

/// Whether a command on a queue whose Connect was not seen is an admin command. One that can only be the
/// one or the other is convincing, and decides for those that follow.
#[inline(always)]
fn guess_queue(payload: Payload<impl Frame>, opcode: u8, has_namespace: bool, message: &mut Message) -> bool {
    let (length, has_buffer) = (message.length, message.key != 0 || payload.length > COMMAND_SIZE);
    let (is_transfer, is_log) = match payload.bytes::<12>(Submission::SIZE) {
        // A list that was cut off has no length to compare. Hosts scatter only IO.
        _ if message.has(Message::INCOMPLETE) => (true, false),
        Some(dwords) => {
            let page = dwords.first_chunk().map(LogPage::unpack).unwrap_or_default();
            (
                is_in_blocks(length, u32::from(Blocks::unpack(&dwords).blocks.0) + 1),
                page.dwords.0.wrapping_add(1) == length / 4,
            )
        }
        None => (length != 0 && length.is_multiple_of(512), !has_namespace),
    };
    let is_io = has_namespace && has_buffer && is_transfer && matches!(opcode, WRITE | READ);
    let is_admin = match opcode {
        KEEP_ALIVE => length == 0 && !has_namespace,
        IDENTIFY => length == 4096 && has_buffer,
        _ => opcode == READ && is_log && has_buffer,
    };
    if is_io != is_admin {
        message.memory |= if is_io { IO_QUEUE } else { ADMIN_QUEUE };
    }
    message.set(Message::CONVINCING, is_io || is_admin);
    !is_io && (is_admin || (!has_namespace && opcode != FLUSH))
}
