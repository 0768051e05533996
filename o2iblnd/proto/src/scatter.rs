// SPDX-License-Identifier: GPL-2.0

//! Fitting scattered memory into work requests and registrations.

use core::num::NonZeroU32;

/// An address as the device sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DmaAddress(pub u64);

impl DmaAddress {
    /// The address `bytes` further on.
    #[inline]
    pub const fn offset(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }
}

/// A run of mapped memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// Where it starts.
    pub address: DmaAddress,
    /// Its length.
    pub len: u32,
}

/// The `len` bytes that follow the first `skip` in some fragments, each given with its length.
/// Yields the fragments that hold any of them, each with where they start in it and how many
/// they are. It looks no further than it must.
#[inline]
pub fn slice<T>(
    fragments: impl Iterator<Item = (T, u32)>,
    mut skip: u32,
    mut len: u32,
) -> impl Iterator<Item = (T, u32, u32)> {
    let parts = fragments.map_while(move |(fragment, size)| {
        let start = skip.min(size);
        let taken = len.min(size.wrapping_sub(start));
        let part = (len > 0).then_some((fragment, start, taken));
        (skip, len) = (skip.wrapping_sub(start), len.wrapping_sub(taken));
        part
    });
    parts.filter(|&(.., taken)| taken > 0)
}

/// Deals a source's segments out to successive writes, which may end anywhere.
pub struct Gather<I> {
    segments: I,
    current: Segment,
}

impl<I: Iterator<Item = Segment>> Gather<I> {
    /// Starts at the first byte of `segments`.
    pub fn new(segments: I) -> Self {
        Self {
            segments,
            current: Segment::default(),
        }
    }

    /// Gives `add` the runs of one write of at most `most` runs and `limit` bytes, and returns
    /// its length.
    #[inline]
    pub fn write(&mut self, most: u32, limit: u32, mut add: impl FnMut(Segment)) -> u32 {
        let mut len = 0;
        for _ in 0..most {
            let Some(run) = self.take(limit.saturating_sub(len)) else {
                break;
            };
            add(run);
            len = len.saturating_add(run.len);
        }
        len
    }

    /// Takes the next run of at most `limit` bytes, joining segments that touch.
    pub fn take(&mut self, limit: u32) -> Option<Segment> {
        let mut run = Segment::default();
        while run.len < limit {
            if self.current.len == 0 {
                let Some(next) = self.segments.next() else {
                    break;
                };
                self.current = next;
            }
            if run.len == 0 {
                run.address = self.current.address;
            } else if run.address.offset(run.len) != self.current.address {
                break;
            }
            let part = self.current.len.min(limit.saturating_sub(run.len));
            run.len = run.len.saturating_add(part);
            self.current = Segment {
                address: self.current.address.offset(part),
                len: self.current.len.saturating_sub(part),
            };
        }
        (run.len > 0).then_some(run)
    }
}

/// The page size with which to register pages of `cpu_page_size`: the largest in `page_sizes`, a
/// bit mask, that does not exceed it. Some devices program any size that they lack as 4 KiB.
pub fn choose_mr_page_size(cpu_page_size: u32, page_sizes: u64) -> Option<NonZeroU32> {
    let candidates = page_sizes as u32 & (cpu_page_size | cpu_page_size.wrapping_sub(1));
    NonZeroU32::new(1u32.checked_shl(candidates.checked_ilog2()?)?)
}

/// The smallest chunk size with which `len` bytes fit one registration of `max_chunks`.
/// `page_sizes` has a bit set for each size that may be used.
pub fn bounce_chunk(len: u32, max_chunks: u32, page_sizes: u64) -> Option<NonZeroU32> {
    (0..u32::BITS)
        .filter_map(|shift| NonZeroU32::new(1u32.checked_shl(shift)?))
        .find(|&size| {
            page_sizes & u64::from(size.get()) != 0 && len.div_ceil(size.get()) <= max_chunks
        })
}
