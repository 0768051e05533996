// SPDX-License-Identifier: GPL-2.0
//! The data path: devices carry out requests, and links are polled and served one step at a time.

use crate::device::{Device, Packet};
use crate::parcel::id_of;
use crate::world::{Offered, TIMEOUT, World};
use o2ib_proto::cause::Cause;
use o2ib_proto::link::{DispatchContext, Link, STALL_TIMEOUT, Sequence, Slot, Upcall};
use o2ib_proto::time::{Instant, Millis, SECOND};

/// How long a device that is not iWARP goes on repeating a request.
const RETRIES: Millis = 2 * SECOND;

/// How long LNet may block a thread in one upcall.
const MAX_BLOCKED_TIME: Millis = 8 * SECOND;

pub enum Completion {
    Sent(Sequence),
    /// The device's mistake.
    Repeated(Sequence),
    Arrived(Slot),
    Failed(Cause),
}

impl World {
    /// Uses a link as the driver does between locking and unlocking it.
    pub fn use_link<T>(
        &mut self,
        index: usize,
        act: impl FnOnce(&mut Link<Device>, Instant) -> T,
    ) -> T {
        let this = &mut self.connections[index];
        let result = act(this.link(), self.now);
        if this.link().wants_worker() {
            this.due = Some(self.now);
        }
        result
    }

    /// When the two ends can next hear each other, unless this one has stopped.
    fn audible(&self, index: usize) -> Option<Instant> {
        let this = &self.connections[index];
        let remote = this.remote.filter(|_| !this.is_broken && !this.is_over)?;
        Some(self.audible_at([this.node, self.connections[remote].node]))
    }

    /// When the device can next get on with the connection's send queue.
    pub fn transmission_due(&mut self, index: usize) -> Option<Instant> {
        let device = self.connections[index].link.as_mut()?.adapter();
        let is_iwarp = device.queue.front().map(|_| device.profile.is_iwarp)?;
        let audible = self.audible(index)?;
        let is_prompt = is_iwarp || self.now.until(audible) > RETRIES;
        Some(if is_prompt { self.now } else { audible })
    }

    /// When TCP can next deliver something.
    pub fn delivery_due(&self, index: usize) -> Option<Instant> {
        self.connections[index].wire.front()?;
        self.audible(index)
    }

    /// Breaks the queue pair unless the other end is there and can hear it.
    fn reaches_remote(&mut self, index: usize) -> bool {
        let other = &self.connections[self.connections[index].remote.expect("it is connected")];
        let reaches = self.audible(index) == Some(self.now) && !other.is_over && !other.is_broken;
        if !reaches {
            self.break_pair(index, Cause::Transport("retries exceeded"));
        }
        reaches
    }

    pub fn transmit(&mut self, index: usize) {
        let is_iwarp = self.nodes[self.connections[index].node].profile.is_iwarp;
        if !is_iwarp && !self.reaches_remote(index) {
            return;
        }
        let remote = self.connections[index].remote.expect("it is connected");
        let [this, other] = (self.connections.get_disjoint_mut([index, remote])).expect("two ends");
        let link = this.link.as_mut().expect("it has a queue pair");
        let (sequence, request, is_signalled) =
            link.adapter().queue.pop_front().expect("one is due");
        let packet = link.adapter().carry_out(request);
        if let (Some(Packet::Send(bytes, _)), Some(terms)) = (&packet, this.terms) {
            this.audit
                .sent(bytes, &mut other.audit, terms, link.checksum);
        }
        this.unacknowledged.extend(is_signalled.then_some(sequence));
        this.wire.extend(packet);
        if !is_iwarp {
            self.deliver_packet(index);
        }
    }

    pub fn deliver_packet(&mut self, index: usize) {
        let Some(packet) = self.connections[index].wire.pop_front() else {
            return;
        };
        if self.reaches_remote(index) {
            let remote = self.connections[index].remote.expect("it is connected");
            let other = &mut self.connections[remote];
            assert!(
                other.can_receive,
                "the acceptor spoke before its reply came"
            );
            let arrival = other.link().adapter().receive(packet);
            other.completions.extend(arrival.map(Completion::Arrived));
        }
    }

    /// Completes a request. The peer's answer to it may have come already.
    pub fn acknowledge(&mut self, index: usize) {
        let request = self.connections[index].unacknowledged.pop_front();
        let request = request.expect("one is due");
        let repeat = self
            .unlucky(100)
            .then(|| request.0.wrapping_sub(self.rng.u16(..20)));
        let completions = &mut self.connections[index].completions;
        completions.push_back(Completion::Sent(request));
        completions.extend(repeat.map(Sequence).map(Completion::Repeated));
    }

