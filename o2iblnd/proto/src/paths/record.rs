// SPDX-License-Identifier: GPL-2.0

//! One path, in the SA's own format (InfiniBand Architecture, 15.2.5.16).

/// The name of a port. It is written as an IPv6 address is.
pub type Gid = core::net::Ipv6Addr;

const FIRST_MULTICAST_LID: u16 = 0xc000;
const SLOWEST_RATE: u8 = 2;

/// A path record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record(pub [u8; Self::LEN]);

impl Record {
    /// Its length.
    pub const LEN: usize = 64;
    /// The bit of a partition key that makes its holder a full member.
    pub const FULL_MEMBER: u16 = 0x8000;

    /// What asks for the reversible paths from `source`, to one port or to all.
    pub fn query(service: u64, source: Gid, destination: Option<Gid>, pkey: u16) -> Self {
        let mut bytes = [0; Self::LEN];
        let reversible_and_count = [0xff];
        let fields: [(usize, &[u8]); 5] = [
            (0, &service.to_be_bytes()),
            (8, &destination.unwrap_or(Gid::UNSPECIFIED).octets()),
            (24, &source.octets()),
            (49, &reversible_and_count),
            (50, &pkey.to_be_bytes()),
        ];
        for (offset, field) in fields {
            (bytes.iter_mut().skip(offset).zip(field)).for_each(|(to, from)| *to = *from);
        }
        Self(bytes)
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        let field = self.0.get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    /// Where it leads.
    pub fn destination(&self) -> Gid {
        self.field::<16>(8).into()
    }

    /// Where it starts.
    pub fn source(&self) -> Gid {
        self.field::<16>(24).into()
    }

    /// The destination's local identifier.
    pub fn dlid(&self) -> u16 {
        u16::from_be_bytes(self.field(40))
    }

    /// The source's.
    pub fn slid(&self) -> u16 {
        u16::from_be_bytes(self.field(42))
    }

    /// The partition's key.
    pub fn pkey(&self) -> u16 {
        u16::from_be_bytes(self.field(50))
    }

    /// Whether `pkey` names its partition, with either kind of membership.
    pub fn is_in(&self, pkey: u16) -> bool {
        (self.pkey() ^ pkey) & !Self::FULL_MEMBER == 0
    }

    /// The service level.
    pub fn service_level(&self) -> u8 {
        self.0[53] & 0x0f
    }

    /// The largest payload of a packet, unless its code is unknown.
    pub fn mtu(&self) -> Option<u32> {
        let code = self.0[54] & 0x3f;
        (1..=5).contains(&code).then(|| 128 << code)
    }

    /// The code of its speed.
    pub fn rate(&self) -> u8 {
        self.0[55] & 0x3f
    }

    /// What makes it unfit for a connection, if anything does.
    pub fn flaw(&self) -> Option<&'static str> {
        let is_port = |gid: Gid| !gid.is_unspecified() && !gid.is_multicast();
        let is_unicast = |lid| (1..FIRST_MULTICAST_LID).contains(&lid);
        let demands = [
            (
                is_port(self.source()) && is_port(self.destination()),
                "a GID is not a port's",
            ),
            (
                is_unicast(self.slid()) && is_unicast(self.dlid()),
                "a LID is not a port's",
            ),
            (self.0[44] & 0x80 == 0, "it is for raw packets"),
            (self.0[49] & 0x80 != 0, "it is not reversible"),
            (!self.is_in(0), "it has no partition"),
            (self.mtu().is_some(), "its MTU is unknown"),
            (self.rate() >= SLOWEST_RATE, "its rate is unknown"),
        ];
        (demands.into_iter()).find_map(|(holds, flaw)| (!holds).then_some(flaw))
    }
}
