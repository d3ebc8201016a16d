//! Storage protocols, whose commands travel in sends. Each is one file that implements [`Parser`], and one
//! row of `protocols!` below.
//!
//! A parser reduces a header to a [`Message`], which holds neither data nor a file's name.

pub mod iser;
mod message;
pub mod nfs;
pub mod nvme;
mod parser;

pub use message::{Memory, Message, kind};
pub use parser::{Class, Command, Fault, Parser, Payload};

use super::Frame;
use crate::named::named_enum;

macro_rules! protocols {
    ($($variant:ident = $number:literal => $name:literal, $parser:ty;)*) => {
        named_enum! {
            pub enum StorageProtocol {
                $($variant = $number => $name,)*
            }
        }

        impl StorageProtocol {
            #[inline(always)]
            pub fn from_number(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The protocol, if any, that a send with these first bytes is worth parsing as.
            #[inline(always)]
            pub fn suggested_by(start: [u8; 8], length: u32) -> Option<Self> {
                $(if <$parser>::may_start_with(start, length) {
                    return Some(Self::$variant);
                })*
                None
            }

            #[inline(always)]
            pub fn parse(self, payload: Payload<impl Frame>, is_send: bool, message: &mut Message) {
                _ = match self {
                    $(Self::$variant if is_send => <$parser>::send(payload, message),)*
                    $(Self::$variant => <$parser>::data(payload, message),)*
                };
            }

            #[inline(always)]
            pub fn fault(self, code: u16, status: u32, detail: u32) -> Fault {
                match self {
                    $(Self::$variant => <$parser>::fault(code, status, detail),)*
                }
            }

            pub fn command(self, code: u16) -> Command {
                match self {
                    $(Self::$variant => <$parser>::command(code),)*
                }
            }

            pub fn status_name(self, status: u32, detail: u32) -> &'static str {
                match self {
                    $(Self::$variant => <$parser>::status_name(status, detail),)*
                }
            }

            pub const fn title(self) -> &'static str {
                match self {
                    $(Self::$variant => <$parser>::TITLE,)*
                }
            }

            pub const fn announces_close(self) -> bool {
                match self {
                    $(Self::$variant => <$parser>::ANNOUNCES_CLOSE,)*
                }
            }
        }
    };
}

// An XID may look like anything, so NFS is asked first. The numbers must fit `Memory::PROTOCOL`.
protocols! {
    Nfs = 1 => "nfs", nfs::Nfs;
    Nvme = 2 => "nvme", nvme::Nvme;
    Iser = 3 => "iser", iser::Iser;
}
