// SPDX-License-Identifier: GPL-2.0
//! What only the verbs can tell of a port.

use super::{mtu_bytes, string};
use rdma_mummy_sys as sys;
use std::{mem, slice};

/// `IBV_QPF_GRH_REQUIRED`.
const GRH_REQUIRED: u8 = 1;

pub fn port_mtu(name: &str, port: u8) -> Option<u32> {
    mtu_bytes(query_port(name, port)?.active_mtu)
}

/// True of an SR-IOV virtual function, which may share its LID.
pub(super) fn is_grh_required(name: &str, port: u8) -> bool {
    query_port(name, port).is_some_and(|attributes| attributes.flags & GRH_REQUIRED != 0)
}

/// `None` without the libraries, or the permission to open the device.
fn query_port(name: &str, port: u8) -> Option<sys::ibv_port_attr> {
    let mut count = 0;
    // SAFETY: A list has `count` devices with names, which last until it is freed. The context is
    // checked before its use.
    unsafe {
        let list = sys::ibv_get_device_list(&mut count);
        if list.is_null() {
            return None;
        }
        let context = (slice::from_raw_parts(list, count as usize).iter())
            .find(|&&device| string(sys::ibv_get_device_name(device)) == name)
            .map(|&device| sys::ibv_open_device(device));
        sys::ibv_free_device_list(list);
        let context = context.filter(|context| !context.is_null())?;
        let attributes = attributes(context, port);
        sys::ibv_close_device(context);
        attributes
    }
}

/// # Safety
///
/// `context` must be open.
pub(super) unsafe fn attributes(
    context: *mut sys::ibv_context,
    port: u8,
) -> Option<sys::ibv_port_attr> {
    // SAFETY: The caller says so, and the attributes are only numbers.
    unsafe {
        let mut attributes = mem::zeroed();
        (sys::ibv_query_port(context, port, &mut attributes) == 0).then_some(attributes)
    }
}
