// SPDX-License-Identifier: GPL-2.0
//! One end of a connection, and its worker: the handshake, the timer and the close.

use crate::audit::Audit;
use crate::cm::{CONSUMER_REJECT, Signal};
use crate::device::{Device, Packet};
use crate::traffic::Completion;
use crate::world::{KEEPALIVE, TIMEOUT, World, node_of};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{Event, Mailbox, Phase, Step};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{ConnectFailure, Offer, Refusal, Request, Terms, rejection};
use o2ib_proto::link::{DispatchContext, Link, Opening, Sequence};
use o2ib_proto::liveness::{LivenessAction, LivenessTimer};
use o2ib_proto::paths::{Record, Route};
use o2ib_proto::peer::Role;
use o2ib_proto::time::Instant;
use o2ib_proto::tunables::{connect_timeout, high_water, message_timeout};
use o2ib_proto::wire::{Order, Reject};
use std::collections::VecDeque;
use std::iter::successors;
use std::net::SocketAddrV4;

pub struct Connection {
    pub node: usize,
    pub remote: Option<usize>,
    pub events: Mailbox,
    pub cancelled: Option<Cause>,
    /// When its worker runs next.
    pub due: Option<Instant>,
    pub link: Option<Box<Link<Device>>>,
    pub completions: VecDeque<Completion>,
    /// Requests that have been carried out, and whose acknowledgements are on their way.
    pub unacknowledged: VecDeque<Sequence>,
    /// What TCP has taken and not delivered.
    pub wire: VecDeque<Packet>,
    /// The threads that make upcalls, each with the time until which LNet blocks it.
    pub dispatchers: Vec<(Instant, DispatchContext)>,
    pub can_receive: bool,
    /// Its queue pair has failed.
    pub is_broken: bool,
    pub is_over: bool,
    /// A test gives it an acceptance that has no data.
    pub takes_bad_answers: bool,
    pub audit: Audit,
    /// Set once it carries traffic.
    pub terms: Option<Terms>,
    pub phase: Phase,
    peer: Option<usize>,
    pub role: Role,
    request: Option<Vec<u8>>,
    asked_for: Option<(u64, u8)>,
    is_agreed: bool,
    began: Instant,
    route: Route,
    /// If it came from the cache.
    pub path: Option<Record>,
    liveness: Option<LivenessTimer>,
    /// When the peer last answered an ARP request.
    confirmed_at: Instant,
}

impl Connection {
    fn new(node: usize, role: Role, now: Instant) -> Self {
        Self {
            node,
            remote: None,
            events: Mailbox::default(),
            cancelled: None,
            due: Some(now),
            link: None,
            completions: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            wire: VecDeque::new(),
            dispatchers: Vec::new(),
            can_receive: false,
            is_broken: false,
            is_over: false,
            takes_bad_answers: false,
            audit: Audit::default(),
            terms: None,
            phase: Phase::Closed,
            peer: None,
            role,
            request: None,
            asked_for: None,
            is_agreed: false,
            began: now,
            route: Route::Open,
            path: None,
            liveness: None,
            confirmed_at: Instant::default(),
        }
    }

    pub fn link(&mut self) -> &mut Link<Device> {
        self.link.as_mut().expect("it has no queue pair")
    }
}

impl World {
    pub fn dial(&mut self, peer: usize, mut offer: Offer) {
        let (node, index) = (self.peers[peer].node, self.connections.len());
        let profile = &self.nodes[node].profile;
        offer.0.depth = profile.limits.depth(offer.0.depth);
        self.connections.push(Connection {
            peer: Some(peer),
            route: self.peers[peer].contact.route(),
            phase: Phase::ResolvingAddress(offer),
            ..Connection::new(node, Role::Dialler, self.now)
        });
        self.peers[peer].handshakes.push(index);
        self.census.count("dials");
        self.tell(index, Event::AddressResolved);
    }

    pub fn incoming(&mut self, node: usize, dial: usize, data: Vec<u8>) {
        if self.nodes[node].ignores_requests {
            return;
        }
        self.connections.push(Connection {
            remote: Some(dial),
            request: Some(data),
            ..Connection::new(node, Role::Acceptor, self.now)
        });
    }

    pub fn run_connection(&mut self, index: usize) {
        self.connections[index].due = None;
        if !self.connections[index].is_over {
            match self.advance(index) {
                Ok(due) => self.connections[index].due = self.connections[index].due.or(due),
                Err(connect_failure) => self.end(index, connect_failure),
            }
        }
    }

