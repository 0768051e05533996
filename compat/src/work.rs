// SPDX-License-Identifier: GPL-2.0

//! Deferred work that may sleep for long: the control path.

use crate::heap::{self, NoIo};
use crate::{Result, clock};
use compat_sys as sys;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::sync::atomic::{
    AtomicPtr, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::prelude::KBox;
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;
use o2ib_proto::time::Millis;

static QUEUES: [AtomicPtr<sys::workqueue_struct>; 3] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 3];
/// How many [`Work`]s exist.
static WORKS: AtomicUsize = AtomicUsize::new(0);

/// Half the command slots of an mlx5 adapter, so that a connection storm leaves the other half
/// to established peers.
const MAX_ACTIVE_ACCEPTS: i32 = 16;

/// The module's workqueues. They are separate so that a backlog in one delays no other.
#[derive(Clone, Copy)]
pub enum Workqueue {
    /// Deadlines, outgoing connections and closing.
    Control,
    /// Connection requests, in their order of arrival.
    Accept,
    /// Upcalls that a polling thread does not make. LNet may block them.
    Upcall,
}

impl Workqueue {
    pub(crate) fn as_raw(self) -> *mut sys::workqueue_struct {
        let queue = QUEUES.get(self as usize);
        queue.map_or(ptr::null_mut(), |queue| queue.load(Relaxed))
    }
}

/// Owns the workqueues.
#[doc(hidden)]
pub struct Workqueues(());

impl Workqueues {
    /// # Safety
    ///
    /// It must be called once, and work be queued only while the result lives.
    pub unsafe fn start() -> Result<Self> {
        let owner = Self(());
        // In the order of `Workqueue`.
        let settings = [
            (c"kiblnd_connd", sys::O2IB_WQ_MAX_ACTIVE as i32),
            (c"kiblnd_accept", MAX_ACTIVE_ACCEPTS),
            (c"kiblnd_upcall", sys::O2IB_WQ_MAX_ACTIVE as i32),
        ];
        for (slot, (name, max_active)) in QUEUES.iter().zip(settings) {
            // SAFETY: `name` is a C string.
            let queue = unsafe { sys::o2ib_alloc_workqueue(name.as_ptr(), max_active) };
            slot.store(NonNull::new(queue).ok_or(Errno::ENOMEM)?.as_ptr(), Relaxed);
        }
        Ok(owner)
    }
}

impl Drop for Workqueues {
    fn drop(&mut self) {
        // A request that is being refused belongs to no interface, so nothing else waits for it.
        while WORKS.load(Acquire) > 0 {
            clock::sleep(1);
        }
        for queue in QUEUES
            .iter()
            .filter_map(|slot| NonNull::new(slot.load(Relaxed)))
        {
            // SAFETY: `start` made the queue, and nothing is left to use it.
            unsafe { sys::destroy_workqueue(queue.as_ptr()) };
        }
    }
}

#[repr(C)]
struct Item {
    work: sys::delayed_work,
    owner: AtomicPtr<()>,
}

/// The place of a `T` on the queue.
///
/// # Invariants
///
/// `item` is an initialized allocation of ours. While it is pending, it holds one reference
/// to the `Arc<T>` in its `owner`, which contains this.
pub struct Work<T> {
    item: NonNull<Item>,
    _owner: PhantomData<fn(T)>,
}

// SAFETY: The workqueue's functions may be called from any thread.
unsafe impl<T> Send for Work<T> {}
// SAFETY: They also lock for themselves.
unsafe impl<T> Sync for Work<T> {}

/// A type that contains a [`Work`]. Implement it with [`has_work!`](crate::has_work).
///
/// # Safety
///
/// `work` must always return the same field of `self`.
pub unsafe trait HasWork: Sized {
    /// That field.
    fn work(&self) -> &Work<Self>;
}

/// Names the field that holds a type's [`Work`](crate::work::Work).
#[macro_export]
macro_rules! has_work {
    ($type:ty, $field:ident) => {
        // SAFETY: It is always this field.
        unsafe impl $crate::work::HasWork for $type {
            fn work(&self) -> &$crate::work::Work<Self> {
                let Self { $field, .. } = self;
                $field
            }
        }
    };
}

/// Something that runs on the queue, never on two threads at once.
pub trait Worker: HasWork + Send + Sync + 'static {
    /// Where it runs.
    const QUEUE: Workqueue = Workqueue::Control;

    /// Does the work. Its allocations start no I/O.
    fn run(self: Arc<Self>);

    /// Makes it run as soon as possible, at least once from now.
    fn wake(self: &Arc<Self>) {
        enqueue(self, |queue, work| {
            // SAFETY: Both are valid. The result tells whether the work was pending before.
            !unsafe { sys::mod_delayed_work(queue, work, 0) }
        });
    }

    /// Makes it run after `delay`, unless a run is pending already.
    fn wake_after(self: &Arc<Self>, delay: Millis) {
        let delay = u32::try_from(delay).unwrap_or(u32::MAX);
        enqueue(self, |queue, work| {
            // SAFETY: Both are valid. The result tells whether the work became pending.
            unsafe { sys::queue_delayed_work(queue, work, sys::__msecs_to_jiffies(delay)) }
        });
    }
}

fn enqueue<T: Worker>(
    owner: &Arc<T>,
    became_pending: impl FnOnce(*mut sys::workqueue_struct, *mut sys::delayed_work) -> bool,
) {
    let item = owner.work().item.as_ptr();
    let reference = owner.clone().into_raw();
    // SAFETY: `item` is valid by the invariant. Queueing orders the store before the run.
    unsafe { (*item).owner.store(reference.cast_mut().cast(), Relaxed) };
    if !became_pending(T::QUEUE.as_raw(), item.cast()) {
        // SAFETY: The pending run has a reference already, so this one is still ours.
        drop(unsafe { Arc::from_raw(reference) });
    }
}

/// # Safety
///
/// Only the workqueue may call it, with the item of a `Work<T>`.
unsafe extern "C" fn run<T: Worker>(work: *mut sys::work_struct) {
    let _scope = NoIo::enter();
    // SAFETY: `work` starts an `Item` that was pending, and whose reference passes to us.
    T::run(unsafe { Arc::from_raw((*work.cast::<Item>()).owner.load(Relaxed).cast()) });
}

impl<T: Worker> Work<T> {
    /// Makes one that is not pending.
    pub fn new() -> Result<Self> {
        let item = NonNull::from(KBox::leak(heap::boxed(Item {
            work: Default::default(),
            owner: Default::default(),
        })?));
        // SAFETY: `item` starts with a `delayed_work` that will not move.
        unsafe { sys::o2ib_init_delayed_work(item.as_ptr().cast(), Some(run::<T>)) };
        WORKS.fetch_add(1, Relaxed);
        Ok(Self {
            item,
            _owner: PhantomData,
        })
    }
}

impl<T> Drop for Work<T> {
    fn drop(&mut self) {
        // SAFETY: It came from a box, and is not pending or its owner would be alive. The kernel
        // lets a running work free itself.
        drop(unsafe { KBox::from_raw(self.item.as_ptr()) });
        WORKS.fetch_sub(1, Release);
    }
}
