// SPDX-License-Identifier: GPL-2.0

//! Waiting until something that was lent has been dropped.

use crate::{Result, heap};
use kernel::prelude::*;
use kernel::sync::{Arc, CondVar, Mutex, new_condvar, new_mutex};

#[pin_data]
struct State {
    #[pin]
    ended: Mutex<bool>,
    #[pin]
    changed: CondVar,
}

/// The borrower's side. Dropping it ends the lease.
pub struct Lease(Arc<State>);

/// The lender's side.
pub struct Lender(Arc<State>);

/// Begins a lease.
pub fn begin() -> Result<(Lender, Lease)> {
    let state = heap::shared(pin_init!(State {
        ended <- new_mutex!(false),
        changed <- new_condvar!(),
    }))?;
    Ok((Lender(state.clone()), Lease(state)))
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.ended.lock() = true;
        self.0.changed.notify_all();
    }
}

impl Lender {
    /// Sleeps until the lease has ended.
    pub fn wait(&self) {
        let mut ended = self.0.ended.lock();
        while !*ended {
            self.0.changed.wait(&mut ended);
        }
    }
}
