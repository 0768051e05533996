// SPDX-License-Identifier: GPL-2.0

//! One local NID and its peers.

use crate::driver::Ni;
use crate::peer::Peer;
use crate::peer_table::PeerTable;
use crate::rail::Rail;
use crate::view;
use compat::{Result, clock, heap};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use lnet_ffi::{Administer, LocalCopies, Message};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::nid::Nid;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::rota;
use o2ib_proto::wire::Endpoint;

#[pin_data]
pub(crate) struct Interface {
    pub(crate) rail: Arc<Rail>,
    pub(crate) local: Endpoint,
    pub(crate) peer_credits: u8,
    pub(crate) peers: PeerTable,
    pub(crate) local_copies: Arc<LocalCopies>,
    /// Gone once shutdown has begun. Each peer has a share, so shutdown waits for them all.
    #[pin]
    ni: Mutex<Option<Arc<Ni>>>,
}

impl Interface {
    pub(crate) fn new(ni: Ni, rail: Arc<Rail>, peer_credits: u8) -> Result<Arc<Self>> {
        let local = Endpoint {
            nid: ni.nid(),
            stamp: clock::wall_micros().max(1),
        };
        let ni = heap::allocate(|flags| Arc::new(ni, flags))?;
        let (peers, local_copies) = (PeerTable::new()?, LocalCopies::new(local.nid)?);
        heap::shared(pin_init!(Self {
            rail,
            local,
            peer_credits,
            peers,
            local_copies,
            ni <- new_mutex!(Some(ni), "o2ib interface"),
        }))
    }

    pub(crate) fn is_active(&self) -> bool {
        self.ni.lock().as_ref().is_some_and(|ni| ni.is_active())
    }

    pub(crate) fn set_usable(&self, usable: bool) {
        if let Some(ni) = &*self.ni.lock() {
            ni.set_usable(usable);
        }
    }

    /// The record of a peer, which is made if need be. It may have been dismissed; the caller
    /// then takes it out of the table and asks again.
    pub(crate) fn peer(self: &Arc<Self>, nid: Nid) -> Result<Arc<Peer>> {
        self.peers.find_or_insert(nid, || {
            let ni = self.ni.lock().clone().ok_or(Errno::ESHUTDOWN)?;
            Peer::new(self.clone(), ni, nid)
        })
    }

    pub(crate) fn send(self: &Arc<Self>, nid: Nid, mut message: Message) {
        let is_bulk = rota::is_bulk(&message);
        loop {
            let untaken = match self.peers.ask(nid, |peer| peer.next_channel(is_bulk)) {
                Some(channel) => channel.peer.send(&channel, message, is_bulk),
                None => match self.peer(nid) {
                    Ok(peer) => peer.hold(message),
                    Err(errno) => {
                        return message.finalize(Outcome::Failed(errno, Health::LocalError));
                    }
                },
            };
            let Some(untaken) = untaken else { return };
            message = untaken;
        }
    }

    pub(crate) fn shut_down(&self) {
        let _ni = self.ni.lock().take();
        self.peers
            .iter()
            .for_each(|peer| peer.dismiss(Cause::Shutdown));
    }

    /// Counts them.
    pub(crate) fn close_channels(&self, nid: Option<Nid>, cause: Cause) -> usize {
        let close = |peer: Arc<Peer>| peer.close_channels(cause, |_| true);
        self.matching(nid).map(close).sum()
    }

    fn matching(&self, nid: Option<Nid>) -> impl Iterator<Item = Arc<Peer>> + '_ {
        (self.peers.iter()).filter(move |peer| nid.is_none_or(|nid| nid == peer.nid))
    }
}

impl Administer for Interface {
    fn peer(&self, index: usize) -> Option<(Nid, u32)> {
        let mut in_touch = (self.peers.iter()).filter(|peer| peer.connection_count() > 0);
        let peer = in_touch.nth(index)?;
        Some((peer.nid, peer.connection_count() as u32))
    }

    fn describe(&self, nid: Nid) {
        if let Some(peer) = self.peers.find(nid) {
            view::log_peer(&peer);
        }
    }

    fn connection(&self, index: usize) -> Option<(Nid, u32)> {
        let channels_of = |peer: Arc<Peer>| (0..).map_while(move |index| peer.channel(index));
        let channel = self.peers.iter().flat_map(channels_of).nth(index)?;
        Some((channel.peer.nid, channel.path_mtu))
    }

    fn delete_peer(&self, nid: Option<Nid>) -> bool {
        let was_listed = |peer: &Arc<Peer>| {
            let count = peer.connection_count();
            peer.dismiss(Cause::Requested);
            count > 0
        };
        self.matching(nid).filter(was_listed).count() > 0
    }

    fn disconnect(&self, nid: Option<Nid>) -> bool {
        self.close_channels(nid, Cause::Requested) > 0
    }
}
