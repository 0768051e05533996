// SPDX-License-Identifier: GPL-2.0

//! Safe RDMA and kernel services.
//!
//! This crate alone knows which kernel and which RDMA stack the module is built for, and it
//! alone owns whatever is lent to an adapter.

#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

pub mod clock;
pub mod control;
pub mod debugfs;
pub mod errand;
pub mod heap;
pub mod lease;
pub mod log;
mod module;
pub mod pages;
pub mod params;
pub mod rdma;
mod shim;
pub mod thread;
pub mod trace;
pub mod work;

use core::ptr::NonNull;
use o2ib_proto::errno::Errno;

/// The result of a call into the kernel.
pub type Result<T = ()> = core::result::Result<T, Errno>;

/// Converts the status of a C function.
#[inline]
pub fn check(status: i32) -> Result {
    Errno::check(status).map(drop)
}

/// Converts a pointer that may hold an error number.
fn check_pointer<T>(pointer: *mut T) -> Result<NonNull<T>> {
    match pointer as isize {
        code @ -4095..=-1 => Err(Errno::new(code as i32)),
        _ => NonNull::new(pointer).ok_or(Errno::ENOMEM),
    }
}
