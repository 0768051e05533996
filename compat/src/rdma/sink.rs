// SPDX-License-Identifier: GPL-2.0

//! Pages that the peer writes, under a key that lasts for one transfer.

use super::domain::Domain;
use super::scatter_list::ScatterList;
use crate::pages::{Mapper, Pages, Piece};
use crate::{Result, check_pointer, heap, shim};
use compat_sys as sys;
use core::num::NonZeroU32;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use kernel::prelude::{KVVec, KVec};
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;
use o2ib_proto::scatter::{self, bounce_chunk, choose_mr_page_size};
use o2ib_proto::wire::{Fragment, MAX_PAYLOAD};

const PAGE_SIZE: u32 = sys::O2IB_PAGE_SIZE;

/// Stands in for pages that one registration cannot cover: those with gaps, and more than the
/// device takes. Registering whole pages instead would let the peer write beside the buffer.
pub(super) struct Bounce(KVVec<KVec<u8>>);

impl Bounce {
    fn new(len: u32, mr_page_size: NonZeroU32) -> Result<Self> {
        let chunk = mr_page_size.max(const { NonZeroU32::MIN.saturating_add(PAGE_SIZE - 1) });
        // Zeroed, or a peer that claims more than it wrote would be given old kernel memory.
        let zeroed = |_| heap::allocate(|flags| KVec::from_elem(0, chunk.get() as usize, flags));
        heap::table(len.div_ceil(chunk.get()) as usize, zeroed).map(Self)
    }

    /// The first `len` bytes.
    fn pieces(&mut self, len: u32) -> impl Iterator<Item = Piece> + '_ {
        let chunks = (self.0.iter_mut()).map(|chunk| (chunk.as_mut_ptr(), chunk.len() as u32));
        // kmalloc aligns a power of two to its size, so each chunk starts a page.
        scatter::slice(chunks, 0, len).map(|(chunk, offset, len)| Piece {
            // SAFETY: The chunk comes from kmalloc.
            page: unsafe { sys::o2ib_virt_to_page(chunk.cast()) },
            offset,
            len,
        })
    }

    /// Copies the first `len` bytes to where they belong.
    pub(super) fn copy_to(&self, pages: Pages<'_>, len: u32) {
        let mut left = len as usize;
        pages.write(self.0.iter().filter_map(|chunk| {
            let part = chunk.get(..left.min(chunk.len()))?;
            left -= part.len();
            Some(part)
        }));
    }
}

/// # Invariants
///
/// `mr` is our fast-registration region of `max_pages` in `domain`, and is counted in its
/// device's `mr_count`.
pub(super) struct Sink {
    mr: NonNull<sys::ib_mr>,
    page_size: NonZeroU32,
    max_pages: u32,
    list: ScatterList,
    domain: Arc<Domain>,
}

impl Sink {
    pub(super) fn new(domain: &Arc<Domain>) -> Result<Self> {
        let list = ScatterList::new(shim::FROM_DEVICE)?;
        let attributes = domain.device.attributes();
        let page_size = choose_mr_page_size(PAGE_SIZE, attributes.page_size_cap);
        let page_size = page_size.ok_or(Errno::EOPNOTSUPP)?;
        let max_pages = (MAX_PAYLOAD / page_size + 1).min(attributes.max_fast_reg_page_list_len);
        // SAFETY: The protection domain is valid, and we keep it so.
        let mr = unsafe { sys::ib_alloc_mr(domain.as_raw(), sys::IB_MR_TYPE_MEM_REG, max_pages) };
        let mr = check_pointer(mr)?;
        domain.device.mr_count().fetch_add(1, Relaxed);
        Ok(Self {
            mr,
            page_size,
            max_pages,
            list,
            domain: domain.clone(),
        })
    }

    pub(super) fn mr(&self) -> *mut sys::ib_mr {
        self.mr.as_ptr()
    }

    pub(super) fn key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { (*self.mr()).rkey }
    }

    /// Maps `pages`, or a bounce buffer for them, and gives the region a fresh key.
    ///
    /// # Safety
    ///
    /// It must be unmapped and its key invalid. The pages and the bounce buffer must stay valid
    /// until it is unmapped again.
    pub(super) unsafe fn map(
        &mut self,
        pages: Pages<'_>,
        mapper: Option<&'static Mapper>,
    ) -> Result<(Fragment, Option<Bounce>)> {
        let len = pages.size();
        let mut bounce = None;
        // Only trying tells: the mapping itself may leave gaps, as swiotlb does.
        // SAFETY: The caller vouches for the pages.
        if let Err(errno) = unsafe { self.cover(pages.pieces(), self.page_size.get(), mapper) } {
            // The CPU could not copy from a bounce buffer to a GPU.
            if mapper.is_some() {
                return Err(errno);
            }
            let sizes = self.domain.device.attributes().page_size_cap
                & !u64::from(self.page_size.get() - 1);
            let chunk = bounce_chunk(len, self.max_pages, sizes).ok_or(Errno::EMSGSIZE)?;
            let pieces = bounce.insert(Bounce::new(len, chunk)?).pieces(len);
            // SAFETY: The caller keeps the bounce buffer.
            unsafe { self.cover(pieces, chunk.get(), None) }?;
        }
        // SAFETY: The region is valid and not in use.
        let address = unsafe {
            sys::ib_update_fast_reg_key(self.mr(), sys::ib_inc_rkey(self.key()) as u8);
            (*self.mr()).iova
        };
        Ok((Fragment { address, len }, bounce))
    }

    /// # Safety
    ///
    /// As for [`Self::map`].
    unsafe fn cover(
        &mut self,
        pieces: impl Iterator<Item = Piece>,
        page_size: u32,
        mapper: Option<&'static Mapper>,
    ) -> Result {
        // SAFETY: The caller vouches for the memory and the region. If the region does not take
        // the whole list, the device has not seen it.
        unsafe {
            self.list.map(&self.domain.device, pieces, mapper)?;
            let (first, count) = self.list.entries();
            if sys::ib_map_mr_sg(self.mr(), first, count, ptr::null_mut(), page_size) != count {
                self.list.unmap(&self.domain.device);
                return Err(Errno::EMSGSIZE);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Its key must be invalid.
    pub(super) unsafe fn unmap(&mut self) {
        // SAFETY: Without a valid key, the device cannot reach the memory.
        unsafe { self.list.unmap(&self.domain.device) };
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // SAFETY: The region is ours. Its key dies with it, before the memory is unmapped.
        unsafe {
            sys::ib_dereg_mr(self.mr());
            self.unmap();
        }
        self.domain.device.mr_count().fetch_sub(1, Relaxed);
    }
}
