// SPDX-License-Identifier: GPL-2.0

//! The driver as LNet sees it: loading, and starting and stopping interfaces.

use crate::channel::Token;
use crate::interface::Interface;
use crate::paths::{Caches, PathFile};
use crate::rail::Rail;
use crate::{settings, view};
use compat::control::Control;
use compat::debugfs::Directory;
use compat::heap::{self, Fifo};
use compat::{Result, log, params};
use core::net::Ipv4Addr;
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use lnet_ffi::{Lnd, Message, NetInterface, Registration, Startup};
use o2ib_proto::errno::Errno;
use o2ib_proto::nid::{DottedQuad, Nid};
use o2ib_proto::tunables::{Adjustment, Parameters};

pub(crate) type Ni = lnet_ffi::Ni<Driver>;

#[pin_data]
pub(crate) struct Rails {
    #[pin]
    list: Mutex<Fifo<Arc<Rail>>>,
}

impl Rails {
    /// No lock is held between items, so one may be missed while the list changes.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Rail>> + '_ {
        (0..).map_while(|index| self.list.lock().get(index).cloned())
    }
}

pub(crate) struct Driver {
    rails: Arc<Rails>,
    caches: Arc<Caches>,
}

pub(crate) type Module = (
    Option<Control<PathFile>>,
    Registration<Driver>,
    Option<Directory<Rails>>,
);

pub(crate) fn load() -> Result<Module> {
    params::fixed().check().map_err(|bad| {
        log::error(format_args!("{bad}"));
        Errno::ERANGE
    })?;
    let list = Fifo::new(0)?;
    let rails = heap::shared(pin_init!(Rails { list <- new_mutex!(list, "o2ib driver") }))?;
    let driver = Driver {
        rails: rails.clone(),
        caches: Caches::new()?,
    };
    let registration = Registration::new(heap::boxed(driver)?.into())?;
    // A failed load frees the module whoever uses it, so nothing may fail it from here on.
    let view = report_failure("the debugfs files", view::create(&rails));
    let path_file = params::path_cache()
        .then(|| report_failure("/dev/ko2iblnd-paths", Control::open(PathFile(rails))))
        .flatten();
    let nscheds = params::fixed().nscheds;
    let pollers = lnet_ffi::partitions().map(|cpus| params::fixed().pollers(cpus.count()));
    let pollers = pollers.max().unwrap_or(0);
    let threads = Adjustment::new(
        "nscheds",
        nscheds,
        pollers,
        "a partition has a thread for each CPU at most",
    );
    params::adjustments()
        .into_iter()
        .flatten()
        .for_each(report_adjustment);
    threads.into_iter().for_each(report_adjustment);
    Ok((path_file, registration, view))
}

fn report_failure<T>(name: &str, created: Result<T>) -> Option<T> {
    let report = |errno| log::error(format_args!("cannot create {name}: {errno}"));
    created.map_err(report).ok()
}

fn report_adjustment(adjustment: Adjustment) {
    log::notice(format_args!("{adjustment}"));
}

impl Driver {
    fn find_interface(startup: &Startup<'_, Self>) -> Result<(NetInterface, Ipv4Addr)> {
        let fallback = params::default_interface();
        let found = startup.find_interface(fallback).inspect_err(|_| {
            // LNet has named an interface that it was given.
            if !startup.names_interface() {
                let name = fallback.escape_ascii();
                log::error(format_args!("ipif_name={name}: no such interface is up"));
            }
        })?;
        let Some(address) = found.address() else {
            let name = found.name().escape_ascii();
            log::error(format_args!(
                "{name}: o2ib needs an IPv4 address, since its protocol cannot carry IPv6 NIDs"
            ));
            return Err(Errno::EAFNOSUPPORT);
        };
        Ok((found, address))
    }

    fn start(&self, mut startup: Startup<'_, Self>) -> Result<Arc<Interface>> {
        let network = startup.settle_tunables(report_adjustment).map_err(|bad| {
            log::error(format_args!("{bad}"));
            Errno::EINVAL
        })?;
        let (mut found, address) = Self::find_interface(&startup)?;
        let namespace = startup.namespace();
        let ni = startup.finish(&mut found)?;

        let mut rails = self.rails.list.lock();
        let rail = match rails.remove(|rail| rail.serves(&namespace, address)) {
            Some(rail) => rail,
            None => Rail::open(namespace, address, found.name(), self.caches.clone())?,
        };
        if let Some(pollers) = rail.pollers() {
            let (wanted, device) = (network.peer_credits as u8, &pollers.device);
            let mtu = params::fixed().ib_mtu;
            let cuts = [
                Adjustment::new(
                    "peer_credits",
                    wanted,
                    device.limits().depth(wanted),
                    "the device's queues hold no more",
                ),
                Adjustment::new(
                    "ib_mtu",
                    mtu,
                    device.limit_mtu(mtu),
                    "the port takes no more",
                ),
            ];
            cuts.into_iter().flatten().for_each(report_adjustment);
        }
        let started = rail.pollers().map_or(Ok(()), |pollers| {
            ni.partitions()
                .try_for_each(|partition| pollers.add_partition(partition))
        });
        if let Err(errno) = started {
            log::error(format_args!(
                "{}: cannot make completion queues: {errno}",
                DottedQuad(address)
            ));
        }
        let interface =
            started.and_then(|()| Interface::new(ni, rail.clone(), network.peer_credits as u8));
        let joined = interface.and_then(|interface| {
            rails.push(rail.clone()).map_err(|_| Errno::ENOMEM)?;
            rail.join(&interface).map(|()| interface)
        });
        if joined.is_err() {
            Self::keep_if_used(&mut rails, &rail);
        }
        joined
    }

    /// Leaves `rail` on the list if it has an interface, and otherwise closes it.
    fn keep_if_used(rails: &mut Fifo<Arc<Rail>>, rail: &Arc<Rail>) {
        rails.remove(|listed| Arc::ptr_eq(listed, rail));
        if !rail.close_if_unused() {
            // It was on the list before this call began, so there is a place for it.
            let _ = rails.push(rail.clone());
        }
    }
}

impl Lnd for Driver {
    type Interface = Interface;
    type Token = Token;

    fn startup(&self, startup: Startup<'_, Self>) -> Result<Arc<Interface>> {
        // Scripts know this code from the C driver; the log has the cause.
        self.start(startup).map_err(|errno| match errno {
            Errno::ENOMEM => errno,
            _ => Errno::ENETDOWN,
        })
    }

    fn shutdown(&self, interface: &Arc<Interface>) {
        interface.rail.leave(interface);
        interface.shut_down();
        Self::keep_if_used(&mut self.rails.list.lock(), &interface.rail);
    }

    fn send(interface: &Arc<Interface>, peer: Nid, message: Message) {
        interface.send(peer, message);
    }

    fn receive(token: KBox<Token>, message: Option<Message>) {
        Token::complete_receive(token, message);
    }

    fn gpu_distance(interface: &Interface, gpu: u32) -> Option<u32> {
        lnet_ffi::gpu_distance(&interface.rail.dma, gpu)
    }

    fn timeout() -> u32 {
        settings::timeout_seconds()
    }

    fn parameters() -> Parameters {
        params::fixed()
    }
}
