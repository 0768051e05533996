// SPDX-License-Identifier: GPL-2.0
//! `rdma_getaddrinfo`.

use super::{socket_address, string};
use anyhow::{Context, Result, bail};
use rdma_mummy_sys as sys;
use std::ffi::{CString, c_int};
use std::{io, mem, net::SocketAddr, ptr};

const RAI_PASSIVE: c_int = 1;
/// Keeps it from asking IB ACM.
const RAI_NOROUTE: c_int = 4;

/// The address to dial, or to listen at.
pub fn look_up(host: &str, service: u16, is_passive: bool) -> Result<SocketAddr> {
    let (node, service) = (CString::new(host)?, CString::new(service.to_string())?);
    let hints = sys::rdma_addrinfo {
        ai_flags: RAI_NOROUTE | if is_passive { RAI_PASSIVE } else { 0 },
        ai_port_space: sys::rdma_port_space::RDMA_PS_TCP as c_int,
        // SAFETY: It has only numbers and pointers.
        ..unsafe { mem::zeroed() }
    };
    let mut list = ptr::null_mut();
    // SAFETY: The arguments are C strings and whole structures.
    match unsafe { sys::rdma_getaddrinfo(node.as_ptr(), service.as_ptr(), &hints, &mut list) } {
        0 => {}
        -1 => bail!("cannot look up '{host}': {}", io::Error::last_os_error()),
        // SAFETY: It gives a C string for every code.
        code => bail!("unknown host '{host}': {}", unsafe {
            string(libc::gai_strerror(code))
        }),
    }
    // SAFETY: The list has an entry, whose addresses are null or as long as it says.
    let found = unsafe {
        let found = match is_passive {
            true => socket_address((*list).ai_src_addr, (*list).ai_src_len),
            false => socket_address((*list).ai_dst_addr, (*list).ai_dst_len),
        };
        sys::rdma_freeaddrinfo(list);
        found
    };
    found.with_context(|| format!("'{host}' has no IP address"))
}
