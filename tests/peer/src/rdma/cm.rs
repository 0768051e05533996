// SPDX-License-Identifier: GPL-2.0
//! Connection management.

use super::{check, created, sys};
use anyhow::{Result, bail};
use std::{ffi::CStr, net::Ipv4Addr, ptr, slice, time::Duration};

pub(super) const SERVICE: u16 = 987;
pub(super) const RESOLVE_MS: i32 = 5000;

pub enum Event {
    Resolved,
    Request(Endpoint, Vec<u8>),
    Established(Vec<u8>),
    /// An acceptance that has not been confirmed.
    Response(Vec<u8>),
    Rejected {
        status: i32,
        data: Vec<u8>,
    },
    Disconnected,
    Other(String),
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Resolved => write!(f, "resolved"),
            Self::Request(..) => write!(f, "a request"),
            Self::Established(_) => write!(f, "established"),
            Self::Response(_) => write!(f, "a response"),
            Self::Rejected { status, data } => {
                write!(f, "rejected (CM {status}, reason {:?})", data.get(6))
            }
            Self::Disconnected => write!(f, "disconnected"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

/// A CM id with an event channel of its own.
///
/// Invariant: both are live and owned, and every event taken from the channel has been
/// acknowledged.
pub struct Endpoint {
    channel: *mut sys::rdma_event_channel,
    pub(super) id: *mut sys::rdma_cm_id,
}

pub(super) fn new_channel() -> Result<*mut sys::rdma_event_channel> {
    // SAFETY: The call has no precondition.
    created(
        unsafe { sys::rdma_create_event_channel() },
        "rdma_create_event_channel",
    )
}

pub(super) fn socket_address(address: Ipv4Addr, port: u16) -> sys::sockaddr_in {
    sys::sockaddr_in {
        sin_family: sys::AF_INET as _,
        sin_port: port.to_be(),
        sin_addr: sys::in_addr {
            s_addr: address.to_bits().to_be(),
        },
        ..Default::default()
    }
}

/// The result points into `data`.
pub(super) fn parameters(data: &[u8]) -> Result<sys::rdma_conn_param> {
    Ok(sys::rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len: data.len().try_into()?,
        flow_control: 1,
        retry_count: 5,
        rnr_retry_count: 6,
        ..Default::default()
    })
}

/// A copy of an event that has been acknowledged.
pub(super) struct RawEvent {
    pub kind: sys::rdma_cm_event_type,
    pub status: i32,
    pub id: *mut sys::rdma_cm_id,
    pub data: Vec<u8>,
}

/// The next event, if there is one within `timeout`.
///
/// # Safety
///
/// `channel` must be live.
pub(super) unsafe fn read_event(
    channel: *mut sys::rdma_event_channel,
    timeout: Duration,
) -> Result<Option<RawEvent>> {
    let mut event = ptr::null_mut();
    // SAFETY: The channel is live. On success the event, and private data of the length that
    // it states, are readable until it is acknowledged; nothing refers to them afterwards.
    unsafe {
        let mut ready = sys::pollfd {
            fd: (*channel).fd,
            events: sys::POLLIN as _,
            revents: 0,
        };
        match sys::poll(&mut ready, 1, timeout.as_millis().try_into()?) {
            0 => return Ok(None),
            count => check(count.min(0), "poll")?,
        }
        check(
            sys::rdma_get_cm_event(channel, &mut event),
            "rdma_get_cm_event",
        )?;
        let sys::rdma_conn_param {
            private_data,
            private_data_len,
            ..
        } = (*event).param.conn;
        let data = match private_data.is_null() {
            true => Vec::new(),
            false => slice::from_raw_parts(private_data.cast(), private_data_len.into()).into(),
        };
        let copy = RawEvent {
            kind: (*event).event,
            status: (*event).status,
            id: (*event).id,
            data,
        };
        check(sys::rdma_ack_cm_event(event), "rdma_ack_cm_event")?;
        Ok(Some(copy))
    }
}

impl Endpoint {
    fn new() -> Result<Self> {
        let channel = new_channel()?;
        let mut id = ptr::null_mut();
        // SAFETY: The channel is live and `id` is writable.
        let status =
            unsafe { sys::rdma_create_id(channel, &mut id, ptr::null_mut(), sys::RDMA_PS_TCP) };
        check(status, "rdma_create_id")?;
        Ok(Self { channel, id })
    }

