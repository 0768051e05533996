// SPDX-License-Identifier: GPL-2.0
//! The real protocol core on simulated nodes, verbs and connection manager.
//!
//! A seed decides the nodes, the traffic, the faults and the order of everything. A broken promise
//! is a panic. `peer` and `connection` stand in for the driver's files of those names.

#![forbid(unsafe_code)]

mod audit;
#[cfg(test)]
mod cached_dials;
mod cm;
mod connection;
pub mod device;
pub mod fabric;
mod faults;
#[cfg(test)]
mod field_failures;
pub mod heap;
pub mod hostile;
pub mod layout;
mod lnet;
pub mod parcel;
mod peer;
mod profile;
mod schedule;
#[cfg(test)]
mod seeded;
mod traffic;
mod world;

pub use schedule::{Census, run};
