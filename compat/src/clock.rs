// SPDX-License-Identifier: GPL-2.0

//! The kernel's clocks.

use compat_sys as sys;
use o2ib_proto::time::{Instant, SECOND};

/// The time of the last timer tick. It is cheap enough to read for every message.
#[inline]
pub fn now() -> Instant {
    // SAFETY: It is one aligned word, which the tick replaces whole.
    from_jiffies(unsafe { (&raw const sys::jiffies).read_volatile() })
}

#[inline]
pub(crate) fn from_jiffies(ticks: u64) -> Instant {
    const HZ: u64 = sys::O2IB_HZ as u64;
    Instant(match SECOND % HZ {
        0 => ticks.wrapping_mul(SECOND / HZ),
        _ => ticks.wrapping_mul(SECOND) / HZ,
    })
}

/// A past moment on the clock of `ktime_get_seconds`, which LNet uses; 0 if it is before that.
pub fn to_monotonic_seconds(moment: Instant) -> i64 {
    let age = moment.until(now()) / SECOND;
    // SAFETY: It has no requirements.
    unsafe { sys::ktime_get_seconds() }
        .saturating_sub_unsigned(age)
        .max(0)
}

/// Sleeps for at least that long.
pub fn sleep(millis: u32) {
    // SAFETY: It has no requirements.
    unsafe { sys::msleep(millis) };
}

/// `CLOCK_MONOTONIC`, which is finer and dearer.
#[cold]
pub fn nanos() -> u64 {
    // SAFETY: It has no requirements.
    unsafe { sys::ktime_get_ns() }
}

/// The same in microseconds.
#[cold]
pub(crate) fn micros() -> u64 {
    nanos() / 1000
}

/// Microseconds since 1970.
pub fn wall_micros() -> u64 {
    // SAFETY: It has no requirements.
    (unsafe { sys::ktime_get_real_ns() }) / 1000
}
