// SPDX-License-Identifier: GPL-2.0
//! Connection manager ids.

use super::reserved::Reserved;
use super::{check, errno, mtu_bytes, socket_address, string, verbs};
use anyhow::{Context, Result, anyhow};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::Event;
use o2ib_proto::errno::Errno;
use o2ib_proto::paths::Gid;
use rdma_mummy_sys::{self as sys, rdma_cm_event_type::*};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use socket2::SockAddr;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::time::Instant;
use std::{fs, io, mem, ptr, slice};

const ETHERNET: u8 = 2;
const DEVICE_FILE: &str = "/dev/infiniband/rdma_cm";

/// A resolved route. RoCE has no LIDs.
#[derive(Serialize)]
pub struct Path {
    source_gid: Gid,
    destination_gid: Gid,
    slid: Option<u16>,
    dlid: Option<u16>,
    pkey: String,
    sl: u8,
    mtu: Option<u32>,
    hop_limit: u8,
}

/// An id with an event channel of its own.
///
/// # Invariants
///
/// The channel is live, and so is the id once `new` has returned. Every event that has been taken
/// has been acknowledged.
pub struct Id {
    channel: *mut sys::rdma_event_channel,
    raw: *mut sys::rdma_cm_id,
    reserved: Option<Reserved>,
}

/// librdmacm reports most of these as "no such device".
fn why_no_channel(error: io::Error) -> anyhow::Error {
    let opened = fs::File::options().write(true).open(DEVICE_FILE);
    match opened.map_err(|error| error.kind()) {
        _ if error.kind() == io::ErrorKind::Unsupported => anyhow!("librdmacm is not installed"),
        Err(io::ErrorKind::NotFound) => {
            anyhow!("{DEVICE_FILE} is missing; run 'modprobe rdma_ucm'")
        }
        Err(io::ErrorKind::PermissionDenied) => anyhow!("this user may not open {DEVICE_FILE}"),
        _ => anyhow!("librdmacm finds no device ({error}); is the adapter's provider installed?"),
    }
}

fn millis_until(deadline: Instant) -> i32 {
    let left = deadline.saturating_duration_since(Instant::now());
    left.as_millis().try_into().unwrap_or(i32::MAX).max(1)
}

fn gid(raw: sys::ibv_gid) -> Gid {
    // SAFETY: Any bytes make a GID.
    unsafe { raw.raw }.into()
}

impl Id {
    pub fn new() -> Result<Self> {
        // SAFETY: It has no requirements.
        let channel = unsafe { sys::rdma_create_event_channel() };
        if channel.is_null() {
            return Err(why_no_channel(io::Error::last_os_error()));
        }
        let (raw, reserved) = (ptr::null_mut(), None);
        let mut this = Self {
            channel,
            raw,
            reserved,
        };
        let space = sys::rdma_port_space::RDMA_PS_TCP;
        // SAFETY: The channel is live.
        check(unsafe { sys::rdma_create_id(channel, &mut this.raw, ptr::null_mut(), space) })
            .context("cannot make an RDMA id")?;
        Ok(this)
    }

