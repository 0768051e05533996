// SPDX-License-Identifier: GPL-2.0
//! Memory for the driver to write to: odd fragments, in descending order, between guard bytes.

use crate::rdma::{QueuePair, Region};
use crate::wire::{Fragment, Message};
use anyhow::{Result, ensure};
use std::ops::Range;

const GUARD: u8 = 0x5a;
const GAP: usize = 13;

pub struct Sink {
    region: Region,
    places: Vec<Range<usize>>,
}

/// Splits `size` into `count` lengths that grow, so that few are alike or aligned.
fn lengths(size: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(size);
    let end = move |index: usize| index + (size - count) * index.pow(2) / count.pow(2);
    (0..count).map(move |index| end(index + 1) - end(index))
}

impl Sink {
    pub fn new(queue: &QueuePair, size: usize, fragments: usize) -> Result<Self> {
        let total = size + GAP * (fragments + 1);
        let mut start = total;
        let places = lengths(size, fragments).map(|length| {
            start -= GAP + length;
            start..start + length
        });
        Ok(Self {
            places: places.collect(),
            region: queue.register(vec![GUARD; total])?,
        })
    }

    pub fn offer(&self, message: &mut Message) {
        let fragment = |place: &Range<usize>| Fragment {
            address: self.region.address() + place.start as u64,
            length: place.len(),
        };
        let fragments: Vec<_> = self.places.iter().map(fragment).collect();
        message.describe(self.region.remote_key(), &fragments);
    }

    /// The first `length` bytes. It is an error if any other has been written.
    pub fn take(self, length: usize) -> Result<Vec<u8>> {
        let mut memory = self.region.content();
        let mut data = Vec::new();
        for place in self.places {
            let written = place.len().min(length - data.len());
            let written = &mut memory[place][..written];
            data.extend_from_slice(written);
            written.fill(GUARD);
        }
        ensure!(
            data.len() == length,
            "{length} bytes came to a sink of {}",
            data.len()
        );
        ensure!(
            memory == vec![GUARD; memory.len()],
            "bytes outside the transfer were written"
        );
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::lengths;

    #[test]
    fn fragments_cover_the_sink_and_none_is_empty() {
        for (size, count) in [(1 << 20, 257), (257, 257), (48, 256), (5000, 1)] {
            let lengths: Vec<_> = lengths(size, count).collect();
            assert_eq!(
                (lengths.iter().sum(), lengths.len()),
                (size, count.min(size))
            );
            assert!(!lengths.contains(&0));
        }
    }
}
