// SPDX-License-Identifier: GPL-2.0

//! The module's device file, which `control.c` makes.

use crate::{Result, check, heap};
use compat_sys as sys;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use kernel::prelude::KBox;
use o2ib_proto::errno::Errno;

static WAS_OPENED: AtomicBool = AtomicBool::new(false);

/// What is behind the file. Both calls may sleep.
pub trait Controlled: Send + Sync + 'static {
    /// Longer writes are refused unread.
    const LONGEST_WRITE: usize;

    /// Gives the whole contents, and is asked again if they had too little room.
    fn read(&self, to: &mut dyn FnMut(&[u8]));

    /// Takes one whole write.
    fn write(&self, bytes: &[u8]) -> Result;
}

#[repr(C)]
struct Served<T> {
    /// What C calls.
    raw: sys::o2ib_control,
    subject: T,
}

/// # Invariants
///
/// The file exists, and borrows `_served`.
pub struct Control<T> {
    _served: KBox<Served<T>>,
}

/// # Safety
///
/// `control` must start a live `Served<T>`, and `to` be a file that is being shown.
unsafe extern "C" fn read<T: Controlled>(
    control: *const sys::o2ib_control,
    to: *mut sys::seq_file,
) {
    // SAFETY: The caller says so.
    let served = unsafe { &*control.cast::<Served<T>>() };
    served.subject.read(&mut |bytes| {
        // SAFETY: `bytes` is readable. The kernel notices for itself that they do not fit.
        unsafe { sys::seq_write(to, bytes.as_ptr().cast(), bytes.len()) };
    });
}

/// # Safety
///
/// `control` must start a live `Served<T>`, and `bytes` be `len` bytes that do not change.
unsafe extern "C" fn write<T: Controlled>(
    control: *const sys::o2ib_control,
    bytes: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: The caller says so. The kernel's pointer to no bytes is not null.
    let (served, bytes) = unsafe {
        let bytes = core::slice::from_raw_parts(bytes.cast(), len);
        (&*control.cast::<Served<T>>(), bytes)
    };
    served.subject.write(bytes).map_or_else(Errno::code, |()| 0)
}

impl<T: Controlled> Control<T> {
    /// Makes the file, once. Loading must not fail afterwards, and the result
    /// must last until unloading, which is all that an open file holds back.
    pub fn open(subject: T) -> Result<Self> {
        if WAS_OPENED.swap(true, Relaxed) {
            return Err(Errno::EADDRINUSE);
        }
        let raw = sys::o2ib_control {
            read: Some(read::<T>),
            write: Some(write::<T>),
            longest_write: T::LONGEST_WRITE,
        };
        let served = heap::boxed(Served { raw, subject })?;
        // SAFETY: This is the only call, and the box outlives every use of the file.
        check(unsafe { sys::o2ib_control_open(core::ptr::from_ref(&*served).cast()) })?;
        Ok(Self { _served: served })
    }
}

impl<T> Drop for Control<T> {
    fn drop(&mut self) {
        // SAFETY: The file exists.
        unsafe { sys::o2ib_control_close() };
    }
}
