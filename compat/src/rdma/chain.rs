// SPDX-License-Identifier: GPL-2.0

//! Send work requests, gathered so that one call and one doorbell post them all.

use super::completion::RequestId;
use super::domain::Domain;
use crate::{Result, check, heap};
use compat_sys as sys;
use core::ptr;
use kernel::prelude::KVVec;
use o2ib_proto::budget::MAX_SEGMENTS;
use o2ib_proto::link::Sequence;
use o2ib_proto::scatter::Segment;

const REQUESTS: usize = 32;
const ENTRIES: usize = 256;

/// Each kind starts with an `ib_send_wr`.
#[repr(C)]
union Request {
    send: sys::ib_send_wr,
    write: sys::ib_rdma_wr,
    register: sys::ib_reg_wr,
}

pub(super) struct Chain {
    requests: KVVec<Request>,
    len: usize,
    entries: KVVec<sys::ib_sge>,
    entries_len: usize,
    /// Entries added for the next request.
    gathered: usize,
    staged: Sequence,
    tag: u32,
    local_key: u32,
    payload_flags: i32,
}

impl Chain {
    pub(super) fn new(domain: &Domain, tag: u32) -> Result<Self> {
        let send = sys::ib_send_wr::default();
        Ok(Self {
            requests: heap::table(REQUESTS, |_| Ok(Request { send }))?,
            len: 0,
            entries: heap::table(ENTRIES, |_| Ok(sys::ib_sge::default()))?,
            entries_len: 0,
            gathered: 0,
            staged: Sequence::default(),
            tag,
            local_key: domain.local_key(),
            payload_flags: match domain.device.needs_every_signal() {
                true => sys::IB_SEND_SIGNALED,
                false => 0,
            },
        })
    }

    #[inline]
    pub(super) fn staged(&self) -> Sequence {
        self.staged
    }

    /// Whether it must be posted before another request is added.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len == REQUESTS || self.entries_len + MAX_SEGMENTS as usize > ENTRIES
    }

    /// Adds memory to the next SEND or write.
    #[inline]
    pub(super) fn gather(&mut self, segment: Segment) {
        if let Some(entry) = self.entries.get_mut(self.entries_len) {
            *entry = sys::ib_sge {
                addr: segment.address.0,
                length: segment.len,
                lkey: self.local_key,
            };
            self.entries_len += 1;
            self.gathered += 1;
        }
    }

    #[inline]
    fn header(&mut self, opcode: sys::ib_wr_opcode) -> sys::ib_send_wr {
        self.staged = self.staged.next();
        let gathered = core::mem::take(&mut self.gathered);
        let mut header = sys::ib_send_wr {
            opcode,
            num_sge: gathered as i32,
            send_flags: if gathered > 0 { self.payload_flags } else { 0 },
            ..Default::default()
        };
        header.__bindgen_anon_1.wr_id = RequestId::Send(self.staged.0).encode(self.tag);
        header
    }

    #[inline]
    fn push(&mut self, request: Request) {
        if let Some(place) = self.requests.get_mut(self.len) {
            *place = request;
            self.len += 1;
        }
    }

    #[inline]
    pub(super) fn send(&mut self, invalidating: Option<u32>) {
        let mut send = self.header(sys::IB_WR_SEND);
        if let Some(key) = invalidating {
            send.opcode = sys::IB_WR_SEND_WITH_INV;
            send.ex.invalidate_rkey = key;
        }
        self.push(Request { send });
    }

    pub(super) fn write(&mut self, rkey: u32, remote_addr: u64) {
        let write = sys::ib_rdma_wr {
            wr: self.header(sys::IB_WR_RDMA_WRITE),
            remote_addr,
            rkey,
        };
        self.push(Request { write });
    }

    /// Lets the peer write a region, and never read it.
    pub(super) fn register(&mut self, mr: *mut sys::ib_mr, key: u32) {
        let register = sys::ib_reg_wr {
            wr: self.header(sys::IB_WR_REG_MR),
            mr,
            key,
            access: (sys::IB_ACCESS_LOCAL_WRITE | sys::IB_ACCESS_REMOTE_WRITE) as i32,
        };
        self.push(Request { register });
    }

    pub(super) fn invalidate(&mut self, key: u32) {
        let mut send = self.header(sys::IB_WR_LOCAL_INV);
        send.ex.invalidate_rkey = key;
        self.push(Request { send });
    }

    /// Posts the chain, and with `signal` asks for a completion of its last request.
    ///
    /// # Safety
    ///
    /// `qp` must be valid. What the requests name must stay mapped until they have completed
    /// or `qp` has been destroyed.
    pub(super) unsafe fn post(&mut self, qp: *mut sys::ib_qp, signal: bool) -> Result {
        let len = core::mem::take(&mut self.len);
        self.entries_len = 0;
        if len == 0 {
            return Ok(());
        }
        let first = self.requests.as_mut_ptr();
        let mut entries = self.entries.as_mut_ptr();
        for index in 0..len {
            // SAFETY: `len` requests were pushed, each starting with an `ib_send_wr`, and their
            // entries follow each other in the table.
            unsafe {
                let request = &mut (*first.add(index)).send;
                // irdma copies the first entry of any list that is not null.
                if request.num_sge > 0 {
                    request.sg_list = entries;
                }
                entries = entries.add(request.num_sge as usize);
                if index + 1 < len {
                    request.next = first.add(index + 1).cast();
                } else if signal {
                    request.send_flags |= sys::IB_SEND_SIGNALED;
                }
            }
        }
        // SAFETY: The chain is well formed, and the caller vouches for what it names.
        check(unsafe { sys::ib_post_send(qp, first.cast(), ptr::null_mut()) })
    }
}
