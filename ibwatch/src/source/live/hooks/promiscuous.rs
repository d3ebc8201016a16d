use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

/// Makes an interface promiscuous for as long as the returned socket is open, so that even SIGKILL
/// undoes it. The socket is bound to no protocol, and receives nothing.
#[expect(unsafe_code, reason = "no library wraps this socket option")]
pub fn hold(interface: u32) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let request = libc::packet_mreq {
        mr_ifindex: interface as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    let size = size_of_val(&request) as libc::socklen_t;
    // SAFETY: the pointer and the size describe `request`, which outlives the call.
    let status = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_ADD_MEMBERSHIP,
            (&raw const request).cast(),
            size,
        )
    };
    if status == 0 { Ok(socket) } else { Err(io::Error::last_os_error()) }
}
