// SPDX-License-Identifier: GPL-2.0

//! The traffic of one connection.
//!
//! The caller locks a [`Link`], feeds it events, and calls LNet unlocked with whatever comes out.
//! LNet gives no hint that more messages are coming, so batches are made here: a message leaves
//! at once only on an idle link, and otherwise with the chain that ends the next service.

mod adapter;
mod awaiting;
mod close;
mod credits;
mod dispatch;
mod inbox;
mod pack;
mod receive;
mod send_queue;
mod transmit;
mod view;
mod watch;

pub use adapter::{Adapter, Lane, Message, Registration, Sequence, Slot, Span, Unmapped};
pub use dispatch::{DispatchContext, STALL_TIMEOUT};
pub use receive::Request;
pub use view::{Flow, View};

use crate::budget::Budget;
use crate::cause::Cause;
use crate::errno::Errno;
use crate::fifo::{Fifo, Heap};
use crate::handshake::Terms;
use crate::outcome::Outcome;
use crate::time::{Instant, Millis, SECOND};
use crate::wire::{Bundle, Violation};
use awaiting::Awaiting;
use core::num::NonZeroU8;
use credits::Credits;
use dispatch::DeferredRequests;
use inbox::Unpacking;
use send_queue::{Held, Pending, SendQueue};
use transmit::{Answer, Sink};
use watch::Watch;

/// How long the acceptor waits for a dialler that should speak first.
const FIRST_WORD: Millis = SECOND;

/// Who sends the first message.
///
/// On iWARP the acceptor may not send before it has received. And siw overlooks data that comes
/// just after it has accepted, until more follows. So the dialler speaks at once, the acceptor
/// replies or in the end speaks anyway, and the dialler answers that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// Either end.
    Either,
    /// This end.
    Speak,
    /// The peer.
    Listen,
}

/// Something for LNet, which must be called with no lock held.
pub enum Upcall<M> {
    /// Offer it the header that came with this, and pass its answer to [`Link::answer`].
    Deliver(Request),
    /// Finalize this message.
    Finalize(M, Outcome),
}

/// What a link that has taken a message thinks of the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    /// It could leave together with this one, or gather company behind it.
    Gathering,
    /// It may as well go to another link.
    Sated,
}

/// Why a link did not take a message, which comes back.
pub enum NotTaken<M> {
    /// It has closed; another may serve.
    Closed(M),
    /// Its queue could not grow.
    NoMemory(M),
}

struct Queued<M> {
    message: M,
    since: Instant,
}

/// Credits, queues and transfers of one connection.
pub struct Link<A: Adapter> {
    adapter: A,
    terms: Option<Terms>,
    /// Both ends speak the extensions.
    extended: bool,
    /// How many more messages may travel alone before bundles are no longer expected.
    crowded_for: u8,
    closing: Option<Cause>,
    message_error: Option<Violation>,
    credits: Credits,
    /// Filled receive buffers that have not been looked at.
    arrivals: Fifo<Slot, A::Heap>,
    /// For each receive buffer, how many payloads and bundles keep it.
    holds: <A::Heap as Heap>::Slice<NonZeroU8>,
    unpacking: Option<Unpacking>,
    /// LNet's messages that are copied into SENDs.
    small: Fifo<Queued<A::Message>, A::Heap>,
    /// LNet's messages that need RDMA. Small ones pass them while they wait for resources.
    bulk: Fifo<Queued<A::Message>, A::Heap>,
    /// The peer's PUTs that LNet has found room for.
    sinks: Fifo<Sink<A::Message>, A::Heap>,
    /// Transfers that we are to end, most of them after writing their data.
    answers: Fifo<Answer<A::Message>, A::Heap>,
    /// Sinks that the peer has finished with, whose keys are still valid.
    spent_keys: Fifo<Pending<A::Message>, A::Heap>,
    awaiting: Awaiting<A::Message, A::Heap>,
    queue: SendQueue<A::Message, A::Heap>,
    /// Someone is making upcalls, and will post everything afterwards.
    in_service: bool,
    service_start: Instant,
    /// A thread is passing a request to LNet.
    is_delivering: bool,
    deferred: DeferredRequests<A::Heap>,
    noop_wanted: bool,
    answers_first_word: bool,
    silent_until: Instant,
    last_sent: Instant,
    last_heard: Instant,
    watch: Watch,
    outflow: Flow,
    inflow: Flow,
    /// Whether outgoing messages carry a checksum.
    pub checksum: bool,
}

