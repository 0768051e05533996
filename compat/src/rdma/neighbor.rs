// SPDX-License-Identifier: GPL-2.0

//! A peer's entry in the ARP table (`net/neighbour.h`).

use super::CmId;
use crate::clock;
use compat_sys as sys;
use core::ffi::c_void;
use core::ptr::NonNull;
use o2ib_proto::time::Instant;

/// It pins its network interface, so it must not be kept.
///
/// # Invariants
///
/// It holds a reference to a `struct neighbour`.
pub struct Neighbor(NonNull<c_void>);

impl Neighbor {
    /// The entry of the peer that `id` has resolved, if that is on the local subnet and ARP
    /// replies update the entry.
    pub fn find(id: &CmId) -> Option<Self> {
        // SAFETY: The id is valid, and holds its namespace.
        let neighbor = Self(NonNull::new(unsafe {
            sys::o2ib_get_neighbor(id.as_raw())
        })?);
        // SAFETY: The entry is valid by the invariant.
        let is_static = unsafe { sys::o2ib_is_neighbor_static(neighbor.0.as_ptr()) };
        (!is_static).then_some(neighbor)
    }

    /// When the peer last proved reachable.
    pub fn confirmed_at(&self) -> Instant {
        // SAFETY: The entry is valid by the invariant.
        clock::from_jiffies(unsafe { sys::o2ib_get_neighbor_confirmed(self.0.as_ptr()) })
    }

    /// Sends an ARP request. Unlike the kernel's own probes, it does not invalidate the entry if
    /// it is unanswered.
    pub fn send_arp_request(&self) {
        // SAFETY: The entry is valid by the invariant, and holds its network interface.
        unsafe { sys::o2ib_send_arp_request(self.0.as_ptr()) };
    }
}

impl Drop for Neighbor {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { sys::o2ib_put_neighbor(self.0.as_ptr()) };
    }
}