    fn advance(&mut self, index: usize) -> Result<Option<Instant>, ConnectFailure> {
        let this = &mut self.connections[index];
        this.cancelled
            .map_or(Ok(()), |cause| Err(ConnectFailure::Fail(cause)))?;
        if let Some(data) = this.request.take() {
            self.answer(index, &data).map_err(ConnectFailure::Fail)?;
        }
        while let Some((event, data)) = self.connections[index].events.take() {
            self.handle(index, event, data.as_bytes())?;
        }
        if self.connections[index].terms.is_none() {
            return self.wait(index).map(Some);
        }
        let due = self.connections[index].link().tick(
            message_timeout(TIMEOUT),
            Some(KEEPALIVE),
            self.now,
        );
        self.serve_in_background(index);
        let link = self.connections[index].link();
        let due = due.into_iter().chain(link.stall_time()).min();
        link.closing()
            .map_or(Ok(due), |cause| Err(ConnectFailure::Fail(cause)))
    }

    fn answer(&mut self, index: usize, data: &[u8]) -> Result<(), Cause> {
        let this = &self.connections[index];
        let dial = this.remote.expect("a request has a dialler");
        let nodes @ [node, remote] = [this.node, self.connections[dial].node];
        let source = SocketAddrV4::new(self.nodes[remote].local.nid.address(), 1023);
        let request = Request::parse(data, source, true)?;
        let own = &self.nodes[node];
        let (depth, checksum) = (own.profile.limits.depth(own.peer_credits), own.checksum);
        self.connections[index].asked_for = Some((own.local.stamp, depth));
        let terms = request.terms(own.local, depth, own.extensions)?;
        own.refusal.map_or(Ok(()), Err)?;
        if terms.fragments > own.max_fragments {
            return Err(Refusal::Fragments.into());
        }

        let peer = self.peer(node, remote);
        self.peers[peer].contact.admit()?;
        self.peers[peer].handshakes.push(index);
        self.connections[index].peer = Some(peer);
        self.open(index, terms.depth)?;
        let this = &mut self.connections[index];
        (this.phase, this.is_agreed, this.can_receive) = (Phase::Accepting(terms), true, true);
        self.signal(
            nodes,
            Signal::Reply(index, dial, terms.acceptance(checksum).into()),
        );
        Ok(())
    }

    fn open(&mut self, index: usize, depth: u8) -> Result<(), Cause> {
        let own = &self.nodes[self.connections[index].node];
        let wanted = own.profile.limits.budget(depth, own.concurrent_sends);
        let budget = successors(Some(wanted), |budget| budget.reduced())
            .find(|budget| own.profile.takes(budget))
            .expect("no budget suits the device");
        let mut device = Device::new(
            &budget,
            self.rng.usize(1..=budget.transfers().min(9).into()),
        );
        (device.profile, device.page_size) = (own.profile, own.page_size);
        device.merges_mappings = own.merges_mappings;
        let link =
            Link::new(device, &budget).map_err(|errno| Cause::Setup("make queues", errno))?;
        self.connections[index].link.insert(Box::new(link)).checksum = own.checksum;
        Ok(())
    }

    fn handle(&mut self, index: usize, event: Event, data: &[u8]) -> Result<(), ConnectFailure> {
        let this = &mut self.connections[index];
        let node = this.node;
        this.is_agreed |= event == Event::Established;
        match this.phase.advance(event, data) {
            Step::Wait => {}
            Step::ResolveAddress => self.tell(index, Event::AddressResolved),
            Step::ResolveRoute => return self.resolve_route(index),
            Step::Connect(offer) => {
                self.open(index, offer.0.depth)
                    .map_err(ConnectFailure::Fail)?;
                self.start_request_timers(index);
                let (to, data) = (
                    node_of(offer.0.peer.nid),
                    offer.request(self.nodes[node].checksum),
                );
                if self.fabric.carries(self.connections[index].path) {
                    self.signal([node, to], Signal::Request(index, to, data.into()));
                }
            }
            Step::Establish(terms) => self.establish(index, terms).map_err(ConnectFailure::Fail)?,
            Step::End(connect_failure) => return Err(connect_failure),
        }
        Ok(())
    }

    fn resolve_route(&mut self, index: usize) -> Result<(), ConnectFailure> {
        let (is_refused, is_lost) = (self.unlucky(30), self.unlucky(30));
        let this = &mut self.connections[index];
        let remote = self.peers[this.peer.expect("a dial has a peer")].remote;
        let set_path = || {
            this.path = (self.fabric.take_turn(this.node, remote)).filter(|_| !is_refused);
            this.path.is_some()
        };
        if this.route.try_cache(set_path) {
            return self.handle(index, Event::RouteResolved, &[]);
        }
        self.census.count("SA queries");
        let answer = match is_lost {
            true => Event::RouteError(Errno::ETIMEDOUT),
            false => Event::RouteResolved,
        };
        self.tell(index, answer);
        Ok(())
    }

