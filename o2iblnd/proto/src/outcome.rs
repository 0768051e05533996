// SPDX-License-Identifier: GPL-2.0

//! What LNet is told when a message is finalized.

use crate::errno::Errno;

/// LNet's health codes. They decide whom LNet blames, and whether it sends again.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ok,
    LocalInterrupt,
    LocalDropped,
    LocalAborted,
    LocalNoRoute,
    LocalError,
    LocalTimeout,
    RemoteError,
    RemoteDropped,
    RemoteTimeout,
    NetworkTimeout,
}

/// How a message ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It was sent or received.
    Done {
        /// The bytes that the peer wrote into it by RDMA.
        written: u32,
    },
    /// It failed.
    Failed(Errno, Health),
}

impl Outcome {
    /// Success with nothing written by RDMA.
    pub const DONE: Self = Self::Done { written: 0 };
}
