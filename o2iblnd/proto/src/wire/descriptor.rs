// SPDX-License-Identifier: GPL-2.0

//! The description of a sink: where the peer is to write.

use super::bytes::{Order, Reader, Writer};
use super::{MAX_FRAGMENTS, Violation};

/// A run of bytes in a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// Its address under the descriptor's key.
    pub address: u64,
    /// Its length.
    pub len: u32,
}

impl Fragment {
    /// The length of a fragment on the wire.
    pub const LEN: usize = 12;

    /// Its form in a descriptor's list, in native order.
    pub fn encode(self) -> [u8; Self::LEN] {
        let mut entry = [0; Self::LEN];
        self.emit(&mut Writer {
            rest: &mut entry,
            order: Order::Native,
        });
        entry
    }

    fn emit(self, writer: &mut Writer<'_>) {
        writer.u32(self.len);
        writer.u64(self.address);
    }
}

/// A key and a list of fragments, left where they lie in the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor<'a> {
    /// The remote key of all fragments.
    pub key: u32,
    /// The byte order of `list`.
    pub order: Order,
    /// The encoded fragments.
    pub list: &'a [u8],
}

impl<'a> Descriptor<'a> {
    pub(super) fn parse(reader: &mut Reader<'a>) -> Result<Self, Violation> {
        let key = reader.u32()?;
        let count = reader.u32()?;
        if !(1..=MAX_FRAGMENTS.into()).contains(&count) {
            return Err(Violation::FragmentCount(count));
        }
        let list = reader
            .rest
            .get(..Fragment::LEN.saturating_mul(count as usize));
        let descriptor = Self {
            key,
            order: reader.order,
            list: list.ok_or(Violation::Truncated)?,
        };
        // LNet allows empty page fragments, which a C peer without registrations passes on.
        let sound = |f: Fragment| f.address.checked_add(f.len.into()).is_some();
        if descriptor.fragments().all(sound) {
            Ok(descriptor)
        } else {
            Err(Violation::Fragment)
        }
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        writer.u32(self.key);
        writer.u32((self.list.len() / Fragment::LEN) as u32);
        self.fragments().for_each(|fragment| fragment.emit(writer));
    }

    /// The fragments, in the order in which they are filled.
    pub fn fragments(&self) -> impl Iterator<Item = Fragment> + 'a {
        let mut reader = Reader {
            rest: self.list,
            order: self.order,
        };
        core::iter::from_fn(move || {
            let len = reader.u32().ok()?;
            let address = reader.u64().ok()?;
            Some(Fragment { address, len })
        })
    }

    /// The bytes that the sink holds.
    pub fn total(&self) -> u64 {
        self.fragments().map(|f| u64::from(f.len)).sum()
    }
}
