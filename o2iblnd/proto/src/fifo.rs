// SPDX-License-Identifier: GPL-2.0

//! A queue in memory that the caller supplies.

use crate::errno::Errno;
use core::ops::DerefMut;

/// A source of memory that may fail.
pub trait Heap {
    /// An owned slice.
    type Slice<T>: DerefMut<Target = [Option<T>]>;

    /// Allocates `len` empty places.
    fn vacant<T>(len: usize) -> Result<Self::Slice<T>, Errno>;
}

/// A first-in, first-out queue. It allocates only when it outgrows its first capacity.
pub struct Fifo<T, H: Heap> {
    places: H::Slice<T>,
    head: usize,
    tail: usize,
    len: usize,
}

impl<T, H: Heap> Fifo<T, H> {
    /// Makes a queue with room for `capacity` items.
    pub fn new(capacity: usize) -> Result<Self, Errno> {
        Ok(Self {
            places: H::vacant(capacity)?,
            head: 0,
            tail: 0,
            len: 0,
        })
    }

    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many items can be pushed without allocating.
    pub fn room(&self) -> usize {
        self.places.len().saturating_sub(self.len)
    }

    /// Whether the next push would have to allocate.
    pub fn is_full(&self) -> bool {
        self.len == self.places.len()
    }

    fn after(&self, index: usize) -> usize {
        let next = index.wrapping_add(1);
        if next == self.places.len() { 0 } else { next }
    }

    /// Appends an item, or hands it back if the queue cannot grow.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Result<(), T> {
        loop {
            if let Some(place @ None) = self.places.get_mut(self.tail) {
                *place = Some(item);
                self.tail = self.after(self.tail);
                self.len = self.len.wrapping_add(1);
                return Ok(());
            }
            if self.grow().is_err() {
                return Err(item);
            }
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Errno> {
        let len = self.len;
        let mut places = H::vacant(len.saturating_mul(2).max(4))?;
        places.fill_with(|| self.pop());
        *self = Self {
            places,
            head: 0,
            tail: len,
            len,
        };
        Ok(())
    }

    /// Removes the oldest item.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let item = self.places.get_mut(self.head)?.take()?;
        self.head = self.after(self.head);
        self.len = self.len.wrapping_sub(1);
        Some(item)
    }

    /// Moves the oldest item to the back.
    fn rotate(&mut self) {
        if let Some(item) = self.pop() {
            // Its own place is free.
            let _ = self.push(item);
        }
    }

    /// Removes the oldest item that `wanted` accepts, keeping the order of the others.
    pub fn remove(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Option<T> {
        let mut found = None;
        for _ in 0..self.len {
            if found.is_none() && self.front().is_some_and(&mut wanted) {
                found = self.pop();
            } else {
                self.rotate();
            }
        }
        found
    }

    /// The oldest item.
    pub fn front(&self) -> Option<&T> {
        self.places.get(self.head)?.as_ref()
    }

    /// The item that has `position` older ones before it.
    pub fn get(&self, position: usize) -> Option<&T> {
        let index = (position < self.len).then(|| self.head.wrapping_add(position))?;
        let index = index.checked_sub(self.places.len()).unwrap_or(index);
        self.places.get(index)?.as_ref()
    }

    /// The oldest item, for changing.
    pub fn front_mut(&mut self) -> Option<&mut T> {
        self.places.get_mut(self.head)?.as_mut()
    }

    /// Every item, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let (newer, older) = self.places.split_at_checked(self.head).unwrap_or_default();
        older.iter().chain(newer).map_while(Option::as_ref)
    }
}
