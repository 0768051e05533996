// SPDX-License-Identifier: GPL-2.0

//! The paths from one port.

use super::{BadLoad, Gid, Load, MOST_RECORDS, Record};
use crate::errno::Errno;
use crate::fifo::Heap;

/// What a dial needs of a path.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub source: Gid,
    pub destination: Gid,
    pub pkey: u16,
}

struct Destination<H: Heap> {
    gid: Gid,
    generation: u64,
    /// Counts the dials, which take the paths in turn.
    turn: usize,
    /// Empty once they have proved wrong.
    records: Option<H::Slice<Record>>,
}

impl<H: Heap> Destination<H> {
    fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        let records = self.records.as_deref().unwrap_or_default();
        records.iter().flatten()
    }

    fn len(&self) -> usize {
        self.records.as_deref().map_or(0, <[_]>::len)
    }
}

fn gid_of<H: Heap>(place: &Option<Destination<H>>) -> Option<Gid> {
    place.as_ref().map(|destination| destination.gid)
}

/// Every path to each destination, in the SA's order.
pub struct Cache<H: Heap> {
    /// In the order of their GIDs, and without gaps.
    destinations: H::Slice<Destination<H>>,
    /// Generations before this one are stale, and none is held.
    valid_from: u64,
}

impl<H: Heap> Cache<H> {
    /// An empty one.
    pub fn new() -> Result<Self, Errno> {
        Ok(Self {
            destinations: H::vacant(0)?,
            valid_from: 0,
        })
    }

    /// Drops the generations before the fabric's last change, and refuses them from now on.
    pub fn invalidate(&mut self, changed_at: u64) {
        if changed_at > self.valid_from {
            self.valid_from = changed_at;
            let all = self.destinations.iter_mut().flatten();
            (all.filter(|held| held.generation < changed_at)).for_each(|held| held.records = None);
        }
    }

    fn place_of(&self, gid: Gid) -> Option<usize> {
        (self.destinations.binary_search_by_key(&Some(gid), gid_of)).ok()
    }

    fn find(&self, gid: Gid) -> Option<&Destination<H>> {
        self.destinations.get(self.place_of(gid)?)?.as_ref()
    }

    fn find_mut(&mut self, gid: Gid) -> Option<&mut Destination<H>> {
        let place = self.place_of(gid)?;
        self.destinations.get_mut(place)?.as_mut()
    }

    /// A cursor over the paths to `gid`, for the caller to filter.
    pub fn walk(&self, gid: Gid) -> impl Iterator<Item = &Record> + Clone {
        self.find(gid).into_iter().flat_map(Destination::records)
    }

    /// Each destination that has paths, with their generation.
    pub fn destinations(&self) -> impl Iterator<Item = (Gid, u64)> + '_ {
        let held = (self.destinations.iter().flatten()).filter(|held| held.len() > 0);
        held.map(|held| (held.gid, held.generation))
    }

    /// The suitable path whose turn it is.
    pub fn take_turn(&mut self, wanted: Wanted) -> Option<Record> {
        let suits = |path: &&Record| path.source() == wanted.source && path.is_in(wanted.pkey);
        let held = self.find_mut(wanted.destination)?;
        let place = (held.turn).checked_rem(held.records().filter(suits).count())?;
        held.turn = held.turn.wrapping_add(1);
        held.records().filter(suits).nth(place).copied()
    }

    /// Drops the paths to `gid`.
    pub fn forget(&mut self, gid: Gid) {
        if let Some(held) = self.find_mut(gid) {
            held.records = None;
        }
    }

    /// Replaces the list of each destination that `load` has, or else changes nothing.
    pub fn load(&mut self, load: &Load<'_>, now: u64) -> Result<(), BadLoad> {
        let generation = load.header.generation;
        if generation > now {
            return Err(BadLoad::Future);
        }
        let is_older = |old: &Destination<H>| old.len() == 0 || old.generation < generation;
        let is_newer = |(gid, _)| self.find(gid).is_none_or(is_older);
        if generation < self.valid_from || !lists(load).all(is_newer) {
            return Err(BadLoad::Outdated);
        }
        // Both are in order, so one pass tells which of those held are replaced.
        let mut replaced = lists(load).map(|(gid, _)| gid).peekable();
        let (mut count, mut total) = (lists(load).count(), load.records().count());
        for held in self.destinations.iter().flatten() {
            while replaced.next_if(|&gid| gid < held.gid).is_some() {}
            if held.len() > 0 && replaced.peek() != Some(&held.gid) {
                (count, total) = (count.saturating_add(1), total.saturating_add(held.len()));
            }
        }
        if total > MOST_RECORDS {
            return Err(BadLoad::TooMany);
        }
        let made = Self::copy(load).and_then(|new| Ok((new, H::vacant(count)?)));
        let (mut new, mut merged) = made.map_err(|_| BadLoad::NoMemory)?;

        let mut new = new.iter_mut().filter_map(Option::take).peekable();
        let old = self.destinations.iter_mut().filter_map(Option::take);
        let mut old = old.filter(|held| held.len() > 0).peekable();
        merged.fill_with(|| {
            let next = new.peek().map(|new: &Destination<H>| new.gid);
            old.next_if(|old| Some(old.gid) == next);
            (old.next_if(|old| next.is_none_or(|next| old.gid < next))).or_else(|| new.next())
        });
        drop(old);
        self.destinations = merged;
        Ok(())
    }

    fn copy(load: &Load<'_>) -> Result<H::Slice<Destination<H>>, Errno> {
        let mut destinations = H::vacant(lists(load).count())?;
        let mut rest = load.records();
        for (place, (gid, len)) in destinations.iter_mut().zip(lists(load)) {
            let mut records = H::vacant(len)?;
            records.fill_with(|| rest.next());
            *place = Some(Destination {
                gid,
                generation: load.header.generation,
                turn: 0,
                records: Some(records),
            });
        }
        Ok(destinations)
    }
}

/// Each destination of `load`, with the number of its paths.
fn lists<'a>(load: &Load<'a>) -> impl Iterator<Item = (Gid, usize)> + 'a {
    let mut gids = load.records().map(|path| path.destination()).peekable();
    core::iter::from_fn(move || {
        let gid = *gids.peek()?;
        Some((gid, core::iter::from_fn(|| gids.next_if_eq(&gid)).count()))
    })
}
