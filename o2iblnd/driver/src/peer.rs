// SPDX-License-Identifier: GPL-2.0

//! One remote NID: its connections, and the messages that wait for the first of them.

use crate::channel::Channel;
use crate::connection::Connection;
use crate::driver::Ni;
use crate::interface::Interface;
use crate::settings;
use compat::heap::{self, Fifo};
use compat::work::{Work, Worker};
use compat::{Result, clock, has_work};
use core::sync::atomic::Ordering::Relaxed;
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use lnet_ffi::Message;
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{ConnectFailure, Offer, Refusal};
use o2ib_proto::incident::{Incident, Stage};
use o2ib_proto::link::NotTaken;
use o2ib_proto::nid::Nid;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::paths::Route;
use o2ib_proto::peer::{Contact, Next, Policy, Role};
use o2ib_proto::rota::Rota;
use o2ib_proto::time::Instant;
use o2ib_proto::tunables::MOST_CONNS_PER_PEER;

const NO_MEMORY: Outcome = Outcome::Failed(Errno::ENOMEM, Health::LocalDropped);
const NO_RECORD: Cause = Cause::Setup("record the connection", Errno::ENOMEM);

struct Established {
    channel: Arc<Channel>,
    /// The peer's incarnation.
    stamp: u64,
}

struct State {
    contact: Contact,
    channels: Fifo<Established>,
    handshakes: Fifo<Arc<Connection>>,
    waiting: Fifo<Message>,
    last_heard: Instant,
    /// The last connection has failed, and LNet has yet to hear of it.
    failed: bool,
    /// Once set, the record takes nothing new and its worker empties it.
    dismissed: Option<Cause>,
}

#[pin_data]
pub(crate) struct Peer {
    pub(crate) nid: Nid,
    pub(crate) interface: Arc<Interface>,
    #[pin]
    state: Mutex<State>,
    pub(crate) rota: Rota,
    work: Work<Self>,
    /// Last, since dropping it lets the interface's shutdown end.
    pub(crate) ni: Arc<Ni>,
}

has_work!(Peer, work);

/// Why a request was not admitted.
pub(crate) enum NotAdmitted {
    /// The record is out of date.
    Dismissed,
    Because(Cause),
}

impl Peer {
    pub(crate) fn new(interface: Arc<Interface>, ni: Arc<Ni>, nid: Nid) -> Result<Arc<Self>> {
        let state = State {
            contact: Contact::new(Offer::new(
                interface.local,
                nid,
                interface.peer_credits,
                interface.rail.extensions(),
            )),
            channels: Fifo::new(1)?,
            handshakes: Fifo::new(1)?,
            waiting: Fifo::new(0)?,
            last_heard: Instant::default(),
            failed: false,
            dismissed: None,
        };
        let work = Work::new()?;
        heap::shared(pin_init!(Self {
            nid,
            interface,
            state <- new_mutex!(state, "o2ib peer"),
            rota: Rota::default(),
            work,
            ni,
        }))
    }

    /// The channel whose turn it is.
    #[inline]
    pub(crate) fn next_channel(&self, is_bulk: bool) -> Option<Arc<Channel>> {
        let state = self.state.lock();
        let place = self.rota.pick(is_bulk, state.channels.len())?;
        let next = state
            .channels
            .get(place)
            .filter(|_| state.dismissed.is_none());
        next.map(|next| next.channel.clone())
    }

    /// Sends a message on one of its channels, or hands it back if that has closed.
    #[inline]
    pub(crate) fn send(
        self: &Arc<Self>,
        channel: &Arc<Channel>,
        message: Message,
        is_bulk: bool,
    ) -> Option<Message> {
        match channel.submit(message) {
            Ok(taken) => self.rota.sent(is_bulk, taken),
            Err(NotTaken::NoMemory(message)) => message.finalize(NO_MEMORY),
            Err(NotTaken::Closed(message)) => {
                self.disconnected(channel);
                return Some(message);
            }
        }
        None
    }

