// SPDX-License-Identifier: GPL-2.0

//! The control path of one connection: its events, its timer and its one way of closing.
//!
//! Callbacks and other threads only leave notes and wake the worker. The worker alone owns the
//! CM id and the seat, so nothing else can use them late or destroy them twice.

use crate::handshake::{Handshake, Opener};
use crate::peer::Peer;
use crate::rail::Ticket;
use compat::rdma::{CmHandler, CmId};
use compat::work::{Work, Worker, Workqueue};
use compat::{Result, clock, has_work, heap};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{Event, Mailbox, PrivateData};
use o2ib_proto::handshake::{ConnectFailure, Offer};
use o2ib_proto::incident::Stage;
use o2ib_proto::peer::Role;
use o2ib_proto::time::{Instant, Millis, SECOND};

/// The longest that an idle connection's worker sleeps, so that a new `keepalive` takes effect.
const LONGEST_SLEEP: Millis = 120 * SECOND;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

struct Desk {
    events: Mailbox,
    cancelled: Option<Cause>,
    /// It is absent until a request has been answered. The worker takes it while it runs,
    /// and for good when the connection ends.
    handshake: Option<KBox<Handshake>>,
}

#[pin_data]
pub(crate) struct Connection {
    /// No other has had it since the module was loaded.
    pub(crate) id: u64,
    #[pin]
    desk: Mutex<Desk>,
    work: Work<Self>,
}

has_work!(Connection, work);

impl Connection {
    fn new(handshake: Option<KBox<Handshake>>) -> Result<Arc<Self>> {
        let desk = Desk {
            events: Mailbox::default(),
            cancelled: None,
            handshake,
        };
        let work = Work::new()?;
        heap::shared(
            pin_init!(Self { id: NEXT_ID.fetch_add(1, Relaxed), desk <- new_mutex!(desk, "o2ib connection"), work }),
        )
    }

    /// A dial, which starts when it is first woken.
    pub(crate) fn outgoing(peer: Arc<Peer>, offer: Offer) -> Result<Arc<Self>> {
        let rail = peer.interface.rail.clone();
        let handshake = Handshake::new(rail, Opener::Dial(peer, offer), None);
        Self::new(Some(heap::boxed(handshake)?))
    }

    /// Ends the connection, however far it has come.
    pub(crate) fn cancel(self: &Arc<Self>, cause: Cause) {
        self.desk.lock().cancelled.get_or_insert(cause);
        self.wake();
    }

    /// Does all that is due, and returns when to look again.
    fn advance(
        self: &Arc<Self>,
        handshake: &mut Handshake,
    ) -> core::result::Result<Instant, ConnectFailure> {
        let cancelled = self.desk.lock().cancelled;
        cancelled.map_or(Ok(()), |cause| Err(ConnectFailure::Fail(cause)))?;
        handshake.begin(self)?;
        for (event, data) in core::iter::from_fn(|| self.desk.lock().events.take()) {
            handshake.handle(self, event, data.as_bytes())?;
        }
        let Some(channel) = handshake.established() else {
            return handshake.wait();
        };
        let due = channel.maintain().unwrap_or(Instant(Millis::MAX));
        let (closing, _) = channel.epitaph();
        closing.map_or(Ok(due), |cause| Err(ConnectFailure::Fail(cause)))
    }

    /// The one close path.
    fn end(self: &Arc<Self>, mut handshake: KBox<Handshake>, connect_failure: ConnectFailure) {
        let cause = connect_failure.cause();
        if let Some(channel) = handshake.channel() {
            channel.close(cause);
        }
        let established = handshake.established().cloned();
        match (&established, handshake.peer()) {
            (Some(channel), Some(peer)) => peer.disconnected(channel),
            (None, Some(peer)) => peer.not_connected(
                self,
                handshake.role(),
                handshake.route.judge(connect_failure),
            ),
            (_, None) => {}
        }
        handshake.hang_up(&cause);
        handshake.trace(self, format_args!("closed: {cause}"));
        match established {
            Some(channel) => {
                (channel.peer).report(Stage::Close, channel.epitaph().0.unwrap_or(cause))
            }
            // The peer's worker reports a failed dial, once for all its attempts.
            None if handshake.role() == Role::Acceptor => handshake.report_refusal(cause),
            None => {}
        }
        handshake.tear_down();
    }
}

impl Worker for Connection {
    fn run(self: Arc<Self>) {
        let Some(mut handshake) = self.desk.lock().handshake.take() else {
            return;
        };
        match self.advance(&mut handshake) {
            Ok(due) => {
                self.desk.lock().handshake = Some(handshake);
                self.wake_after(clock::now().until(due).clamp(1, LONGEST_SLEEP));
            }
            Err(connect_failure) => self.end(handshake, connect_failure),
        }
    }
}

/// A connection request on the accept workqueue. The connection's own worker starts afterwards.
#[pin_data]
pub(crate) struct AcceptJob {
    pub(crate) connection: Arc<Connection>,
    #[pin]
    handshake: Mutex<Option<KBox<Handshake>>>,
    work: Work<Self>,
}

has_work!(AcceptJob, work);

impl AcceptJob {
    pub(crate) fn new(ticket: Ticket, private_data: &[u8]) -> Result<Arc<Self>> {
        let request = Opener::Request(PrivateData::new(private_data), None);
        let handshake = heap::boxed(Handshake::new(ticket.rail(), request, Some(ticket)))?;
        let (connection, work) = (Connection::new(None)?, Work::new()?);
        heap::shared(pin_init!(Self {
            connection,
            handshake <- new_mutex!(Some(handshake), "o2ib accept"),
            work,
        }))
    }

    pub(crate) fn submit(self: &Arc<Self>, id: CmId) {
        if let Some(handshake) = &mut *self.handshake.lock() {
            handshake.adopt(id);
        }
        self.wake();
    }
}

impl Worker for AcceptJob {
    const QUEUE: Workqueue = Workqueue::Accept;

    fn run(self: Arc<Self>) {
        let Some(mut handshake) = self.handshake.lock().take() else {
            return;
        };
        let result = handshake.begin(&self.connection);
        let mut desk = self.connection.desk.lock();
        if let Err(connect_failure) = result {
            desk.cancelled = Some(connect_failure.cause());
        }
        desk.handshake = Some(handshake);
        drop(desk);
        self.connection.wake();
    }
}

impl CmHandler for Connection {
    fn event(self: &Arc<Self>, event: Event, private_data: &[u8]) {
        self.desk.lock().events.put(event, private_data);
        self.wake();
    }
}