    pub fn listen(address: Ipv4Addr) -> Result<Self> {
        let this = Self::new()?;
        let mut address = socket_address(address, SERVICE);
        // SAFETY: The id is live, and the address is as long as its family says.
        unsafe {
            check(
                sys::rdma_bind_addr(this.id, (&raw mut address).cast()),
                "rdma_bind_addr",
            )?;
            check(sys::rdma_listen(this.id, 128), "rdma_listen")?;
        }
        Ok(this)
    }

    /// An endpoint that is ready for a queue pair and `connect`.
    pub fn resolve(from: Ipv4Addr, port: u16, to: Ipv4Addr) -> Result<Self> {
        let this = Self::new()?;
        let (mut from, mut to) = (socket_address(from, port), socket_address(to, SERVICE));
        // SAFETY: The id is live, and each address is as long as its family says.
        let status = unsafe {
            sys::rdma_resolve_addr(
                this.id,
                (&raw mut from).cast(),
                (&raw mut to).cast(),
                RESOLVE_MS,
            )
        };
        check(status, "rdma_resolve_addr")?;
        this.await_resolved()?;
        // SAFETY: The id is live.
        let status = unsafe { sys::rdma_resolve_route(this.id, RESOLVE_MS) };
        check(status, "rdma_resolve_route")?;
        this.await_resolved()?;
        Ok(this)
    }

    fn await_resolved(&self) -> Result<()> {
        match self.event(Duration::from_millis(2 * RESOLVE_MS as u64))? {
            Some(Event::Resolved) => Ok(()),
            Some(event) => bail!("resolving: {event}"),
            None => bail!("resolving did not end"),
        }
    }

    pub fn connect(&self, data: &[u8]) -> Result<()> {
        // SAFETY: The id is live, and `data` outlives the call, which copies it.
        check(
            unsafe { sys::rdma_connect(self.id, &mut parameters(data)?) },
            "rdma_connect",
        )
    }

    /// If it `reads`, the connection manager lets it do so on the driver's queue pair.
    pub fn accept(&self, data: &[u8], reads: bool) -> Result<()> {
        let mut parameters = parameters(data)?;
        parameters.initiator_depth = reads.into();
        // SAFETY: The id is live, and `data` outlives the call, which copies it.
        check(
            unsafe { sys::rdma_accept(self.id, &mut parameters) },
            "rdma_accept",
        )
    }

    pub fn reject(self, data: &[u8]) -> Result<()> {
        let length = data.len().try_into()?;
        // SAFETY: The id is live, and `data` has `length` bytes.
        check(
            unsafe { sys::rdma_reject(self.id, data.as_ptr().cast(), length) },
            "rdma_reject",
        )
    }

    /// The next event, if there is one within `limit`.
    pub fn event(&self, limit: Duration) -> Result<Option<Event>> {
        // SAFETY: The channel is live.
        let Some(event) = (unsafe { read_event(self.channel, limit) })? else {
            return Ok(None);
        };
        let RawEvent {
            kind,
            status,
            id,
            data,
        } = event;
        Ok(Some(match kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED | sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::Resolved,
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                let channel = new_channel()?;
                // SAFETY: A request's id is new and ours, and its one event is acknowledged.
                let status = unsafe { sys::rdma_migrate_id(id, channel) };
                check(status, "rdma_migrate_id")?;
                Event::Request(Self { channel, id }, data)
            }
            sys::RDMA_CM_EVENT_ESTABLISHED => Event::Established(data),
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => Event::Response(data),
            // The other side has accepted, and hung up before it was confirmed.
            sys::RDMA_CM_EVENT_CONNECT_ERROR => Event::Rejected {
                status,
                data: Vec::new(),
            },
            sys::RDMA_CM_EVENT_REJECTED => Event::Rejected { status, data },
            sys::RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
            _ => {
                // SAFETY: The call returns a static string for every value.
                let name = unsafe { CStr::from_ptr(sys::rdma_event_str(kind)) };
                Event::Other(format!("{} ({status})", name.to_string_lossy()))
            }
        }))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: Both are live and owned, and no event is outstanding. A `QueuePair` owns its
        // endpoint, so the id's QP has been destroyed already.
        unsafe {
            sys::rdma_destroy_id(self.id);
            sys::rdma_destroy_event_channel(self.channel);
        }
    }
}
