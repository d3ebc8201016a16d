//! What `ethtool` tells of an interface, through the old ioctl: only that gives a driver's statistics.

use std::os::fd::AsRawFd;

use foldhash::HashMap;
use rustix::net::{AddressFamily, SocketType, socket};

use crate::source::sysfs::text;

// From `ethtool.h`: commands, and sets of strings.
const GCOALESCE: u32 = 0x0e;
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GSSET_INFO: u32 = 0x37;
const GFEATURES: u32 = 0x3a;
const SFEATURES: u32 = 0x3b;
const GLINKSETTINGS: u32 = 0x4c;
const STATISTICS: u32 = 1;
const FEATURES: u32 = 4;
const LINK_MODES: u32 = 9;
const NAME_WORDS: usize = 8;

const STRING_LIMIT: usize = 1 << 16;
/// Older kernels write as many statistics as the driver has just then, whatever room they are given.
/// That number grows when queues are added, so there is room for far more than it last said.
const SPARE: usize = 1 << 15;

/// None if the driver has none, or if their number changed meanwhile.
pub fn statistics(interface: &str) -> Option<HashMap<String, u64>> {
    let names = strings(interface, STATISTICS)?;
    let values = ask(interface, &[GSTATS, names.len() as u32], (names.len() + SPARE) * 2)?;
    let counts = values[2..].as_chunks::<2>().0.iter().map(|&value| bytemuck::must_cast(value));
    (values[1] as usize == names.len()).then(|| names.into_iter().zip(counts).collect())
}

/// The bits a second of the fastest link mode that the card supports.
pub fn fastest_mode(interface: &str) -> Option<u64> {
    const HEADER_WORDS: usize = 12;
    const MASK_SIZE: usize = 15;
    // The first answer has only the size of the three masks that follow the header, negated.
    let mut header = ask(interface, &[GLINKSETTINGS], HEADER_WORDS - 1)?;
    let size = &mut bytemuck::must_cast_slice_mut::<u32, i8>(&mut header)[MASK_SIZE];
    *size = size.checked_neg()?;
    let words = usize::try_from(*size).ok()?;
    let supported = ask(interface, &header, 3 * words)?.drain(HEADER_WORDS..).take(words).collect::<Vec<_>>();
    // Such as "100000baseCR4/Full".
    let modes =
        strings(interface, LINK_MODES)?.into_iter().enumerate().filter(|&(bit, _)| has(&supported, bit));
    modes.filter_map(|(_, mode)| mode.split_once("base")?.0.parse::<u64>().ok()?.checked_mul(1_000_000)).max()
}

/// How a card holds received frames back, to raise fewer interrupts.
pub struct Moderation {
    pub microseconds: u32,
    pub is_adaptive: bool,
}

pub fn moderation(interface: &str) -> Option<Moderation> {
    let answer = ask(interface, &[GCOALESCE], 22)?;
    Some(Moderation { microseconds: answer[1], is_adaptive: answer[10] != 0 })
}

/// Some of an interface's features, a bit for each.
pub struct Features(Vec<u32>);

impl Features {
    /// Those of `names` that are on; None if none is.
    pub fn active(interface: &str, names: &[&str]) -> Option<Self> {
        let all = strings(interface, FEATURES)?;
        let blocks = all.len().div_ceil(32);
        // Each block has the available, requested, active and fixed ones.
        let answer = ask(interface, &[GFEATURES, blocks as u32], 4 * blocks)?;
        let active: Vec<_> = answer[2..].as_chunks::<4>().0.iter().map(|block| block[2]).collect();
        let mut found = vec![0; blocks];
        for (bit, _) in
            all.iter().enumerate().filter(|&(bit, name)| names.contains(&&**name) && has(&active, bit))
        {
            found[bit / 32] |= 1 << (bit % 32);
        }
        found.iter().any(|&bits| bits != 0).then_some(Self(found))
    }

    /// It takes `CAP_NET_ADMIN`.
    pub fn switch_on(&self, interface: &str) -> bool {
        let blocks = self.0.iter().flat_map(|&bits| [bits; 2]);
        ask(interface, &[SFEATURES, self.0.len() as u32].into_iter().chain(blocks).collect::<Vec<_>>(), 0)
            .is_some()
    }
}

fn has(mask: &[u32], bit: usize) -> bool {
    mask.get(bit / 32).is_some_and(|word| word >> (bit % 32) & 1 != 0)
}

fn strings(interface: &str, set: u32) -> Option<Vec<String>> {
    let [low, high] = bytemuck::must_cast(1_u64 << set);
    let count = ask(interface, &[GSSET_INFO, 0, low, high], 1)?[4];
    if !(1..=STRING_LIMIT).contains(&(count as usize)) {
        return None;
    }
    let answer = ask(interface, &[GSTRINGS, set, count], (count as usize + SPARE) * NAME_WORDS)?;
    let names = answer[3..].chunks(NAME_WORDS).map(|name| text(bytemuck::must_cast_slice(name)));
    (answer[2] == count).then(|| names.take(count as usize).collect())
}

/// Sends `header`, and returns it as the kernel left it, followed by `words` of answer.
#[expect(unsafe_code, reason = "a system call")]
fn ask(interface: &str, header: &[u32], words: usize) -> Option<Vec<u32>> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None).ok()?;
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

#[cfg(test)]
mod tests {
    use super::Features;

    #[test]
    fn the_loopback_device_has_its_own_feature_and_no_lro() {
        let is_on = |name| Features::active("lo", &[name]).is_some();
        assert_eq!(["loopback", "rx-lro"].map(is_on), [true, false]);
    }
}
