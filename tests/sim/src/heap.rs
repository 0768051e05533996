// SPDX-License-Identifier: GPL-2.0
//! Memory for the core's tables, which can be made to run out.

use o2ib_proto::errno::Errno;
use o2ib_proto::fifo;
use std::cell::Cell;

thread_local! {
    static SUCCESSES_LEFT: Cell<Option<u32>> = const { Cell::new(None) };
    static IS_EXHAUSTED: Cell<bool> = const { Cell::new(false) };
}

pub struct Heap;

impl Heap {
    /// Makes one allocation of this thread fail after so many have succeeded, or none.
    pub fn fail_after(successes: Option<u32>) {
        SUCCESSES_LEFT.set(successes);
    }

    /// Makes all allocations of this thread fail, or stops that.
    pub fn exhaust(is_exhausted: bool) {
        IS_EXHAUSTED.set(is_exhausted);
    }
}

impl fifo::Heap for Heap {
    type Slice<T> = Vec<Option<T>>;

    fn vacant<T>(len: usize) -> Result<Vec<Option<T>>, Errno> {
        match SUCCESSES_LEFT.replace(SUCCESSES_LEFT.get().and_then(|left| left.checked_sub(1))) {
            Some(0) => Err(Errno::ENOMEM),
            _ if IS_EXHAUSTED.get() => Err(Errno::ENOMEM),
            _ => Ok((0..len).map(|_| None).collect()),
        }
    }
}
