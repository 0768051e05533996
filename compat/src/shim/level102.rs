// SPDX-License-Identifier: GPL-2.0

//! Level 102: OFED 1.2 and later, whose verbs map memory themselves.

// The parent module states once what callers must ensure.
#![allow(clippy::missing_safety_doc)]

use super::Direction;
use compat_sys::{self as sys, ib_device, rdma_cm_event, scatterlist};
use core::ffi::c_void;
use o2ib_proto::scatter::DmaAddress;

pub(crate) fn can_map(_device: &ib_device) -> bool {
    true
}

pub(crate) unsafe fn map_single(
    device: *mut ib_device,
    memory: *mut c_void,
    len: usize,
    direction: Direction,
) -> Option<DmaAddress> {
    // SAFETY: The caller vouches for the device and the memory.
    unsafe {
        let address = sys::ib_dma_map_single(device, memory, len, direction);
        (sys::ib_dma_mapping_error(device, address) == 0).then_some(DmaAddress(address))
    }
}

pub(crate) unsafe fn unmap_single(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::ib_dma_unmap_single(device, address.0, len, direction) }
}

#[inline]
pub(crate) unsafe fn sync_for_cpu(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::ib_dma_sync_single_for_cpu(device, address.0, len, direction) }
}

#[inline]
pub(crate) unsafe fn sync_for_device(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::ib_dma_sync_single_for_device(device, address.0, len, direction) }
}

/// Returns how many entries the mapping has, which may be fewer than were given; 0 on failure.
#[inline]
pub(crate) unsafe fn map_list(
    device: *mut ib_device,
    list: *mut scatterlist,
    entries: i32,
    direction: Direction,
) -> i32 {
    // SAFETY: The caller vouches for the device and the list.
    unsafe { sys::ib_dma_map_sg(device, list, entries, direction) }
}

#[inline]
pub(crate) unsafe fn unmap_list(
    device: *mut ib_device,
    list: *mut scatterlist,
    entries: i32,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::ib_dma_unmap_sg(device, list, entries, direction) }
}

/// The address and length of an event's private data.
pub(crate) fn private_data(event: &rdma_cm_event) -> (*const c_void, u8) {
    // SAFETY: Every event of a connected id uses this member, or leaves the union zeroed.
    let param = unsafe { &event.param.conn };
    (param.private_data, param.private_data_len)
}
