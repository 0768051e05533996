// SPDX-License-Identifier: GPL-2.0

//! The format in which paths enter and leave the driver. `docs/o2ibctl.md` describes it.

use super::Record;
use crate::errno::Errno;
use core::fmt;

/// The most paths to one destination, and the most that the SA can be asked for.
pub const MOST_PATHS: usize = 127;
/// The most paths from one port.
pub const MOST_RECORDS: usize = 1 << 18;

const MAGIC: [u8; 8] = *b"o2ibpath";
const VERSION: u16 = 1;

/// Why nothing was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadLoad {
    /// It is not in this format, or has another length than it says.
    Malformed,
    /// It is in this version of the format.
    Version(u16),
    /// The record at this place has this flaw.
    Record(usize, &'static str),
    /// No interface is on its port.
    NoPort,
    /// Its generation is after the present.
    Future,
    /// The fabric has changed since, or a destination has a list that is no older.
    Outdated,
    /// The port would have more than [`MOST_RECORDS`].
    TooMany,
    /// There is no memory for it.
    NoMemory,
}

impl BadLoad {
    /// What the loader is told.
    pub fn errno(&self) -> Errno {
        match self {
            Self::Malformed | Self::Version(_) | Self::Record(..) | Self::Future => Errno::EINVAL,
            Self::NoPort => Errno::ENODEV,
            Self::Outdated => Errno::ESTALE,
            Self::TooMany => Errno::ENOSPC,
            Self::NoMemory => Errno::ENOMEM,
        }
    }
}

impl fmt::Display for BadLoad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("it is no list of paths, or is not whole"),
            Self::Version(version) => write!(f, "its format is {version}, not {VERSION}"),
            Self::Record(place, flaw) => write!(f, "record {place}: {flaw}"),
            Self::NoPort => f.write_str("no interface of the driver is on that port"),
            Self::Future => f.write_str("its generation is in the future"),
            Self::Outdated => f.write_str("the fabric has changed since, or newer paths are held"),
            Self::TooMany => write!(f, "a port holds at most {MOST_RECORDS} paths"),
            Self::NoMemory => f.write_str("out of memory"),
        }
    }
}

/// Whose paths follow, and of when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadHeader {
    device: [u8; 64],
    /// The device's port.
    pub port: u16,
    /// When they were asked for, in nanoseconds of `CLOCK_MONOTONIC`.
    pub generation: u64,
}

impl LoadHeader {
    /// Its length.
    pub const LEN: usize = 88;

    /// No device's name is longer than the field.
    pub fn new(name: &[u8], port: u16, generation: u64) -> Self {
        Self {
            device: core::array::from_fn(|index| name.get(index).copied().unwrap_or(0)),
            port,
            generation,
        }
    }

    /// The device's name.
    pub fn device(&self) -> &[u8] {
        let mut parts = self.device.split(|&byte| byte == 0);
        parts.next().unwrap_or_default()
    }

    /// The bytes that go before `count` records.
    pub fn emit(&self, count: usize) -> [u8; Self::LEN] {
        let mut fields = (MAGIC.into_iter().chain(VERSION.to_be_bytes()))
            .chain(self.port.to_be_bytes())
            .chain(u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes())
            .chain(self.generation.to_be_bytes())
            .chain(self.device);
        core::array::from_fn(|_| fields.next().unwrap_or(0))
    }
}

/// Valid records, in the order of their destinations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load<'a> {
    /// Whose they are.
    pub header: LoadHeader,
    records: &'a [u8],
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], BadLoad> {
    let (field, rest) = bytes.split_first_chunk().ok_or(BadLoad::Malformed)?;
    *bytes = rest;
    Ok(*field)
}

impl<'a> Load<'a> {
    /// The length of the longest.
    pub const MAX_LEN: usize = LoadHeader::LEN + MOST_RECORDS * Record::LEN;

    /// Parses one that fills `bytes`.
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, BadLoad> {
        let load = Self::take(&mut bytes)?;
        bytes.is_empty().then_some(load).ok_or(BadLoad::Malformed)
    }

    /// Takes one from the front of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, BadLoad> {
        match (take(bytes)?, u16::from_be_bytes(take(bytes)?)) {
            (MAGIC, VERSION) => {}
            (MAGIC, version) => return Err(BadLoad::Version(version)),
            _ => return Err(BadLoad::Malformed),
        }
        let port = u16::from_be_bytes(take(bytes)?);
        let count = u32::from_be_bytes(take(bytes)?) as usize;
        let header = LoadHeader {
            port,
            generation: u64::from_be_bytes(take(bytes)?),
            device: take(bytes)?,
        };
        if count > MOST_RECORDS {
            return Err(BadLoad::TooMany);
        }
        let parts = bytes.split_at_checked(count.saturating_mul(Record::LEN));
        let (records, rest) = parts.ok_or(BadLoad::Malformed)?;
        *bytes = rest;
        let load = Self { header, records };
        load.check().map(|()| load)
    }

    fn check(&self) -> Result<(), BadLoad> {
        let (mut previous, mut first) = (None, 0);
        for (place, record) in self.records().enumerate() {
            let destination = Some(record.destination());
            if destination != previous {
                first = place;
            }
            let flaw = match record.flaw() {
                _ if destination < previous => Some("its destination is out of order"),
                _ if place.abs_diff(first) >= MOST_PATHS => Some("too many paths lead there"),
                flaw => flaw,
            };
            flaw.map_or(Ok(()), |flaw| Err(BadLoad::Record(place, flaw)))?;
            previous = destination;
        }
        Ok(())
    }

    /// All its records.
    pub fn records(&self) -> impl Iterator<Item = Record> + Clone + 'a {
        let mut rest = self.records;
        core::iter::from_fn(move || take(&mut rest).ok().map(Record))
    }
}
