// SPDX-License-Identifier: GPL-2.0

//! The o2ib protocol without I/O.
//!
//! Every decision of the driver is made here. Events come in with the current time, and
//! whatever must be done goes out as a return value or through [`link::Adapter`]. Nothing here
//! takes a lock, so the kernel and the tests run the same code.

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(MODULE), no_std)]
#![allow(unexpected_cfgs)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod budget;
pub mod cause;
pub mod cm;
pub mod cure;
pub mod errno;
pub mod fifo;
pub mod handshake;
pub mod incident;
pub mod latency;
pub mod link;
pub mod liveness;
pub mod nid;
pub mod outcome;
pub mod paths;
pub mod peer;
pub mod rota;
pub mod scatter;
pub mod time;
pub mod tunables;
pub mod wire;
