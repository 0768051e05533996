// SPDX-License-Identifier: GPL-2.0
//! The little of rdma-core that the tool needs. All of its unsafe code is in here.
//!
//! The libraries are loaded at run time, so one binary serves every OFED, and none. `sideway` has
//! neither private data nor `rdma_getaddrinfo`, so this uses the binding beneath it.

mod cm;
mod look_up;
mod reserved;
mod umad;
mod verbs;

pub use cm::{Id, Path};
pub use look_up::look_up;
pub use umad::{ManagedPort, SaChannel};
pub use verbs::port_mtu;

use o2ib_proto::errno::Errno;
use socket2::{SockAddr, SockAddrStorage};
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::net::SocketAddr;

/// For calls that return -1 and set `errno`.
fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn errno(error: &io::Error) -> Errno {
    Errno::new(-error.raw_os_error().unwrap_or(0))
}

/// The bytes of a packet's payload, from their code.
fn mtu_bytes(code: u32) -> Option<u32> {
    (1..=7).contains(&code).then(|| 128 << code)
}

/// # Safety
///
/// `text` must be a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: The caller says so.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// # Safety
///
/// `len` bytes at `address` must be readable, and hold as much as its family calls for.
unsafe fn socket_address(address: *const libc::sockaddr, len: u32) -> Option<SocketAddr> {
    let mut storage = SockAddrStorage::zeroed();
    let len = len.min(storage.size_of());
    if address.is_null() {
        return None;
    }
    // SAFETY: Both places have `len` bytes, and the storage is nothing but a `sockaddr_storage`.
    unsafe {
        std::ptr::copy_nonoverlapping(
            address.cast::<u8>(),
            (&raw mut storage).cast(),
            len as usize,
        );
        SockAddr::new(storage, len).as_socket()
    }
}