    fn establish(&mut self, index: usize, terms: Terms) -> Result<(), Cause> {
        let this = &mut self.connections[index];
        let (own, role) = (&self.nodes[this.node], this.role);
        let opening = match (own.profile.is_iwarp, role) {
            (false, _) => Opening::Either,
            (true, Role::Dialler) => Opening::Speak,
            (true, Role::Acceptor) => Opening::Listen,
        };
        let high_water = high_water(own.peer_credits_hiw, own.peer_credits, terms.depth);
        this.link().establish(terms, high_water, opening, self.now);

        let peer = this.peer.expect("a handshake has a peer");
        if this.route.disproves_cache() {
            self.fabric.forget(this.node, node_of(terms.peer.nid));
        }
        self.close_channels(peer, Cause::Restarted, Some(terms.peer.stamp));
        let peer = &mut self.peers[peer];
        peer.dismissed.map_or(Ok(()), Err)?;
        peer.channels.push((index, terms.peer.stamp));
        peer.handshakes.retain(|&listed| listed != index);
        peer.contact.connected(role);
        peer.due = Some(self.now);
        self.connections[index].terms = Some(terms);
        self.census.count("connections");
        Ok(())
    }

    fn wait(&mut self, index: usize) -> Result<Instant, ConnectFailure> {
        let this = &self.connections[index];
        let deadline = (this.began).after(this.route.patience(connect_timeout(TIMEOUT)));
        if this
            .link
            .as_ref()
            .is_some_and(|link| link.has_early_arrivals())
        {
            self.census.count("messages before the handshake's end");
            if this.role == Role::Acceptor {
                self.tell(index, Event::Established);
            }
        }
        let next_poll = self.poll_liveness(index)?;
        match self.now < deadline {
            true => Ok(next_poll.map_or(deadline, |due| due.min(deadline))),
            false => Err(ConnectFailure::Fail(Cause::ConnectTimeout)),
        }
    }

    fn start_request_timers(&mut self, index: usize) {
        let this = &mut self.connections[index];
        let contact = &self.peers[this.peer.expect("an attempt has a peer")].contact;
        let may_restart = !contact.is_retrying() && !self.nodes[this.node].profile.is_iwarp;
        let timer = LivenessTimer::new(this.began, contact.is_suspect(), may_restart, self.now);
        this.liveness = (this.route != Route::Cached).then_some(timer);
        this.began = self.now;
    }

    /// ARP requests are answered at once, unless a node drops its packets.
    fn poll_liveness(&mut self, index: usize) -> Result<Option<Instant>, ConnectFailure> {
        let this = &self.connections[index];
        let Some(offer) = this.phase.offer() else {
            return Ok(None);
        };
        let is_reachable = self.audible_at([this.node, node_of(offer.0.peer.nid)]) == self.now;
        let this = &mut self.connections[index];
        while let Some(timer) = &mut this.liveness {
            match timer.poll_action(Some(this.confirmed_at), self.now) {
                LivenessAction::SendProbe if is_reachable => this.confirmed_at = self.now,
                LivenessAction::SendProbe => {}
                LivenessAction::Wait(due) => return Ok(Some(due)),
                LivenessAction::Stop => this.liveness = None,
                LivenessAction::RestartConnect => return Err(ConnectFailure::Retry(offer)),
                LivenessAction::Unresponsive => {
                    return Err(ConnectFailure::Fail(Cause::NoArpReply));
                }
            }
        }
        Ok(None)
    }

    fn end(&mut self, index: usize, connect_failure: ConnectFailure) {
        let (cause, connect_failure) = (
            connect_failure.cause(),
            self.connections[index].route.judge(connect_failure),
        );
        assert!(
            !matches!(cause, Cause::Violation(_)) || self.connections[index].takes_bad_answers,
            "between two good nodes: {cause}"
        );
        self.census.ended(connect_failure);
        let this = &mut self.connections[index];
        this.link.iter_mut().for_each(|link| link.close(cause));
        match (this.terms, this.peer, this.role) {
            (Some(_), Some(peer), _) => self.disconnected(peer, index),
            (None, Some(peer), role) => {
                let peer = &mut self.peers[peer];
                peer.handshakes.retain(|&listed| listed != index);
                peer.contact.not_connected(role, connect_failure, self.now);
                peer.due = Some(self.now);
            }
            (_, None, _) => {}
        }

        let this = &self.connections[index];
        if this.is_agreed || this.role == Role::Dialler {
            self.tell_remote(index, Event::Disconnected, &[]);
        } else {
            let mut reject = Reject::parse(&rejection(&cause, this.asked_for)).unwrap();
            reject.limits.fragments = self.nodes[this.node].max_fragments;
            let reject = reject.emit(Order::Native);
            self.tell_remote(index, Event::Rejected(CONSUMER_REJECT), &reject);
        }
        if self.connections[index].link.is_some() {
            self.destroy(index);
        }
        self.connections[index].is_over = true;
    }
}
