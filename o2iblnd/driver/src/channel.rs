// SPDX-License-Identifier: GPL-2.0

//! The data path of one connection: lock the link, feed it, unlock, call LNet.

use crate::connection::Connection;
use crate::peer::Peer;
use crate::poller::Poller;
use crate::settings;
use compat::heap::{self, Fifo};
use compat::rdma::{Completion, PairView, Progress, QueuePair, Shortage};
use compat::work::{Work, Worker, Workqueue};
use compat::{Result, clock, has_work, log, params, trace};
use core::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{AcqRel, Relaxed, Release},
};
use kernel::prelude::*;
use kernel::sync::lock::{Guard, mutex::MutexBackend};
use kernel::sync::{Arc, Mutex, new_mutex};
use lnet_ffi::Message;
use o2ib_proto::budget::Budget;
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::Terms;
use o2ib_proto::incident::Stage;
use o2ib_proto::link::{
    DispatchContext, Link, Message as _, NotTaken, Opening, Request, Taken, Upcall, View,
};
use o2ib_proto::time::{Instant, Millis, SECOND};
use o2ib_proto::tunables;
use o2ib_proto::wire::{LnetHeader, parse_local_copy};

/// How long a spare lane may go unused.
const TRIM_INTERVAL: Millis = 15 * SECOND;
/// How long to make do after lanes could not be added.
const GROWTH_PAUSE: Millis = SECOND;

pub(crate) type Pair = QueuePair<Message, Poller>;

/// What LNet holds while it considers a request. It may do so for ever, so a closed channel
/// keeps nothing but plain memory.
pub(crate) struct Token(Option<(Arc<Channel>, Request)>);

struct State {
    link: Link<Pair>,
    /// One for each message that the peer's credits allow, so that receiving never allocates.
    tokens: Fifo<KBox<Token>>,
    next_growth: Instant,
    next_trim: Instant,
}

#[pin_data]
pub(crate) struct Channel {
    #[pin]
    state: Mutex<State>,
    /// Its connection's.
    pub(crate) id: u64,
    pub(crate) path_mtu: u32,
    pub(crate) partition: usize,
    /// Where its peer lists it.
    pub(crate) place: AtomicUsize,
    /// An [`UpcallJob`] is queued and has not started.
    has_queued_upcalls: AtomicBool,
    pub(crate) connection: Arc<Connection>,
    pub(crate) peer: Arc<Peer>,
}

type Locked<'a> = Guard<'a, State, MutexBackend>;

impl Channel {
    pub(crate) fn new(
        pair: Pair,
        budget: &Budget,
        path_mtu: u32,
        partition: usize,
        connection: Arc<Connection>,
        peer: Arc<Peer>,
    ) -> Result<Arc<Self>> {
        let state = State {
            link: Link::new(pair, budget)?,
            tokens: Fifo::new(0)?,
            next_growth: Instant::default(),
            next_trim: clock::now().after(TRIM_INTERVAL),
        };
        heap::shared(pin_init!(Self {
            state <- new_mutex!(state, "o2ib channel"),
            id: connection.id,
            path_mtu,
            partition,
            place: AtomicUsize::new(0),
            has_queued_upcalls: AtomicBool::new(false),
            connection,
            peer,
        }))
    }

