// SPDX-License-Identifier: GPL-2.0
//! Where a message's bytes lie in memory, and what a DMA mapping makes of that.

use fastrand::Rng;
use o2ib_proto::scatter::{self, DmaAddress, Segment};
use o2ib_proto::wire::MAX_FRAGMENTS;

pub const PAGE: u32 = 4096;

/// A memory descriptor of equal fragments, each at the start of a page.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Less than a page leaves gaps.
    pub fragment: u32,
    /// From one fragment to the next.
    pub stride: u32,
    /// The bytes of the descriptor before the message's.
    pub skip: u32,
}

impl Layout {
    pub const SCATTERED: Self = Self {
        fragment: PAGE,
        stride: 2 * PAGE,
        skip: 0,
    };

    /// One in which `len` bytes touch no more fragments than LNet allows.
    pub fn random(rng: &mut Rng, len: usize, page: u32) -> Self {
        let least = (len as u32).div_ceil(u32::from(MAX_FRAGMENTS) - 1).max(100);
        Self {
            fragment: match rng.bool() {
                true => rng.u32(least..=PAGE),
                false => page,
            },
            stride: page * rng.u32(1..=2),
            skip: [0, rng.u32(..page), rng.u32(..30 * PAGE)][rng.usize(..3)],
        }
    }

    /// Maps `len` bytes. An IOMMU `merges` the fragments that touch.
    pub fn map(self, len: u32, merges: bool) -> Vec<Segment> {
        let fragments =
            (0..).map(|index| (DmaAddress(index * u64::from(self.stride)), self.fragment));
        let mut segments = Vec::<Segment>::new();
        for (count, (page, start, len)) in (1..).zip(scatter::slice(fragments, self.skip, len)) {
            assert!(count <= MAX_FRAGMENTS, "too many fragments");
            let address = page.offset(start);
            match segments.last_mut() {
                Some(last) if merges && last.address.offset(last.len) == address => last.len += len,
                _ => segments.push(Segment { address, len }),
            }
        }
        segments
    }

    /// Requires that `run` is the message's bytes from `first` on, and nothing else.
    pub fn check(self, run: Segment, first: usize) {
        let stride = u64::from(self.stride);
        let (index, start) = (run.address.0 / stride, (run.address.0 % stride) as u32);
        let position = index as usize * self.fragment as usize + start as usize;
        assert_eq!(position, self.skip as usize + first, "the wrong bytes");
        let is_inside = self.fragment == self.stride || start + run.len <= self.fragment;
        assert!(is_inside && run.len > 0, "{run:?} leaves {self:?}");
    }
}

/// Whether one registration of so many pages can cover `segments`.
pub fn is_coverable(segments: &[Segment], page: u32, max_pages: u32) -> bool {
    let page = u64::from(page);
    let end = |segment: &Segment| segment.address.offset(segment.len).0;
    let joins =
        |pair: &[Segment]| end(&pair[0]) % page == 0 && pair[1].address.0.is_multiple_of(page);
    let pages = |segment: &Segment| end(segment).div_ceil(page) - segment.address.0 / page;
    segments.windows(2).all(joins) && segments.iter().map(pages).sum::<u64>() <= max_pages.into()
}
