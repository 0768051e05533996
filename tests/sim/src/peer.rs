// SPDX-License-Identifier: GPL-2.0
//! A node's record of another: its connections, and the messages that wait for one.

use crate::parcel::Parcel;
use crate::world::{TIMEOUT, World};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::Offer;
use o2ib_proto::link::NotTaken;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::peer::{Contact, Next, Policy};
use o2ib_proto::rota::{self, Rota};
use o2ib_proto::time::Instant;
use o2ib_proto::tunables::connect_queue_timeout;
use std::mem::take;

pub struct Peer {
    pub node: usize,
    pub remote: usize,
    pub contact: Contact,
    /// Each with the peer's incarnation.
    pub channels: Vec<(usize, u64)>,
    pub handshakes: Vec<usize>,
    waiting: Vec<Parcel>,
    rota: Rota,
    pub dismissed: Option<Cause>,
    /// When its worker runs next.
    pub due: Option<Instant>,
}

impl World {
    /// The live record that `node` has of `remote`, which is made if need be.
    pub fn peer(&mut self, node: usize, remote: usize) -> usize {
        let listed = self.nodes[node].peers.get(&remote).copied();
        if let Some(peer) = listed.filter(|&peer| self.peers[peer].dismissed.is_none()) {
            return peer;
        }
        let (own, nid) = (&self.nodes[node], self.nodes[remote].local.nid);
        let mut offer = Offer::new(own.local, nid, own.peer_credits, own.extensions);
        offer.0.fragments = offer.0.fragments.min(own.max_fragments);
        self.peers.push(Peer {
            node,
            remote,
            contact: Contact::new(offer),
            channels: Vec::new(),
            handshakes: Vec::new(),
            waiting: Vec::new(),
            rota: Rota::default(),
            dismissed: None,
            due: None,
        });
        self.nodes[node].peers.insert(remote, self.peers.len() - 1);
        self.peers.len() - 1
    }

    pub fn send(&mut self, node: usize, remote: usize, parcel: Parcel) {
        let index = self.peer(node, remote);
        let peer = &mut self.peers[index];
        let is_bulk = rota::is_bulk(&parcel);
        let Some(turn) = peer.rota.pick(is_bulk, peer.channels.len()) else {
            peer.waiting.push(parcel);
            peer.due = Some(self.now);
            return;
        };
        let (channel, _) = peer.channels[turn];
        match self.use_link(channel, |link, now| link.submit(parcel, now)) {
            Ok(taken) => self.peers[index].rota.sent(is_bulk, taken),
            Err(NotTaken::NoMemory(parcel)) => {
                let outcome = Outcome::Failed(Errno::ENOMEM, Health::LocalDropped);
                self.lnet.finalize(parcel, outcome);
            }
            Err(NotTaken::Closed(parcel)) => {
                self.disconnected(index, channel);
                self.send(node, remote, parcel);
            }
        }
    }

    pub fn disconnected(&mut self, peer: usize, channel: usize) {
        let peer = &mut self.peers[peer];
        if let Some(at) = peer.channels.iter().position(|listed| listed.0 == channel) {
            peer.channels.remove(at);
            let cause = self.connections[channel].link().closing();
            peer.contact
                .disconnected(cause.is_some_and(|cause| cause.is_fault()));
            peer.due = Some(self.now);
        }
    }

    /// Closes the channels to every incarnation but `kept`.
    pub fn close_channels(&mut self, peer: usize, cause: Cause, kept: Option<u64>) {
        for (channel, stamp) in self.peers[peer].channels.clone() {
            if Some(stamp) != kept {
                self.connections[channel].link().close(cause);
                self.connections[channel].due = Some(self.now);
                self.disconnected(peer, channel);
            }
        }
    }

    pub fn dismiss(&mut self, peer: usize, cause: Cause) {
        self.peers[peer].dismissed.get_or_insert(cause);
        self.peers[peer].due = Some(self.now);
    }

    pub fn run_peer(&mut self, index: usize) {
        self.peers[index].due = None;
        loop {
            let peer = &mut self.peers[index];
            let (node, remote) = (peer.node, peer.remote);
            if let Some(cause) = peer.dismissed {
                return self.retire(index, cause);
            }
            if !peer.channels.is_empty() && !peer.waiting.is_empty() {
                let parcel = peer.waiting.remove(0);
                self.send(node, remote, parcel);
                continue;
            }
            let policy = Policy {
                connections: self.nodes[node].conns_per_peer,
                patience: connect_queue_timeout(TIMEOUT),
            };
            match peer
                .contact
                .next(!peer.waiting.is_empty(), policy, self.now)
            {
                Next::GiveUp(cause) => peer.dismissed = Some(cause),
                Next::Fail(cause) | Next::FailAgain(cause) => self.fail_waiting(index, cause),
                Next::Dial(offer) => self.dial(index, offer),
                Next::Wait(time) => return peer.due = peer.due.or(time),
            }
        }
    }

    fn fail_waiting(&mut self, peer: usize, cause: Cause) {
        for parcel in take(&mut self.peers[peer].waiting) {
            self.lnet.finalize(parcel, cause.unsent_outcome());
        }
    }

    fn retire(&mut self, peer: usize, cause: Cause) {
        self.fail_waiting(peer, cause);
        for connection in take(&mut self.peers[peer].handshakes) {
            self.connections[connection].cancelled.get_or_insert(cause);
            self.connections[connection].due = Some(self.now);
        }
        self.close_channels(peer, cause, None);
    }
}