    #[inline]
    fn lock(&self) -> Locked<'_> {
        let mut state = self.state.lock();
        state.link.checksum = params::checksum();
        state
    }

    /// Unlocks, and calls the connection's worker if the data path has left it something.
    #[inline(always)]
    fn unlock(&self, mut state: Locked<'_>, now: Instant) {
        let link = &mut state.link;
        let error = link.take_message_error();
        let needed =
            link.wants_worker() || (link.adapter().is_starved() && now >= state.next_growth);
        drop(state);
        if needed {
            self.connection.wake();
        }
        if let Some(error) = error {
            self.peer.report(Stage::Open, Cause::InvalidMessage(error));
        }
    }

    pub(crate) fn establish(&self, terms: Terms, opening: Opening) -> Result {
        let mut tokens = Fifo::new(terms.most_requests(terms.depth))?;
        while !tokens.is_full() {
            tokens
                .push(heap::boxed(Token(None))?)
                .map_err(|_| Errno::ENOMEM)?;
        }
        let high_water = tunables::high_water(
            self.peer.ni.tunables().peer_credits_hiw,
            self.peer.interface.peer_credits,
            terms.depth,
        );
        let mut state = self.lock();
        state.tokens = tokens;
        state
            .link
            .establish(terms, high_water, opening, clock::now());
        Ok(())
    }

    pub(crate) fn submit(
        &self,
        message: Message,
    ) -> core::result::Result<Taken, NotTaken<Message>> {
        if let Some(outcome) = message.simulated_failure() {
            self.close(Cause::Simulated);
            message.finalize(outcome);
            return Ok(Taken::Sated);
        }
        trace::send(self.id, message.address(), message.payload_len());
        let now = clock::now();
        let mut state = self.lock();
        let taken = state.link.submit(message, now);
        self.unlock(state, now);
        taken
    }

    /// Takes in completions. If it returns true, the caller must go on to [`Self::finish_service`].
    pub(crate) fn complete<'a>(&self, completions: impl Iterator<Item = &'a Completion>) -> bool {
        let link = &mut self.lock().link;
        for completion in completions {
            match link.adapter().complete(completion) {
                Some(Progress::Sent(request)) => link.sent(request),
                Some(Progress::Arrived(slot)) => link.arrived(slot),
                Some(Progress::Failed(cause)) => link.close(cause),
                Some(Progress::Stray) => self.report_stray(),
                None => {}
            }
        }
        link.begin_service(clock::now())
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.lock().link.stall_time().is_some()
    }

    /// Has a thread of the upcall workqueue finish a service that the caller has begun. Returns
    /// false if there is no memory for that.
    #[cold]
    pub(crate) fn queue_upcalls(self: &Arc<Self>) -> bool {
        if self.has_queued_upcalls.swap(true, AcqRel) {
            return true;
        }
        // A new work item each time, since an earlier one may be blocked.
        let job = Work::new().and_then(|work| {
            let channel = self.clone();
            heap::allocate(|flags| Arc::new(UpcallJob { channel, work }, flags))
        });
        let queued = job.map(|job| job.wake());
        queued
            .inspect_err(|_| self.has_queued_upcalls.store(false, Release))
            .is_ok()
    }

    /// Posts what is ready, and leaves any upcalls to another thread, so that LNet cannot block
    /// the connection's worker. Returns when to check that they have not stalled.
    pub(crate) fn serve_in_background(self: &Arc<Self>) -> Option<Instant> {
        let (mut state, now) = (self.lock(), clock::now());
        let has_begun = state.link.begin_service(now);
        let is_finished = has_begun && state.link.end_service(now);
        let stall_time = state.link.stall_time();
        self.unlock(state, now);
        // Finalizing messages may be what frees memory, so it must not wait for any.
        if has_begun && !is_finished && !self.queue_upcalls() {
            self.finish_service();
        }
        stall_time
    }

    #[cold]
    fn report_stray(&self) {
        let (local, peer) = (self.peer.interface.local.nid, self.peer.nid);
        log::warning(format_args!(
            "{local}: connection to {peer}: ignored a completion that the device repeated"
        ));
    }

    /// Gives LNet all that is ready for it. What LNet sends meanwhile gathers.
    pub(crate) fn serve(self: &Arc<Self>) {
        drop(self.call_lnet());
    }

    /// Serves, then posts what has gathered.
    pub(crate) fn finish_service(self: &Arc<Self>) {
        loop {
            let (mut state, now) = (self.call_lnet(), clock::now());
            if state.link.end_service(now) {
                return self.unlock(state, now);
            }
        }
    }

    fn call_lnet<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        let (mut context, now) = (DispatchContext::default(), clock::now());
        loop {
            let mut state = self.state.lock();
            match state.link.next_upcall(&mut context, now) {
                None => return state,
                Some(Upcall::Finalize(message, outcome)) => {
                    drop(state);
                    message.finalize(outcome);
                }
                Some(Upcall::Deliver(request)) => {
                    let token = state.tokens.pop();
                    drop(state);
                    if let Err(errno) = self.deliver(&context.header, request, token) {
                        self.close(Cause::HeaderRefused(errno));
                    }
                }
            }
        }
    }

    fn deliver(
        self: &Arc<Self>,
        header: &LnetHeader,
        request: Request,
        token: Option<KBox<Token>>,
    ) -> Result {
        let mut token = token.ok_or(Errno::ENOMEM)?;
        let by_rdma = request.is_rdma();
        if !by_rdma {
            self.peer.rota.heard(self.place.load(Relaxed));
        }
        // LNet shuts an interface down only once it is idle, which a busy peer would prevent.
        if !self.peer.ni.is_active() {
            self.close(Cause::Shutdown);
        }
        token.0 = Some((self.clone(), request));
        let interface = &self.peer.interface;
        if by_rdma && self.peer.nid == interface.local.nid {
            if let Some(copy_id) = parse_local_copy(header) {
                Token::complete_receive(token, interface.local_copies.take_sink(copy_id));
                return Ok(());
            }
        }
        let parsed = self.peer.ni.parse(header, self.peer.nid, token, by_rdma);
        parsed.map_err(|(errno, _token)| errno)
    }

    /// The worker's part: deadlines, keepalives and lanes. Returns when it is next due.
    pub(crate) fn maintain(self: &Arc<Self>) -> Option<Instant> {
        let (timeout, keepalive, now) = (
            settings::message_timeout(),
            settings::keepalive(),
            clock::now(),
        );
        let mut state = self.lock();
        let due = state.link.tick(timeout, keepalive, now);
        // Allocating an MR is a firmware command, which in a storm would delay pending requests.
        if now >= state.next_growth && !self.peer.interface.rail.has_pending_requests() {
            state.link.adapter().request_first_sink();
        }
        let shortage = state.link.adapter().shortage();
        let mut surplus = None;
        if now >= state.next_trim {
            state.next_trim = now.after(TRIM_INTERVAL);
            surplus = state.link.adapter().trim();
        }
        drop(state);

        drop(surplus);
        if let Some(shortage) = shortage {
            self.add_mappings(shortage);
        }
        let mut state = self.lock();
        let pair = state.link.adapter();
        let trim = (pair.has_spares() || pair.lacks_first_sink()).then_some(state.next_trim);
        drop(state);
        [due, trim, self.serve_in_background()]
            .into_iter()
            .flatten()
            .min()
    }

    fn add_mappings(&self, shortage: Shortage) {
        let result = shortage.make().and_then(|(mut spares, result)| {
            self.lock().link.adapter().equip(&mut spares);
            result
        });
        if let Err(errno) = result {
            let mut state = self.lock();
            state.next_growth = clock::now().after(GROWTH_PAUSE);
            let lacks_first_sink = state.link.adapter().lacks_first_sink();
            drop(state);
            if lacks_first_sink {
                self.peer
                    .report(Stage::Open, Cause::Setup("allocate a memory region", errno));
            }
        }
    }

    pub(crate) fn view(&self) -> (Option<View>, PairView) {
        let link = &mut self.lock().link;
        (link.view(), link.adapter().view())
    }

    pub(crate) fn has_early_arrivals(&self) -> bool {
        self.lock().link.has_early_arrivals()
    }

    /// Stops posting, and has the connection's worker tear it down.
    pub(crate) fn close(&self, cause: Cause) {
        self.lock().link.close(cause);
        self.connection.wake();
    }

    /// Why it has closed, if it has, and when the peer last spoke.
    pub(crate) fn epitaph(&self) -> (Option<Cause>, Instant) {
        let link = &self.lock().link;
        (link.closing(), link.last_heard())
    }

    pub(crate) fn start_flush(&self) {
        self.lock().link.adapter().start_flush();
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.lock().link.adapter().is_drained()
    }

    /// Destroys the queue pair of a closed channel.
    pub(crate) fn destroy_queue_pair(&self) {
        self.lock().link.adapter().destroy();
    }

    /// Gives LNet its messages back, once the queue pair is destroyed.
    pub(crate) fn abort_messages(self: &Arc<Self>) {
        for (message, outcome) in core::iter::from_fn(|| self.lock().link.abandon()) {
            message.finalize(outcome);
        }
        // No worker is left to take over a service whose thread is blocked on another channel.
        if self.serve_in_background().is_some() {
            self.queue_upcalls();
        }
    }
}

