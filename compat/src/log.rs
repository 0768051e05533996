// SPDX-License-Identifier: GPL-2.0

//! The kernel's log, and a second log that gets every line.
//!
//! Lines are formatted here. The `kernel` crate's `pr_` macros leave that to `%pA`, which
//! kernels without Rust support do not know.

use compat_sys as sys;
use core::ffi::c_char;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Takes a line as a C string, in any context.
pub type Printer = unsafe extern "C" fn(*const c_char);

/// Null, or a [`Printer`].
static MIRROR: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// # Invariants
///
/// The last byte of `text` is 0.
pub(crate) struct Line {
    text: [u8; 512],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.text.len() - 1;
        for (to, from) in self
            .text
            .iter_mut()
            .take(room)
            .skip(self.len)
            .zip(text.bytes())
        {
            *to = from;
            self.len += 1;
        }
        Ok(())
    }
}

impl Line {
    pub(crate) fn new(args: fmt::Arguments<'_>) -> Self {
        let mut line = Self {
            text: [0; 512],
            len: 0,
        };
        let _ = line.write_fmt(args);
        line
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.text.as_ptr().cast()
    }
}

/// Has every later line printed there too.
///
/// # Safety
///
/// `printer` must need nothing but a C string, for as long as the module is loaded.
pub unsafe fn mirror_to(printer: Printer) {
    MIRROR.store(printer as *mut (), Relaxed);
}

#[cold]
fn print(kernel: Option<Printer>, args: fmt::Arguments<'_>) {
    let line = Line::new(args);
    // SAFETY: `MIRROR` is null or a printer, and a printer needs only a C string.
    unsafe {
        let mirror = core::mem::transmute::<*mut (), Option<Printer>>(MIRROR.load(Relaxed));
        for printer in [kernel, mirror].into_iter().flatten() {
            printer(line.as_ptr());
        }
    }
}

/// Reports something that this node's administrator asked for and did not get.
pub fn error(args: fmt::Arguments<'_>) {
    print(Some(sys::o2ib_log_error), args);
}

/// Reports trouble that a peer or the fabric can repeat at will, so at a limited rate.
pub fn warning(args: fmt::Arguments<'_>) {
    print(Some(sys::o2ib_log_warning), args);
}

/// Reports a harmless event, at a limited rate.
pub fn info(args: fmt::Arguments<'_>) {
    print(Some(sys::o2ib_log_info), args);
}

/// Prints what the administrator has asked to see, or must hear once.
pub fn notice(args: fmt::Arguments<'_>) {
    print(Some(sys::o2ib_log_notice), args);
}

/// Records a routine event, in the second log alone.
pub fn note(args: fmt::Arguments<'_>) {
    print(None, args);
}
