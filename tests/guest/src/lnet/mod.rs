//! What a scenario may ask of LNet, whether it is Lustre's or the stand-in of `tests/host`.

mod counters;
#[allow(unsafe_code)]
mod device;
mod host;
mod lustre;
mod selftest;

pub use counters::Counter;
pub use device::Device;
pub use host::{Host, HostReport};
pub use lustre::Lustre;
pub use selftest::Selftest;

use crate::vm::{Guest, Job, Rail};
use anyhow::Result;
use std::{fmt, path::PathBuf, time::Duration};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// An LNet network on one node, with the tunables that override the module's.
#[derive(Clone, Copy)]
pub struct Net {
    pub name: &'static str,
    pub rail: Rail,
    pub peer_credits: Option<u32>,
    pub conns_per_peer: Option<u32>,
    /// The one CPU partition to use, on Lustre.
    pub partition: Option<u8>,
}

impl Net {
    pub const O2IB: Self = Self {
        name: "o2ib",
        rail: Rail::First,
        peer_credits: None,
        conns_per_peer: None,
        partition: None,
    };

    pub const SECOND: Self = Self {
        name: "o2ib1",
        rail: Rail::Second,
        ..Self::O2IB
    };

    /// Networks that share the first rail, on each of which a node is a peer of its own.
    pub const TEN: [Self; 10] = {
        let names = [
            "o2ib1", "o2ib2", "o2ib3", "o2ib4", "o2ib5", "o2ib6", "o2ib7", "o2ib8", "o2ib9",
            "o2ib10",
        ];
        let (mut nets, mut index) = ([Self::O2IB; 10], 0);
        while index < nets.len() {
            nets[index].name = names[index];
            index += 1;
        }
        nets
    };

    /// The NID that a guest has on this network.
    pub fn nid(&self, guest: &Guest) -> String {
        format!("{}@{}", self.rail.address(guest.number()), self.name)
    }
}

/// What the sender of a request does.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Ping,
    Read,
    Write,
}

/// A run of equal requests.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub operation: Operation,
    /// A multiple of 8, as `lnet_selftest` requires.
    pub size: usize,
    /// Where the sender's buffer starts in its first page. Only Lustre's LNet takes one.
    pub offset: usize,
    pub concurrency: usize,
    /// Requests for each unit of concurrency.
    pub rounds: usize,
}

impl Transfer {
    pub const fn new(operation: Operation, size: usize) -> Self {
        Self {
            operation,
            size,
            offset: 0,
            concurrency: 1,
            rounds: 2,
        }
    }

    pub const fn repeated(self, concurrency: usize, rounds: usize) -> Self {
        Self {
            concurrency,
            rounds,
            ..self
        }
    }

    pub const fn at_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    pub fn reads_and_writes(sizes: &[usize]) -> Vec<Self> {
        let both = |&size| [Operation::Read, Operation::Write].map(|way| Self::new(way, size));
        sizes.iter().flat_map(both).collect()
    }

    pub fn requests(&self) -> usize {
        self.concurrency * self.rounds
    }

    pub fn bytes(&self) -> usize {
        self.requests() * self.size
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = match self.size {
            size if size % MIB == 0 => format!("{} MiB", size / MIB),
            size if size % KIB == 0 => format!("{} KiB", size / KIB),
            size => format!("{size} B"),
        };
        f.pad(&match self.operation {
            Operation::Ping => "ping".into(),
            Operation::Read => format!("read {size}"),
            Operation::Write => format!("write {size}"),
        })
    }
}

/// The far end of some traffic.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub guest: &'a Guest,
    pub nid: &'a str,
}

pub trait Lnet {
    /// What to call it in a report.
    fn name(&self) -> &'static str;
    /// The files of its kernel modules.
    fn modules(&self) -> Vec<PathBuf>;
    fn load(&self, guest: &Guest) -> Result<()>;
    fn unload(&self, guest: &Guest) -> Result<()>;

    fn start_add_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>>;
    fn start_del_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>>;
    fn is_up(&self, guest: &Guest, net: &Net) -> Result<bool>;
    fn connections(&self, guest: &Guest, net: &Net) -> Result<usize>;
    fn disconnect(&self, guest: &Guest, net: &Net, nid: &str) -> Result<()>;

    /// Starts one ping. It ends when the driver has finished with it, and either the reply has
    /// come or `patience` has run out.
    fn start_ping<'a>(&self, guest: &'a Guest, nid: &str, patience: Duration) -> Result<Job<'a>>;
    /// Runs transfers to their end. Every byte is verified and counted.
    fn transfer(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()>;
    /// Starts transfers that repeat in the background, and are allowed to fail.
    fn start_load(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()>;
    /// Starts traffic that goes on through any failure, until the job is killed.
    fn start_flood<'a>(&self, guest: &'a Guest, nid: &str) -> Result<Job<'a>>;
    /// Ends whatever `transfer` and `start_load` left behind in this guest.
    fn stop_traffic(&self, guest: &Guest) -> Result<()>;
}
