// SPDX-License-Identifier: GPL-2.0
//! Many active CM IDs on one event channel. They have no QPs, so thousands cost this guest little.

use super::cm::{self, RESOLVE_MS, SERVICE, new_channel, socket_address};
use super::{check, sys};
use anyhow::{Context, Result};
use std::{net::Ipv4Addr, ptr, time::Duration};

/// Above every QP number of rxe's.
const FIRST_QP_NUMBER: u32 = 1 << 23;

pub enum ClientEvent {
    /// The route is being resolved.
    AddressResolved,
    /// `connect` must follow.
    RouteResolved,
    /// The server has accepted, and the client has confirmed.
    Established,
    /// A reject, an error or a disconnection.
    Failed,
}

/// Invariant: the channel and each ID are live and owned, the context of an ID is its index, and
/// every event taken from the channel has been acknowledged.
pub struct ClientIds {
    channel: *mut sys::rdma_event_channel,
    ids: Vec<Option<*mut sys::rdma_cm_id>>,
    next_qp_number: u32,
}

impl ClientIds {
    pub fn new(count: usize) -> Result<Self> {
        Ok(Self {
            channel: new_channel()?,
            ids: vec![None; count],
            next_qp_number: FIRST_QP_NUMBER,
        })
    }

    /// Gives client `index` a new ID, and starts resolving `destination`.
    pub fn resolve(&mut self, index: usize, source: Ipv4Addr, destination: Ipv4Addr) -> Result<()> {
        self.destroy_id(index);
        let (mut id, context) = (ptr::null_mut(), ptr::without_provenance_mut(index));
        // SAFETY: The channel is live and `id` is writable.
        let status =
            unsafe { sys::rdma_create_id(self.channel, &mut id, context, sys::RDMA_PS_TCP) };
        check(status, "rdma_create_id")?;
        self.ids[index] = Some(id);
        let (mut source, mut destination) = (
            socket_address(source, 0),
            socket_address(destination, SERVICE),
        );
        let (source, destination) = ((&raw mut source).cast(), (&raw mut destination).cast());
        // SAFETY: The ID is live, and each address is as long as its family says.
        let status = unsafe { sys::rdma_resolve_addr(id, source, destination, RESOLVE_MS) };
        check(status, "rdma_resolve_addr")
    }

    pub fn connect(&mut self, index: usize, private_data: &[u8]) -> Result<()> {
        let id = self.ids[index].context("the client has no ID")?;
        let mut parameters = cm::parameters(private_data)?;
        // The server's CM rejects a QP number that it has seen lately as a stale connection.
        parameters.qp_num = self.next_qp_number;
        self.next_qp_number += 1;
        // SAFETY: The ID is live, and `private_data` outlives the call, which copies it.
        let status = unsafe { sys::rdma_connect(id, &mut parameters) };
        check(status, "rdma_connect")
    }

    /// The CM withdraws an unanswered request, or disconnects.
    pub fn destroy_id(&mut self, index: usize) {
        if let Some(id) = self.ids[index].take() {
            // SAFETY: The ID is live and owned, and none of its events is unacknowledged.
            unsafe { sys::rdma_destroy_id(id) };
        }
    }

    /// The next event and its client's index, if there is one within `timeout`.
    pub fn poll_event(&mut self, timeout: Duration) -> Result<Option<(usize, ClientEvent)>> {
        // SAFETY: The channel is live.
        let Some(event) = (unsafe { cm::read_event(self.channel, timeout) })? else {
            return Ok(None);
        };
        // SAFETY: Destroying an ID discards its events, so this one is live.
        let index = unsafe { (*event.id).context }.addr();
        let client_event = match event.kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => {
                // SAFETY: The ID is live.
                let status = unsafe { sys::rdma_resolve_route(event.id, RESOLVE_MS) };
                check(status, "rdma_resolve_route")?;
                ClientEvent::AddressResolved
            }
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => ClientEvent::RouteResolved,
            // SAFETY: The ID is live.
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => match unsafe { sys::rdma_establish(event.id) } {
                0 => ClientEvent::Established,
                _ => ClientEvent::Failed,
            },
            _ => ClientEvent::Failed,
        };
        Ok(Some((index, client_event)))
    }
}

impl Drop for ClientIds {
    fn drop(&mut self) {
        (0..self.ids.len()).for_each(|index| self.destroy_id(index));
        // SAFETY: The channel is live and owned, and has no ID left.
        unsafe { sys::rdma_destroy_event_channel(self.channel) };
    }
}