    /// Everything posted is flushed, signalled or not, and must fit the completion queue.
    pub fn break_pair(&mut self, index: usize, cause: Cause) {
        let this = &mut self.connections[index];
        this.is_broken = true;
        let unacknowledged = std::mem::take(&mut this.unacknowledged).len();
        let device = this.link().adapter();
        let (flushed, room) = (
            unacknowledged + device.queue.len() + device.free_receives(),
            device.budget.completions() as usize,
        );
        let is_owed = |completion: &&Completion| !matches!(completion, Completion::Repeated(_));
        let waiting = this.completions.iter().filter(is_owed).count();
        assert!(waiting + flushed <= room, "completion queue overflow");
        // A flush of a receive may overtake the explanation.
        let causes = [Cause::Unexplained, cause]
            .into_iter()
            .skip(self.rng.usize(..2));
        this.completions.extend(causes.map(Completion::Failed));
    }

    /// Takes in up to `count` completions, and begins a service if none is under way.
    pub fn poll(&mut self, index: usize, count: usize) {
        let this = &mut self.connections[index];
        let link = this.link.as_mut().expect("it has a queue pair");
        for completion in this.completions.drain(..count.min(this.completions.len())) {
            match completion {
                Completion::Sent(request) => {
                    link.adapter().reaped = request;
                    link.sent(request);
                }
                Completion::Repeated(request) => link.sent(request),
                Completion::Arrived(slot) => link.arrived(slot),
                Completion::Failed(cause) => link.close(cause),
            }
        }
        if link.begin_service(self.now) {
            self.add_dispatcher(index);
        }
    }

    /// As the driver's worker does, ends a service without upcalls at once. Otherwise its stall
    /// timer would wake the worker of an idle connection without end.
    pub fn serve_in_background(&mut self, index: usize) {
        let has_upcalls = self.use_link(index, |link, now| {
            link.begin_service(now) && !link.end_service(now)
        });
        if has_upcalls {
            self.add_dispatcher(index);
        }
    }

    fn add_dispatcher(&mut self, index: usize) {
        let dispatchers = &mut self.connections[index].dispatchers;
        if !dispatchers.is_empty() {
            self.census.count("concurrent services");
        }
        dispatchers.push((self.now, DispatchContext::default()));
    }

    /// Makes one upcall, or ends a service. Anything may happen between two of these.
    pub fn serve(&mut self, index: usize) {
        let this = &mut self.connections[index];
        let position = this
            .dispatchers
            .iter()
            .position(|&(due, _)| due <= self.now);
        let (mut due, mut context) = this.dispatchers.remove(position.expect("one is due"));
        let upcall = this.link().next_upcall(&mut context, self.now);
        if upcall.is_some() && self.unlucky(100) {
            due = self
                .now
                .after(self.rng.u64(..MAX_BLOCKED_TIME) >> self.rng.u8(..6));
            // The watchdog of the completion queue wakes the worker.
            let worker_due = &mut self.connections[index].due;
            *worker_due = worker_due
                .iter()
                .copied()
                .chain([self.now.after(STALL_TIMEOUT)])
                .min();
        }
        match upcall {
            Some(Upcall::Finalize(parcel, outcome)) => self.lnet.finalize(parcel, outcome),
            Some(Upcall::Deliver(request)) => {
                let delay = match self.unlucky(10) {
                    true => self.rng.u64(..2 * TIMEOUT) >> self.rng.u8(..12),
                    false => 0,
                };
                self.offered.push(Offered {
                    due: self.now.after(delay),
                    connection: index,
                    id: id_of(&context.header),
                    request,
                });
                self.check_tokens(index);
            }
            None if self.use_link(index, Link::end_service) => return,
            None => {}
        }
        self.connections[index].dispatchers.push((due, context));
    }

    /// The driver has only so many tokens for LNet to hold.
    fn check_tokens(&self, index: usize) {
        if let Some(terms) = self.connections[index].terms {
            let held = self.offered.iter().filter(|held| held.connection == index);
            assert!(held.count() <= terms.most_requests(terms.depth));
        }
    }

    pub fn answer_request(&mut self, offered: Offered) {
        let Offered {
            connection,
            id,
            request,
            ..
        } = offered;
        let parcel = self.lnet.answer(id, request.is_rdma());
        let ended = self.use_link(connection, |link, now| link.answer(request, parcel, now));
        if let Some((parcel, outcome)) = ended {
            self.lnet.finalize(parcel, outcome);
        }
    }

    /// Takes in what has completed, destroys the queue pair and finalizes the rest.
    pub fn destroy(&mut self, index: usize) {
        self.poll(index, usize::MAX);
        let link = self.connections[index].link();
        link.adapter().destroyed = true;
        self.census
            .add("bounced sinks", link.adapter().bounced.into());
        while let Some((parcel, outcome)) = link.abandon() {
            self.lnet.finalize(parcel, outcome);
        }
        self.serve_in_background(index);
    }
}
