//! iSER (RFC 7145): a send is an iSER header and an iSCSI PDU (RFC 7143, 11), which may hold a SCSI command.

use super::{
    message::{Message, kind},
    parser::{Class, Command, Fault, Parser, Payload, is_in_blocks},
};
use crate::wire::{Frame, Header};

headers! {
    /// RFC 7145, 9.2.
    Control("iSER", 28) {
        opcode: u8 = 0, 4;
        write_valid: bool = 4, 1;
        read_valid: bool = 5, 1;
        reserved: u32 = 6, 26;
        write_key: u32 = 32, 32;
        write_address: u64 = 64, 64;
        read_key: u32 = 128, 32;
        read_address: u64 = 160, 64;
    }

    /// The start of the basic header segment. `response` and `status` are 0 in a command.
    Pdu("iSCSI", 8) {
        immediate: bool = 1, 1;
        opcode: u8 = 2, 6;
        is_final: bool = 8, 1;
        reads: bool = 9, 1;
        writes: bool = 10, 1;
        response: u8 = 16, 8;
        status: u8 = 24, 8;
        extra_words: u8 = 32, 8;
        data_length: u32 = 40, 24;
    }

    Task("iSCSI task", 16) {
        /// The first level of the LUN, without its addressing method.
        lun: u16 = 2, 14;
        tag: u32 = 64, 32;
        /// Of a SCSI command.
        transfer_length: u32 = 96, 32;
    }

    /// READ and WRITE of SBC-4, by the size of their CDB. All CDBs start with their opcode.
    Cdb10("SCSI command", 12) {
        opcode: u8 = 0, 8;
        first_block: u32 = 16, 32;
        blocks: u16 = 56, 16;
    }

    Cdb16("SCSI command (16)", 16) {
        opcode: u8 = 0, 8;
        first_block_high: u32 = 16, 32;
        first_block_low: u32 = 48, 32;
        blocks: u32 = 80, 32;
    }

    /// After its length. The fields are those of the two formats (SPC-5, 4.4).
    Sense("SCSI sense", 16) {
        length: u16 = 0, 16;
        format: u8 = 17, 7;
        descriptor_key: u8 = 28, 4;
        descriptor_code: u16 = 32, 16;
        code: u16 = 112, 16;
    }
}

const PDU_AT: u32 = Control::SIZE;
const TASK_AT: u32 = PDU_AT + Pdu::SIZE;
const CDB_AT: u32 = PDU_AT + 32;
const LOGIN_STATUS_AT: u32 = PDU_AT + 36;
const HEADERS_SIZE: u32 = PDU_AT + 48;

const CONTROL_TYPE: u8 = 1;
const NOP_OUT: u8 = 0x00;
const SCSI_COMMAND: u8 = 0x01;
const TASK_MANAGEMENT: u8 = 0x02;
const LOGIN: u8 = 0x03;
const TEXT: u8 = 0x04;
const LOGOUT: u8 = 0x06;
/// A response's opcode is that of its request plus this.
const RESPONSE: u8 = 0x20;
/// The tag of a NOP that wants no answer, or is none.
const NO_TAG: u32 = u32::MAX;

/// A command's code is its SCSI opcode, or this plus its iSCSI opcode.
const ISCSI_CODES: u16 = 0x100;
/// Statuses beside SCSI's, which has one byte.
const TARGET_FAILURE: u32 = 0x100;
const LOGIN_STATUSES: u32 = 0x1_0000;
const CHECK_CONDITION: u32 = 2;

/// The commands that it aborts get no response (RFC 7143, 11.5.1).
pub const TASK_MANAGEMENT_CODE: u16 = ISCSI_CODES | TASK_MANAGEMENT as u16;

pub struct Iser;

impl Parser for Iser {
    const TITLE: &'static str = "iSER";
    const ANNOUNCES_CLOSE: bool = true;

    #[inline(always)]
    fn may_start_with([a, b, c, d, ..]: [u8; 8], length: u32) -> bool {
        u32::from_be_bytes([a, b, c, d]) & 0xf3ff_ffff == 0x1000_0000 && length >= HEADERS_SIZE
    }

