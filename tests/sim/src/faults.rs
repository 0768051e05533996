// SPDX-License-Identifier: GPL-2.0
//! The faults that strike from outside. Others are in the things that they befall.

use crate::heap::Heap;
use crate::world::{TIMEOUT, World};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{Event, Phase};
use o2ib_proto::errno::Errno;

/// Each has been seen in a state that the C driver did not expect.
const STRAY_EVENTS: [Event; 8] = [
    Event::Unreachable,
    Event::ConnectError(Errno::EIO),
    Event::AddressError(Errno::ETIMEDOUT),
    Event::ConnectResponse,
    Event::Disconnected,
    Event::Rejected(4),
    Event::DeviceRemoval,
    Event::Other,
];

impl World {
    pub fn strike(&mut self) {
        let node = self.rng.usize(..self.nodes.len());
        match self.rng.u8(..10) {
            0 => self.restart(node),
            1 => {
                let silence = self.rng.u64(..2 * TIMEOUT) >> self.rng.u8(..8);
                self.nodes[node].silent_until = self.now.after(silence);
            }
            2 => Heap::fail_after(Some(self.rng.u32(..12))),
            3 => {
                for peer in self.nodes[node].peers.clone().into_values() {
                    self.dismiss(peer, Cause::Requested);
                }
            }
            _ if self.connections.is_empty() => {}
            kind => {
                // The newest are the likeliest to be alive, and the others get late events.
                let age = self.rng.usize(..self.connections.len()) >> self.rng.u8(..3);
                self.strike_connection(self.connections.len() - 1 - age, kind);
            }
        }
    }

    fn strike_connection(&mut self, index: usize, kind: u8) {
        let this = &mut self.connections[index];
        let is_in_use = this.terms.is_some() && !this.is_over && !this.is_broken;
        match kind {
            4 if is_in_use => self.break_pair(index, Cause::Unexplained),
            5 if is_in_use => this.link().adapter().refuses_posts = true,
            6 if is_in_use && self.nodes[this.node].profile.can_die => {
                this.is_broken = true;
                this.link().adapter().refuses_posts = self.rng.bool();
            }
            7 if matches!(this.phase, Phase::Established) => self.tell(index, Event::Established),
            _ => {
                let event = STRAY_EVENTS[self.rng.usize(..STRAY_EVENTS.len())];
                self.tell(index, event);
            }
        }
    }

    /// Its peers hear nothing of it, and it comes back as a new incarnation.
    fn restart(&mut self, node: usize) {
        self.census.count("restarts");
        for peer in std::mem::take(&mut self.nodes[node].peers).into_values() {
            self.dismiss(peer, Cause::Shutdown);
            self.run_peer(peer);
        }
        let signals = self.signals.len();
        for index in 0..self.connections.len() {
            if self.connections[index].node == node {
                self.connections[index]
                    .cancelled
                    .get_or_insert(Cause::Shutdown);
                self.run_connection(index);
            }
        }
        self.signals.truncate(signals);
        self.nodes[node].local.stamp += 1;
    }
}
