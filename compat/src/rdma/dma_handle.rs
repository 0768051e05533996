// SPDX-License-Identifier: GPL-2.0

//! An adapter's DMA device, for callers that must not sleep.

use super::Device;
use compat_sys as sys;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

/// # Invariants
///
/// It is null, or holds a reference that is dropped only after an RCU grace period.
#[derive(Default)]
pub struct DmaHandle(AtomicPtr<sys::device>);

impl DmaHandle {
    /// Makes it that of `device`. This sleeps.
    pub fn set(&self, device: Option<&Device>) {
        // SAFETY: `device` keeps its DMA device, and both calls take null. No reader is left
        // with the old one after the grace period.
        unsafe {
            let new = sys::get_device(device.map_or(ptr::null_mut(), Device::dma_device));
            let old = self.0.swap(new, Ordering::AcqRel);
            if !old.is_null() {
                sys::synchronize_rcu();
                sys::put_device(old);
            }
        }
    }

    /// Calls `ask`, which must not sleep, with a live `struct device` or null.
    pub fn with<T>(&self, ask: impl FnOnce(*mut c_void) -> T) -> T {
        // SAFETY: The unlock follows.
        unsafe { sys::rcu_read_lock() };
        let answer = ask(self.0.load(Ordering::Acquire).cast());
        // SAFETY: This task has locked.
        unsafe { sys::rcu_read_unlock() };
        answer
    }
}

impl Drop for DmaHandle {
    fn drop(&mut self) {
        self.set(None);
    }
}
