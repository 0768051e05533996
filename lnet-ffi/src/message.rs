// SPDX-License-Identifier: GPL-2.0

//! LNet's messages, which are finalized by being consumed.

use crate::{from_lnet_nid, gpu, local_copy};
use compat::pages::{HoldsPages, Mapper, Pages};
use compat::work::{Work, Worker};
use compat::{Result, has_work, heap, log, trace};
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use kernel::sync::Arc;
use lnet_sys as sys;
use o2ib_proto::errno::Errno;
use o2ib_proto::link;
use o2ib_proto::nid::Nid;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::wire::LnetHeader;

const HEALTH_CODES: [(Health, sys::lnet_msg_hstatus); 11] = [
    (Health::Ok, sys::LNET_MSG_STATUS_OK),
    (Health::LocalInterrupt, sys::LNET_MSG_STATUS_LOCAL_INTERRUPT),
    (Health::LocalDropped, sys::LNET_MSG_STATUS_LOCAL_DROPPED),
    (Health::LocalAborted, sys::LNET_MSG_STATUS_LOCAL_ABORTED),
    (Health::LocalNoRoute, sys::LNET_MSG_STATUS_LOCAL_NO_ROUTE),
    (Health::LocalError, sys::LNET_MSG_STATUS_LOCAL_ERROR),
    (Health::LocalTimeout, sys::LNET_MSG_STATUS_LOCAL_TIMEOUT),
    (Health::RemoteError, sys::LNET_MSG_STATUS_REMOTE_ERROR),
    (Health::RemoteDropped, sys::LNET_MSG_STATUS_REMOTE_DROPPED),
    (Health::RemoteTimeout, sys::LNET_MSG_STATUS_REMOTE_TIMEOUT),
    (Health::NetworkTimeout, sys::LNET_MSG_STATUS_NETWORK_TIMEOUT),
];

const _: () = assert!(size_of::<sys::lnet_hdr_nid4>() == size_of::<LnetHeader>());

/// Which pages a message stands for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Its own payload or sink.
    Plain,
    /// None yet: it is a GET whose reply may come by RDMA.
    Get,
    /// The sink of that reply, which is kept in the GET's `msg_private`.
    Reply,
    /// A staging buffer of [`crate::LocalCopies`], which is not LNet's.
    Staging,
}

/// A message that LNet has handed to the driver. It is moved often, so it is kept to two words.
///
/// # Invariants
///
/// `msg` is ours to finalize, and so is its reply if it has one. The pages that `role` names
/// last until then, and have `len` bytes.
#[must_use = "every message must be finalized"]
pub struct Message {
    msg: NonNull<sys::lnet_msg>,
    len: u32,
    role: Role,
    is_on_gpu: bool,
}

// SAFETY: A message may be finalized from any thread.
unsafe impl Send for Message {}
// SAFETY: Through a reference it is only read.
unsafe impl Sync for Message {}

impl Message {
    /// # Safety
    ///
    /// LNet must have handed over `msg` for `len` bytes of its pages to be received or sent.
    #[inline]
    pub(crate) unsafe fn new(msg: NonNull<sys::lnet_msg>, len: u32) -> Self {
        let role = Role::Plain;
        // SAFETY: The message is ours, and keeps its descriptor.
        let is_on_gpu = unsafe { sys::o2ib_is_on_gpu(msg.as_ptr()) };
        Self {
            msg,
            len,
            role,
            is_on_gpu,
        }
    }

    /// # Safety
    ///
    /// `msg` must be a new staging buffer of `len` bytes.
    pub(crate) unsafe fn from_staging_buffer(msg: NonNull<sys::lnet_msg>, len: u32) -> Self {
        Self {
            msg,
            len,
            role: Role::Staging,
            is_on_gpu: false,
        }
    }

    /// Whether it has a payload that the CPU cannot reach.
    #[inline]
    pub fn has_gpu_payload(&self) -> bool {
        self.is_on_gpu && self.len > 0
    }

    /// Takes a message to send, and tells its next hop.
    ///
    /// # Safety
    ///
    /// LNet must have handed over `raw`.
    #[inline]
    pub(crate) unsafe fn outgoing(raw: NonNull<sys::lnet_msg>) -> (Nid, Self) {
        // SAFETY: The message is ours, and its pages and descriptor last until it is finalized.
        unsafe {
            let msg = raw.as_ref();
            let mut message = Self::new(raw, msg.msg_len);
            if msg.msg_type == sys::LNET_MSG_GET
                && !sys::o2ib_is_routed(msg)
                && !msg.msg_md.is_null()
            {
                message.role = Role::Get;
            }
            (from_lnet_nid(&msg.msg_target.nid), message)
        }
    }

    /// What tracepoints know it by.
    #[inline]
    pub fn address(&self) -> usize {
        self.msg.as_ptr() as usize
    }

    /// The failure that a drop rule of LNet's wants for this outgoing message.
    #[inline]
    pub fn simulated_failure(&self) -> Option<Outcome> {
        if self.role == Role::Staging {
            return None;
        }
        let mut code = sys::LNET_MSG_STATUS_OK;
        // SAFETY: The message is ours.
        unsafe { sys::lnet_send_error_simulation(self.msg.as_ptr(), &mut code) }.then(|| {
            let health = HEALTH_CODES.iter().find(|(_, known)| *known == code);
            Outcome::Failed(Errno::EINVAL, health.map_or(Health::Ok, |health| health.0))
        })
    }

