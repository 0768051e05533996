// SPDX-License-Identifier: GPL-2.0

//! The `lctl` commands that LNet passes to its driver.

use crate::lnd::{Lnd, Running};
use core::ffi::{c_int, c_uint, c_void};
use lnet_sys as sys;
use o2ib_proto::errno::Errno;
use o2ib_proto::nid::Nid;

/// What an administrator can ask of an interface. A peer of `None` means every peer.
pub trait Administer {
    /// The peer at `index`, and how many connections and handshakes it has.
    fn peer(&self, index: usize) -> Option<(Nid, u32)>;

    /// Logs what is known of a peer.
    fn describe(&self, peer: Nid);

    /// The peer and path MTU of the connection at `index`.
    fn connection(&self, index: usize) -> Option<(Nid, u32)>;

    /// Closes a peer's connections and fails its waiting messages. Says whether any matched.
    fn delete_peer(&self, peer: Option<Nid>) -> bool;

    /// Closes a peer's connections. Says whether there were any.
    fn disconnect(&self, peer: Option<Nid>) -> bool;
}

/// # Safety
///
/// Only LNet may call it, as `lnd_ctl`.
pub(crate) unsafe extern "C" fn control<L: Lnd>(
    ni: *mut sys::lnet_ni,
    command: c_uint,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: LNet holds a reference to `ni`, and passes the command's data in kernel memory.
    let (running, data) = unsafe {
        (
            Running::<L>::of(ni),
            &mut *argument.cast::<sys::libcfs_ioctl_data>(),
        )
    };
    let interface = &running.interface;
    let index = data.ioc_count as usize;
    let peer = Some(Nid::from_bits(data.ioc_nid)).filter(|&nid| nid != Nid::ANY);
    if let (sys::O2IB_IOC_GET_PEER, Some(peer)) = (command, peer) {
        interface.describe(peer);
    }
    let found = match command {
        sys::O2IB_IOC_GET_PEER => (interface.peer(index))
            .map(|(nid, count)| (data.ioc_nid, data.ioc_count) = (nid.to_bits(), count))
            .is_some(),
        sys::O2IB_IOC_GET_CONN => (interface.connection(index))
            .map(|(nid, mtu)| (data.ioc_nid, data.ioc_u32[0]) = (nid.to_bits(), mtu))
            .is_some(),
        sys::O2IB_IOC_DEL_PEER => interface.delete_peer(peer),
        sys::O2IB_IOC_CLOSE_CONNECTION => interface.disconnect(peer) || peer.is_none(),
        _ => return Errno::EINVAL.code(),
    };
    match found {
        true => 0,
        false => Errno::ENOENT.code(),
    }
}
