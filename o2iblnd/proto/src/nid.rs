// SPDX-License-Identifier: GPL-2.0

//! LNet's names for network interfaces.

use core::{fmt, net::Ipv4Addr};

/// A network identifier. The wire has room only for IPv4 ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nid(u64);

const O2IB: u32 = 5;
const LOOPBACK: u32 = 9;

impl Nid {
    /// An address on the o2ib network of that number.
    pub fn o2ib(network: u16, address: Ipv4Addr) -> Self {
        Self::from_bits(u64::from(O2IB) << 48 | u64::from(network) << 32).with_address(address)
    }

    /// The wildcard.
    pub const ANY: Self = Self(u64::MAX);

    /// Takes the 64-bit form of the wire and of LNet's older interfaces.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The 64-bit form.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The network's type and number.
    pub const fn network(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Whether it is the name that every node has for itself.
    pub const fn is_loopback(self) -> bool {
        self.network() >> 16 == LOOPBACK
    }

    /// The address at which the interface listens.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from(self.0 as u32)
    }

    /// Another address on this network.
    pub fn with_address(self, address: Ipv4Addr) -> Self {
        Self(u64::from(self.network()) << 32 | u64::from(u32::from(address)))
    }

    /// Spreads NIDs evenly, even those that differ only in one octet.
    pub const fn spread(self) -> u32 {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    /// Of two nodes that dial each other at once, the lower rank gives way. Lustre 2.16 and
    /// later rank in this way.
    pub fn race_rank(self) -> u32 {
        self.network() ^ u32::from_ne_bytes(self.address().octets())
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = DottedQuad(self.address());
        match (self.network() >> 16, self.network() & 0xffff) {
            (O2IB, 0) => write!(f, "{address}@o2ib"),
            (O2IB, number) => write!(f, "{address}@o2ib{number}"),
            _ => write!(f, "{:#018x}", self.0),
        }
    }
}

/// Displays an address. `Ipv4Addr`'s own `Display` would link a panic into the module.
#[derive(Clone, Copy)]
pub struct DottedQuad(pub Ipv4Addr);

impl fmt::Display for DottedQuad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second, third, fourth] = self.0.octets();
        write!(f, "{first}.{second}.{third}.{fourth}")
    }
}
