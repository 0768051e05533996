// SPDX-License-Identifier: GPL-2.0

//! An interface's peers, in buckets so that no lock is shared by all of them.

use crate::peer::Peer;
use compat::{Result, heap};
use kernel::prelude::*;
use kernel::rbtree::RBTree;
use kernel::sync::{Arc, Mutex, new_mutex};
use o2ib_proto::errno::Errno;
use o2ib_proto::nid::Nid;

const BUCKETS: usize = 256;

type Bucket = Mutex<RBTree<Nid, Arc<Peer>>>;

pub(crate) struct PeerTable {
    buckets: KVVec<Pin<KBox<Bucket>>>,
}

impl PeerTable {
    pub(crate) fn new() -> Result<Self> {
        let buckets = heap::table(BUCKETS, |_| {
            heap::pinned(new_mutex!(RBTree::new(), "o2ib bucket"))
        })?;
        Ok(Self { buckets })
    }

    fn bucket(&self, nid: Nid) -> Result<&Bucket> {
        let bucket = self.buckets.get(nid.spread() as usize % BUCKETS);
        bucket.map(|bucket| &**bucket).ok_or(Errno::ENOENT)
    }

    /// Asks something of a peer, without the cost of taking a reference to it.
    #[inline]
    pub(crate) fn ask<T>(&self, nid: Nid, question: impl FnOnce(&Peer) -> Option<T>) -> Option<T> {
        question(self.bucket(nid).ok()?.lock().get(&nid)?)
    }

    pub(crate) fn find(&self, nid: Nid) -> Option<Arc<Peer>> {
        self.bucket(nid).ok()?.lock().get(&nid).cloned()
    }

    pub(crate) fn find_or_insert(
        &self,
        nid: Nid,
        make: impl FnOnce() -> Result<Arc<Peer>>,
    ) -> Result<Arc<Peer>> {
        let mut bucket = self.bucket(nid)?.lock();
        if let Some(peer) = bucket.get(&nid) {
            return Ok(peer.clone());
        }
        let peer = make()?;
        heap::allocate(|flags| bucket.try_create_and_insert(nid, peer.clone(), flags))?;
        Ok(peer)
    }

    /// Removes `peer`, unless a newer record has taken its place.
    pub(crate) fn remove(&self, peer: &Arc<Peer>) {
        if let Ok(mut bucket) = self.bucket(peer.nid).map(Mutex::lock) {
            if bucket
                .get(&peer.nid)
                .is_some_and(|listed| Arc::ptr_eq(listed, peer))
            {
                bucket.remove(&peer.nid);
            }
        }
    }

    /// Every peer that stays listed meanwhile. No lock is held between items.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Peer>> + '_ {
        self.buckets.iter().flat_map(|bucket| {
            let mut last = None;
            core::iter::from_fn(move || {
                let bucket = bucket.lock();
                let (&nid, peer) = bucket.iter().find(|&(&nid, _)| Some(nid) > last)?;
                last = Some(nid);
                Some(peer.clone())
            })
        })
    }
}
