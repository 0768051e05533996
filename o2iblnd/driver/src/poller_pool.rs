// SPDX-License-Identifier: GPL-2.0

//! A device's polling threads and completion queues, shared out among its connections.

use crate::channel::Channel;
use crate::poller::Poller;
use compat::heap::{self, Fifo};
use compat::rdma::{Cq, Device};
use compat::thread::Thread;
use compat::{Result, params};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::errno::Errno;

/// One thread and its queues, of which the first stays unless it fails.
struct Shift {
    partition: usize,
    thread: Arc<Thread>,
    queues: Fifo<Arc<Cq<Poller>>>,
    connections: usize,
}

#[pin_data]
pub(crate) struct PollerPool {
    pub(crate) device: Arc<Device>,
    #[pin]
    shifts: Mutex<KVec<Shift>>,
}

/// A connection's share of a completion queue. Dropping it must follow its queue pair's end.
pub(crate) struct Seat {
    pool: Arc<PollerPool>,
    shift: usize,
    pub(crate) partition: usize,
    pub(crate) cq: Arc<Cq<Poller>>,
    pub(crate) tag: u32,
    completions: u32,
}

impl Shift {
    fn add_queue(&mut self, device: &Arc<Device>) -> Result<Arc<Cq<Poller>>> {
        let capacity = device.limits().completion_queue();
        let poller = Poller::new(capacity)?;
        let cq = Cq::new(device.clone(), self.thread.clone(), capacity, poller)?;
        self.queues.push(cq.clone()).map_err(|_| Errno::ENOMEM)?;
        Ok(cq)
    }
}

impl PollerPool {
    /// It has no threads until partitions are added.
    pub(crate) fn new(device: Arc<Device>) -> Result<Arc<Self>> {
        heap::shared(
            pin_init!(Self { device, shifts <- new_mutex!(KVec::new(), "o2ib poller pool") }),
        )
    }

    /// Starts those threads of a CPU partition that are not running.
    pub(crate) fn add_partition(&self, partition: usize) -> Result {
        let cpus = lnet_ffi::partitions().nth(partition).ok_or(Errno::EINVAL)?;
        let mut shifts = self.shifts.lock();
        let running_count = shifts
            .iter()
            .filter(|shift| shift.partition == partition)
            .count();
        for index in running_count as u32..params::fixed().pollers(cpus.count()) {
            let thread = Thread::start(partition as u32, index, cpus)?;
            let mut shift = Shift {
                partition,
                thread: heap::allocate(|flags| Arc::new(thread, flags))?,
                queues: Fifo::new(1)?,
                connections: 0,
            };
            shift.add_queue(&self.device)?;
            heap::allocate(|flags| shifts.push(shift, flags))?;
        }
        Ok(())
    }

    /// Reserves room for `completions` with the least busy thread of `partition`.
    pub(crate) fn seat(self: &Arc<Self>, partition: usize, completions: u32) -> Result<Seat> {
        // The pool is new if the device has been replaced.
        self.add_partition(partition)?;
        // Dropped after the lock, since that waits for the queue's thread.
        let _failed_cq;
        let mut shifts = self.shifts.lock();
        let (index, shift) = (shifts.iter_mut().enumerate())
            .min_by_key(|(_, shift)| (shift.partition != partition, shift.connections))
            .ok_or(Errno::ENODEV)?;
        let reserve = |cq: &Arc<Cq<Poller>>| Some((cq.handler.reserve(completions)?, cq.clone()));
        // A failed queue that has connections lasts until they have closed.
        _failed_cq = shift.queues.remove(|cq| cq.has_failed());
        let found = shift
            .queues
            .iter()
            .filter(|cq| !cq.has_failed())
            .find_map(reserve);
        let (tag, cq) = match found {
            Some(found) => found,
            None => reserve(&shift.add_queue(&self.device)?).ok_or(Errno::ENOMEM)?,
        };
        shift.connections += 1;
        Ok(Seat {
            pool: self.clone(),
            shift: index,
            partition: shift.partition,
            cq,
            tag,
            completions,
        })
    }
}

impl Seat {
    /// Sends the seat's completions to `channel`, or with `None` to nobody.
    pub(crate) fn assign(&self, channel: Option<Arc<Channel>>) {
        self.cq.handler.assign(self.tag, channel);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.assign(None);
        // Some devices leave a destroyed queue pair's completions behind, and they take up room.
        self.cq.flush_completions();
        let mut shifts = self.pool.shifts.lock();
        let vacant = self.cq.handler.release(self.tag, self.completions);
        if let Some(shift) = shifts.get_mut(self.shift) {
            shift.connections -= 1;
            let is_ours = |cq: &Arc<Cq<Poller>>| Arc::ptr_eq(cq, &self.cq);
            if self.cq.has_failed() || (vacant && !shift.queues.front().is_some_and(is_ours)) {
                shift.queues.remove(is_ours);
            }
        }
    }
}
