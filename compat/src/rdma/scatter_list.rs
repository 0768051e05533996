// SPDX-License-Identifier: GPL-2.0

//! A reusable scatter list and its DMA mapping.

use super::Device;
use crate::pages::{Mapper, Piece};
use crate::shim::{self, Direction};
use crate::{Result, check};
use compat_sys as sys;
use core::ptr;
use o2ib_proto::errno::Errno;
use o2ib_proto::scatter::Segment;
use o2ib_proto::wire::MAX_FRAGMENTS;

/// # Invariants
///
/// `table` has `MAX_FRAGMENTS` entries. While `given` is not 0, that many are mapped as `mapped`
/// segments, and `last` is the last of them.
pub(super) struct ScatterList {
    table: sys::sg_table,
    direction: Direction,
    given: i32,
    mapped: i32,
    last: *mut sys::scatterlist,
    mapper: Option<&'static Mapper>,
}

/// The segments of a mapping.
pub(super) struct Segments {
    next: *mut sys::scatterlist,
    left: i32,
}

impl Iterator for Segments {
    type Item = Segment;

    #[inline]
    fn next(&mut self) -> Option<Segment> {
        (self.left > 0).then(|| {
            self.left -= 1;
            // SAFETY: The maker of `self` keeps the list mapped, and `next` is a mapped entry.
            unsafe {
                let segment = shim::segment(self.next);
                self.next = sys::sg_next(self.next);
                segment
            }
        })
    }
}

impl ScatterList {
    pub(super) fn new(direction: Direction) -> Result<Self> {
        let mut table = sys::sg_table::default();
        // SAFETY: `table` is writable.
        check(unsafe { sys::o2ib_alloc_sg_table(&mut table, MAX_FRAGMENTS.into()) })?;
        Ok(Self {
            table,
            direction,
            given: 0,
            mapped: 0,
            last: ptr::null_mut(),
            mapper: None,
        })
    }

    /// Maps some memory.
    ///
    /// # Safety
    ///
    /// The list must be unmapped, and the memory must stay valid until it is so again.
    pub(super) unsafe fn map(
        &mut self,
        device: &Device,
        pieces: impl Iterator<Item = Piece>,
        mapper: Option<&'static Mapper>,
    ) -> Result {
        if mapper.is_some() && device.dma_device().is_null() {
            return Err(Errno::EOPNOTSUPP);
        }
        let (mut entry, mut given) = (self.table.sgl, 0);
        for piece in pieces {
            if given == i32::from(MAX_FRAGMENTS) {
                return Err(Errno::EMSGSIZE);
            }
            self.last = entry;
            // SAFETY: `entry` is one of the table's.
            unsafe {
                sys::sg_set_page(entry, piece.page, piece.len, piece.offset);
                entry = sys::sg_next(entry);
            }
            given += 1;
        }
        if given == 0 {
            return Err(Errno::EINVAL);
        }
        // SAFETY: `given` entries are filled, up to `last`, with memory that the caller vouches for.
        unsafe {
            sys::sg_mark_end(self.last);
            let (list, direction) = (self.table.sgl, self.direction);
            self.mapped = match mapper {
                None => shim::map_list(device.as_raw(), list, given, direction),
                Some(other) => {
                    (other.map)(device.dma_device().cast(), list.cast(), given, direction)
                }
            };
        }
        (self.given, self.mapper) = (given, mapper);
        if self.mapped <= 0 {
            self.reset();
            return Err(Errno::EIO);
        }
        Ok(())
    }

    /// Undoes the mapping, if there is one.
    ///
    /// # Safety
    ///
    /// `device` must be the one that it was mapped on, and have finished with it.
    pub(super) unsafe fn unmap(&mut self, device: &Device) {
        if self.given > 0 {
            let (list, given, direction) = (self.table.sgl, self.given, self.direction);
            // SAFETY: It was mapped so.
            unsafe {
                match self.mapper {
                    None => shim::unmap_list(device.as_raw(), list, given, direction),
                    Some(other) => {
                        _ = (other.unmap)(device.dma_device().cast(), list.cast(), given, direction)
                    }
                }
            }
            self.reset();
        }
    }

    fn reset(&mut self) {
        if self.given < i32::from(MAX_FRAGMENTS) {
            // SAFETY: `last` is an entry of the table, and not the one that truly ends it.
            unsafe { sys::sg_unmark_end(self.last) };
        }
        (self.given, self.mapped) = (0, 0);
    }

    /// The first entry, and how many are mapped. An IOMMU may have joined some.
    pub(super) fn entries(&self) -> (*mut sys::scatterlist, i32) {
        (self.table.sgl, self.mapped)
    }

    /// # Safety
    ///
    /// The result must not be used once the list has been unmapped.
    pub(super) unsafe fn segments(&self) -> Segments {
        let (next, left) = self.entries();
        Segments { next, left }
    }
}

impl Drop for ScatterList {
    fn drop(&mut self) {
        // SAFETY: The table is ours.
        unsafe { sys::sg_free_table(&mut self.table) };
    }
}
