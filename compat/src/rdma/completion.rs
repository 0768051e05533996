// SPDX-License-Identifier: GPL-2.0

//! Work completions, and the ids by which they name their requests.

use compat_sys as sys;

const RECEIVE: u64 = 1 << 16;
const GENERATION_SHIFT: u32 = 24;

/// What a work request is known by. It holds no pointer, so a stale one finds nothing.
#[derive(Clone, Copy)]
pub(super) enum RequestId {
    Send(u16),
    /// A buffer's index, and how often it has been posted.
    Receive(u16, u8),
}

impl RequestId {
    #[inline]
    pub(super) fn encode(self, tag: u32) -> u64 {
        u64::from(tag) << 32
            | match self {
                Self::Send(sequence) => u64::from(sequence),
                Self::Receive(slot, generation) => {
                    u64::from(slot) | RECEIVE | u64::from(generation) << GENERATION_SHIFT
                }
            }
    }
}

/// The end of a work request, as the device reported it.
#[repr(transparent)]
#[derive(Default)]
pub struct Completion(pub(super) sys::ib_wc);

impl Completion {
    #[inline]
    fn id(&self) -> u64 {
        // SAFETY: Both members of the union are plain words.
        unsafe { self.0.__bindgen_anon_1.wr_id }
    }

    /// The tag of its queue pair.
    #[inline]
    pub fn tag(&self) -> u32 {
        (self.id() >> 32) as u32
    }

    /// The key that a received message has invalidated.
    #[inline]
    pub(super) fn invalidated(&self) -> Option<u32> {
        let flagged = self.0.wc_flags & sys::IB_WC_WITH_INVALIDATE as i32 != 0;
        // SAFETY: Both members of the union are plain words.
        flagged.then_some(unsafe { self.0.ex.invalidate_rkey })
    }

    #[inline]
    pub(super) fn request(&self) -> RequestId {
        match self.id() & RECEIVE {
            0 => RequestId::Send(self.id() as u16),
            _ => RequestId::Receive(self.id() as u16, (self.id() >> GENERATION_SHIFT) as u8),
        }
    }
}
