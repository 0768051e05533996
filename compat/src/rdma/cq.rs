// SPDX-License-Identifier: GPL-2.0

//! Completion queues, polled in batches by a thread, or by a watchdog while that is blocked.

use super::{Completion, Device};
use crate::heap::{self, NoIo};
use crate::thread::Thread;
use crate::work::Workqueue;
use crate::{Result, check_pointer};
use compat_sys as sys;
use core::cell::UnsafeCell;
use core::ffi::{c_ulong, c_void};
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::link::STALL_TIMEOUT;

/// The most completions handed over at once.
const BATCH: usize = 32;
const STALL_JIFFIES: c_ulong = STALL_TIMEOUT * sys::O2IB_HZ as c_ulong / 1000;

/// The receiver of a queue's completions. No method may drop the queue, and only `dispatch` may
/// block for long.
pub trait Poll: Send + Sync + 'static {
    /// The work that batches leave to be done.
    type Pending: Default + Send;

    /// Takes in a batch, while the queue is locked.
    fn record(&self, batch: &[Completion], pending: &mut Self::Pending);

    /// Does all that work, on the queue's thread.
    fn dispatch(&self, pending: &mut Self::Pending);

    /// Has other threads do all that work.
    fn defer(&self, pending: &mut Self::Pending);

    /// The queue's thread is blocked, perhaps in a `dispatch` of this queue's.
    fn handle_stall(&self);

    /// The queue has failed, and will yield no more completions.
    fn handle_failure(&self);
}

/// A completion queue.
///
/// # Invariants
///
/// It lives in an `Arc`. `raw` is our armed or polled queue, or null while it is being made or
/// dropped. Only `work` touches `pending`.
#[repr(C)]
pub struct Cq<T: Poll> {
    work: UnsafeCell<sys::kthread_work>,
    /// Pending whenever `work` is queued or running.
    watchdog: UnsafeCell<sys::delayed_work>,
    raw: AtomicPtr<sys::ib_cq>,
    /// Its lock keeps completions in order when several threads poll.
    batch: Pin<KBox<Mutex<KVVec<Completion>>>>,
    pending: UnsafeCell<T::Pending>,
    is_queued: AtomicBool,
    is_running: AtomicBool,
    has_failed: AtomicBool,
    capacity: u32,
    thread: Arc<Thread>,
    pub(super) device: Arc<Device>,
    /// The receiver of its completions.
    pub handler: T,
}

// SAFETY: The verbs and the workers may be used from any thread, and `T` is `Send`.
unsafe impl<T: Poll> Send for Cq<T> {}
// SAFETY: The kernel locks both work items and runs `work` on one thread, and `T` is `Sync`.
unsafe impl<T: Poll> Sync for Cq<T> {}

impl<T: Poll> Cq<T> {
    /// Makes a queue of `capacity` entries that `thread` polls.
    pub fn new(
        device: Arc<Device>,
        thread: Arc<Thread>,
        capacity: u32,
        handler: T,
    ) -> Result<Arc<Self>> {
        let attributes = sys::ib_cq_init_attr {
            cqe: capacity,
            comp_vector: device.vector(thread.home),
            flags: 0,
        };
        let batch = heap::table(BATCH, |_| Ok(Completion::default()))?;
        let cq = Self {
            work: Default::default(),
            watchdog: Default::default(),
            raw: Default::default(),
            batch: heap::pinned(new_mutex!(batch, "o2ib cq"))?,
            pending: Default::default(),
            is_queued: AtomicBool::new(false),
            is_running: AtomicBool::new(false),
            has_failed: AtomicBool::new(false),
            capacity,
            thread,
            device,
            handler,
        };
        let cq = heap::allocate(|flags| Arc::new(cq, flags))?;
        let context = ptr::from_ref::<Self>(&cq).cast_mut().cast();
        // SAFETY: `cq` will not move, and its `Drop` stops all four callbacks.
        let raw = check_pointer(unsafe {
            sys::o2ib_init_kthread_work(cq.work.get(), Some(Self::run));
            sys::o2ib_init_delayed_work(cq.watchdog.get(), Some(Self::run_watchdog));
            let device = cq.device.as_raw();
            sys::o2ib_create_cq(
                device,
                Some(Self::interrupt),
                Some(Self::handle_event),
                context,
                &attributes,
            )
        })?;
        cq.raw.store(raw.as_ptr(), Ordering::Release);
        // The first run arms it.
        cq.wake();
        Ok(cq)
    }

    pub(super) fn as_raw(&self) -> *mut sys::ib_cq {
        self.raw.load(Ordering::Acquire)
    }

    /// The CPU near which its connections should keep their memory.
    pub(super) fn home(&self) -> u32 {
        self.thread.home
    }

