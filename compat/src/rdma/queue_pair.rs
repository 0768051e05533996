// SPDX-License-Identifier: GPL-2.0

//! A queue pair, and everything that is lent to the device through it.
//!
//! A message's pages are in one of three hands. The link has them until it asks for a mapping.
//! A lane has them, with the message, until the device has completed the last write from them
//! or the invalidation of the key to them, or until the queue pair and its regions have been
//! destroyed. Then the link may have them back. This module checks that for itself, whatever the
//! link believes.

use super::CmId;
use super::buffers::{ReceiveBuffers, SendBuffers};
use super::chain::Chain;
use super::completion::{Completion, RequestId};
use super::cq::{Cq, Poll};
use super::domain::Domain;
use super::lanes::{Cargo, Hold, Lanes, Place, Shortage, Spares};
use super::sink::Sink;
use super::source::Source;
use crate::heap::{self, Fifo, Heap};
use crate::pages::HoldsPages;
use crate::{Result, check, clock};
use compat_sys as sys;
use core::ffi::{CStr, c_char, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use kernel::prelude::KBox;
use kernel::sync::Arc;
use o2ib_proto::budget::{Budget, MAX_SEGMENTS};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::latency::Latency;
use o2ib_proto::link::{Adapter, Lane, Message, Registration, Sequence, Slot, Span, Unmapped};
use o2ib_proto::wire::Fragment;

/// What a completion means.
pub enum Progress {
    /// The send queue has completed up to here.
    Sent(Sequence),
    /// A message has arrived here.
    Arrived(Slot),
    /// The queue pair has failed.
    Failed(Cause),
    /// It names a request that is not in flight, which is the device's mistake.
    Stray,
}

/// What an administrator can see of a queue pair.
pub struct PairView {
    /// Requests in its send queue.
    pub posted: u16,
    /// The NUMA node of its buffers.
    pub node: u32,
    /// See [`Latency::mean`].
    pub mean_latency: u64,
    /// See [`Latency::longest`].
    pub longest_latency: u64,
}

/// # Invariants
///
/// `raw` is our queue pair on `id`. It is destroyed before any other field is dropped.
struct Live<P: Poll> {
    raw: *mut sys::ib_qp,
    chain: Chain,
    outbox: SendBuffers,
    segments: u32,
    /// The first failure to post, after which nothing more is posted.
    posted: Result,
    /// The last send request that has completed with an error.
    flushed: Option<Sequence>,
    /// The description of a fatal event, which explains the flushes that follow it.
    fault: KBox<AtomicPtr<c_char>>,
    domain: Arc<Domain>,
    _cq: Arc<Cq<P>>,
    id: Arc<CmId>,
}

impl<P: Poll> Drop for Live<P> {
    fn drop(&mut self) {
        // SAFETY: The queue pair is ours. Afterwards the device touches nothing through it.
        unsafe { sys::rdma_destroy_qp(self.id.as_raw()) };
    }
}

/// The device's side of one connection, carrying messages of type `M`.
pub struct QueuePair<M, P: Poll> {
    live: Option<Live<P>>,
    inbox: ReceiveBuffers,
    sources: Lanes<Source, M>,
    sinks: Lanes<Sink, M>,
    staged: Sequence,
    completed: Sequence,
    /// What `staged` was at the last post.
    posted: Sequence,
    latency: Latency,
}

// SAFETY: Its pointers are to things that it owns, none of which belongs to a thread.
unsafe impl<M: Send, P: Poll> Send for QueuePair<M, P> {}

/// # Safety
///
/// Only the device may call it, for a queue pair that [`Live`] has made.
unsafe extern "C" fn on_event(event: *mut sys::ib_event, fault: *mut c_void) {
    use sys::{IB_EVENT_QP_ACCESS_ERR, IB_EVENT_QP_FATAL, IB_EVENT_QP_REQ_ERR};
    // SAFETY: The event is valid, and the context is the `fault` of a live queue pair.
    unsafe {
        if let kind @ (IB_EVENT_QP_FATAL | IB_EVENT_QP_REQ_ERR | IB_EVENT_QP_ACCESS_ERR) =
            (*event).event
        {
            let text = sys::ib_event_msg(kind).cast_mut();
            (*fault.cast::<AtomicPtr<c_char>>()).store(text, Relaxed);
        }
    }
}

impl<P: Poll> Live<P> {
    fn new(
        id: &Arc<CmId>,
        cq: &Arc<Cq<P>>,
        domain: Arc<Domain>,
        budget: &mut Budget,
        tag: u32,
    ) -> Result<Self> {
        let chain = Chain::new(&domain, tag)?;
        let outbox = SendBuffers::new(&cq.device, budget.send_buffers, cq.home())?;
        let fault = heap::boxed(AtomicPtr::default())?;
        let get_attributes = |budget: &Budget| sys::ib_qp_init_attr {
            event_handler: Some(on_event),
            qp_context: ptr::from_ref::<AtomicPtr<c_char>>(&fault).cast_mut().cast(),
            send_cq: cq.as_raw(),
            recv_cq: cq.as_raw(),
            cap: sys::ib_qp_cap {
                max_send_wr: budget.sends,
                max_recv_wr: budget.receives().into(),
                max_send_sge: budget.segments.min(MAX_SEGMENTS),
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: sys::IB_SIGNAL_REQ_WR,
            qp_type: sys::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: All that is named is valid, and outlives the queue pair by the invariant. The
        // CM checks that the id is on the same device.
        let raw = unsafe {
            if !(*id.as_raw()).qp.is_null() {
                return Err(Errno::EINVAL);
            }
            while let Err(errno) = check(sys::rdma_create_qp(
                id.as_raw(),
                domain.as_raw(),
                &mut get_attributes(budget),
            )) {
                *budget = budget
                    .reduced()
                    .filter(|_| !id.is_withdrawn())
                    .ok_or(errno)?;
            }
            (*id.as_raw()).qp
        };
        Ok(Self {
            raw,
            chain,
            outbox,
            segments: budget.segments.min(MAX_SEGMENTS),
            posted: Ok(()),
            flushed: None,
            fault,
            domain,
            _cq: cq.clone(),
            id: id.clone(),
        })
    }

    fn post(&mut self, inbox: &mut ReceiveBuffers, signal: bool) -> Result {
        self.posted?;
        // SAFETY: Buffers are unmapped only after the queue pair is destroyed, and lanes also
        // once `release` has seen their requests complete.
        self.posted =
            unsafe { (inbox.post(self.raw)).and_then(|()| self.chain.post(self.raw, signal)) };
        self.posted
    }

    #[cold]
    fn explain(&self, status: sys::ib_wc_status) -> Cause {
        let text = match status {
            sys::IB_WC_WR_FLUSH_ERR => self.fault.load(Relaxed).cast_const(),
            sys::IB_WC_RETRY_EXC_ERR => return Cause::RetriesExceeded,
            // SAFETY: It takes any status.
            _ => unsafe { sys::ib_wc_status_msg(status) },
        };
        if text.is_null() {
            return match self.domain.device.is_iwarp() {
                true => Cause::Flushed,
                false => Cause::Unexplained,
            };
        }
        // SAFETY: Both are constant C strings of the RDMA core, which outlives this module.
        Cause::Transport(unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default())
    }
}

impl<M, P: Poll> QueuePair<M, P> {
    /// Makes the queue pair of `id` and posts its receives. Its completions will bear `tag`.
    /// `budget` is reduced while the device refuses it. There is no sink until one is added.
    pub fn new(id: &Arc<CmId>, cq: &Arc<Cq<P>>, budget: &mut Budget, tag: u32) -> Result<Self> {
        let domain = Domain::new(&cq.device)?;
        let mut pair = Self {
            inbox: ReceiveBuffers::new(&domain, budget.receives(), tag, cq.home())?,
            sources: Lanes::new(budget.transfers(), Some(Source::new()?))?,
            sinks: Lanes::new(budget.transfers(), None)?,
            staged: Sequence::default(),
            completed: Sequence::default(),
            posted: Sequence::default(),
            latency: Latency::default(),
            live: None,
        };
        let live = pair.live.insert(Live::new(id, cq, domain, budget, tag)?);
        live.post(&mut pair.inbox, false)?;
        Ok(pair)
    }

    /// Takes in a completion. One that is not ours means nothing.
    #[inline]
    pub fn complete(&mut self, completion: &Completion) -> Option<Progress> {
        let live = self
            .live
            .as_mut()
            .filter(|live| live.raw == completion.0.qp)?;
        if completion.0.status != sys::IB_WC_SUCCESS {
            match completion.request() {
                RequestId::Send(number) => live.flushed = Some(Sequence(number)),
                RequestId::Receive(slot, generation) => self.inbox.mark_flushed(slot, generation),
            }
            return Some(Progress::Failed(live.explain(completion.0.status)));
        }
        Some(self.succeeded(completion).unwrap_or(Progress::Stray))
    }

    #[inline]
    fn succeeded(&mut self, completion: &Completion) -> Option<Progress> {
        match completion.request() {
            RequestId::Send(number) => {
                let request = Sequence(number);
                request.is_between(self.completed, self.staged).then(|| {
                    self.latency
                        .completed(self.completed, request, clock::micros);
                    self.completed = request;
                    Progress::Sent(request)
                })
            }
            RequestId::Receive(slot, generation) => {
                let slot = self.inbox.fill(slot, generation, completion.0.byte_len)?;
                if let Some(key) = completion.invalidated() {
                    self.note_invalidated(key);
                }
                Some(Progress::Arrived(slot))
            }
        }
    }

    fn note_invalidated(&mut self, key: u32) {
        if let Some(cargo) = self.sinks.find(|sink| sink.key() == key) {
            // A peer that guesses a key can invalidate it before it has been registered.
            let is_done = |request: Sequence| !request.is_between(self.completed, self.staged);
            if matches!(cargo.hold, Hold::Key(registration) if is_done(registration)) {
                cargo.hold = Hold::Free;
            }
        }
    }

    /// Its state.
    pub fn view(&self) -> PairView {
        PairView {
            posted: self.staged.since(self.completed),
            node: self.live.as_ref().map_or(0, |live| live.outbox.node()),
            mean_latency: self.latency.mean(),
            longest_latency: self.latency.longest(),
        }
    }

    /// Whether a transfer has had to wait for a lane that could be added.
    #[inline]
    pub fn is_starved(&self) -> bool {
        self.sources.is_starved() || self.sinks.is_starved()
    }

    /// Whether it has lanes that [`Self::trim`] could give up.
    pub fn has_spares(&self) -> bool {
        self.sources.has_spares() || self.sinks.has_spares()
    }

    fn domain(&self) -> Option<&Arc<Domain>> {
        self.live.as_ref().map(|live| &live.domain)
    }

    /// Makes it starved if it has no sink at all.
    pub fn request_first_sink(&mut self) {
        if self.sinks.is_empty() {
            self.sinks.free();
        }
    }

    /// Whether it cannot yet receive by RDMA.
    pub fn lacks_first_sink(&self) -> bool {
        self.sinks.is_empty()
    }

    /// What would cure that.
    pub fn shortage(&mut self) -> Option<Shortage> {
        let domain = self.domain().filter(|_| self.is_starved())?.clone();
        Some(Shortage {
            domain,
            sources: self.sources.shortage(),
            sinks: self.sinks.shortage(),
            needs_first_sink: self.sinks.is_empty(),
        })
    }

    /// Adds as many of `spares` as there is room for.
    pub fn equip(&mut self, spares: &mut Spares) {
        if self
            .domain()
            .is_some_and(|domain| Arc::ptr_eq(domain, &spares.domain))
        {
            self.sources.equip(&mut spares.sources);
            self.sinks.equip(&mut spares.sinks);
        }
    }

    /// Gives up the lanes that have gone unused since the last call.
    pub fn trim(&mut self) -> Option<Spares> {
        let mut spares = Spares {
            domain: self.domain()?.clone(),
            sources: Fifo::new(0).ok()?,
            sinks: Fifo::new(0).ok()?,
        };
        self.sources.trim(&mut spares.sources);
        self.sinks.trim(&mut spares.sinks);
        Some(spares)
    }

    /// Moves it to the error state, in which the device flushes all requests.
    pub fn start_flush(&self) {
        let mut attributes = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_ERR,
            ..Default::default()
        };
        if let Some(live) = &self.live {
            // SAFETY: The queue pair is ours. If this fails, `is_drained` stays false.
            unsafe { sys::ib_modify_qp(live.raw, &mut attributes, sys::IB_QP_STATE as i32) };
        }
    }

    /// Whether the completion of every posted request has been polled. After a failed post it is
    /// unknown which send requests the device took, so only the receives count.
    pub fn is_drained(&self) -> bool {
        self.live.as_ref().is_none_or(|live| {
            let last_completed = live.flushed.unwrap_or(self.completed);
            (last_completed == self.staged || live.posted.is_err()) && !self.inbox.has_posted()
        })
    }

    /// Takes everything back from the device, without counting on flushes. Afterwards only plain
    /// memory is left: what was received, and the messages of the lanes.
    pub fn destroy(&mut self) {
        let Some(domain) = self.domain().cloned() else {
            return;
        };
        self.live = None;
        self.sinks.strip().for_each(drop);
        for mut source in self.sources.strip() {
            // SAFETY: It was mapped on this device, whose queue pair is gone.
            unsafe { source.unmap(&domain.device) };
        }
        self.inbox.unmap();
    }

    /// Adds one request to the chain, first posting the chain if it is full.
    #[inline]
    fn stage<T: Default>(&mut self, add: impl FnOnce(Staging<'_, M, P>) -> Option<T>) -> T {
        let Some(live) = &mut self.live else {
            return T::default();
        };
        if live.chain.is_full() {
            // A failure is kept for `post` to report.
            let _ = live.post(&mut self.inbox, false);
        }
        let result = add((live, &mut self.sources, &mut self.sinks));
        self.staged = live.chain.staged();
        result.unwrap_or_default()
    }
}

type Staging<'a, M, P> = (
    &'a mut Live<P>,
    &'a mut Lanes<Source, M>,
    &'a mut Lanes<Sink, M>,
);

impl<M, P: Poll> Drop for QueuePair<M, P> {
    fn drop(&mut self) {
        self.destroy();
    }
}

/// Puts a message in the lowest free lane, if `map` succeeds.
fn load<T, M: HoldsPages, R>(
    lanes: &mut Lanes<T, M>,
    message: M,
    map: impl FnOnce(&mut T, &mut Cargo<M>) -> Result<R>,
) -> core::result::Result<(u16, R), Unmapped<M>> {
    let index = lanes.free();
    let (
        Some(index),
        Some(Place {
            mapping: Some(mapping),
            cargo: place,
        }),
    ) = (index, index.and_then(|index| lanes.get(index)))
    else {
        return Err(Unmapped(message, Errno::ENOMEM));
    };
    let mut cargo = Cargo {
        message,
        hold: Hold::Free,
        bounce: None,
    };
    match map(mapping, &mut cargo) {
        Ok(result) => {
            *place = Some(cargo);
            Ok((index, result))
        }
        Err(errno) => Err(Unmapped(cargo.message, errno)),
    }
}

impl<M: Message + HoldsPages, P: Poll> Adapter for QueuePair<M, P> {
    type Message = M;
    type Heap = Heap;

    #[inline]
    fn received(&self, slot: Slot) -> &[u8] {
        self.inbox.contents(slot).unwrap_or_default()
    }

    #[inline]
    fn repost(&mut self, slot: Slot) {
        self.inbox.stage(slot);
    }

    #[inline]
    fn send_buffer(&mut self, span: Span) -> &mut [u8] {
        let live = self.live.as_mut();
        live.and_then(|live| live.outbox.open(span))
            .unwrap_or_default()
    }

    #[inline]
    fn send(&mut self, span: Span, invalidating: Option<u32>) {
        self.stage(|(live, ..)| {
            live.chain.gather(live.outbox.lend(span)?);
            live.chain.send(invalidating);
            Some(())
        });
    }

    fn probe(&mut self) {
        self.stage(|(live, ..)| {
            live.chain.write(0, 0);
            Some(())
        });
    }

    fn has_source_lane(&mut self) -> bool {
        self.sources.free().is_some()
    }

    fn has_sink_lane(&mut self) -> bool {
        self.sinks.free().is_some()
    }

    fn map_source(&mut self, message: M) -> core::result::Result<Lane, Unmapped<M>> {
        let live = self.live.as_ref();
        let (index, ()) = load(&mut self.sources, message, |source, cargo| {
            let device = &live.ok_or(Errno::ENOTCONN)?.domain.device;
            // SAFETY: The lane is free, and keeps the message until it is unmapped.
            unsafe { source.map(device, cargo.message.pages(), cargo.message.mapper()) }
        })?;
        Ok(Lane::Source(index))
    }

    fn write(&mut self, lane: Lane, key: u32, to: Fragment) -> u32 {
        let Lane::Source(index) = lane else { return 0 };
        self.stage(|(live, sources, _)| {
            let place = sources.get(index)?;
            let (source, cargo) = (place.mapping.as_mut()?, place.cargo.as_mut()?);
            let len = source.write(&mut live.chain, live.segments, key, to);
            cargo.hold = Hold::Until(live.chain.staged());
            Some(len)
        })
    }

    fn register(&mut self, message: M) -> core::result::Result<Registration, Unmapped<M>> {
        let hold = Hold::Key(self.staged.next());
        let (index, (mr, key, region)) = load(&mut self.sinks, message, |sink, cargo| {
            // SAFETY: The lane is free, and keeps the message and the bounce buffer until it is
            // unmapped.
            let (region, bounce) =
                unsafe { sink.map(cargo.message.pages(), cargo.message.mapper()) }?;
            (cargo.hold, cargo.bounce) = (hold, bounce);
            Ok((sink.mr(), sink.key(), region))
        })?;
        self.stage(|(live, ..)| {
            live.chain.register(mr, key);
            Some(())
        });
        let lane = Lane::Sink(index);
        Ok(Registration { lane, key, region })
    }

    fn is_invalidated(&self, lane: Lane) -> bool {
        let Lane::Sink(index) = lane else {
            return false;
        };
        self.sinks
            .cargo(index)
            .is_some_and(|cargo| matches!(cargo.hold, Hold::Free))
    }

    fn invalidate(&mut self, lane: Lane) {
        let Lane::Sink(index) = lane else { return };
        self.stage(|(live, _, sinks)| {
            let place = sinks.get(index)?;
            let (sink, cargo) = (place.mapping.as_ref()?, place.cargo.as_mut()?);
            live.chain.invalidate(sink.key());
            cargo.hold = Hold::Until(live.chain.staged());
            Some(())
        });
    }

    fn release(&mut self, lane: Lane, written: u32) -> Option<M> {
        let is_free = |cargo: &mut Cargo<M>| match cargo.hold {
            _ if self.live.is_none() => true,
            Hold::Free => true,
            Hold::Until(request) => !request.is_between(self.completed, self.staged),
            Hold::Key(_) => false,
        };
        let cargo = match lane {
            Lane::Source(index) => {
                let place = self.sources.get(index)?;
                let cargo = place.cargo.take_if(is_free)?;
                if let (Some(source), Some(live)) = (&mut place.mapping, &self.live) {
                    // SAFETY: It was mapped on this device, and its last write has completed.
                    unsafe { source.unmap(&live.domain.device) };
                }
                cargo
            }
            Lane::Sink(index) => {
                let place = self.sinks.get(index)?;
                let cargo = place.cargo.take_if(is_free)?;
                if let Some(sink) = &mut place.mapping {
                    // SAFETY: The device has reported its key invalid.
                    unsafe { sink.unmap() };
                }
                cargo
            }
        };
        if let Some(bounce) = &cargo.bounce {
            bounce.copy_to(cargo.message.pages(), written);
        }
        Some(cargo.message)
    }

    #[inline]
    fn staged(&self) -> Sequence {
        self.staged
    }

    #[inline]
    fn post(&mut self) -> Result {
        let live = self.live.as_mut().ok_or(Errno::ENOTCONN)?;
        if core::mem::replace(&mut self.posted, self.staged) != self.staged {
            self.latency.posting(self.staged, clock::micros);
        }
        live.post(&mut self.inbox, true)
    }
}