/// Finishes a service outside the channel's polling thread.
struct UpcallJob {
    channel: Arc<Channel>,
    work: Work<Self>,
}

has_work!(UpcallJob, work);

impl Worker for UpcallJob {
    const QUEUE: Workqueue = Workqueue::Upcall;

    fn run(self: Arc<Self>) {
        self.channel.has_queued_upcalls.store(false, Release);
        self.channel.finish_service();
    }
}

impl Token {
    /// Carries out LNet's answer to the request.
    pub(crate) fn complete_receive(mut token: KBox<Self>, mut message: Option<Message>) {
        let Some((channel, request)) = token.0.take() else {
            return;
        };
        let (address, len) =
            (message.as_ref()).map_or((0, 0), |sink| (sink.address(), sink.payload_len()));
        trace::receive(channel.id, address, len);
        let interface = &channel.peer.interface;
        let is_staged =
            message.as_ref().is_some_and(Message::has_gpu_payload) && !request.is_rdma();
        if is_staged {
            message = message.and_then(|sink| interface.local_copies.stage(sink));
        }
        let now = clock::now();
        let mut state = channel.state.lock();
        // Its place is free.
        let _ = state.tokens.push(token);
        let ended = state.link.answer(request, message, now);
        channel.unlock(state, now);
        match ended {
            Some((buffer, _)) if is_staged => interface.send(interface.local.nid, buffer),
            Some((message, outcome)) => message.finalize(outcome),
            None => {}
        }
    }
}