    #[inline(always)]
    fn send(payload: Payload<impl Frame>, message: &mut Message) -> Option<()> {
        let control = Control::read(payload, 0).filter(|control| control.opcode == CONTROL_TYPE)?;
        let has_buffer = control.read_valid || control.write_valid;
        (message.key, message.address) = if control.read_valid {
            (control.read_key, control.read_address)
        } else {
            (control.write_key, control.write_address)
        };
        let pdu = Pdu::read(payload, PDU_AT)?;
        let size = HEADERS_SIZE + 4 * u32::from(pdu.extra_words) + pdu.data_length;
        let is_request = matches!(pdu.opcode & !RESPONSE, NOP_OUT..=TEXT | LOGOUT);
        if !is_request || !payload.may_measure(size, size + 3) {
            return None;
        }
        let is_plain = pdu.response | pdu.status | pdu.extra_words == 0;
        let moves_data = pdu.reads != pdu.writes && (has_buffer || pdu.data_length != 0);
        let is_likely =
            is_plain && pdu.opcode == SCSI_COMMAND && moves_data && pdu.reads == control.read_valid;
        let is_login =
            is_plain && pdu.opcode == LOGIN && pdu.immediate && pdu.data_length != 0 && !has_buffer;
        message.kind = kind::CUT;
        message.set(Message::CONVINCING, is_likely || is_login);

        let task = Task::read(payload, TASK_AT)?;
        (message.id, message.header_length) = (task.tag, HEADERS_SIZE as u16);
        if task.tag == NO_TAG {
            message.kind = kind::NONE;
            return None;
        } else if pdu.opcode & RESPONSE != 0 {
            (message.kind, message.flags) = (kind::COMPLETION, Message::INCOMPLETE);
            response(payload, pdu, message)?;
            message.flags = 0;
            return Some(());
        }
        message.kind = kind::COMMAND;
        if pdu.opcode != SCSI_COMMAND {
            message.code = ISCSI_CODES | u16::from(pdu.opcode);
            message.set(Message::CLOSES, pdu.opcode == LOGOUT);
            return Some(());
        }
        (message.namespace, message.length) = (task.lun.into(), task.transfer_length);
        message.flags |= Message::HAS_NAMESPACE | Message::INCOMPLETE;
        let [opcode, _] = payload.bytes(CDB_AT)?;
        message.code = opcode.into();
        message.flags &= !Message::INCOMPLETE;
        let blocks;
        (message.block, blocks) = if matches!(opcode, 0x88 | 0x8a) {
            let cdb = Cdb16::read(payload, CDB_AT)?;
            (u64::from(cdb.first_block_high) << 32 | u64::from(cdb.first_block_low), cdb.blocks)
        } else {
            let cdb = Cdb10::read(payload, CDB_AT)?;
            (cdb.first_block.into(), cdb.blocks.into())
        };
        let has_block = matches!(opcode, 0x28 | 0x2a | 0x88 | 0x8a);
        message.set(Message::HAS_BLOCK, has_block);
        message
            .set(Message::CONVINCING, is_likely && has_block && is_in_blocks(task.transfer_length, blocks));
        Some(())
    }

    /// `detail` is the sense key, above the additional sense code and its qualifier.
    #[inline(always)]
    fn fault(code: u16, status: u32, detail: u32) -> Fault {
        let (key, sense) = (detail >> 16, detail & 0xffff);
        let is_read = matches!(code, 0x08 | 0x28 | 0x88 | 0xa8);
        let is_transfer = is_read || matches!(code, 0x0a | 0x2a | 0x8a | 0xaa);
        // With flushes and COMPARE AND WRITE.
        let is_io = is_transfer || matches!(code, 0x35 | 0x91 | 0x89);
        match status {
            CHECK_CONDITION => match (key, sense) {
                // Not ready, by ALUA's transition, standby or unavailable, or for work that is under way. A
                // capture may have cut off the reason.
                (0x2, 0 | 0x0401 | 0x0402 | 0x0404..=0x040c | 0x0411 | 0x0414 | 0x041a | 0x041b | 0x041d) => {
                    Fault::Routine
                }
                // No medium.
                (0x2, 0x3a00..=0x3aff) if is_io => Fault::Request,
                (0x2, _) if is_io => Fault::Server,
                // The medium, the hardware, no space for a thin unit, and an internal failure.
                (0x3 | 0x4, _) | (0x7, 0x2707) | (0xb, 0x4400..=0x44ff) => Fault::Server,
                // Data that fails its check as it is written came that way.
                (0xb, 0x1000..=0x10ff) if is_read => Fault::Server,
                // That, write protection, and the end of the medium.
                (0xb, 0x1000..=0x10ff) | (0x7 | 0xd, _) => Fault::Request,
                // An illegal request, or a vendor's own key. To other commands they say what the unit lacks.
                (0x5 | 0x9, _) if is_transfer => Fault::Request,
                // Recovered errors, unit attentions, miscompares, and aborts, after which the initiator tries again.
                _ => Fault::Routine,
            },
            // Condition met, busy, a reservation, a full task set, ACA, a task that another has aborted, and a
            // login that is redirected (SAM-5, 5.3; RFC 7143, 11.13.5).
            ..TARGET_FAILURE | 0x1_0100..=0x1_01ff => Fault::Routine,
            // The target does not admit this initiator, or is out of service.
            0x1_0200..=0x1_02ff | 0x1_0301 => Fault::Request,
            _ => Fault::Server,
        }
    }

