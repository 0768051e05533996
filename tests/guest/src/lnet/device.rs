// SPDX-License-Identifier: GPL-2.0
//! Lustre's `/dev/lnet`, for what must be timed without starting a tool. It works inside a guest.

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use std::fs::File;
use std::net::Ipv4Addr;
use std::time::Duration;

const PING_PEER: Opcode = opcode::read_write::<i64>(b'e', 62);
const GET_CONN: Opcode = opcode::read_write::<i64>(b'e', 73);
const PLAIN_VERSION: u32 = 0x0001_000a;
const TYPED_VERSION: u32 = 0x0001_000b;
const LUSTRE_PID: u32 = 12345;
const ANY_NID: u64 = u64::MAX;
const NET_TYPES: [(&str, u32); 2] = [("tcp", 2), ("o2ib", 5)];

#[repr(C, packed)]
#[derive(Default)]
struct ProcessId {
    nid: u64,
    pid: u32,
}

#[repr(C)]
#[derive(Default)]
struct Ping {
    len: u32,
    version: u32,
    timeout_ms: u32,
    room: u32,
    flags: [u32; 2],
    target: ProcessId,
    results: usize,
    source: u64,
}

#[repr(C)]
#[derive(Default)]
struct Query {
    len: u32,
    version: u32,
    nids: [u64; 2],
    flags: u32,
    index: u32,
    net: u32,
    words: [u32; 8],
    buffers: [u64; 7],
}

pub struct Device(File);

impl Device {
    pub fn open() -> Result<Self> {
        File::open("/dev/lnet").map(Self).context("/dev/lnet")
    }

    /// Turns a NID such as `192.0.2.1@o2ib3` into LNet's number for it.
    pub fn parse_nid(text: &str) -> Result<u64> {
        let parse = || {
            let (address, net) = text.split_once('@')?;
            let of_type = |(name, kind)| Some((kind, net.strip_prefix(name)?));
            let (kind, number) = NET_TYPES.into_iter().find_map(of_type)?;
            let net = kind << 16 | u32::from(format!("0{number}").parse::<u16>().ok()?);
            Some(u64::from(net) << 32 | u64::from(address.parse::<Ipv4Addr>().ok()?.to_bits()))
        };
        parse().with_context(|| format!("`{text}` is no NID"))
    }

    /// With no `patience`, it is LNet's own.
    pub fn ping(&self, nid: u64, patience: Option<Duration>) -> Result<()> {
        let mut result = ProcessId::default();
        let mut ping = Ping {
            len: size_of::<Ping>() as u32,
            version: TYPED_VERSION,
            timeout_ms: patience.unwrap_or_default().as_millis().try_into()?,
            room: 1,
            target: ProcessId {
                nid,
                pid: LUSTRE_PID,
            },
            results: (&raw mut result).expose_provenance(),
            source: ANY_NID,
            ..Ping::default()
        };
        // SAFETY: The command takes this layout, and writes at most `room` results.
        unsafe { ioctl(&self.0, Updater::<PING_PEER, _>::new(&mut ping)) }.context("a ping")
    }

    /// Whether the network of `nid` has more than `index` established connections.
    pub fn has_connection(&self, nid: u64, index: u32) -> Result<bool> {
        let mut query = Query {
            len: size_of::<Query>() as u32,
            version: PLAIN_VERSION,
            index,
            net: (nid >> 32) as u32,
            ..Query::default()
        };
        // SAFETY: The command takes this layout, which names no buffer.
        match unsafe { ioctl(&self.0, Updater::<GET_CONN, _>::new(&mut query)) } {
            Err(Errno::NOENT) => Ok(false),
            result => result.map(|()| true).context("listing connections"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nids_are_numbered_as_in_lnet() {
        let nid = |text| Device::parse_nid(text).ok();
        assert_eq!(nid("192.0.2.1@o2ib"), Some(0x0005_0000_c000_0201));
        assert_eq!(nid("192.0.2.1@tcp12"), Some(0x0002_000c_c000_0201));
        assert_eq!(nid("192.0.2.1@gni"), None);
    }
}
