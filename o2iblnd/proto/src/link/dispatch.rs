// SPDX-License-Identifier: GPL-2.0

//! Dispatching upcalls to LNet, which may block in any of them.
//!
//! LNet can hold a lock until messages are finalized, while an upcall waits for that lock. So a
//! service that has stalled can be taken over by another thread, which handles completions,
//! responses and credits. Requests are deferred while one is being delivered, which keeps their
//! order and blocks only one thread for each connection.

use super::{Adapter, Link, Request, Upcall};
use crate::errno::Errno;
use crate::fifo::{Fifo, Heap};
use crate::time::{Instant, Millis, SECOND};
use crate::wire::LnetHeader;

/// After this time a thread that is still dispatching counts as blocked.
pub const STALL_TIMEOUT: Millis = SECOND / 4;

/// One thread's state between calls of [`Link::next_upcall`]. It must be used until that
/// returns `None`.
pub struct DispatchContext {
    /// The header of the request to deliver.
    pub header: LnetHeader,
    is_delivering: bool,
}

impl Default for DispatchContext {
    #[inline]
    fn default() -> Self {
        Self {
            header: [0; size_of::<LnetHeader>()],
            is_delivering: false,
        }
    }
}

/// Requests that wait for an earlier delivery to return.
pub(super) struct DeferredRequests<H: Heap> {
    queue: Fifo<(LnetHeader, Request), H>,
    /// The newest one, if `queue` could not grow. No more input is read while it is set.
    overflow: Option<(LnetHeader, Request)>,
}

impl<H: Heap> DeferredRequests<H> {
    pub(super) fn new() -> Result<Self, Errno> {
        let queue = Fifo::new(0)?;
        Ok(Self {
            queue,
            overflow: None,
        })
    }

    #[cold]
    pub(super) fn push(&mut self, header: &LnetHeader, request: Request) {
        self.overflow = self.queue.push((*header, request)).err();
    }

    #[cold]
    fn pop(&mut self, header: &mut LnetHeader) -> Option<Request> {
        let request;
        (*header, request) = self.queue.pop().or_else(|| self.overflow.take())?;
        Some(request)
    }

    pub(super) fn is_full(&self) -> bool {
        self.overflow.is_some()
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && !self.is_full()
    }
}

impl<A: Adapter> Link<A> {
    /// Begins a service, unless one is under way and has not stalled. The caller then makes
    /// upcalls until [`Self::end_service`] succeeds.
    pub fn begin_service(&mut self, now: Instant) -> bool {
        if self.stall_time().is_some_and(|stall_time| now < stall_time) {
            return false;
        }
        (self.in_service, self.service_start) = (true, now);
        true
    }

    /// When the service under way can be taken over.
    pub fn stall_time(&self) -> Option<Instant> {
        self.in_service
            .then(|| self.service_start.after(STALL_TIMEOUT))
    }

    /// The next thing for LNet.
    #[inline]
    pub fn next_upcall(
        &mut self,
        context: &mut DispatchContext,
        now: Instant,
    ) -> Option<Upcall<A::Message>> {
        self.is_delivering &= !core::mem::take(&mut context.is_delivering);
        loop {
            let upcall = if self.queue.can_retire(self.adapter.staged()) {
                self.retire()
            } else if self.can_deliver_deferred() {
                self.deferred.pop(&mut context.header).map(Upcall::Deliver)
            } else if self.has_input() {
                self.receive(&mut context.header, now)
            } else {
                return None;
            };
            match upcall {
                Some(Upcall::Deliver(request)) if self.is_delivering => {
                    self.deferred.push(&context.header, request);
                }
                Some(Upcall::Deliver(_)) => {
                    (self.is_delivering, context.is_delivering) = (true, true);
                    return upcall;
                }
                Some(Upcall::Finalize(..)) => return upcall,
                None => {}
            }
        }
    }

    /// Posts what has gathered and ends the service, unless there is more for LNet.
    pub fn end_service(&mut self, now: Instant) -> bool {
        self.in_service = false;
        self.flush(now);
        self.in_service = self.queue.can_retire(self.adapter.staged())
            || self.has_input()
            || self.can_deliver_deferred();
        !self.in_service
    }

    #[inline]
    fn can_deliver_deferred(&self) -> bool {
        !self.deferred.is_empty() && !self.is_delivering
    }
}
