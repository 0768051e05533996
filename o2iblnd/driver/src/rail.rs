// SPDX-License-Identifier: GPL-2.0

//! One local address: its device, its listener, and the interfaces that share them.

use crate::connection::{AcceptJob, Connection};
use crate::interface::Interface;
use crate::paths::{Caches, PortPaths};
use crate::poller_pool::PollerPool;
use compat::heap::{self, Fifo};
use compat::rdma::{CmId, Device, DmaHandle, LinkWatch, Listen, Listener, Namespace};
use compat::work::{Work, Worker};
use compat::{Result, clock, has_work, log, params};
use core::net::{Ipv4Addr, SocketAddrV4};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{self, Refusal, Request};
use o2ib_proto::incident::{History, Incident, Stage};
use o2ib_proto::nid::{DottedQuad, Nid};
use o2ib_proto::time::{Millis, SECOND};
use o2ib_proto::wire::Reject;

/// How often the address is looked up while it has no device or its link is down.
const REATTACH_INTERVAL: Millis = SECOND;

/// How often `dev_failover` has an address looked up, in case no event tells of its move.
const FAILOVER_INTERVAL: Millis = 10 * SECOND;

enum Hardware {
    Attached {
        pollers: Arc<PollerPool>,
        paths: Arc<PortPaths>,
        _listener: Listener,
    },
    Missing,
    Closed,
}

struct Members {
    interfaces: Fifo<Arc<Interface>>,
    /// What LNet has been told of them.
    are_usable: bool,
}

/// Counts a request among a rail's handshakes.
pub(crate) struct Ticket(Arc<Rail>);

impl Ticket {
    pub(crate) fn rail(&self) -> Arc<Rail> {
        self.0.clone()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.handshakes.fetch_sub(1, Relaxed);
    }
}

#[pin_data]
pub(crate) struct Rail {
    pub(crate) namespace: Namespace,
    pub(crate) address: Ipv4Addr,
    #[pin]
    hardware: Mutex<Hardware>,
    #[pin]
    members: Mutex<Members>,
    #[pin]
    pub(crate) history: Mutex<History>,
    pub(crate) dma: DmaHandle,
    caches: Arc<Caches>,
    handshakes: AtomicU32,
    device_leaving: AtomicBool,
    work: Work<Self>,
}

has_work!(Rail, work);

/// Where the driver at `address` listens.
pub(crate) fn service_at(address: Ipv4Addr) -> SocketAddrV4 {
    SocketAddrV4::new(address, params::fixed().service as u16)
}

impl Rail {
    /// Starts listening at `address`, which belongs to the network interface called `name`.
    pub(crate) fn open(
        namespace: Namespace,
        address: Ipv4Addr,
        name: &[u8],
        caches: Arc<Caches>,
    ) -> Result<Arc<Self>> {
        let members = Members {
            interfaces: Fifo::new(1)?,
            are_usable: true,
        };
        let work = Work::new()?;
        let rail = heap::shared(pin_init!(Self {
            namespace,
            address,
            hardware <- new_mutex!(Hardware::Closed, "o2ib rail hardware"),
            members <- new_mutex!(members, "o2ib rail members"),
            history <- new_mutex!(History::default(), "o2ib rail history"),
            dma: DmaHandle::default(),
            caches,
            handshakes: AtomicU32::new(0),
            device_leaving: AtomicBool::new(false),
            work,
        }))?;
        let mut hardware = rail.hardware.lock();
        *hardware = rail.attach().map_err(|(step, errno)| {
            let (name, port) = (name.escape_ascii(), service_at(address).port());
            let address = DottedQuad(address);
            log::error(format_args!(
                "{name} ({address}:{port}): cannot {step}: {errno}"
            ));
            errno
        })?;
        drop(hardware);
        rail.follow_link();
        // In case the link has changed meanwhile, and the worker was the quicker to say so.
        rail.wake();
        Ok(rail)
    }