    /// Keeps a message until there is a channel. Hands it back if there is one already, or if
    /// another record must take this one's place.
    #[cold]
    pub(crate) fn hold(self: &Arc<Self>, message: Message) -> Option<Message> {
        let mut state = self.state.lock();
        if state.dismissed.is_some() {
            drop(state);
            self.interface.peers.remove(self);
            return Some(message);
        }
        if !state.channels.is_empty() {
            return Some(message);
        }
        let queued = state.waiting.push(message);
        drop(state);
        self.wake();
        queued.unwrap_or_else(|message| message.finalize(NO_MEMORY));
        None
    }

    /// Decides on a request. If it is admitted, `connection` reports how its handshake ends.
    pub(crate) fn admit(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
    ) -> core::result::Result<(), NotAdmitted> {
        let mut state = self.state.lock();
        if state.dismissed.is_some() {
            return Err(NotAdmitted::Dismissed);
        }
        let refused = |refusal: Refusal| NotAdmitted::Because(refusal.into());
        state.contact.admit().map_err(refused)?;
        let listed = state.handshakes.push(connection.clone());
        drop(state);
        listed.map_err(|_| {
            self.not_connected(connection, Role::Acceptor, ConnectFailure::Fail(NO_RECORD));
            NotAdmitted::Because(NO_RECORD)
        })
    }

    /// A handshake has succeeded, with the peer's incarnation `stamp`.
    pub(crate) fn connected(
        self: &Arc<Self>,
        channel: &Arc<Channel>,
        role: Role,
        stamp: u64,
    ) -> core::result::Result<(), Cause> {
        self.close_channels(Cause::Restarted, |old| old != stamp);
        let mut state = self.state.lock();
        state.dismissed.map_or(Ok(()), Err)?;
        let established = Established {
            channel: channel.clone(),
            stamp,
        };
        channel.place.store(state.channels.len(), Relaxed);
        state.channels.push(established).map_err(|_| NO_RECORD)?;
        (state.handshakes).remove(|listed| Arc::ptr_eq(listed, &channel.connection));
        state.contact.connected(role);
        state.failed = false;
        self.wake();
        Ok(())
    }

    /// A handshake has ended without a connection.
    pub(crate) fn not_connected(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        role: Role,
        connect_failure: ConnectFailure,
    ) {
        let mut state = self.state.lock();
        (state.handshakes).remove(|listed| Arc::ptr_eq(listed, connection));
        state
            .contact
            .not_connected(role, connect_failure, clock::now());
        self.wake();
    }

    /// Stops using a channel that has closed. It may be told more than once.
    pub(crate) fn disconnected(self: &Arc<Self>, channel: &Arc<Channel>) {
        let (cause, last_heard) = channel.epitaph();
        let mut state = self.state.lock();
        let is_it = |listed: &Established| Arc::ptr_eq(&listed.channel, channel);
        if state.channels.remove(is_it).is_some() {
            for (place, listed) in state.channels.iter().enumerate() {
                listed.channel.place.store(place, Relaxed);
            }
            let is_fault = cause.is_some_and(|cause| cause.is_fault());
            state.contact.disconnected(is_fault);
            state.last_heard = state.last_heard.max(last_heard);
            state.failed = state.channels.is_empty() && is_fault;
            self.wake();
        }
    }

    /// Closes the channels to those incarnations that `wanted` accepts, and counts them.
    pub(crate) fn close_channels(
        self: &Arc<Self>,
        cause: Cause,
        wanted: impl Fn(u64) -> bool,
    ) -> usize {
        let next = || {
            let state = self.state.lock();
            let found = state.channels.iter().find(|listed| wanted(listed.stamp));
            found.map(|listed| listed.channel.clone())
        };
        // Bounded, since a busy peer reconnects as fast as this closes.
        let count = self.state.lock().channels.len();
        let close = |channel: Arc<Channel>| {
            channel.close(cause);
            self.disconnected(&channel);
        };
        core::iter::from_fn(next).take(count).map(close).count()
    }

    /// Has the worker close everything and forget the peer.
    pub(crate) fn dismiss(self: &Arc<Self>, cause: Cause) {
        self.state.lock().dismissed.get_or_insert(cause);
        self.wake();
    }

    /// The type of service of dials, if one is set.
    pub(crate) fn tos(&self) -> Option<u8> {
        self.ni.tunables().tos.try_into().ok()
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.state.lock().contact.is_suspect()
    }

