// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::Namespace;
use super::cm::{CmHandler, CmId, context, private_data};
use crate::{Result, check};
use compat_sys as sys;
use core::ffi::c_int;
use core::net::SocketAddrV4;
use core::ptr::NonNull;
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;
use o2ib_proto::wire::Reject;

/// Requests that iWARP may hold before we have seen them. The kernel caps it at `somaxconn`.
const BACKLOG: c_int = 4096;

/// The receiver of a listener's events. The rules of [`CmHandler::event`] apply to all three.
pub trait Listen: Send + Sync + Sized + 'static {
    /// What handles one request's events.
    type Connection: CmHandler;
    /// A request that waits for its id.
    type Request;

    /// Makes room for a request, or gives the reject that it gets at once.
    fn request(
        self: &Arc<Self>,
        source: SocketAddrV4,
        private_data: &[u8],
    ) -> core::result::Result<Self::Request, [u8; Reject::LEN]>;

    /// The receiver of that request's events.
    fn get_connection(request: &Self::Request) -> Arc<Self::Connection>;

    /// Hands that request's id over, to be used and dropped by a worker.
    fn adopt(request: Self::Request, id: CmId);

    /// The device is being removed, which waits until everything on it has been dropped.
    fn device_removal(self: &Arc<Self>);
}

/// A listening id.
pub struct Listener {
    _id: CmId,
}

/// # Safety
///
/// Only the CM may call it, for a listener whose context is an `Arc<T>`.
unsafe extern "C" fn on_event<T: Listen>(
    id: *mut sys::rdma_cm_id,
    event: *mut sys::rdma_cm_event,
) -> c_int {
    // SAFETY: This handler is installed with an `Arc<T>`, which an incoming id inherits while
    // the CM holds the listener's lock. The event is valid.
    let (listener, event) = unsafe { (context::<T>(id), &*event) };
    match (event.event, NonNull::new(id)) {
        (sys::RDMA_CM_EVENT_CONNECT_REQUEST, Some(id)) => {
            // SAFETY: The id lasts until this callback returns.
            let lent = unsafe { CmId::lent(id) };
            let request = match listener.request(lent.peer_address(), private_data(event)) {
                Ok(request) => request,
                Err(reject) => {
                    lent.reject(&reject);
                    // This has the CM destroy the id.
                    return Errno::ECONNREFUSED.code();
                }
            };
            let connection = T::get_connection(&request);
            // SAFETY: This is the request's callback, and it returns 0.
            T::adopt(request, unsafe { CmId::adopt(id, connection) });
        }
        (sys::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => listener.device_removal(),
        _ => {}
    }
    0
}

impl Listener {
    /// Starts listening.
    pub fn new<T: Listen>(net: &Namespace, address: SocketAddrV4, to: Arc<T>) -> Result<Self> {
        // SAFETY: `on_event::<T>` takes the context for an `Arc<T>`.
        let id = unsafe { CmId::with_callback(net, Some(on_event::<T>), to) }?;
        id.bind(address)?;
        // SAFETY: The id is valid.
        check(unsafe { sys::rdma_listen(id.as_raw(), BACKLOG) })?;
        Ok(Self { _id: id })
    }
}
