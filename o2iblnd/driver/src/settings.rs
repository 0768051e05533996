// SPDX-License-Identifier: GPL-2.0

//! The module's times, read afresh since sysfs can change them.

use compat::params;
use o2ib_proto::time::{Millis, SECOND};
use o2ib_proto::tunables;

pub(crate) fn timeout_seconds() -> u32 {
    params::timeout().unwrap_or_else(|| lnet_ffi::default_timeout().max(1))
}

fn timeout() -> Millis {
    Millis::from(timeout_seconds()) * SECOND
}

pub(crate) fn message_timeout() -> Millis {
    tunables::message_timeout(timeout())
}

pub(crate) fn connect_timeout() -> Millis {
    tunables::connect_timeout(timeout())
}

pub(crate) fn connect_queue_timeout() -> Millis {
    tunables::connect_queue_timeout(timeout())
}

pub(crate) fn keepalive() -> Option<Millis> {
    params::keepalive().map(|seconds| Millis::from(seconds) * SECOND)
}