    /// Gives it back to LNet. This sleeps and may call the driver, so hold no lock.
    #[inline]
    pub fn finalize(self, outcome: Outcome) {
        // SAFETY: It has been consumed.
        unsafe { ManuallyDrop::new(self).end(outcome) };
    }

    /// # Safety
    ///
    /// It must not be used or dropped afterwards.
    #[inline]
    unsafe fn end(&self, outcome: Outcome) {
        let (status, health) = match outcome {
            Outcome::Done { .. } => (0, sys::LNET_MSG_STATUS_OK),
            Outcome::Failed(errno, health) => (errno.code(), health_code(health)),
        };
        trace::finalize(self.address(), status, health);
        let msg = self.msg.as_ptr();
        // SAFETY: The messages are ours until each is finalized. The length fits the sink.
        unsafe {
            (*msg).msg_health_status = health;
            match self.role {
                Role::Plain | Role::Get => return sys::lnet_finalize(msg, status),
                Role::Staging => return local_copy::free_staging_buffer(msg, status),
                Role::Reply => {}
            }
            let reply = ptr::replace(&raw mut (*msg).msg_private, ptr::null_mut()).cast();
            if let Outcome::Done { written } = outcome {
                sys::lnet_set_reply_msg_len((*msg).msg_txni, reply, written.min(self.len));
            }
            sys::lnet_finalize(msg, status);
            sys::lnet_finalize(reply, status);
        }
    }
}

#[cold]
fn health_code(health: Health) -> sys::lnet_msg_hstatus {
    let code = HEALTH_CODES.iter().find(|(known, _)| *known == health);
    code.map_or(sys::LNET_MSG_STATUS_OK, |code| code.1)
}

// SAFETY: The pages change only in `expect_reply`, and end only when the message is consumed.
unsafe impl HoldsPages for Message {
    #[inline]
    fn pages(&self) -> Pages<'_> {
        let msg = self.msg.as_ptr();
        // SAFETY: The invariant says so, and LNet leaves a message alone while it is ours.
        unsafe {
            if self.role == Role::Reply {
                let md = (*msg).msg_md;
                let vector = (&raw const (*md).md_kiov).cast();
                return Pages::from_raw(vector, (*md).md_niov, 0, self.len);
            }
            let vector = (*msg).msg_kiov.cast();
            Pages::from_raw(vector, (*msg).msg_niov, (*msg).msg_offset, self.len)
        }
    }

    #[inline]
    fn mapper(&self) -> Option<&'static Mapper> {
        self.is_on_gpu.then_some(&gpu::MAPPER)
    }
}

impl link::Message for Message {
    #[inline]
    fn write_header(&self, to: &mut LnetHeader) {
        let msg = self.msg.as_ptr();
        // SAFETY: The message is ours, and the wire form is packed and has this length.
        unsafe { sys::lnet_hdr_to_nid4(&raw const (*msg).msg_hdr, to.as_mut_ptr().cast()) };
    }

    #[inline]
    fn payload_len(&self) -> u32 {
        self.len
    }

    #[inline]
    fn reply_len(&self) -> Option<u32> {
        // SAFETY: Such a GET has a descriptor.
        (self.role == Role::Get).then(|| unsafe { (*(*self.msg.as_ptr()).msg_md).md_length })
    }

    #[inline]
    fn requires_rdma(&self) -> bool {
        self.is_on_gpu || self.role == Role::Staging
    }

    fn expect_reply(&mut self, limit: u32) -> Result {
        let (len, msg) = (self.reply_len().ok_or(Errno::EINVAL)?, self.msg.as_ptr());
        // SAFETY: This is an unrouted GET of ours with a descriptor, whose pages the reply keeps.
        // Making a reply takes spinlocks and calls nobody. LNet uses `msg_private` only for
        // messages that it has received.
        unsafe {
            let reply = NonNull::new(sys::lnet_create_reply_msg((*msg).msg_txni, msg));
            (*msg).msg_private = reply.ok_or(Errno::EIO)?.as_ptr().cast();
        }
        (self.role, self.len) = (Role::Reply, len.min(limit));
        Ok(())
    }

    #[inline]
    fn read(&self, offset: u32, to: &mut [u8]) {
        self.pages().read(offset, to);
    }

    #[inline]
    fn write<'a>(&mut self, chunks: impl Iterator<Item = &'a [u8]>) {
        self.pages().write(chunks);
    }
}

/// A dropped message. Its dropper may hold a lock, so a worker finalizes it.
struct Stray {
    message: ManuallyDrop<Message>,
    work: Work<Self>,
}

has_work!(Stray, work);

impl Worker for Stray {
    fn run(self: Arc<Self>) {
        let outcome = Outcome::Failed(Errno::EIO, Health::LocalError);
        // SAFETY: It is woken once, and never drops the message.
        unsafe { self.message.end(outcome) };
    }
}

impl Drop for Message {
    #[cold]
    fn drop(&mut self) {
        log::error(format_args!("BUG: a message was dropped, and will fail"));
        let message = ManuallyDrop::new(Self { ..*self });
        let stray = |work| heap::allocate(|flags| Arc::new(Stray { message, work }, flags));
        if let Ok(stray) = Work::new().and_then(stray) {
            stray.wake();
        }
    }
}
