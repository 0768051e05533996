// SPDX-License-Identifier: GPL-2.0

//! What differs between RDMA stacks, behind one interface.
//!
//! The build probes the stack's headers and sets `have_ib_dma_map_single` if that function
//! exists. Each back end offers the same items.
//!
//! # Safety
//!
//! Every function needs a valid device that [`can_map`] has accepted. Mapping needs memory that
//! suits DMA and outlives the mapping. The others need a mapping that was made with the same
//! size and direction, or for syncing, a part of one.

cfg_if::cfg_if! {
    if #[cfg(have_ib_dma_map_single)] {
        #[path = "level102.rs"]
        mod back_end;
    } else {
        #[path = "level101.rs"]
        mod back_end;
    }
}

pub(crate) use back_end::*;

use compat_sys as sys;
use o2ib_proto::scatter::{DmaAddress, Segment};

pub(crate) type Direction = sys::dma_data_direction;
pub(crate) const TO_DEVICE: Direction = sys::DMA_TO_DEVICE;
pub(crate) const FROM_DEVICE: Direction = sys::DMA_FROM_DEVICE;

/// The DMA address and length of an entry.
///
/// # Safety
///
/// `entry` must be one of the mapped entries of a list.
#[inline]
pub(crate) unsafe fn segment(entry: *mut sys::scatterlist) -> Segment {
    // SAFETY: The caller says that it is mapped.
    unsafe {
        Segment {
            address: DmaAddress(sys::o2ib_sg_dma_address(entry)),
            len: sys::o2ib_sg_dma_len(entry),
        }
    }
}
