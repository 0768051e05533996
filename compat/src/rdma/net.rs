// SPDX-License-Identifier: GPL-2.0

//! Network namespaces and socket addresses.

use compat_sys as sys;
use core::ffi::c_void;
use core::net::{Ipv4Addr, SocketAddrV4};

/// A network namespace.
///
/// # Invariants
///
/// It holds a reference to the `struct net`.
pub struct Namespace(*mut sys::net);

// SAFETY: The reference may be dropped from any thread.
unsafe impl Send for Namespace {}
// SAFETY: It offers nothing but the pointer.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// # Safety
    ///
    /// `net` must point to a live `struct net`.
    pub unsafe fn from_raw(net: *mut c_void) -> Self {
        // SAFETY: The caller says that it is live.
        Self(unsafe { sys::get_net(net.cast()) })
    }

    /// A number that no other live namespace has.
    pub fn key(&self) -> usize {
        self.0 as usize
    }

    /// Whether a network interface has `address`, and is up with a carrier. This waits for any
    /// change of the network's configuration to end.
    pub(super) fn is_up(&self, address: Ipv4Addr) -> bool {
        // SAFETY: The namespace is live.
        unsafe { sys::o2ib_link_is_up(self.0, u32::from_ne_bytes(address.octets())) }
    }

    /// Whether a network interface has `address`.
    pub fn has_address(&self, address: Ipv4Addr) -> bool {
        // SAFETY: The namespace is live.
        unsafe { sys::o2ib_has_address(self.0, u32::from_ne_bytes(address.octets())) }
    }

    pub(super) fn as_raw(&self) -> *mut sys::net {
        self.0
    }
}

impl Clone for Namespace {
    fn clone(&self) -> Self {
        // SAFETY: Our reference keeps it live.
        unsafe { Self::from_raw(self.0.cast()) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { sys::put_net(self.0) };
    }
}

pub(super) fn to_sockaddr(address: SocketAddrV4) -> sys::sockaddr_in {
    sys::sockaddr_in {
        sin_family: sys::AF_INET as u16,
        sin_port: address.port().to_be(),
        sin_addr: sys::in_addr {
            s_addr: u32::from_ne_bytes(address.ip().octets()),
        },
        ..Default::default()
    }
}

pub(super) fn from_sockaddr(address: &sys::sockaddr_in) -> SocketAddrV4 {
    let ip = address.sin_addr.s_addr.to_ne_bytes();
    SocketAddrV4::new(ip.into(), u16::from_be(address.sin_port))
}
