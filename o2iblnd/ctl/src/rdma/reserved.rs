// SPDX-License-Identifier: GPL-2.0
//! mlx5's reserved queue pair numbers, which cost the adapter no queue pair.

use libloading::Library;
use rdma_mummy_sys::ibv_context;
use std::ffi::c_int;
use std::sync::LazyLock;

struct Calls {
    take: unsafe extern "C" fn(*mut ibv_context, *mut u32) -> c_int,
    give_back: unsafe extern "C" fn(*mut ibv_context, u32) -> c_int,
    _library: Library,
}

// SAFETY: libibverbs loads this library in the same way, and those are the types in `mlx5dv.h`.
static CALLS: LazyLock<Option<Calls>> = LazyLock::new(|| unsafe {
    let library = Library::new("libmlx5.so.1").ok()?;
    Some(Calls {
        take: *library.get(b"mlx5dv_reserved_qpn_alloc").ok()?,
        give_back: *library.get(b"mlx5dv_reserved_qpn_dealloc").ok()?,
        _library: library,
    })
});

pub struct Reserved {
    calls: &'static Calls,
    context: *mut ibv_context,
    pub number: u32,
}

impl Reserved {
    /// There is none on other devices, or with older libraries or firmware.
    ///
    /// # Safety
    ///
    /// `context` must be open for as long as the result lives.
    pub unsafe fn take(context: *mut ibv_context) -> Option<Self> {
        let (calls, mut number) = (CALLS.as_ref()?, 0);
        // SAFETY: The context is open, and the call refuses one that is not mlx5's.
        let status = unsafe { (calls.take)(context, &mut number) };
        (status == 0).then(|| Self {
            calls,
            context,
            number,
        })
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        // SAFETY: The number is ours, and its context is open.
        unsafe { (self.calls.give_back)(self.context, self.number) };
    }
}