    fn attach(self: &Arc<Self>) -> core::result::Result<Hardware, (&'static str, Errno)> {
        let failed = |step| move |errno| (step, errno);
        let device = Device::open(&self.namespace, self.address)
            .map_err(failed("find an RDMA device with fast registration"))?;
        // An unaccepted socket has the listener's callbacks, so siw takes its close for the
        // listener's, and frees that. No call of the RDMA stack reaches the socket.
        if device.is_siw() && !params::enable_siw() {
            let step = "use siw without enable_siw=1, as any TCP client could crash this node";
            return Err((step, Errno::EOPNOTSUPP));
        }
        self.dma.set(Some(&device));
        let link = LinkWatch::new(&self.namespace, self.address, device.clone(), self.clone());
        let paths = link.and_then(|link| {
            let caches = self.caches.clone();
            heap::allocate(|flags| Arc::new(PortPaths { caches, link }, flags))
        });
        Ok(Hardware::Attached {
            paths: paths.map_err(failed("watch the link"))?,
            pollers: PollerPool::new(device)
                .map_err(failed("allocate the completion queue pool"))?,
            _listener: Listener::new(&self.namespace, service_at(self.address), self.clone())
                .map_err(failed("listen"))?,
        })
    }

    pub(crate) fn serves(&self, namespace: &Namespace, address: Ipv4Addr) -> bool {
        self.namespace.key() == namespace.key() && self.address == address
    }

    /// The device and its pollers, unless it is gone.
    pub(crate) fn pollers(&self) -> Option<Arc<PollerPool>> {
        match &*self.hardware.lock() {
            Hardware::Attached { pollers, .. } => Some(pollers.clone()),
            Hardware::Missing | Hardware::Closed => None,
        }
    }

    /// The port's cached paths and its watch, unless the device is gone.
    pub(crate) fn paths(&self) -> Option<Arc<PortPaths>> {
        match &*self.hardware.lock() {
            Hardware::Attached { paths, .. } => Some(paths.clone()),
            Hardware::Missing | Hardware::Closed => None,
        }
    }

    pub(crate) fn join(&self, interface: &Arc<Interface>) -> Result {
        let mut members = self.members.lock();
        interface.set_usable(members.are_usable);
        let joined = members.interfaces.push(interface.clone());
        joined.map_err(|_| Errno::ENOMEM)
    }

    pub(crate) fn leave(&self, interface: &Arc<Interface>) {
        (self.members.lock().interfaces).remove(|listed| Arc::ptr_eq(listed, interface));
    }

    /// The interface that a request asks for.
    pub(crate) fn interface(&self, nid: Nid) -> Option<Arc<Interface>> {
        let interfaces = &self.members.lock().interfaces;
        let found = interfaces.iter().find(|listed| listed.local.nid == nid);
        found.cloned()
    }

    pub(crate) fn has_pending_requests(&self) -> bool {
        self.handshakes.load(Relaxed) > 0
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.members.lock().interfaces.is_empty()
    }

    /// Stops listening if no interface is left, and says whether it did.
    pub(crate) fn close_if_unused(self: &Arc<Self>) -> bool {
        let unused = self.is_unused();
        if unused {
            *self.hardware.lock() = Hardware::Closed;
            self.dma.set(None);
            // A timer must not outlive the module.
            self.wake();
        }
        unused
    }

