// SPDX-License-Identifier: GPL-2.0

//! GPU Direct. A GPU's driver registers with LNet, which maps its memory for us.

use compat::pages::Mapper;
use compat::rdma::DmaHandle;
use lnet_sys as sys;

// SAFETY: LNet's calls keep the contract, and LNet outlives this module.
pub(crate) static MAPPER: Mapper = unsafe { Mapper::new(sys::o2ib_map_gpu, sys::o2ib_unmap_gpu) };

/// How far an adapter is from a GPU, if a GPU's driver can tell. It does not sleep.
pub fn gpu_distance(adapter: &DmaHandle, gpu: u32) -> Option<u32> {
    // SAFETY: The device is live or null.
    let distance = adapter.with(|device| unsafe { sys::lnet_get_dev_prio(device.cast(), gpu) });
    (distance != u32::MAX).then_some(distance)
}
