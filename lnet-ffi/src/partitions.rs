// SPDX-License-Identifier: GPL-2.0

//! LNet's CPU partitions (CPTs).

use compat::thread::Cpus;
use lnet_sys as sys;

/// The CPUs of each partition, in order.
pub fn partitions() -> impl Iterator<Item = Cpus> {
    // SAFETY: LNet makes its table when it loads, and it outlives this module.
    let count = unsafe { sys::o2ib_partition_count() };
    // SAFETY: So do the table's masks.
    (0..count as i32).map(|index| unsafe { Cpus::from_raw(sys::o2ib_partition_cpus(index).cast()) })
}
