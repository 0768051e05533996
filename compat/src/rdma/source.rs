// SPDX-License-Identifier: GPL-2.0

//! Pages that the device reads for an RDMA write. They need no registration.

use super::Device;
use super::chain::Chain;
use super::scatter_list::{ScatterList, Segments};
use crate::pages::{Mapper, Pages};
use crate::{Result, shim};
use o2ib_proto::scatter::Gather;
use o2ib_proto::wire::Fragment;

/// # Invariants
///
/// `unwritten` is set only while `list` is mapped.
pub(super) struct Source {
    list: ScatterList,
    unwritten: Option<Gather<Segments>>,
}

impl Source {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            list: ScatterList::new(shim::TO_DEVICE)?,
            unwritten: None,
        })
    }

    /// # Safety
    ///
    /// It must be unmapped, and the pages must stay valid until it is so again.
    pub(super) unsafe fn map(
        &mut self,
        device: &Device,
        pages: Pages<'_>,
        mapper: Option<&'static Mapper>,
    ) -> Result {
        // SAFETY: The caller vouches for the pages, and `unmap` drops the segments.
        unsafe {
            self.list.map(device, pages.pieces(), mapper)?;
            self.unwritten = Some(Gather::new(self.list.segments()));
        }
        Ok(())
    }

    /// Adds one write of the next bytes to `chain`, and returns how much of `to` it fills.
    pub(super) fn write(
        &mut self,
        chain: &mut Chain,
        segments: u32,
        key: u32,
        to: Fragment,
    ) -> u32 {
        let gather = |rest: &mut Gather<_>| rest.write(segments, to.len, |run| chain.gather(run));
        let len = self.unwritten.as_mut().map_or(0, gather);
        if len > 0 {
            chain.write(key, to.address);
        }
        len
    }

    /// # Safety
    ///
    /// `device` must be the one that it was mapped on, and have finished with it.
    pub(super) unsafe fn unmap(&mut self, device: &Device) {
        self.unwritten = None;
        // SAFETY: The caller says so.
        unsafe { self.list.unmap(device) };
    }
}
