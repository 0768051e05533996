// SPDX-License-Identifier: GPL-2.0

//! One end of a connection: a link, with its device below and a record of upcalls above.

use crate::common::{emit, endpoint};
use o2ib_proto::budget::{Budget, DeviceLimits};
use o2ib_proto::handshake::Terms;
use o2ib_proto::link::{DispatchContext, Link, Opening, Request, Sequence, Slot, Upcall};
use o2ib_proto::outcome::Outcome;
use o2ib_proto::time::Instant;
use o2ib_proto::wire::{Body, Header, Order};
use o2ib_sim::device::{self, Device};
use o2ib_sim::parcel::{Parcel, id_of};
use std::collections::VecDeque;

pub const NOW: Instant = Instant(5000);

pub enum Completion {
    Sent(Sequence),
    Arrived(Slot),
}

pub struct Node {
    pub link: Link<Device>,
    pub terms: Terms,
    pub completions: VecDeque<Completion>,
    /// What LNet has yet to answer, by message id.
    pub offered: Vec<(u32, Request)>,
    pub finalized: Vec<(Parcel, Outcome)>,
}

pub fn budget(depth: u8) -> Budget {
    let limits = DeviceLimits {
        requests: 4096,
        segments: 32,
        completions: 4096,
    };
    limits.budget(depth, depth.into())
}

impl Node {
    /// Host 1 or 2, with its handshake still to end.
    pub fn connecting(host: u8, budget: &Budget, lanes: usize) -> Self {
        Self {
            link: Link::new(Device::new(budget, lanes), budget).unwrap(),
            terms: Terms {
                local: endpoint(host),
                peer: endpoint(3 - host),
                depth: budget.depth,
                fragments: 256,
                extensions: 0,
            },
            completions: VecDeque::new(),
            offered: vec![],
            finalized: vec![],
        }
    }

    pub fn establish(&mut self, opening: Opening) {
        let high_water = (self.terms.depth / 2).max(1);
        self.link.establish(self.terms, high_water, opening, NOW);
    }

    pub fn new(host: u8) -> Self {
        let mut node = Self::connecting(host, &budget(8), 16);
        node.establish(Opening::Either);
        node
    }

    pub fn extended(host: u8) -> Self {
        let mut node = Self::connecting(host, &budget(8), 16);
        node.terms.extensions = 1;
        node.establish(Opening::Either);
        node
    }

    pub fn submit(&mut self, parcel: Parcel) {
        assert!(self.link.submit(parcel, NOW).is_ok());
    }

    pub fn answer(&mut self, request: Request, parcel: Option<Parcel>) {
        self.finalized
            .extend(self.link.answer(request, parcel, NOW));
    }

    /// Takes in up to `count` completions, and serves the link as the driver does.
    pub fn poll(&mut self, count: usize) {
        for completion in self.completions.drain(..count.min(self.completions.len())) {
            match completion {
                Completion::Arrived(slot) => self.link.arrived(slot),
                Completion::Sent(request) => {
                    self.link.adapter().reaped = request;
                    self.link.sent(request);
                }
            }
        }
        assert!(self.link.begin_service(NOW));
        let mut context = DispatchContext::default();
        loop {
            match self.link.next_upcall(&mut context, NOW) {
                Some(Upcall::Deliver(request)) => {
                    self.offered.push((id_of(&context.header), request))
                }
                Some(Upcall::Finalize(parcel, outcome)) => self.finalized.push((parcel, outcome)),
                None if self.link.end_service(NOW) => break,
                None => {}
            }
        }
        assert!(self.offered.len() <= self.terms.most_requests(self.terms.depth));
    }

    /// Has the device carry out its oldest request, and says whether it could.
    pub fn transmit(&mut self, peer: &mut Self) -> bool {
        let (device, remote) = (self.link.adapter(), peer.link.adapter());
        let Some((sequence, request, signalled)) = device.queue.pop_front() else {
            return false;
        };
        let packet = device.carry_out(request);
        let arrival = packet.and_then(|packet| remote.receive(packet));
        peer.completions.extend(arrival.map(Completion::Arrived));
        self.completions
            .extend(signalled.then_some(Completion::Sent(sequence)));
        true
    }

    /// Completes all that is posted without a peer, and returns the messages among it.
    pub fn sent_messages(&mut self) -> Vec<Vec<u8>> {
        let device = self.link.adapter();
        let mut messages = vec![];
        while let Some((sequence, request, _)) = device.queue.pop_front() {
            if let device::Request::Send(span, _) = request {
                messages.push(device.bytes(span).to_vec());
            }
            device.carry_out(request);
            self.completions.push_back(Completion::Sent(sequence));
        }
        messages
    }

    /// The header of a message from the peer.
    pub fn peer_header(&self, credits: u8) -> Header {
        Header {
            order: Order::Native,
            credits,
            from: self.terms.peer,
            to: self.terms.local,
        }
    }

    pub fn hear(&mut self, header: Header, body: Body) {
        self.hear_bytes(emit(&header, &body, false));
    }

    pub fn hear_bytes(&mut self, bytes: Vec<u8>) {
        let slot = self.link.adapter().take_in(bytes);
        self.completions.push_back(Completion::Arrived(slot));
        self.poll(usize::MAX);
    }

    /// Tears a closed link down.
    pub fn destroy(&mut self) {
        self.link.adapter().destroyed = true;
        self.finalized
            .extend(std::iter::from_fn(|| self.link.abandon()));
    }

    pub fn outcomes(&self) -> Vec<(u32, Outcome)> {
        let mut all: Vec<_> = self
            .finalized
            .iter()
            .map(|(p, outcome)| (p.id, *outcome))
            .collect();
        all.sort_by_key(|(id, _)| *id);
        all
    }
}
