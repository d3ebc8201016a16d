//! An interface's driver statistics, as `ethtool -S` prints them. Only the old ioctl gives these.

use std::os::fd::{AsRawFd, OwnedFd};

use foldhash::HashMap;
use rustix::net::{AddressFamily, SocketType, socket};

use crate::source::sysfs::text;

const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETH_SS_STATS: u32 = 1;
const NAME_WORDS: usize = 8;

const STATISTIC_LIMIT: usize = 1 << 16;
/// Older kernels write as many as the driver has just then, whatever room they are given. That
/// number grows when queues are added, so there is room for far more than it last said.
const SPARE: usize = 1 << 15;

/// None if the driver has none, or if their number changed meanwhile.
pub fn statistics(interface: &str) -> Option<HashMap<String, u64>> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None).ok()?;
    let ask = |header: &[u32], words| ask(&socket, interface, header, words);
    let sets = 1_u64 << ETH_SS_STATS;
    let [low, high] = bytemuck::must_cast(sets);
    let count = ask(&[ETHTOOL_GSSET_INFO, 0, low, high], 1)?[4];
    if !(1..=STATISTIC_LIMIT).contains(&(count as usize)) {
        return None;
    }
    let room = count as usize + SPARE;
    let names = ask(&[ETHTOOL_GSTRINGS, ETH_SS_STATS, count], room * NAME_WORDS)?;
    let values = ask(&[ETHTOOL_GSTATS, count], room * 2)?;
    if names[2] != count || values[1] != count {
        return None;
    }
    let names = names[3..].chunks(NAME_WORDS).map(|name| text(bytemuck::must_cast_slice(name)));
    let values = values[2..].as_chunks::<2>().0.iter().map(|&value| bytemuck::must_cast(value));
    Some(names.zip(values).take(count as usize).collect())
}

/// Sends `header`, and returns it as the kernel left it, followed by `words` of answer.
#[expect(unsafe_code, reason = "a system call")]
fn ask(socket: &OwnedFd, interface: &str, header: &[u32], words: usize) -> Option<Vec<u32>> {
    let mut buffer = vec![0; header.len() + words];
    buffer[..header.len()].copy_from_slice(header);
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name.get_mut(..interface.len())?.copy_from_slice(bytemuck::must_cast_slice(interface.as_bytes()));
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
    };
    // SAFETY: the request and its buffer outlive the call, and the buffer has room for the answer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (status == 0).then_some(buffer)
}