    /// No lock is held between items.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = Arc<Interface>> + '_ {
        (0..).map_while(|index| self.members.lock().interfaces.get(index).cloned())
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.members.lock().are_usable
    }

    /// The version of the extensions to offer. With them a peer puts whole pages in SENDs, which
    /// reach a GPU only through a further, local RDMA write.
    pub(crate) fn extensions(&self) -> u8 {
        match lnet_ffi::gpu_distance(&self.dma, 0).is_some() {
            true => 0,
            false => params::extensions(),
        }
    }

    pub(crate) fn report(&self, incident: Incident) {
        if incident.cause.is_fault() {
            self.history.lock().record(incident, clock::now());
            log::warning(format_args!("{incident}"));
        } else if incident.stage == Stage::Open {
            log::info(format_args!("{incident}"));
        } else {
            log::note(format_args!("{incident}"));
        }
    }

    /// The sender is named by its address, whatever it claims, in the network that it asked for.
    pub(crate) fn report_refusal(&self, source: SocketAddrV4, named: Option<Nid>, cause: Cause) {
        let asked = named.and_then(|nid| self.interface(nid));
        let interface = asked.or_else(|| self.interfaces().next());
        let local = interface.map_or(Nid::o2ib(0, self.address), |interface| interface.local.nid);
        let peer = named.unwrap_or(local).with_address(*source.ip());
        self.report(Incident {
            stage: Stage::Accept,
            local,
            peer,
            cause,
        });
    }

    /// Tells LNet whether to use the interfaces. Connections are left alone, as they can outlast
    /// a brief fault.
    fn follow_link(&self) {
        let link = self.paths().map(|paths| paths.link.clone());
        let address = DottedQuad(self.address);
        let is_up = link.as_ref().is_some_and(|link| link.is_up());
        let mut members = self.members.lock();
        match (core::mem::replace(&mut members.are_usable, is_up), is_up) {
            (true, false) if link.is_some() => {
                log::warning(format_args!("{address}: the link is down"))
            }
            (false, true) => log::info(format_args!("{address}: the link is up")),
            _ => {}
        }
        for interface in members.interfaces.iter() {
            interface.set_usable(is_up);
        }
    }

    /// Follows the address to another device or port, as when a bond fails over. Returns false if
    /// no device has the address.
    fn follow_address(self: &Arc<Self>) -> bool {
        let mut hardware = self.hardware.lock();
        let Hardware::Attached { pollers, .. } = &*hardware else {
            return true;
        };
        let device = match Device::open(&self.namespace, self.address) {
            Ok(device) if !device.is_same(&pollers.device) => device,
            result => return result.is_ok(),
        };
        let (address, name) = (DottedQuad(self.address), device.name().escape_ascii());
        log::notice(format_args!(
            "{address}: moving to {name}, port {}",
            device.port()
        ));
        // The old listener must go first.
        *hardware = Hardware::Missing;
        drop(hardware);
        for interface in self.interfaces() {
            interface.close_channels(None, Cause::Moved);
        }
        true
    }

    /// Lets go of a device that is being removed, and takes it again when it returns.
    /// Connections hear of the removal for themselves.
    fn follow_device(self: &Arc<Self>) {
        let mut hardware = self.hardware.lock();
        let leaving = self.device_leaving.swap(false, Relaxed);
        let address = DottedQuad(self.address);
        match *hardware {
            Hardware::Attached { .. } if leaving => {
                let cure = Cause::DeviceRemoved.cure().unwrap_or_default();
                log::warning(format_args!(
                    "{address}: the RDMA device is gone. Cure: {cure}"
                ));
                self.dma.set(None);
                *hardware = Hardware::Missing;
            }
            Hardware::Missing => {
                if let Ok(attached) = self.attach() {
                    log::info(format_args!("{address}: the RDMA device is back"));
                    *hardware = attached;
                }
            }
            Hardware::Attached { .. } | Hardware::Closed => {}
        }
    }
}

impl Worker for Rail {
    fn run(self: Arc<Self>) {
        let is_resolved = self.follow_address();
        self.follow_device();
        self.follow_link();
        // A bond's GIDs move after its event, and the new device's events do not reach this one.
        let is_settled = is_resolved && self.is_usable();
        match *self.hardware.lock() {
            Hardware::Closed => {}
            Hardware::Attached { .. } if is_settled && !params::failover() => {}
            Hardware::Attached { .. } if is_settled => self.wake_after(FAILOVER_INTERVAL),
            Hardware::Attached { .. } | Hardware::Missing => self.wake_after(REATTACH_INTERVAL),
        }
    }
}

impl Listen for Rail {
    type Connection = Connection;
    type Request = Arc<AcceptJob>;

    fn request(
        self: &Arc<Self>,
        source: SocketAddrV4,
        private_data: &[u8],
    ) -> core::result::Result<Arc<AcceptJob>, [u8; Reject::LEN]> {
        let has_room = self.handshakes.fetch_add(1, Relaxed) < params::max_handshakes();
        let ticket = Ticket(self.clone());
        let job = match has_room {
            true => AcceptJob::new(ticket, private_data)
                .map_err(|errno| Cause::Setup("keep the request", errno)),
            false => Err(Refusal::Busy.into()),
        };
        job.map_err(|cause| {
            self.report_refusal(source, Request::named(private_data), cause);
            handshake::rejection(&cause, None)
        })
    }

    fn get_connection(job: &Arc<AcceptJob>) -> Arc<Connection> {
        job.connection.clone()
    }

    fn adopt(job: Arc<AcceptJob>, id: CmId) {
        job.submit(id);
    }

    fn device_removal(self: &Arc<Self>) {
        self.device_leaving.store(true, Relaxed);
        self.wake();
    }
}
