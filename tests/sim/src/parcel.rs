// SPDX-License-Identifier: GPL-2.0
//! A model of LNet's messages.

use crate::layout::Layout;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::Message;
use o2ib_proto::wire::{LnetHeader, LnetType, MAX_PAYLOAD};
use std::sync::LazyLock;

pub struct Parcel {
    pub id: u32,
    pub kind: LnetType,
    pub data: Vec<u8>,
    /// For a GET, the size of its sink.
    pub reply_len: Option<u32>,
    pub layout: Layout,
    pub unmappable: bool,
    pub is_on_gpu: bool,
}

/// The first `len` bytes of message `id`.
pub fn pattern(id: u32, len: usize) -> &'static [u8] {
    const STARTS: usize = 4093;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; STARTS + MAX_PAYLOAD as usize + 1];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[id as usize % STARTS..][..len]
}

impl Parcel {
    pub fn new(id: u32, kind: LnetType, data: Vec<u8>) -> Self {
        Self {
            id,
            kind,
            data,
            reply_len: None,
            layout: Layout::SCATTERED,
            unmappable: false,
            is_on_gpu: false,
        }
    }

    pub fn put(id: u32, len: usize) -> Self {
        Self::new(id, LnetType::Put, pattern(id, len).to_vec())
    }

    pub fn get(id: u32, len: u32) -> Self {
        Self {
            reply_len: Some(len),
            ..Self::new(id, LnetType::Get, vec![])
        }
    }
}

pub fn id_of(header: &LnetHeader) -> u32 {
    u32::from_le_bytes(header[32..36].try_into().unwrap())
}

impl Message for Parcel {
    fn write_header(&self, to: &mut LnetHeader) {
        to.fill(0);
        let words = [self.kind as u32, self.payload_len(), self.id];
        to[24..36].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }

    fn payload_len(&self) -> u32 {
        self.data.len() as u32
    }

    fn reply_len(&self) -> Option<u32> {
        self.reply_len
    }

    fn requires_rdma(&self) -> bool {
        self.is_on_gpu
    }

    fn expect_reply(&mut self, limit: u32) -> Result<(), Errno> {
        self.data = vec![0; self.reply_len.take().unwrap().min(limit) as usize];
        Ok(())
    }

    fn read(&self, offset: u32, to: &mut [u8]) {
        to.copy_from_slice(&self.data[offset as usize..][..to.len()]);
    }

    fn write<'a>(&mut self, chunks: impl Iterator<Item = &'a [u8]>) {
        let from = chunks.collect::<Vec<_>>().concat();
        let len = self.data.len();
        self.data.copy_from_slice(&from[..len]);
    }
}
