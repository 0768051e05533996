// SPDX-License-Identifier: GPL-2.0

//! Carrying out the steps that set a connection up, and giving back what they acquired.

use crate::blocking_dial::BlockingDial;
use crate::channel::{Channel, Pair};
use crate::connection::Connection;
use crate::peer::{NotAdmitted, Peer};
use crate::poller_pool::{PollerPool, Seat};
use crate::rail::{Rail, Ticket, service_at};
use crate::settings;
use compat::rdma::{CmId, Neighbor};
use compat::{clock, heap, params, trace};
use core::fmt;
use core::net::SocketAddrV4;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};
use kernel::sync::Arc;
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{self, Event, Phase, PrivateData, Step};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{self, ConnectFailure, Offer, Refusal, Request, Terms};
use o2ib_proto::incident::Stage;
use o2ib_proto::link::Opening;
use o2ib_proto::liveness::{LivenessAction, LivenessTimer};
use o2ib_proto::nid::Nid;
use o2ib_proto::paths::Route;
use o2ib_proto::peer::Role;
use o2ib_proto::time::{Instant, Millis, SECOND};

const DRAIN_TIMEOUT: Millis = 2 * SECOND;
/// In milliseconds. irdma retries its flush at this interval.
const MAX_DRAIN_PAUSE: u32 = 20;
const LAST_PRIVILEGED_PORT: u16 = 1023;

/// Over TCP two connections to one peer need two ports, and a closed one lingers.
static IWARP_PORT_TURN: AtomicU16 = AtomicU16::new(0);

type Result<T = ()> = core::result::Result<T, Cause>;

fn failed(step: &'static str) -> impl Fn(Errno) -> Cause {
    move |errno| Cause::Setup(step, errno)
}

/// How a connection begins.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Opener {
    Dial(Arc<Peer>, Offer),
    Request(PrivateData, Option<CmId>),
}

/// Everything that the connection's worker owns. The fields are dropped in the order in which
/// they must be given back.
pub(crate) struct Handshake {
    blocking_dial: Option<BlockingDial>,
    channel: Option<Arc<Channel>>,
    seat: Option<Seat>,
    id: Option<Arc<CmId>>,
    liveness: Option<LivenessTimer>,
    pollers: Option<Arc<PollerPool>>,
    rail: Arc<Rail>,
    ticket: Option<Ticket>,
    /// Set once the peer counts this as one of its handshakes.
    peer: Option<Arc<Peer>>,
    opener: Option<Opener>,
    role: Role,
    phase: Phase,
    pub(crate) route: Route,
    /// The start of the current timeout, which restarts when the request is sent or accepted.
    began: Instant,
    /// What a reject tells of the interface: its incarnation and greatest queue depth.
    asked_for: Option<(u64, u8)>,
    /// The interface that a request has asked for.
    named: Option<Nid>,
    /// We have accepted, or been accepted.
    agreed: bool,
    /// The peer sends on the channel.
    in_use: bool,
}

impl Handshake {
    pub(crate) fn new(rail: Arc<Rail>, opener: Opener, ticket: Option<Ticket>) -> Self {
        let (role, peer) = match &opener {
            Opener::Dial(peer, _) => (Role::Dialler, Some(peer.clone())),
            Opener::Request(..) => (Role::Acceptor, None),
        };
        Self {
            blocking_dial: None,
            channel: None,
            seat: None,
            id: None,
            liveness: None,
            pollers: None,
            rail,
            ticket,
            peer,
            opener: Some(opener),
            role,
            phase: Phase::Closed,
            route: Route::Open,
            began: clock::now(),
            asked_for: None,
            named: None,
            agreed: false,
            in_use: false,
        }
    }