    pub(crate) fn is_retrying(&self) -> bool {
        self.state.lock().contact.is_retrying()
    }

    pub(crate) fn route(&self) -> Route {
        self.state.lock().contact.route()
    }

    pub(crate) fn connection_count(&self) -> usize {
        let [channels, handshakes, _] = self.counts();
        channels + handshakes
    }

    /// Its channels, its handshakes and the messages that wait for them.
    pub(crate) fn counts(&self) -> [usize; 3] {
        let state = self.state.lock();
        [
            state.channels.len(),
            state.handshakes.len(),
            state.waiting.len(),
        ]
    }

    pub(crate) fn channels(&self) -> impl Iterator<Item = Arc<Channel>> + '_ {
        (0..).map_while(|index| self.channel(index))
    }

    pub(crate) fn report(&self, stage: Stage, cause: Cause) {
        let (local, peer) = (self.interface.local.nid, self.nid);
        self.interface.rail.report(Incident {
            stage,
            local,
            peer,
            cause,
        });
    }

    pub(crate) fn channel(&self, index: usize) -> Option<Arc<Channel>> {
        let state = self.state.lock();
        let found = state.channels.get(index);
        found.map(|listed| listed.channel.clone())
    }

    fn dial(self: &Arc<Self>, offer: Offer) {
        let connection = Connection::outgoing(self.clone(), offer);
        let mut state = self.state.lock();
        match connection {
            Ok(connection) if state.handshakes.push(connection.clone()).is_ok() => {
                connection.wake()
            }
            _ => (state.contact).not_connected(
                Role::Dialler,
                ConnectFailure::Fail(NO_RECORD),
                clock::now(),
            ),
        }
    }

    fn report_failure(&self, cause: Cause) {
        let (waiting, last_heard) = {
            let state = self.state.lock();
            (!state.waiting.is_empty(), state.last_heard)
        };
        if waiting && cause.is_fault() {
            self.report(Stage::Dial, cause);
            self.ni.notify_down(self.nid, last_heard);
        }
    }

    /// Those that LNet sends meanwhile get a decision of their own.
    fn fail_waiting(&self, cause: Cause) {
        let count = self.state.lock().waiting.len();
        for message in core::iter::from_fn(|| self.state.lock().waiting.pop()).take(count) {
            message.finalize(cause.unsent_outcome());
        }
    }

    /// Empties a dismissed record.
    fn retire(self: &Arc<Self>, cause: Cause) {
        self.interface.peers.remove(self);
        self.report_failure(cause);
        self.fail_waiting(cause);
        for connection in core::iter::from_fn(|| self.state.lock().handshakes.pop()) {
            connection.cancel(cause);
        }
        self.close_channels(cause, |_| true);
    }
}

impl Worker for Peer {
    fn run(self: Arc<Self>) {
        let policy = Policy {
            connections: self
                .ni
                .tunables()
                .conns_per_peer
                .clamp(1, MOST_CONNS_PER_PEER),
            patience: settings::connect_queue_timeout(),
        };
        loop {
            let mut state = self.state.lock();
            if core::mem::take(&mut state.failed) {
                let last_heard = state.last_heard;
                drop(state);
                self.ni.notify_down(self.nid, last_heard);
                continue;
            }
            if let Some(cause) = state.dismissed {
                drop(state);
                return self.retire(cause);
            }
            if !state.channels.is_empty() {
                if let Some(message) = state.waiting.pop() {
                    drop(state);
                    self.interface.send(self.nid, message);
                    continue;
                }
            }
            let (waiting, now) = (!state.waiting.is_empty(), clock::now());
            match state.contact.next(waiting, policy, now) {
                Next::GiveUp(cause) => state.dismissed = Some(cause),
                next @ (Next::Fail(cause) | Next::FailAgain(cause)) => {
                    drop(state);
                    if next == Next::Fail(cause) {
                        self.report_failure(cause);
                    }
                    self.fail_waiting(cause);
                    // A fresh run, so that a sender that never gives up cannot keep the CPU.
                    return self.wake();
                }
                Next::Dial(offer) => {
                    drop(state);
                    self.dial(offer);
                }
                Next::Wait(Some(time)) => return self.wake_after(now.until(time)),
                Next::Wait(None) => return,
            }
        }
    }
}