    fn command(code: u16) -> Command {
        use Class::{Admin, Io, Lengthy, Transfer};
        let (name, class) = match code {
            0x08 | 0x28 | 0x88 | 0xa8 => ("read", Transfer),
            0x0a | 0x2a | 0x8a | 0xaa => ("write", Transfer),
            0x35 | 0x91 => ("flush", Io),
            0x89 => ("compare_and_write", Io),
            0x41 | 0x93 => ("write_same", Lengthy),
            0x42 => ("unmap", Lengthy),
            0x2f | 0x8f => ("verify", Lengthy),
            0x83 => ("extended_copy", Lengthy),
            0x00 => ("test_unit_ready", Admin),
            0x03 => ("request_sense", Admin),
            0x12 => ("inquiry", Admin),
            0x1a | 0x5a => ("mode_sense", Admin),
            0x25 | 0x9e => ("read_capacity", Admin),
            0x5e | 0x5f => ("reservation", Admin),
            0xa0 => ("report_luns", Admin),
            0xa3 => ("maintenance_in", Admin),
            0x100 => ("nop", Admin),
            TASK_MANAGEMENT_CODE => ("task_management", Lengthy),
            0x103 => ("login", Admin),
            0x104 => ("text", Admin),
            0x106 => ("logout", Admin),
            Message::UNKNOWN_CODE => return Command::UNKNOWN,
            _ => return Command::OTHER,
        };
        Command { name, class }
    }

    fn status_name(status: u32, detail: u32) -> &'static str {
        match (status, detail >> 16) {
            (0, _) => "good",
            (CHECK_CONDITION, 0x5) if detail >> 8 & 0xff == 0x21 => "lba_out_of_range",
            (CHECK_CONDITION, 0x7) if detail & 0xffff == 0x2707 => "capacity_exceeded",
            (CHECK_CONDITION, 0x1) => "recovered_error",
            (CHECK_CONDITION, 0x2) => "not_ready",
            (CHECK_CONDITION, 0x3) => "medium_error",
            (CHECK_CONDITION, 0x4) => "hardware_error",
            (CHECK_CONDITION, 0x5) => "illegal_request",
            (CHECK_CONDITION, 0x6) => "unit_attention",
            (CHECK_CONDITION, 0x7) => "data_protect",
            (CHECK_CONDITION, 0xb) => "aborted_command",
            (CHECK_CONDITION, 0xe) => "miscompare",
            (CHECK_CONDITION, _) => "check_condition",
            (0x08, _) => "busy",
            (0x18, _) => "reservation_conflict",
            (0x28, _) => "task_set_full",
            (0x30, _) => "aca_active",
            (0x40, _) => "task_aborted",
            (TARGET_FAILURE, _) => "target_failure",
            (0x1_0100..=0x1_01ff, _) => "login_redirected",
            (0x1_0201, _) => "login_authentication_failed",
            (0x1_0202, _) => "login_not_authorized",
            (0x1_0203, _) => "login_target_not_found",
            (0x1_0200..=0x1_02ff, _) => "login_initiator_error",
            (0x1_0301, _) => "login_service_unavailable",
            (0x1_0300..=0x1_03ff, _) => "login_target_error",
            _ => "unknown",
        }
    }
}

#[inline(always)]
fn response(payload: Payload<impl Frame>, pdu: Pdu, message: &mut Message) -> Option<()> {
    match pdu.opcode & !RESPONSE {
        SCSI_COMMAND if pdu.response != 0 => message.status = TARGET_FAILURE,
        SCSI_COMMAND => message.status = pdu.status.into(),
        LOGIN => {
            let status = payload.word(LOGIN_STATUS_AT)? >> 16;
            message.status = u32::from(status != 0) * (LOGIN_STATUSES | status);
        }
        _ => {}
    }
    if message.status == CHECK_CONDITION && pdu.data_length != 0 {
        // Sense data in the descriptor format may be shorter than the table.
        let start = payload.bytes::<8>(HEADERS_SIZE)?;
        let [_, _, format, descriptor_key, third, fourth, ..] = start;
        message.header_length = (HEADERS_SIZE + pdu.data_length.min(Sense::SIZE)) as u16;
        if format & 0x7e == 0x72 {
            message.detail = u32::from_be_bytes([0, descriptor_key & 0xf, third, fourth]);
        } else {
            message.detail = u32::from(third & 0xf) << 16;
            message.detail |= u32::from(Sense::read(payload, HEADERS_SIZE)?.code);
        }
    }
    Some(())
}
