// SPDX-License-Identifier: GPL-2.0

//! The ports' caches of paths, and the file through which they are loaded and read.

use crate::driver::Rails;
use crate::rail::Rail;
use compat::control::Controlled;
use compat::heap::{self, Fifo, Heap};
use compat::rdma::{CmId, Device, LinkWatch, PortKey};
use compat::{Result, clock, log};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::paths::{BadLoad, Cache, Load, LoadHeader};

/// All the caches. Addresses on one port share one.
#[pin_data]
pub(crate) struct Caches {
    #[pin]
    ports: Mutex<Fifo<(PortKey, Cache<Heap>)>>,
}

impl Caches {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let ports = Fifo::new(0)?;
        heap::shared(pin_init!(Self { ports <- new_mutex!(ports, "o2ib paths") }))
    }
}

/// A rail's way to its port's cache, which ends with it: nobody may be watching the port then.
pub(crate) struct PortPaths {
    pub(crate) caches: Arc<Caches>,
    pub(crate) link: Arc<LinkWatch<Rail>>,
}

impl PortPaths {
    fn device(&self) -> &Device {
        self.link.device()
    }

    fn header(&self, generation: u64) -> LoadHeader {
        LoadHeader::new(
            self.device().name(),
            self.device().port() as u16,
            generation,
        )
    }

    /// `work` sees nothing from before the port's last event. There is no result without memory.
    fn with<T>(&self, work: impl FnOnce(&mut Cache<Heap>) -> T) -> Option<T> {
        let (key, mut ports) = (self.device().key(), self.caches.ports.lock());
        let listed = ports.remove(|(port, _)| *port == key);
        let mut cache = listed
            .map(|(_, cache)| cache)
            .or_else(|| Cache::new().ok())?;
        cache.invalidate(self.link.changed_at());
        let result = work(&mut cache);
        ports.push((key, cache)).ok().map(|()| result)
    }

    /// Gives a dial its next path, if there is one.
    pub(crate) fn set_path(&self, id: &CmId) -> bool {
        let take = || self.with(|cache| cache.take_turn(id.wanted_path()))?;
        self.device().has_plain_paths()
            && id.is_on_port(self.device())
            && take().is_some_and(|record| id.set_path(&record).is_ok())
    }

    /// Drops the paths to where `id` leads.
    pub(crate) fn forget(&self, id: &CmId) {
        self.with(|cache| cache.forget(id.wanted_path().destination));
    }
}

impl Drop for PortPaths {
    fn drop(&mut self) {
        let key = self.device().key();
        self.caches.ports.lock().remove(|(port, _)| *port == key);
    }
}

pub(crate) struct PathFile(pub(crate) Arc<Rails>);

impl PathFile {
    fn ports(&self) -> impl Iterator<Item = Arc<PortPaths>> + '_ {
        self.0.iter().filter_map(|rail| rail.paths())
    }

    fn load(&self, bytes: &[u8]) -> core::result::Result<(), BadLoad> {
        let load = Load::parse(bytes)?;
        let is_meant = |port: &Arc<PortPaths>| port.header(load.header.generation) == load.header;
        let port = self.ports().find(is_meant).ok_or(BadLoad::NoPort)?;
        let loaded = port.with(|cache| cache.load(&load, clock::nanos()));
        loaded.unwrap_or(Err(BadLoad::NoMemory))
    }
}

impl Controlled for PathFile {
    const LONGEST_WRITE: usize = Load::MAX_LEN;

    fn read(&self, to: &mut dyn FnMut(&[u8])) {
        for (place, port) in self.ports().enumerate() {
            let is_same = |other: Arc<PortPaths>| other.device().is_same(port.device());
            if self.ports().take(place).any(is_same) {
                continue;
            }
            port.with(|cache| {
                for (gid, generation) in cache.destinations() {
                    to(&port.header(generation).emit(cache.walk(gid).count()));
                    cache.walk(gid).for_each(|record| to(&record.0));
                }
            });
        }
    }

    fn write(&self, bytes: &[u8]) -> Result {
        self.load(bytes).map_err(|bad| {
            log::info(format_args!("no paths were loaded: {bad}"));
            bad.errno()
        })
    }
}
