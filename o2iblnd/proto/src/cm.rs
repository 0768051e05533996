// SPDX-License-Identifier: GPL-2.0

//! The life of a connection as the RDMA connection manager (CM) reports it.

use crate::cause::Cause;
use crate::errno::Errno;
use crate::handshake::{ConnectFailure, Offer, Terms};
use crate::time::{Millis, SECOND};
use core::mem::discriminant;

/// The kernel sends the ARP request before it queues the resolution. It misses a reply that
/// arrives in between, and looks again only at the timeout. So the first timeout is short.
pub const FIRST_ADDRESS_TIMEOUT: Millis = SECOND / 10;
/// By default the kernel gives up on a neighbor after three seconds.
pub const ADDRESS_TIMEOUT: Millis = 4 * SECOND;

/// What the CM says of a connection.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    AddressResolved,
    AddressError(Errno),
    RouteResolved,
    RouteError(Errno),
    ConnectResponse,
    ConnectError(Errno),
    Unreachable,
    /// With the transport's own status.
    Rejected(i32),
    Established,
    Disconnected,
    DeviceRemoval,
    /// Anything that calls for no action, such as the end of time-wait.
    Other,
}

const EVENT_KINDS: usize = 12;

/// The bytes that came with an event.
#[derive(Clone, Copy)]
pub struct PrivateData {
    bytes: [u8; u8::MAX as usize],
    len: usize,
}

impl PrivateData {
    /// Copies as much as the CM can carry.
    pub fn new(data: &[u8]) -> Self {
        let mut bytes = [0; u8::MAX as usize];
        let len = bytes.iter_mut().zip(data).map(|(to, from)| *to = *from);
        Self {
            len: len.count(),
            bytes,
        }
    }

    /// The bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

/// Events on their way from the CM's callback to a worker.
///
/// It cannot overflow, since a repeat of a waiting event adds nothing.
#[derive(Default)]
pub struct Mailbox {
    events: [Option<Event>; EVENT_KINDS],
    /// From the peer's first answer, which settles the handshake.
    answer: Option<PrivateData>,
}

impl Mailbox {
    /// Stores an event.
    pub fn put(&mut self, event: Event, private_data: &[u8]) {
        if matches!(event, Event::Established | Event::Rejected(_)) {
            self.answer
                .get_or_insert_with(|| PrivateData::new(private_data));
        }
        let suits = |place: &&mut Option<Event>| match place {
            Some(waiting) => discriminant(waiting) == discriminant(&event),
            None => true,
        };
        if let Some(place) = self.events.iter_mut().find(suits) {
            place.get_or_insert(event);
        }
    }

    /// Takes the oldest event, with the data of the peer's answer if there was one.
    pub fn take(&mut self) -> Option<(Event, PrivateData)> {
        let event = self.events[0].take()?;
        self.events.rotate_left(1);
        Some((event, self.answer.unwrap_or_else(|| PrivateData::new(&[]))))
    }
}

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A dial waits for the peer's hardware address.
    ResolvingAddress(Offer),
    /// The same, after the short first timeout.
    ResolvingAddressAgain(Offer),
    /// A dial waits for a path.
    ResolvingRoute(Offer),
    /// A dial waits for the answer to its request.
    Connecting(Offer),
    /// A request was accepted, and the peer has yet to confirm.
    Accepting(Terms),
    /// It carries traffic.
    Established,
    /// It is over.
    Closed,
}

/// What to do about an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing.
    Wait,
    /// Resolve the address again, with [`ADDRESS_TIMEOUT`].
    ResolveAddress,
    /// Ask for a path.
    ResolveRoute,
    /// Make the queue pair and send the request.
    Connect(Offer),
    /// Start carrying traffic.
    Establish(Terms),
    /// Close.
    End(ConnectFailure),
}

impl Phase {
    /// The offer of a dial that has had no answer.
    pub fn offer(&self) -> Option<Offer> {
        match *self {
            Self::ResolvingAddress(offer)
            | Self::ResolvingAddressAgain(offer)
            | Self::ResolvingRoute(offer)
            | Self::Connecting(offer) => Some(offer),
            Self::Accepting(_) | Self::Established | Self::Closed => None,
        }
    }

    /// Moves on by one event. Every event has a result in every phase.
    pub fn advance(&mut self, event: Event, private_data: &[u8]) -> Step {
        let fail = |cause| Step::End(ConnectFailure::Fail(cause));
        let step = match (*self, event) {
            (Self::Closed, _) | (_, Event::Other) => Step::Wait,

            (Self::ResolvingAddress(offer), Event::AddressError(Errno::ETIMEDOUT)) => {
                *self = Self::ResolvingAddressAgain(offer);
                Step::ResolveAddress
            }
            (
                Self::ResolvingAddress(offer) | Self::ResolvingAddressAgain(offer),
                Event::AddressResolved,
            ) => {
                *self = Self::ResolvingRoute(offer);
                Step::ResolveRoute
            }
            (Self::ResolvingRoute(offer), Event::RouteResolved) => Step::Connect(offer),
            (Self::Connecting(offer), Event::Established) => match offer.accepted(private_data) {
                Ok(terms) => Step::Establish(terms),
                Err(violation) => fail(violation.into()),
            },
            (Self::Connecting(offer), Event::Rejected(status)) => {
                Step::End(offer.rejected(status, private_data))
            }
            (Self::Accepting(terms), Event::Established) => Step::Establish(terms),

            // Good news that is late, repeated or out of turn changes nothing.
            (_, Event::AddressResolved | Event::RouteResolved) => Step::Wait,
            (_, Event::Established | Event::ConnectResponse) => Step::Wait,

            (Self::Established, Event::Disconnected) => fail(Cause::Disconnected),
            (_, Event::Disconnected) => fail(Cause::Reset),
            (_, Event::AddressError(errno)) => fail(Cause::NoAddress(errno)),
            (_, Event::RouteError(errno)) => fail(Cause::NoRoute(errno)),
            (_, Event::ConnectError(errno)) => fail(Cause::ConnectError(errno)),
            // On an established RoCE connection this means that the peer's MAC has changed.
            (_, Event::Unreachable) => fail(Cause::Unreachable),
            (_, Event::Rejected(status)) => fail(Cause::CmRejected(status)),
            (_, Event::DeviceRemoval) => fail(Cause::DeviceRemoved),
        };
        match step {
            Step::Connect(offer) => *self = Self::Connecting(offer),
            Step::Establish(_) => *self = Self::Established,
            Step::End(_) => *self = Self::Closed,
            Step::Wait | Step::ResolveAddress | Step::ResolveRoute => {}
        }
        step
    }
}

/// What follows when the CM will not send `offer`. iWARP opens its TCP connection within that
/// call, so it reports here what other transports report by event.
pub fn connect_failed(offer: Offer, errno: Errno) -> ConnectFailure {
    ConnectFailure::Fail(match errno {
        Errno::EADDRINUSE | Errno::EADDRNOTAVAIL => return ConnectFailure::Retry(offer),
        Errno::ECONNREFUSED => Cause::TcpRefused,
        Errno::EHOSTUNREACH => Cause::NoAddress(errno),
        Errno::ENETUNREACH => Cause::NoIpRoute(errno),
        Errno::ETIMEDOUT => Cause::ConnectTimeout,
        _ => Cause::ConnectError(errno),
    })
}