    fn fields(&self) -> &sys::rdma_cm_id {
        // SAFETY: The id is live. Only our own calls change it, and no caller keeps the result
        // across one.
        unsafe { &*self.raw }
    }

    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: The id is live, and the address is whole and only read.
        check(unsafe { sys::rdma_bind_addr(self.raw, address.as_ptr().cast_mut().cast()) })
    }

    pub fn resolve_address(&self, to: SocketAddr, deadline: Instant) -> Result<(), Cause> {
        let (to, millis) = (SockAddr::from(to), millis_until(deadline));
        let to = to.as_ptr().cast_mut().cast();
        // SAFETY: As in `bind`.
        let status = unsafe { sys::rdma_resolve_addr(self.raw, ptr::null_mut(), to, millis) };
        self.await_resolved(status, deadline)
            .map_err(Cause::NoAddress)
    }

    pub fn resolve_route(&self, deadline: Instant) -> Result<(), Cause> {
        // SAFETY: The id is live.
        let status = unsafe { sys::rdma_resolve_route(self.raw, millis_until(deadline)) };
        self.await_resolved(status, deadline)
            .map_err(Cause::NoRoute)
    }

    fn await_resolved(&self, status: i32, deadline: Instant) -> Result<(), Errno> {
        check(status).map_err(|error| errno(&error))?;
        match self.event(deadline).map_err(|_| Errno::ETIMEDOUT)?.0 {
            Event::AddressResolved | Event::RouteResolved => Ok(()),
            Event::AddressError(errno) | Event::RouteError(errno) => Err(errno),
            _ => Err(Errno::ENODEV),
        }
    }

    /// The local address, once there is one.
    pub fn source(&self) -> Option<IpAddr> {
        let storage = &self.fields().route.addr.src_addr_union;
        // SAFETY: The storage holds any address.
        let address =
            unsafe { socket_address(ptr::from_ref(storage).cast(), size_of_val(storage) as u32) };
        Some(address?.ip())
    }

    /// The device's name and the port's number, once there are any.
    pub fn port(&self) -> Option<(String, u8)> {
        // SAFETY: The id keeps its context, which keeps its device and that its name.
        let name = unsafe {
            string(sys::ibv_get_device_name(
                self.fields().verbs.as_ref()?.device,
            ))
        };
        Some((name, self.fields().port_num))
    }

    /// The peer's GID, once its address is resolved.
    pub fn destination_gid(&self) -> Gid {
        // SAFETY: The union has no other member.
        gid(unsafe { self.fields().route.addr.addr.ibaddr }.dgid)
    }

    /// iWARP has none.
    pub fn path(&self) -> Option<Path> {
        let route = &self.fields().route;
        // SAFETY: The record is null, or the id's own.
        let path = unsafe { route.path_rec.as_ref() }.filter(|_| route.num_paths > 0)?;
        // SAFETY: An id with a route has a context, and keeps it open.
        let port = unsafe { verbs::attributes(self.fields().verbs, self.fields().port_num) }?;
        // On RoCE the kernel leaves part of a hardware address in their place.
        let lid = |raw| (port.link_layer != ETHERNET).then_some(u16::from_be(raw));
        Some(Path {
            source_gid: gid(path.sgid),
            destination_gid: gid(path.dgid),
            slid: lid(path.slid),
            dlid: lid(path.dlid),
            pkey: format!("{:#06x}", u16::from_be(path.pkey)),
            sl: path.sl,
            mtu: mtu_bytes(path.mtu.into()),
            hop_limit: path.hop_limit,
        })
    }

    /// Gets a number that no live queue pair has. A peer's connection manager takes a request
    /// with such a one's for a sign that its connection is dead, and closes that.
    pub fn take_queue_number(&mut self) -> io::Result<()> {
        if self.fields().verbs.is_null() {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        // SAFETY: The id keeps its context open, and `drop` gives the number back first.
        self.reserved = unsafe { Reserved::take(self.fields().verbs) };
        if self.reserved.is_some() {
            return Ok(());
        }
        // SAFETY: It has only numbers and pointers.
        let mut wanted: sys::ibv_qp_init_attr = unsafe { mem::zeroed() };
        wanted.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
        (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (1, 1);
        (wanted.cap.max_recv_wr, wanted.cap.max_recv_sge) = (1, 1);
        // SAFETY: The id is live. The library supplies the domain and the completion queues.
        check(unsafe { sys::rdma_create_qp(self.raw, ptr::null_mut(), &mut wanted) })
    }

    pub fn connect<const N: usize>(&self, private_data: &[u8; N]) -> io::Result<()> {
        let mut parameters = sys::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: N as u8,
            qp_num: self.reserved.as_ref().map_or(0, |reserved| reserved.number),
            // SAFETY: It has only numbers and pointers.
            ..unsafe { mem::zeroed() }
        };
        // SAFETY: The id is live, and the data outlives the call, which copies it.
        check(unsafe { sys::rdma_connect(self.raw, &mut parameters) })
    }

    /// The next event, with its private data.
    pub fn event(&self, deadline: Instant) -> Result<(Event, Vec<u8>), Cause> {
        let failed = |error: io::Error| Cause::ConnectError(errno(&error));
        // SAFETY: The channel is live, and keeps its file open.
        let file = unsafe { BorrowedFd::borrow_raw((*self.channel).fd) };
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let ready = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&file, PollFlags::IN)], left.as_ref())
        });
        if ready.map_err(|error| failed(error.into()))? == 0 {
            return Err(Cause::ConnectTimeout);
        }
        let mut raw = ptr::null_mut();
        // SAFETY: The channel is live. The event, and private data of the length that it states,
        // are readable until it is acknowledged.
        unsafe {
            check(sys::rdma_get_cm_event(self.channel, &mut raw)).map_err(failed)?;
            let given = (*raw).param.conn;
            let data = match given.private_data.is_null() {
                true => Vec::new(),
                false => {
                    slice::from_raw_parts(given.private_data.cast(), given.private_data_len.into())
                        .into()
                }
            };
            let event = translate(&*raw);
            sys::rdma_ack_cm_event(raw);
            Ok((event, data))
        }
    }
}

fn translate(event: &sys::rdma_cm_event) -> Event {
    let errno = Errno::new(event.status);
    match event.event {
        RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
        RDMA_CM_EVENT_ADDR_ERROR => Event::AddressError(errno),
        RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved,
        RDMA_CM_EVENT_ROUTE_ERROR => Event::RouteError(errno),
        RDMA_CM_EVENT_CONNECT_RESPONSE => Event::ConnectResponse,
        RDMA_CM_EVENT_CONNECT_ERROR => Event::ConnectError(errno),
        RDMA_CM_EVENT_UNREACHABLE => Event::Unreachable,
        RDMA_CM_EVENT_REJECTED => Event::Rejected(event.status),
        RDMA_CM_EVENT_ESTABLISHED => Event::Established,
        RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
        RDMA_CM_EVENT_DEVICE_REMOVAL => Event::DeviceRemoval,
        _ => Event::Other,
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.reserved = None;
        // SAFETY: Each is ours and is destroyed before what it was made from. No event is
        // outstanding.
        unsafe {
            if !self.raw.is_null() {
                if !(*self.raw).qp.is_null() {
                    sys::rdma_destroy_qp(self.raw);
                }
                sys::rdma_destroy_id(self.raw);
            }
            sys::rdma_destroy_event_channel(self.channel);
        }
    }
}
