// SPDX-License-Identifier: GPL-2.0

//! Owned RDMA objects.
//!
//! Each keeps alive what it was made from, so they are destroyed in a valid order: a
//! [`QueuePair`] before its [`CmId`] and [`Cq`], and all of them before their [`Device`].
//! Destroying any of them sleeps.

mod buffers;
mod chain;
mod cm;
mod completion;
mod cq;
mod device;
mod dma_handle;
mod domain;
mod lanes;
mod link_watch;
mod listener;
mod neighbor;
mod net;
mod queue_pair;
mod scatter_list;
mod sink;
mod source;

pub use cm::{CmHandler, CmId};
pub use completion::Completion;
pub use cq::{Cq, Poll};
pub use device::{Device, PortKey};
pub use dma_handle::DmaHandle;
pub use lanes::{Shortage, Spares};
pub use link_watch::LinkWatch;
pub use listener::{Listen, Listener};
pub use neighbor::Neighbor;
pub use net::Namespace;
pub use queue_pair::{PairView, Progress, QueuePair};

/// A port's number is a `u8` before Linux 5.13.
fn widen_port(port: impl Into<u32>) -> u32 {
    port.into()
}
