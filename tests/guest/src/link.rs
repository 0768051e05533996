//! The software RDMA devices, and the count of what is allocated on them.

use crate::vm::{Guest, Rail};
use anyhow::Result;
use std::fmt;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Link {
    /// Soft RoCE
    Rxe,
    /// Soft iWARP
    Siw,
}

impl Link {
    pub const ALL: [Self; 2] = [Self::Rxe, Self::Siw];

    /// `rxe0`, `siw1` and so on.
    pub fn device(self, rail: Rail) -> String {
        format!("{self}{}", rail.index())
    }

    /// Creates the device on a rail's interface.
    pub fn add(self, guest: &Guest, rail: Rail) -> Result<()> {
        let module = match self {
            Self::Rxe => "rdma_rxe",
            Self::Siw => "siw",
        };
        guest.modprobe(module)?;
        let (device, interface) = (self.device(rail), rail.interface());
        guest
            .run(format!(
                "rdma link add {device} type {self} netdev {interface}"
            ))
            .map(drop)
    }

    pub fn delete(self, guest: &Guest, rail: Rail) -> Result<()> {
        guest
            .run(format!("rdma link delete {}", self.device(rail)))
            .map(drop)
    }

    /// One line with the device's numbers of PDs, CQs, QPs, CM ids, MRs and so on.
    pub fn resources(self, guest: &Guest, rail: Rail) -> Result<String> {
        let line = guest.run(format!("rdma resource show {}", self.device(rail)))?;
        // Its index comes first, and changes if it is added again.
        Ok(line.split_once(": ").unwrap_or_default().1.trim().into())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rxe => "rxe",
            Self::Siw => "siw",
        })
    }
}
