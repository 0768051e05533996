// SPDX-License-Identifier: GPL-2.0
//! The connection manager. Its signals arrive in any order, and wait while a node is silent.

use crate::world::World;
use o2ib_proto::cm::Event;
use o2ib_proto::time::{Millis, SECOND};

/// How long it takes to repeat what was lost.
const RETRANSMISSION: Millis = 4 * SECOND;
pub const CONSUMER_REJECT: i32 = 28;
pub const TIMEOUT_REJECT: i32 = 4;

pub enum Signal {
    /// A dial's request, and the node that it is for.
    Request(usize, usize, Vec<u8>),
    /// An acceptor's answer, and the dial that it is for.
    Reply(usize, usize, Vec<u8>),
    /// Any other event, and the connection that it is for.
    Event(usize, Event, Vec<u8>),
}

impl World {
    /// Sends a signal from one node to another.
    pub fn signal(&mut self, nodes: [usize; 2], signal: Signal) {
        let mut due = self.audible_at(nodes);
        if due > self.now || self.unlucky(20) {
            due = due.after(self.rng.u64(..RETRANSMISSION));
        }
        self.signals.push((due, signal));
    }

    /// Tells the other end of a connection something.
    pub fn tell_remote(&mut self, from: usize, event: Event, data: &[u8]) {
        if let Some(to) = self.connections[from].remote {
            let nodes = [from, to].map(|end| self.connections[end].node);
            self.signal(nodes, Signal::Event(to, event, data.into()));
        }
    }

    /// Has an event of a connection's own node come soon.
    pub fn tell(&mut self, to: usize, event: Event) {
        let signal = Signal::Event(to, event, Vec::new());
        self.signals.push((self.now, signal));
    }

    pub fn deliver(&mut self, signal: Signal) {
        match signal {
            Signal::Request(dial, node, data) => self.incoming(node, dial, data),
            Signal::Reply(acceptor, dial, data) => {
                self.connections[dial].remote = Some(acceptor);
                if self.connections[dial].is_over {
                    return self.tell_remote(dial, Event::Rejected(TIMEOUT_REJECT), &[]);
                }
                self.connections[dial].can_receive = true;
                self.tell_remote(dial, Event::Established, &[]);
                self.deliver(Signal::Event(dial, Event::Established, data));
            }
            Signal::Event(to, event, data) => {
                self.connections[to].events.put(event, &data);
                self.connections[to].due = Some(self.now);
            }
        }
    }
}
