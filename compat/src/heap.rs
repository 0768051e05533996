// SPDX-License-Identifier: GPL-2.0

//! Allocation that may fail and never starts I/O, since LNet may be calling to free memory.

use crate::Result;
use core::marker::PhantomData;
use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;

/// A queue on the kernel's heap.
pub type Fifo<T> = o2ib_proto::fifo::Fifo<T, Heap>;

/// While it lives, no allocation of this task starts I/O, even one made by the RDMA stack.
pub struct NoIo {
    saved: u32,
    _this_task: PhantomData<*mut ()>,
}

impl NoIo {
    /// Begins the scope.
    pub fn enter() -> Self {
        Self {
            // SAFETY: It only sets a flag of the current task.
            saved: unsafe { compat_sys::memalloc_noio_save() },
            _this_task: PhantomData,
        }
    }
}

impl Drop for NoIo {
    fn drop(&mut self) {
        // SAFETY: It only restores a flag of the task that saved it.
        unsafe { compat_sys::memalloc_noio_restore(self.saved) };
    }
}

/// Runs an allocating function of the `kernel` crate with the right flags.
pub fn allocate<T, E>(make: impl FnOnce(Flags) -> core::result::Result<T, E>) -> Result<T> {
    let _scope = NoIo::enter();
    make(GFP_KERNEL | __GFP_NOWARN).map_err(|_| Errno::ENOMEM)
}

/// Boxes a value.
pub fn boxed<T>(value: T) -> Result<KBox<T>> {
    allocate(|flags| KBox::new(value, flags))
}

/// Initializes a value that must not move, in a box.
pub fn pinned<T>(init: impl PinInit<T>) -> Result<Pin<KBox<T>>> {
    allocate(|flags| KBox::pin_init(init, flags))
}

/// Initializes a shared value.
pub fn shared<T>(init: impl PinInit<T>) -> Result<Arc<T>> {
    allocate(|flags| Arc::pin_init(init, flags))
}

/// Makes a table of `len` items.
pub fn table<T>(len: usize, mut item: impl FnMut(usize) -> Result<T>) -> Result<KVVec<T>> {
    let mut table = allocate(|flags| KVVec::with_capacity(len, flags))?;
    for index in 0..len {
        let pushed = table.push(item(index)?, GFP_NOWAIT);
        pushed.map_err(|_| Errno::ENOMEM)?;
    }
    Ok(table)
}

/// The kernel's heap, for the protocol's tables.
pub struct Heap;

impl o2ib_proto::fifo::Heap for Heap {
    type Slice<T> = KVVec<Option<T>>;

    fn vacant<T>(len: usize) -> Result<Self::Slice<T>> {
        table(len, |_| Ok(None))
    }
}
