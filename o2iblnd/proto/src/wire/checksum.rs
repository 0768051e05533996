// SPDX-License-Identifier: GPL-2.0

//! The optional checksum of a message.

/// Where the checksum field lies.
pub(super) const FIELD: core::ops::Range<usize> = 12..16;

/// How a sender widens each byte. The C driver reads plain `char`, so both kinds exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    /// With zeros, as every current kernel does.
    Unsigned,
    /// With the sign bit, as older x86 kernels do.
    Signed,
}

/// The checksum of a message, whose own checksum field counts as zero.
pub fn checksum(message: &[u8], bytes: Bytes) -> u32 {
    let add = |sum: u32, (at, &byte): (usize, &u8)| {
        sum.rotate_left(1).wrapping_add(match bytes {
            _ if FIELD.contains(&at) => 0,
            Bytes::Unsigned => u32::from(byte),
            Bytes::Signed => byte as i8 as u32,
        })
    };
    message.iter().enumerate().fold(0, add).max(1)
}
