// SPDX-License-Identifier: GPL-2.0

//! Protection domains. Each connection has its own, so a key works only for the peer that was
//! given it, however well another guesses.

use super::Device;
use crate::{Result, check_pointer, heap};
use compat_sys as sys;
use core::ptr::NonNull;
use kernel::sync::Arc;

/// # Invariants
///
/// `raw` is our protection domain on `device`.
pub(super) struct Domain {
    raw: NonNull<sys::ib_pd>,
    pub(super) device: Arc<Device>,
}

// SAFETY: The verbs may be called from any thread.
unsafe impl Send for Domain {}
// SAFETY: They lock for themselves, and the key that we read never changes.
unsafe impl Sync for Domain {}

impl Domain {
    pub(super) fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        let domain = Self {
            // SAFETY: The device is valid.
            raw: check_pointer(unsafe { sys::o2ib_alloc_pd(device.as_raw()) })?,
            device: device.clone(),
        };
        heap::allocate(|flags| Arc::new(domain, flags))
    }

    pub(super) fn as_raw(&self) -> *mut sys::ib_pd {
        self.raw.as_ptr()
    }

    /// The key with which the device reads and writes mapped memory for us.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The domain is valid.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: It is ours, and everything made in it has kept us alive.
        unsafe { sys::ib_dealloc_pd(self.as_raw()) };
    }
}
