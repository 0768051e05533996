//! QEMU guests: booting them, running commands in them and reading their kernel logs.
//!
//! Nothing here knows about LNet.

pub mod agent;
mod cluster;
mod console;
mod guest;
mod protocol;
mod qemu;

pub use cluster::Cluster;
pub use console::LogLine;
pub use guest::{Guest, Job, quote};
pub use protocol::{Outcome, Snapshot};
pub use qemu::{Clock, Rail, Setup};