impl<A: Adapter> Link<A> {
    /// Takes a queue pair of the given sizes, with all its receives posted.
    pub fn new(adapter: A, budget: &Budget) -> Result<Self, Errno> {
        let (depth, transfers) = (budget.depth.into(), budget.transfers().into());
        Ok(Self {
            adapter,
            terms: None,
            extended: false,
            crowded_for: 0,
            closing: None,
            message_error: None,
            credits: Credits::default(),
            arrivals: Fifo::new(budget.receives().into())?,
            holds: A::Heap::vacant(budget.receives().into())?,
            unpacking: None,
            small: Fifo::new(depth)?,
            bulk: Fifo::new(depth)?,
            sinks: Fifo::new(depth)?,
            answers: Fifo::new(transfers)?,
            spent_keys: Fifo::new(transfers)?,
            awaiting: Awaiting::new(budget.transfers())?,
            queue: SendQueue::new(budget)?,
            in_service: false,
            service_start: Instant::default(),
            is_delivering: false,
            deferred: DeferredRequests::new()?,
            noop_wanted: false,
            answers_first_word: false,
            silent_until: Instant::default(),
            last_sent: Instant::default(),
            last_heard: Instant::default(),
            watch: Watch::default(),
            outflow: Flow::default(),
            inflow: Flow::default(),
            checksum: false,
        })
    }

    /// The queue pair.
    pub fn adapter(&mut self) -> &mut A {
        &mut self.adapter
    }

    /// Starts traffic. Messages that overtook the handshake are delivered by the next service.
    pub fn establish(&mut self, terms: Terms, high_water: u8, opening: Opening, now: Instant) {
        self.terms = Some(terms);
        self.extended = terms.extensions > 0;
        // A bundle needs several credits at once, so the peer must be able to count on half.
        let most = if self.extended {
            terms.depth / 2
        } else {
            terms.depth
        };
        self.credits = Credits::new(terms.depth, high_water.min(most));
        self.noop_wanted = opening != Opening::Either;
        self.answers_first_word = opening == Opening::Speak;
        self.watch.can_probe = opening == Opening::Either;
        if opening == Opening::Listen {
            self.silent_until = now.after(FIRST_WORD);
        }
        (self.last_sent, self.last_heard) = (now, now);
    }

    /// Whether messages have come although the handshake has not ended here.
    pub fn has_early_arrivals(&self) -> bool {
        self.terms.is_none() && !self.arrivals.is_empty()
    }

    /// When the peer last sent something.
    pub fn last_heard(&self) -> Instant {
        self.last_heard
    }

    /// Takes a message from LNet.
    pub fn submit(
        &mut self,
        message: A::Message,
        now: Instant,
    ) -> Result<Taken, NotTaken<A::Message>> {
        if self.closing.is_some() {
            return Err(NotTaken::Closed(message));
        }
        let (is_small, len) = (self.is_small(&message), message.payload_len());
        let queue = if is_small {
            &mut self.small
        } else {
            &mut self.bulk
        };
        queue
            .push(Queued {
                message,
                since: now,
            })
            .map_err(|queued| NotTaken::NoMemory(queued.message))?;
        self.outflow.add(len);
        if !self.queue.completes_soon(self.adapter.staged()) {
            self.flush(now);
        }
        let gathering = is_small && self.small.len() <= self.gathers_up_to();
        Ok(if gathering {
            Taken::Gathering
        } else {
            Taken::Sated
        })
    }

    /// How many small messages are worth sending together.
    fn gathers_up_to(&self) -> usize {
        match self.extended && self.credits.can_send() {
            true => Bundle::MAX_COUNT.into(),
            false => self.credits.available().into(),
        }
    }

    /// The send queue has completed up to `request`.
    pub fn sent(&mut self, request: Sequence) {
        self.watch.probing = false;
        self.queue.complete(request, self.adapter.staged());
    }

    /// A message has arrived in `slot`.
    pub fn arrived(&mut self, slot: Slot) {
        // There is a place for every buffer.
        let _ = self.arrivals.push(slot);
    }

    /// Whether there is work that no completion will bring anyone to do. Ask after every use,
    /// since some of it is reported only once. During a service, its end will be soon enough.
    #[inline(always)]
    pub fn wants_worker(&mut self) -> bool {
        !self.in_service
            && (self.closing.is_some()
                || self.queue.can_retire(self.adapter.staged())
                || self.has_early_arrivals()
                || self.wakes_up())
    }

    fn retire(&mut self) -> Option<Upcall<A::Message>> {
        let pending = self.queue.pop()?;
        if let Held::Awaiting(cookie) = pending.held {
            self.awaiting.delivered(cookie);
        }
        let message = self.recover(pending.held, pending.outcome)?;
        Some(Upcall::Finalize(message, pending.outcome))
    }

    /// Gets the message of a step back, if it has one.
    fn recover(&mut self, held: Held<A::Message>, outcome: Outcome) -> Option<A::Message> {
        match (held, outcome) {
            (Held::Nothing | Held::Awaiting(_), _) => None,
            (Held::Message(message), _) => Some(message),
            (Held::Mapped(lane), Outcome::Done { written }) => self.adapter.release(lane, written),
            (Held::Mapped(lane), Outcome::Failed(..)) => self.adapter.release(lane, 0),
        }
    }
}
