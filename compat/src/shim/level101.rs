// SPDX-License-Identifier: GPL-2.0

//! Level 101: OFED 1.1, where memory is mapped on the adapter's own DMA device.

// The parent module states once what callers must ensure.
#![allow(clippy::missing_safety_doc)]

use super::Direction;
use compat_sys::{self as sys, ib_device, rdma_cm_event, scatterlist};
use core::ffi::c_void;
use o2ib_proto::scatter::DmaAddress;

/// Software devices have no DMA device, and at this level nothing stands in for one.
pub(crate) fn can_map(device: &ib_device) -> bool {
    !device.dma_device.is_null()
}

pub(crate) unsafe fn map_single(
    device: *mut ib_device,
    memory: *mut c_void,
    len: usize,
    direction: Direction,
) -> Option<DmaAddress> {
    // SAFETY: The caller vouches for the device and the memory.
    unsafe {
        let address = sys::dma_map_single_attrs((*device).dma_device, memory, len, direction, 0);
        (sys::dma_mapping_error((*device).dma_device, address) == 0).then_some(DmaAddress(address))
    }
}

pub(crate) unsafe fn unmap_single(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::dma_unmap_single_attrs((*device).dma_device, address.0, len, direction, 0) }
}

#[inline]
pub(crate) unsafe fn sync_for_cpu(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::dma_sync_single_for_cpu((*device).dma_device, address.0, len, direction) }
}

#[inline]
pub(crate) unsafe fn sync_for_device(
    device: *mut ib_device,
    address: DmaAddress,
    len: usize,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::dma_sync_single_for_device((*device).dma_device, address.0, len, direction) }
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
    unsafe { sys::dma_map_sg_attrs((*device).dma_device, list, entries, direction, 0) as i32 }
}

#[inline]
pub(crate) unsafe fn unmap_list(
    device: *mut ib_device,
    list: *mut scatterlist,
    entries: i32,
    direction: Direction,
) {
    // SAFETY: The caller vouches for the device and the mapping.
    unsafe { sys::dma_unmap_sg_attrs((*device).dma_device, list, entries, direction, 0) }
}

/// The address and length of an event's private data.
pub(crate) fn private_data(event: &rdma_cm_event) -> (*const c_void, u8) {
    (event.private_data, event.private_data_len)
}
