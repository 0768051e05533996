// SPDX-License-Identifier: GPL-2.0

//! A local network interface (NI) of LNet's.

use crate::{Lnd, from_lnet_nid, to_lnet_nid, tunables};
use compat::lease::Lease;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use kernel::prelude::KBox;
use lnet_sys as sys;
use o2ib_proto::errno::Errno;
use o2ib_proto::nid::Nid;
use o2ib_proto::time::Instant;
use o2ib_proto::tunables::Tunables;
use o2ib_proto::wire::LnetHeader;

/// The right to call LNet about one NI. It is not one of LNet's references, which would keep
/// shutdown from starting; instead, shutdown does not end until this is dropped.
///
/// # Invariants
///
/// `raw` is an NI of `L`'s, which is not freed while the lease lasts.
pub struct Ni<L> {
    raw: *mut sys::lnet_ni,
    _lease: Lease,
    _driver: PhantomData<L>,
}

// SAFETY: LNet's functions may be called from any thread.
unsafe impl<L> Send for Ni<L> {}
// SAFETY: They lock for themselves.
unsafe impl<L> Sync for Ni<L> {}

impl<L: Lnd> Ni<L> {
    /// # Safety
    ///
    /// The caller must uphold the invariant.
    pub(crate) unsafe fn new(raw: *mut sys::lnet_ni, lease: Lease) -> Self {
        Self {
            raw,
            _lease: lease,
            _driver: PhantomData,
        }
    }

    /// Its NID.
    pub fn nid(&self) -> Nid {
        // SAFETY: The NI is valid, and its NID is fixed by now.
        from_lnet_nid(unsafe { &(*self.raw).ni_nid })
    }

    /// Whether LNet has finished starting it, and not begun to stop it.
    #[inline]
    pub fn is_active(&self) -> bool {
        // SAFETY: The NI is valid, and its state is one aligned word.
        unsafe { (&raw const (*self.raw).ni_state).read_volatile() == sys::LNET_NI_STATE_ACTIVE }
    }

    /// Its tunables, which `lnetctl net set` can change at any time.
    pub fn tunables(&self) -> Tunables {
        // SAFETY: The NI is valid. Any mixture of old and new fields is a valid value.
        unsafe { tunables::read(&raw const (*self.raw).ni_lnd_tunables) }
    }

    /// The CPU partitions that it uses.
    pub fn partitions(&self) -> impl Iterator<Item = usize> + '_ {
        // SAFETY: The NI is valid. `ni_cpts` is fixed, and is null for all partitions or has
        // `ni_ncpts` entries.
        let (list, count) = unsafe { ((*self.raw).ni_cpts, (*self.raw).ni_ncpts as usize) };
        (0..count).map(move |index| match list.is_null() {
            true => index,
            // SAFETY: `index` is below `ni_ncpts`.
            false => unsafe { *list.add(index) as usize },
        })
    }

    /// The CPU partition in which LNet handles `peer`.
    pub fn partition_of(&self, peer: Nid) -> usize {
        // SAFETY: The NI is valid.
        unsafe { sys::lnet_nid2cpt(&mut to_lnet_nid(peer), self.raw) as usize }
    }

    /// Offers LNet a message from `peer`. Unless it refuses, `token` goes to [`Lnd::receive`],
    /// now or at any later time. This sleeps and may call the driver, so hold no lock.
    pub fn parse(
        &self,
        header: &LnetHeader,
        peer: Nid,
        token: KBox<L::Token>,
        by_rdma: bool,
    ) -> Result<(), (Errno, KBox<L::Token>)> {
        let mut parsed = MaybeUninit::<sys::lnet_hdr>::uninit();
        let (mut peer, token) = (to_lnet_nid(peer), KBox::into_raw(token));
        // SAFETY: The wire form is packed and has the header's length, and converting it sets
        // every field. The NI is valid and is `L`'s, so the token comes back as what it is.
        // After a refusal it is still ours.
        unsafe {
            sys::lnet_hdr_from_nid4(parsed.as_mut_ptr(), header.as_ptr().cast());
            let status = sys::lnet_parse(
                self.raw,
                parsed.as_mut_ptr(),
                &mut peer,
                token.cast(),
                by_rdma.into(),
            );
            compat::check(status).map_err(|errno| (errno, KBox::from_raw(token)))
        }
    }

    /// Tells LNet that `peer` has failed. Hold no lock.
    pub fn notify_down(&self, peer: Nid, last_heard: Instant) {
        let when = compat::clock::to_monotonic_seconds(last_heard);
        // SAFETY: The NI is valid.
        unsafe { sys::o2ib_notify_down(self.raw, &mut to_lnet_nid(peer), when) };
    }

    /// Tells LNet whether it can use this interface.
    pub fn set_usable(&self, usable: bool) {
        let fatal = u32::from(!usable);
        // SAFETY: The NI is valid.
        unsafe {
            if sys::lnet_set_link_fatal_state(self.raw, fatal) != fatal && self.is_active() {
                // LNet would go on telling its peers "down", once it has done so.
                if usable {
                    sys::o2ib_show_up(self.raw);
                }
                sys::lnet_mark_ping_buffer_for_update();
            }
        }
    }
}
