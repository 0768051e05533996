// SPDX-License-Identifier: GPL-2.0

//! The module's directory in debugfs. A kernel without debugfs just has none.

use crate::{Result, heap};
use compat_sys as sys;
use core::ffi::CStr;
use core::fmt::{self, Write};
use core::ptr;
use kernel::prelude::KVVec;
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;

/// Writes a file's whole text. It may sleep, and is asked again if the text had too little room.
pub type Show<T> = fn(&T, &mut dyn Write) -> fmt::Result;

#[repr(C)]
struct File<T> {
    /// What C calls.
    raw: sys::o2ib_shown,
    show: Show<T>,
    subject: Arc<T>,
}

/// # Invariants
///
/// `raw` is what `debugfs_create_dir` gave. Its entries borrow `_files`.
pub struct Directory<T> {
    raw: *mut sys::dentry,
    _files: KVVec<File<T>>,
}

// SAFETY: It may be removed from any thread.
unsafe impl<T: Send + Sync> Send for Directory<T> {}
// SAFETY: It offers nothing through a reference.
unsafe impl<T: Send + Sync> Sync for Directory<T> {}

struct Text(*mut sys::seq_file);

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: The file is being shown, and `text` is readable.
        match unsafe { sys::seq_write(self.0, text.as_ptr().cast(), text.len()) } {
            0 => Ok(()),
            _ => Err(fmt::Error),
        }
    }
}

/// # Safety
///
/// `shown` must start a live `File<T>`, and `text` be a file that is being shown.
unsafe extern "C" fn show<T>(shown: *const sys::o2ib_shown, text: *mut sys::seq_file) {
    // SAFETY: Removing the directory waits for this call.
    let file = unsafe { &*shown.cast::<File<T>>() };
    // The kernel notices for itself that the text has overflowed.
    let _ = (file.show)(&file.subject, &mut Text(text));
}

impl<T: Send + Sync> Directory<T> {
    /// Makes it, with a file for each name.
    pub fn new(subject: &Arc<T>, files: &[(&CStr, Show<T>)]) -> Result<Self> {
        let table = heap::table(files.len(), |index| {
            Ok(File {
                raw: sys::o2ib_shown {
                    show: Some(show::<T>),
                },
                show: files.get(index).ok_or(Errno::ENOENT)?.1,
                subject: subject.clone(),
            })
        })?;
        // SAFETY: The names are C strings, and the table stays in place until `drop` has run.
        // debugfs takes its own errors for directories.
        let raw = unsafe {
            let raw = sys::o2ib_create_directory();
            for ((name, _), file) in files.iter().zip(table.iter()) {
                sys::o2ib_create_shown(raw, name.as_ptr(), ptr::from_ref(file).cast_mut().cast());
            }
            raw
        };
        Ok(Self { raw, _files: table })
    }
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        // SAFETY: It is ours. This waits for every reader that is inside a file.
        unsafe { sys::o2ib_remove_directory(self.raw) };
    }
}
