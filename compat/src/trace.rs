// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `trace.h`. A message is known by its address, which is never followed.

use crate::log::Line;
use compat_sys as sys;
use core::ffi::c_void;
use core::fmt;
use o2ib_proto::nid::Nid;

/// A step in the life of a connection.
pub fn connection(id: u64, local: Nid, peer: Nid, step: fmt::Arguments<'_>) {
    // SAFETY: The line is a C string, which is copied.
    unsafe {
        if sys::trace_o2ib_connection_enabled() {
            sys::trace_o2ib_connection(
                id,
                local.to_bits(),
                peer.to_bits(),
                Line::new(step).as_ptr(),
            );
        }
    }
}

/// A connection takes a message from LNet.
#[inline]
pub fn send(connection: u64, message: usize, bytes: u32) {
    // SAFETY: It only records its arguments.
    unsafe { sys::trace_o2ib_send(connection, message as *const c_void, bytes) };
}

/// LNet has answered what the peer sent: with a sink, a reply, or with 0 for nothing.
#[inline]
pub fn receive(connection: u64, message: usize, bytes: u32) {
    // SAFETY: It only records its arguments.
    unsafe { sys::trace_o2ib_receive(connection, message as *const c_void, bytes) };
}

/// A message goes back to LNet.
#[inline]
pub fn finalize(message: usize, status: i32, health: u32) {
    // SAFETY: It only records its arguments.
    unsafe { sys::trace_o2ib_finalize(message as *const c_void, status, health) };
}
