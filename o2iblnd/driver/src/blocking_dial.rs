// SPDX-License-Identifier: GPL-2.0

//! Sending a request on a device that blocks until TCP has connected, without holding up the
//! connection's worker.

use crate::connection::Connection;
use compat::errand::{Errand, Run};
use compat::rdma::CmId;
use compat::work::Worker;
use compat::{Result, check, heap};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};
use kernel::sync::Arc;
use o2ib_proto::cm;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{ConnectFailure, Offer};
use o2ib_proto::wire::HANDSHAKE_LEN;

struct Call {
    id: Arc<CmId>,
    request: [u8; HANDSHAKE_LEN],
    status: AtomicI32,
    owner: Arc<Connection>,
}

impl Run for Call {
    fn run(&self) {
        let sent = self.id.connect(&self.request);
        (self.status).store(sent.map_or_else(Errno::code, |()| 0), Relaxed);
        self.owner.wake();
    }
}

/// It must be dropped before the id's queue pair is destroyed.
pub(crate) struct BlockingDial(Errand<Call>);

impl BlockingDial {
    pub(crate) fn start(
        owner: &Arc<Connection>,
        id: Arc<CmId>,
        request: [u8; HANDSHAKE_LEN],
    ) -> Result<Self> {
        let call = heap::boxed(Call {
            id,
            request,
            status: AtomicI32::new(0),
            owner: owner.clone(),
        })?;
        Errand::start(call).map(Self)
    }

    /// Fails if the call has returned an error.
    pub(crate) fn check_status(&self, offer: Offer) -> core::result::Result<(), ConnectFailure> {
        check(self.0.job().status.load(Relaxed)).map_err(|errno| cm::connect_failed(offer, errno))
    }
}