    pub(crate) fn adopt(&mut self, id: CmId) {
        if let Some(Opener::Request(_, place)) = &mut self.opener {
            *place = Some(id);
        }
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn peer(&self) -> Option<&Arc<Peer>> {
        self.peer.as_ref()
    }

    pub(crate) fn channel(&self) -> Option<&Arc<Channel>> {
        self.channel.as_ref()
    }

    /// The channel, once it carries traffic.
    pub(crate) fn established(&self) -> Option<&Arc<Channel>> {
        self.channel.as_ref().filter(|_| self.in_use)
    }

    /// Takes the first step, if it has not been taken.
    pub(crate) fn begin(
        &mut self,
        owner: &Arc<Connection>,
    ) -> core::result::Result<(), ConnectFailure> {
        match self.opener.take() {
            Some(Opener::Dial(peer, offer)) => self.dial(owner, &peer, offer),
            Some(Opener::Request(data, Some(id))) => self.answer(owner, id, data.as_bytes()),
            _ => Ok(()),
        }
        .map_err(ConnectFailure::Fail)
    }

    fn own(&mut self, id: CmId) -> Result<Arc<CmId>> {
        let id = heap::allocate(|flags| Arc::new(id, flags)).map_err(failed("keep an id"))?;
        Ok(self.id.insert(id).clone())
    }

    fn pollers(&mut self) -> Result<Arc<PollerPool>> {
        let pollers = self.rail.pollers().ok_or(Cause::DeviceRemoved)?;
        Ok(self.pollers.insert(pollers).clone())
    }

    fn dial(&mut self, owner: &Arc<Connection>, peer: &Peer, mut offer: Offer) -> Result {
        self.trace(owner, format_args!("dialling"));
        offer.0.extensions = offer.0.extensions.min(self.rail.extensions());
        let device = &self.pollers()?.device;
        offer.0.depth = device.limits().depth(offer.0.depth);
        let id = CmId::new(&self.rail.namespace, owner.clone()).map_err(failed("make an id"))?;
        let id = self.own(id)?;
        (self.phase, self.route) = (Phase::ResolvingAddress(offer), peer.route());

        let resolve = |port| {
            let from = SocketAddrV4::new(self.rail.address, port);
            id.resolve_address(
                from,
                service_at(peer.nid.address()),
                cm::FIRST_ADDRESS_TIMEOUT,
            )
        };
        let is_removed = || !self.rail.namespace.has_address(self.rail.address);
        let explain = |errno| match is_removed() {
            true => Cause::AddressRemoved,
            false => Cause::NoIpRoute(errno),
        };
        if !params::use_privileged_port() {
            return resolve(0).map_err(explain);
        }
        let skip = match device.is_iwarp() {
            true => IWARP_PORT_TURN.fetch_add(1, Relaxed) % (LAST_PRIVILEGED_PORT / 2),
            false => 0,
        };
        let taken = |result: &_| matches!(result, Err(Errno::EADDRINUSE | Errno::EADDRNOTAVAIL));
        let mut attempts = (1..=LAST_PRIVILEGED_PORT - skip).rev().map(resolve);
        // A removed address gives the same error as a port that is in use.
        match attempts.find(|result| !taken(result) || is_removed()) {
            Some(result) => result.map_err(explain),
            None => Err(Cause::NoPrivilegedPort),
        }
    }

    fn answer(&mut self, owner: &Arc<Connection>, id: CmId, private_data: &[u8]) -> Result {
        let id = self.own(id)?;
        if id.is_withdrawn() {
            return Err(Cause::Reset);
        }
        let source = id.peer_address();
        self.named = Request::named(private_data);
        let request = Request::parse(private_data, source, params::require_privileged_port())?;
        let interface = match self.rail.interface(request.target()) {
            Some(interface) if interface.is_active() => Ok(interface),
            None if !self.rail.is_unused() => Err(Refusal::UnknownNid(request.target())),
            _ => Err(Refusal::Early),
        }?;
        let max_depth = self
            .pollers()?
            .device
            .limits()
            .depth(interface.peer_credits);
        self.asked_for = Some((interface.local.stamp, max_depth));
        let terms = request.terms(interface.local, max_depth, self.rail.extensions())?;

        self.peer = loop {
            let peer = interface
                .peer(terms.peer.nid)
                .map_err(|errno| match errno {
                    Errno::ESHUTDOWN => Refusal::Early.into(),
                    _ => Cause::Setup("record the peer", errno),
                })?;
            match peer.admit(owner) {
                Ok(()) => break Some(peer),
                Err(NotAdmitted::Because(cause)) => return Err(cause),
                Err(NotAdmitted::Dismissed) => interface.peers.remove(&peer),
            }
        };
        self.trace(owner, format_args!("accepting"));
        self.open_channel(owner, &id, terms.depth)?;
        let (path, port) = (id.path_mtu(), self.pollers()?.device.mtu());
        if let (Some(peer), true) = (&self.peer, (1..path).contains(&port)) {
            peer.report(Stage::Open, Cause::SmallerMtu { path, port });
        }
        (self.phase, self.began) = (Phase::Accepting(terms), clock::now());
        // Even if accepting fails, the request has had its answer.
        self.agreed = true;
        (id.accept(&terms.acceptance(params::checksum()))).map_err(Cause::ConnectError)
    }

    fn open_channel(&mut self, owner: &Arc<Connection>, id: &Arc<CmId>, depth: u8) -> Result {
        let (Some(pollers), Some(peer)) = (&self.pollers, &self.peer) else {
            return Err(Cause::DeviceRemoved);
        };
        if !id.is_on(&pollers.device) {
            return Err(Cause::WrongDevice);
        }
        let limits = pollers.device.limits();
        let mut budget = limits.budget(depth, peer.ni.tunables().concurrent_sends);
        let seat = pollers.seat(peer.ni.partition_of(peer.nid), budget.completions());
        let seat = self
            .seat
            .insert(seat.map_err(failed("make a completion queue"))?);
        let pair =
            Pair::new(id, &seat.cq, &mut budget, seat.tag).map_err(|errno| match self.role {
                Role::Acceptor if id.is_withdrawn() => Cause::Reset,
                _ => Cause::Setup("make a queue pair", errno),
            })?;
        let channel = Channel::new(
            pair,
            &budget,
            id.path_mtu(),
            seat.partition,
            owner.clone(),
            peer.clone(),
        );
        let channel = channel.map_err(failed("make queues"))?;
        seat.assign(Some(channel.clone()));
        self.channel = Some(channel);
        Ok(())
    }

    /// Acts on one event of the CM's.
    pub(crate) fn handle(
        &mut self,
        owner: &Arc<Connection>,
        event: Event,
        private_data: &[u8],
    ) -> core::result::Result<(), ConnectFailure> {
        let (Some(id), Some(peer)) = (self.id.clone(), &self.peer) else {
            return Ok(());
        };
        self.agreed |= event == Event::Established;
        match self.phase.advance(event, private_data) {
            Step::Wait => Ok(()),
            Step::ResolveAddress => {
                let [from, to] = [self.rail.address, peer.nid.address()].map(service_at);
                let started = id.resolve_address(from, to, cm::ADDRESS_TIMEOUT);
                started.map_err(|errno| ConnectFailure::Fail(Cause::NoIpRoute(errno)))
            }
            Step::ResolveRoute => {
                let tos = peer.tos();
                // The SA may answer otherwise for another type of service than it was asked for.
                let may_cache = params::path_cache() && tos.unwrap_or(0) == 0;
                let set_path = || self.rail.paths().is_some_and(|paths| paths.set_path(&id));
                if may_cache && self.route.try_cache(set_path) {
                    return self.handle(owner, Event::RouteResolved, &[]);
                }
                (id.resolve_route(tos).map_err(failed("resolve a route")))
                    .map_err(ConnectFailure::Fail)
            }
            Step::Connect(offer) => {
                if let (mtu @ 1.., Some(pollers)) = (params::fixed().ib_mtu, &self.pollers) {
                    id.set_path_mtu(pollers.device.limit_mtu(mtu));
                }
                (self.open_channel(owner, &id, offer.0.depth)).map_err(ConnectFailure::Fail)?;
                self.request(owner, id, offer)
            }
            Step::Establish(terms) => {
                self.establish(terms).map_err(ConnectFailure::Fail)?;
                if let Some(paths) = self
                    .route
                    .disproves_cache()
                    .then(|| self.rail.paths())
                    .flatten()
                {
                    paths.forget(&id);
                }
                self.trace(owner, format_args!("established"));
                Ok(())
            }
            Step::End(connect_failure) => Err(connect_failure),
        }
    }

    fn request(
        &mut self,
        owner: &Arc<Connection>,
        id: Arc<CmId>,
        offer: Offer,
    ) -> core::result::Result<(), ConnectFailure> {
        self.start_request_timers();
        let request = offer.request(params::checksum());
        let sent = match &self.pollers {
            Some(pollers) if pollers.device.blocks_to_connect() => {
                BlockingDial::start(owner, id, request).map(|dial| self.blocking_dial = Some(dial))
            }
            _ => id.connect(&request),
        };
        sent.map_err(|errno| cm::connect_failed(offer, errno))
    }

    fn start_request_timers(&mut self) {
        let now = clock::now();
        // With a cached path the SA may be down, and an IPoIB peer needs it to answer ARP.
        if let (Some(peer), Some(pollers), false) =
            (&self.peer, &self.pollers, self.route == Route::Cached)
        {
            // TCP retransmits soon enough. A retry is not restarted, or slow ARP replies could
            // keep a request from ever being answered.
            let may_restart = !pollers.device.is_iwarp() && !peer.is_retrying();
            self.liveness = Some(LivenessTimer::new(
                self.began,
                peer.is_suspect(),
                may_restart,
                now,
            ));
        }
        self.began = now;
    }

    /// Returns when to poll again, or `None` once probing has stopped.
    fn poll_liveness(
        &mut self,
        offer: Offer,
    ) -> core::result::Result<Option<Instant>, ConnectFailure> {
        while let (Some(timer), Some(id)) = (&mut self.liveness, &self.id) {
            let neighbor = Neighbor::find(id);
            match timer.poll_action(neighbor.as_ref().map(Neighbor::confirmed_at), clock::now()) {
                LivenessAction::SendProbe => neighbor.iter().for_each(Neighbor::send_arp_request),
                LivenessAction::Wait(due) => return Ok(Some(due)),
                LivenessAction::Stop => self.liveness = None,
                LivenessAction::RestartConnect => return Err(ConnectFailure::Retry(offer)),
                LivenessAction::Unresponsive => {
                    return Err(ConnectFailure::Fail(Cause::NoArpReply));
                }
            }
        }
        Ok(None)
    }

    fn establish(&mut self, terms: Terms) -> Result {
        let (Some(channel), Some(pollers)) = (&self.channel, &self.pollers) else {
            return Err(Cause::DeviceRemoved);
        };
        let opening = match (pollers.device.is_iwarp(), self.role) {
            (false, _) => Opening::Either,
            (true, Role::Dialler) => Opening::Speak,
            (true, Role::Acceptor) => Opening::Listen,
        };
        channel
            .establish(terms, opening)
            .map_err(failed("make tokens"))?;
        channel
            .peer
            .connected(channel, self.role, terms.peer.stamp)?;
        let (agreed, wanted) = (
            terms.depth,
            pollers
                .device
                .limits()
                .depth(channel.peer.interface.peer_credits),
        );
        if agreed < wanted && self.role == Role::Dialler {
            channel
                .peer
                .report(Stage::Open, Cause::SmallerDepth { agreed, wanted });
        }
        self.in_use = true;
        (self.blocking_dial, self.liveness, self.ticket) = (None, None, None);
        Ok(())
    }

    /// While the handshake is under way: when to look again, unless it has taken too long.
    pub(crate) fn wait(&mut self) -> core::result::Result<Instant, ConnectFailure> {
        if let (Phase::Accepting(_), Some(id), Some(channel)) =
            (self.phase, &self.id, &self.channel)
        {
            if channel.has_early_arrivals() {
                id.notify_traffic();
            }
        }
        let mut due = None;
        if let Some(offer) = self.phase.offer() {
            if let Some(dial) = &self.blocking_dial {
                dial.check_status(offer)?;
            }
            due = self.poll_liveness(offer)?;
        }
        let deadline = (self.began).after(self.route.patience(settings::connect_timeout()));
        match clock::now() < deadline {
            true => Ok(due.map_or(deadline, |due| due.min(deadline))),
            false => Err(ConnectFailure::Fail(Cause::ConnectTimeout)),
        }
    }

    /// Tells the peer that it is over, and takes in what the device had completed by then.
    pub(crate) fn hang_up(&mut self, cause: &Cause) {
        self.blocking_dial = None;
        match (&self.id, self.role) {
            (Some(id), _) if self.agreed => id.disconnect(),
            (Some(id), Role::Acceptor) => id.reject(&handshake::rejection(cause, self.asked_for)),
            _ => {}
        }
        self.drain_queue_pair();
    }

    /// irdma's software flush leaves completions that point to their queue pair, and destroying
    /// that does not remove them from a shared queue. The wait is bounded, since a dead device
    /// flushes nothing.
    fn drain_queue_pair(&self) {
        let (Some(seat), Some(channel), Some(pollers)) = (&self.seat, &self.channel, &self.pollers)
        else {
            return;
        };
        // On other transports, disconnecting has done this.
        if !self.agreed || pollers.device.is_iwarp() {
            channel.start_flush();
        }
        let (deadline, mut pause) = (clock::now().after(DRAIN_TIMEOUT), 1);
        loop {
            seat.cq.flush_completions();
            if channel.is_drained() || seat.cq.has_failed() || clock::now() >= deadline {
                return;
            }
            clock::sleep(pause);
            pause = (pause * 2).min(MAX_DRAIN_PAUSE);
        }
    }

    /// Logs why a request came to nothing.
    pub(crate) fn report_refusal(&self, cause: Cause) {
        // A dialler that hangs up or withdraws its request reports its own reasons.
        let withdrawn = matches!(cause, Cause::Reset | Cause::CmRejected(_));
        if let (Some(id), false) = (&self.id, withdrawn) {
            self.rail
                .report_refusal(id.peer_address(), self.named, cause);
        }
    }

    pub(crate) fn trace(&self, owner: &Connection, step: fmt::Arguments<'_>) {
        if let Some(peer) = &self.peer {
            trace::connection(owner.id, peer.interface.local.nid, peer.nid, step);
        }
    }

    /// Destroys the queue pair and finalizes what was on it. The rest goes with `self`.
    pub(crate) fn tear_down(&mut self) {
        if let (Some(seat), Some(channel)) = (&self.seat, &self.channel) {
            seat.assign(None);
            channel.destroy_queue_pair();
            // First, since LNet may block this thread.
            self.id = None;
            channel.abort_messages();
        }
    }
}
