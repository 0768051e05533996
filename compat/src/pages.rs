// SPDX-License-Identifier: GPL-2.0

//! Pages that another part of the kernel has lent to the driver.

use compat_sys as sys;
use core::ffi::{c_int, c_uint, c_void};
use core::marker::PhantomData;
use o2ib_proto::scatter;

/// A run of bytes in an array of page fragments.
///
/// # Invariants
///
/// If `len` is not 0, `vector` points to `count` entries that cover `offset + len` bytes, and
/// they and their pages stay valid for `'a`.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    vector: *const sys::bio_vec,
    count: u32,
    offset: u32,
    len: u32,
    _lender: PhantomData<&'a ()>,
}

/// Something that keeps its pages for as long as it lives, so that they can be mapped.
///
/// # Safety
///
/// Pages returned by `pages` must stay valid until the value is dropped or borrowed mutably.
pub unsafe trait HoldsPages {
    /// Its pages.
    fn pages(&self) -> Pages<'_>;

    /// What maps them, if they only stand for a GPU's memory.
    fn mapper(&self) -> Option<&'static Mapper>;
}

/// Takes a `struct device`, a `struct scatterlist`, its length and a `dma_data_direction`.
pub type MapCall = unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, c_uint) -> c_int;

/// Another way to map a scatter list.
pub struct Mapper {
    pub(crate) map: MapCall,
    pub(crate) unmap: MapCall,
}

impl Mapper {
    /// # Safety
    ///
    /// `map` must return how many entries it has mapped for the device, or else less than 1.
    /// `unmap` must undo that.
    pub const unsafe fn new(map: MapCall, unmap: MapCall) -> Self {
        Self { map, unmap }
    }
}

/// A part of a page.
pub(crate) struct Piece {
    pub(crate) page: *mut sys::page,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Piece {
    /// Every page of a 64-bit kernel is mapped.
    #[inline]
    fn address(&self) -> *mut u8 {
        // SAFETY: The page is valid, and the offset lies within the fragment.
        unsafe {
            sys::o2ib_page_address(self.page)
                .cast::<u8>()
                .add(self.offset as usize)
        }
    }
}

impl Pages<'_> {
    /// # Safety
    ///
    /// The caller must uphold the invariants, with `vector` pointing to `struct bio_vec`.
    #[inline]
    pub unsafe fn from_raw(vector: *const c_void, count: u32, offset: u32, len: u32) -> Self {
        Self {
            vector: vector.cast(),
            count,
            offset,
            len,
            _lender: PhantomData,
        }
    }

    /// How many bytes there are.
    #[inline]
    pub fn size(&self) -> u32 {
        self.len
    }

    /// Copies the bytes from `skip` on out, as many as fit.
    #[inline]
    pub fn read(&self, skip: u32, to: &mut [u8]) {
        let len = self.len.saturating_sub(skip).min(to.len() as u32);
        let mut to = to.as_mut_ptr();
        if let Some(run) = self.only_piece().filter(|_| len > 0) {
            // SAFETY: The piece is readable, and has `len` bytes after `skip`, as `to` has.
            return unsafe {
                to.copy_from_nonoverlapping(run.address().add(skip as usize), len as usize)
            };
        }
        for piece in self.pieces_of(skip, len) {
            // SAFETY: The piece is readable, and all of them together fit `to`.
            unsafe {
                to.copy_from_nonoverlapping(piece.address(), piece.len as usize);
                to = to.add(piece.len as usize);
            }
        }
    }

    /// Fills the first bytes from `chunks`, as many as fit.
    #[inline]
    pub fn write<'a>(&self, mut chunks: impl Iterator<Item = &'a [u8]>) {
        let mut chunk = chunks.next().unwrap_or_default();
        if let Some(run) = self
            .only_piece()
            .filter(|run| run.len as usize <= chunk.len())
        {
            // SAFETY: The piece is ours to write, and the chunk is no shorter.
            return unsafe {
                run.address()
                    .copy_from_nonoverlapping(chunk.as_ptr(), run.len as usize)
            };
        }
        for piece in self.pieces() {
            let (mut to, mut room) = (piece.address(), piece.len as usize);
            while room > 0 {
                if chunk.is_empty() {
                    let Some(next) = chunks.next() else { return };
                    chunk = next;
                }
                let (part, rest) = chunk.split_at(room.min(chunk.len()));
                // SAFETY: The piece is ours to write, and has `room` bytes left.
                unsafe {
                    to.copy_from_nonoverlapping(part.as_ptr(), part.len());
                    to = to.add(part.len());
                }
                (chunk, room) = (rest, room - part.len());
            }
        }
    }

    /// The parts of pages that hold the bytes, none of them empty.
    #[inline]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece> + '_ {
        self.pieces_of(0, self.len)
    }

    #[inline]
    fn entries(&self) -> &[sys::bio_vec] {
        match self.len {
            0 => &[],
            // SAFETY: There are `count` valid entries, which nobody changes.
            _ => unsafe { core::slice::from_raw_parts(self.vector, self.count as usize) },
        }
    }

    /// All the bytes, if the first entry holds them, as it does for most small messages.
    #[inline]
    fn only_piece(&self) -> Option<Piece> {
        let first = self.entries().first()?;
        (first.bv_len.checked_sub(self.offset)? >= self.len).then_some(Piece {
            page: first.bv_page,
            offset: first.bv_offset.wrapping_add(self.offset),
            len: self.len,
        })
    }

    #[inline]
    fn pieces_of(&self, skip: u32, len: u32) -> impl Iterator<Item = Piece> + '_ {
        let entries = self.entries().iter().map(|entry| (entry, entry.bv_len));
        let parts = scatter::slice(entries, self.offset.wrapping_add(skip), len);
        parts.map(|(entry, start, len)| Piece {
            page: entry.bv_page,
            offset: entry.bv_offset.wrapping_add(start),
            len,
        })
    }
}