    /// Whether the device has reported an error, after which it is of no use.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Acquire)
    }

    #[inline]
    fn wake(&self) {
        self.is_queued.store(true, Ordering::Release);
        // SAFETY: Both work items are initialized, and always go to the same worker and queue.
        unsafe {
            sys::kthread_queue_work(self.thread.as_raw(), self.work.get());
            if self.thread.is_stalled() {
                sys::mod_delayed_work(Workqueue::Control.as_raw(), self.watchdog.get(), 0);
            } else {
                self.arm_watchdog();
            }
        }
    }

    #[inline]
    fn arm_watchdog(&self) {
        // SAFETY: The work item is initialized, and always goes to this queue.
        unsafe {
            sys::queue_delayed_work(
                Workqueue::Control.as_raw(),
                self.watchdog.get(),
                STALL_JIFFIES,
            )
        };
    }

    /// Records every completion that is in the queue now, without waiting for the queue's thread.
    pub fn flush_completions(&self) {
        self.poll(&mut T::Pending::default(), T::defer);
    }

    /// Empties and arms the queue, or takes as many completions as it can hold.
    #[inline(always)]
    fn poll(&self, pending: &mut T::Pending, finish: impl Fn(&T, &mut T::Pending)) {
        let raw = self.as_raw();
        if raw.is_null() {
            return;
        }
        let mut remaining = self.capacity as usize;
        while !self.has_failed() {
            if remaining == 0 {
                // The thread's other queues get their turn.
                return self.wake();
            }
            let mut batch = self.batch.lock();
            // SAFETY: The queue is valid, and the batch has room for `BATCH` of `ib_wc`.
            let count = unsafe { sys::ib_poll_cq(raw, BATCH as i32, batch.as_mut_ptr().cast()) };
            let Some(polled) = batch.get(..count as usize) else {
                break;
            };
            let count = polled.len();
            if count > 0 {
                self.handler.record(polled, pending);
                drop(batch);
                finish(&self.handler, pending);
                remaining = remaining.saturating_sub(count);
            } else {
                drop(batch);
            }
            let flags = sys::IB_CQ_NEXT_COMP | sys::IB_CQ_REPORT_MISSED_EVENTS;
            // SAFETY: The queue is valid.
            match (count < BATCH).then(|| unsafe { sys::ib_req_notify_cq(raw, flags) }) {
                Some(0) => return,
                Some(..0) => break,
                // SAFETY: No lock is held.
                _ => unsafe { sys::o2ib_cond_resched() },
            }
        }
        self.has_failed.store(true, Ordering::Release);
        self.handler.handle_failure();
    }

    /// # Safety
    ///
    /// `context` must be a live `Cq<T>`.
    unsafe extern "C" fn interrupt(_: *mut sys::ib_cq, context: *mut c_void) {
        // SAFETY: The context is the `Cq`, which outlives the queue.
        unsafe { &*context.cast::<Self>() }.wake();
    }

    /// # Safety
    ///
    /// `event` must be valid, and `context` a live `Cq<T>`.
    unsafe extern "C" fn handle_event(event: *mut sys::ib_event, context: *mut c_void) {
        // SAFETY: The device passes its event, and the `Cq`, which outlives the queue.
        let (kind, this) = unsafe { ((*event).event, &*context.cast::<Self>()) };
        if kind == sys::IB_EVENT_CQ_ERR {
            this.has_failed.store(true, Ordering::Release);
            this.wake();
        }
    }

    /// # Safety
    ///
    /// Only the thread of a `Cq<T>` may call it, with its `work`.
    unsafe extern "C" fn run(work: *mut sys::kthread_work) {
        // SAFETY: `work` is the first field of a `Cq`, whose `Drop` waits for this run.
        let this = unsafe { &*work.cast::<Self>() };
        this.is_running.store(true, Ordering::Release);
        this.is_queued.store(false, Ordering::Release);
        // SAFETY: Only this work touches `pending`, and it runs on one thread.
        let pending = unsafe { &mut *this.pending.get() };
        this.poll(pending, |handler, pending| {
            this.thread.run_monitored(|| handler.dispatch(pending))
        });
        this.is_running.store(false, Ordering::Release);
    }

    /// # Safety
    ///
    /// Only the workqueue may call it, with the `watchdog` of a `Cq<T>`.
    unsafe extern "C" fn run_watchdog(work: *mut sys::work_struct) {
        let _scope = NoIo::enter();
        // SAFETY: `work` starts that field of a `Cq`, whose `Drop` waits for this run.
        let this = unsafe { &*work.byte_sub(offset_of!(Self, watchdog)).cast::<Self>() };
        if this.is_queued.load(Ordering::Acquire) || this.is_running.load(Ordering::Acquire) {
            this.arm_watchdog();
            if this.thread.is_stalled() {
                this.flush_completions();
                this.handler.handle_stall();
            }
        }
    }

    /// Waits for both work items, and cancels them if they are pending.
    fn cancel_work(&self) {
        // SAFETY: Both are initialized.
        unsafe {
            sys::kthread_cancel_work_sync(self.work.get());
            sys::cancel_delayed_work_sync(self.watchdog.get());
        }
    }
}

impl<T: Poll> Drop for Cq<T> {
    fn drop(&mut self) {
        let raw = self.raw.swap(ptr::null_mut(), Ordering::AcqRel);
        if raw.is_null() {
            return;
        }
        self.cancel_work();
        // SAFETY: No run uses the queue any more, and no queue pair is left on it.
        unsafe { sys::ib_destroy_cq(raw) };
        // An interrupt may have queued them again. Now neither can queue the other.
        self.cancel_work();
    }
}
