// SPDX-License-Identifier: GPL-2.0

//! A connection's sources and sinks: the first of each stays, and more come and go with the load.

use super::domain::Domain;
use super::sink::{Bounce, Sink};
use super::source::Source;
use crate::Result;
use crate::heap::{self, Fifo};
use kernel::prelude::{KBox, KVVec};
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::Sequence;

/// What keeps a message from going back to LNet.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    /// Nothing.
    Free,
    /// A work request that may not have completed.
    Until(Sequence),
    /// A key that the peer can use, from this work request on.
    Key(Sequence),
}

/// A message that is mapped, or was when its queue pair was destroyed.
pub(super) struct Cargo<M> {
    pub(super) message: M,
    pub(super) hold: Hold,
    pub(super) bounce: Option<Bounce>,
}

/// The mapping is dropped first, so never after the message.
pub(super) struct Place<T, M> {
    pub(super) mapping: Option<KBox<T>>,
    pub(super) cargo: Option<Cargo<M>>,
}

/// # Invariants
///
/// The first `equipped` places have mappings, and the others are empty. A mapping is in use only
/// while its place has cargo.
pub(super) struct Lanes<T, M> {
    places: KVVec<Place<T, M>>,
    equipped: usize,
    /// How many of the first places have been used since the last trim.
    used: usize,
    starved: bool,
}

impl<T, M> Lanes<T, M> {
    pub(super) fn new(capacity: u16, first: Option<T>) -> Result<Self> {
        let equipped = first.is_some().into();
        let mut reserve = first.map(heap::boxed).transpose()?;
        let place = |_| {
            Ok(Place {
                mapping: reserve.take(),
                cargo: None,
            })
        };
        Ok(Self {
            places: heap::table(capacity.into(), place)?,
            equipped,
            used: 0,
            starved: false,
        })
    }

    /// The lowest free place, so that the highest ones fall idle.
    pub(super) fn free(&mut self) -> Option<u16> {
        let mut equipped = self.places.iter().take(self.equipped);
        let index = equipped.position(|place| place.cargo.is_none());
        self.starved |= index.is_none() && self.equipped < self.places.len();
        self.used = self.used.max(index.map_or(0, |index| index + 1));
        index.map(|index| index as u16)
    }

    pub(super) fn get(&mut self, index: u16) -> Option<&mut Place<T, M>> {
        self.places.get_mut(usize::from(index))
    }

    pub(super) fn cargo(&self, index: u16) -> Option<&Cargo<M>> {
        self.places.get(usize::from(index))?.cargo.as_ref()
    }

    /// The cargo of the first mapping in use that `wanted` accepts.
    pub(super) fn find(&mut self, wanted: impl Fn(&T) -> bool) -> Option<&mut Cargo<M>> {
        let mut equipped = self.places.iter_mut().take(self.equipped);
        equipped.find_map(|place| {
            place
                .cargo
                .as_mut()
                .filter(|_| place.mapping.as_deref().is_some_and(&wanted))
        })
    }

    pub(super) fn is_starved(&self) -> bool {
        self.starved
    }

    pub(super) fn is_empty(&self) -> bool {
        self.equipped == 0
    }

    pub(super) fn has_spares(&self) -> bool {
        self.equipped > 1
    }

    /// How many to add: as many again, if one has been missed.
    pub(super) fn shortage(&mut self) -> usize {
        match core::mem::take(&mut self.starved) {
            true => self.equipped.max(1).min(self.places.len() - self.equipped),
            false => 0,
        }
    }

    pub(super) fn equip(&mut self, spares: &mut Fifo<KBox<T>>) {
        for place in self.places.iter_mut().skip(self.equipped) {
            place.mapping = spares.pop();
            if place.mapping.is_none() {
                break;
            }
            self.equipped += 1;
        }
    }

    /// Moves the mappings that have gone unused since the last call into `spares`.
    pub(super) fn trim(&mut self, spares: &mut Fifo<KBox<T>>) {
        let keep = core::mem::take(&mut self.used).max(1);
        for place in self.places.iter_mut().take(self.equipped).skip(keep).rev() {
            if place.cargo.is_some() {
                break;
            }
            // One that finds no room is freed here instead.
            let _ = place.mapping.take().map(|mapping| spares.push(mapping));
            self.equipped -= 1;
        }
    }

    /// Takes every mapping away, leaving the messages.
    pub(super) fn strip(&mut self) -> impl Iterator<Item = KBox<T>> + '_ {
        self.equipped = 0;
        self.places
            .iter_mut()
            .filter_map(|place| place.mapping.take())
    }
}

/// How many more sources and sinks a queue pair could use.
pub struct Shortage {
    pub(super) domain: Arc<Domain>,
    pub(super) sources: usize,
    pub(super) sinks: usize,
    /// The queue pair has no sink yet, and its first is exempt from the device's quota.
    pub(super) needs_first_sink: bool,
}

/// Sources and sinks on their way to or from a queue pair. Making and dropping them is slow on
/// a real adapter, so it is done with the connection unlocked.
pub struct Spares {
    pub(super) domain: Arc<Domain>,
    pub(super) sources: Fifo<KBox<Source>>,
    pub(super) sinks: Fifo<KBox<Sink>>,
}

impl Shortage {
    /// Makes as much as it can of what is lacking, and returns the error that stopped it too.
    pub fn make(self) -> Result<(Spares, Result)> {
        let (mut sources, mut sinks) = (Fifo::new(self.sources)?, Fifo::new(self.sinks)?);
        let create_sink = || match self.needs_first_sink || self.domain.device.has_spare_mr() {
            true => Sink::new(&self.domain),
            false => Err(Errno::ENOSPC),
        };
        let result = fill_batch(&mut sinks, create_sink).and(fill_batch(&mut sources, Source::new));
        let domain = self.domain;
        Ok((
            Spares {
                domain,
                sources,
                sinks,
            },
            result,
        ))
    }
}

fn fill_batch<T>(batch: &mut Fifo<KBox<T>>, create: impl Fn() -> Result<T>) -> Result {
    while !batch.is_full() {
        batch
            .push(heap::boxed(create()?)?)
            .map_err(|_| Errno::ENOMEM)?;
    }
    Ok(())
}
