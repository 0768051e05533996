// SPDX-License-Identifier: GPL-2.0

//! ko2iblnd: Lustre's RDMA network driver.
//!
//! `o2ib_proto` decides, `compat` and `lnet_ffi` act, and this crate holds the objects and the
//! locks between them. LNet is called with no lock held. Locks nest only in these orders:
//!
//! - the driver's rails, then a rail's hardware or members, then an interface's NI;
//! - a bucket of the peer table, then the interface's NI or a peer;
//! - a rail's hardware, then the paths;
//! - a poller pool, then a poller's seats;
//! - a completion queue, then its poller's seats or a channel.
//!
//! No lock is taken under a peer's, a channel's, a connection's or a history's.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod blocking_dial;
mod channel;
mod connection;
mod driver;
mod handshake;
mod interface;
mod paths;
mod peer;
mod peer_table;
mod poller;
mod poller_pool;
mod rail;
mod settings;
mod view;

compat::kernel_module!(driver::Module, driver::load);
