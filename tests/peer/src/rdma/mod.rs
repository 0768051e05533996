// SPDX-License-Identifier: GPL-2.0
//! The little of rdma-core that the peer needs. All of the crate's unsafe code is in here.

mod clients;
mod cm;
mod queue;

pub use clients::{ClientEvent, ClientIds};
pub use cm::{Endpoint, Event};
pub use queue::{QueuePair, Region};

use anyhow::{Context, Result};
use std::{ffi::c_int, io};

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/rdma.rs"));
}

/// For calls that return -1 and set `errno`, and those that return the error number.
fn check(status: c_int, call: &'static str) -> Result<()> {
    match status {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()).context(call),
        _ => Err(io::Error::from_raw_os_error(status)).context(call),
    }
}

fn created<T>(object: *mut T, call: &'static str) -> Result<*mut T> {
    check(if object.is_null() { -1 } else { 0 }, call).map(|()| object)
}
