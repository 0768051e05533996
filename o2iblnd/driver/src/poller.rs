// SPDX-License-Identifier: GPL-2.0

//! Taking one completion queue's batches to the channels that share it.

use crate::channel::Channel;
use compat::rdma::{Completion, Poll};
use compat::work::Worker;
use compat::{Result, heap};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::cause::Cause;

const CQ_FAILURE: Cause = Cause::Transport("completion queue error");
/// The most connections on one queue.
const SEATS: usize = u32::BITS as usize;
/// How many channels wait for each other before they post.
const GROUP: usize = 4;

#[derive(Default)]
struct Place {
    /// The place's index, with its generation above it; so a stale completion finds nobody.
    tag: u32,
    reserved: bool,
    channel: Option<Arc<Channel>>,
}

struct Seats {
    places: [Place; SEATS],
    /// Entries of the queue that no connection has reserved.
    room: u32,
}

impl Seats {
    fn place(&mut self, tag: u32) -> Option<&mut Place> {
        let place = self.places.get_mut(tag as usize % SEATS);
        place.filter(|place| place.tag == tag)
    }
}

pub(crate) struct Poller {
    seats: Pin<KBox<Mutex<Seats>>>,
}

impl Poller {
    pub(crate) fn new(capacity: u32) -> Result<Self> {
        let places = core::array::from_fn(|index| Place {
            tag: index as u32,
            ..Place::default()
        });
        let seats = Seats {
            places,
            room: capacity,
        };
        heap::pinned(new_mutex!(seats, "o2ib poller")).map(|seats| Self { seats })
    }

    /// Reserves room for a connection's completions, and returns the tag that they are to bear.
    pub(crate) fn reserve(&self, completions: u32) -> Option<u32> {
        let seats = &mut *self.seats.lock();
        let place = seats.places.iter_mut().find(|place| !place.reserved)?;
        seats.room = seats.room.checked_sub(completions)?;
        place.reserved = true;
        place.tag = place.tag.wrapping_add(SEATS as u32);
        Some(place.tag)
    }

    pub(crate) fn assign(&self, tag: u32, mut channel: Option<Arc<Channel>>) {
        if let Some(place) = self.seats.lock().place(tag) {
            core::mem::swap(&mut place.channel, &mut channel);
        }
    }

    /// Ends a reservation, and says whether it was the last.
    pub(crate) fn release(&self, tag: u32, completions: u32) -> bool {
        let mut seats = self.seats.lock();
        if let Some(place) = seats.place(tag) {
            place.reserved = false;
            seats.room += completions;
        }
        seats.places.iter().all(|place| !place.reserved)
    }
}

/// The channels whose service a batch has begun. They fill the first slots.
#[derive(Default)]
pub(crate) struct ReadyChannels([Option<Arc<Channel>>; SEATS]);

impl Poller {
    /// No lock is held between items.
    fn iter_channels(&self) -> impl Iterator<Item = Arc<Channel>> + '_ {
        (0..SEATS).filter_map(|index| self.seats.lock().places.get(index)?.channel.clone())
    }
}

impl Poll for Poller {
    type Pending = ReadyChannels;

    fn record(&self, batch: &[Completion], ready: &mut ReadyChannels) {
        let (mut recorded_mask, mut free_slots) = (0u32, ready.0.iter_mut());
        let mut rest = batch.iter();
        while let (later, Some(first)) = (rest.clone(), rest.next()) {
            let (tag, bit) = (first.tag(), 1 << (first.tag() as usize % SEATS));
            if recorded_mask & bit != 0 {
                continue;
            }
            let channel = self
                .seats
                .lock()
                .place(tag)
                .and_then(|slot| slot.channel.clone());
            let Some(channel) = channel else { continue };
            recorded_mask |= bit;
            if channel.complete(later.filter(|completion| completion.tag() == tag)) {
                // The mask lets each channel take only one slot.
                if let Some(slot) = free_slots.next() {
                    *slot = Some(channel);
                }
            }
        }
    }

    /// Channels are served in groups, and post only when the whole group has been to LNet. So
    /// what LNet sends in return leaves in few chains, even if it goes to another of the group.
    fn dispatch(&self, ready: &mut ReadyChannels) {
        for group in ready.0.chunks_exact_mut(GROUP) {
            let mut members = group.iter().flatten();
            let Some(last) = members.next_back() else {
                return;
            };
            members.clone().for_each(Channel::serve);
            last.finish_service();
            members.for_each(Channel::finish_service);
            group.fill(None);
        }
    }

    fn defer(&self, ready: &mut ReadyChannels) {
        for channel in ready.0.iter_mut().map_while(Option::take) {
            // The connection's worker takes the service over if it stalls or cannot be queued.
            channel.queue_upcalls();
            channel.connection.wake();
        }
    }

    fn handle_stall(&self) {
        let in_service = self
            .iter_channels()
            .filter(|channel| channel.is_in_service());
        in_service.for_each(|channel| channel.connection.wake());
    }

    fn handle_failure(&self) {
        self.iter_channels()
            .for_each(|channel| channel.close(CQ_FAILURE));
    }
}
