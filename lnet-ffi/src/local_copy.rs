// SPDX-License-Identifier: GPL-2.0

//! Delivering the payload of a SEND to a GPU, whose memory the CPU cannot write.
//!
//! The payload is received into a staging buffer, which the interface then sends to its own NID
//! as an RDMA PUT. The sink of that PUT is LNet's message.

use crate::Message;
use compat::Result;
use compat::heap::{self, Fifo};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use kernel::prelude::*;
use kernel::sync::{Arc, Mutex, new_mutex};
use lnet_sys as sys;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::Message as _;
use o2ib_proto::nid::Nid;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::wire::encode_local_copy;

/// An interface's sinks whose staging buffers are on their way.
#[pin_data]
pub struct LocalCopies {
    nid: Nid,
    next_id: AtomicU64,
    #[pin]
    sinks: Mutex<Fifo<(u64, Message)>>,
}

/// What a [`Message`] points to if it is a staging buffer. LNet never sees `msg`.
#[repr(C)]
struct StagingBuffer {
    msg: sys::lnet_msg,
    vector: sys::bio_vec,
    payload: KVec<u8>,
    copy_id: u64,
    copies: Arc<LocalCopies>,
}

impl LocalCopies {
    /// For the interface `nid`.
    pub fn new(nid: Nid) -> Result<Arc<Self>> {
        let sinks = Fifo::new(0)?;
        heap::shared(pin_init!(Self {
            nid,
            next_id: AtomicU64::new(0),
            sinks <- new_mutex!(sinks, "o2ib local copies"),
        }))
    }

    /// Keeps `sink`, and returns a staging buffer of its size, to be filled and sent to the
    /// interface's own NID. Without memory it fails `sink`, so hold no lock.
    #[cold]
    pub fn stage(self: &Arc<Self>, sink: Message) -> Option<Message> {
        let copy_id = self.next_id.fetch_add(1, Relaxed);
        let buffer = self.allocate_buffer(sink.payload_len(), copy_id);
        let kept = match buffer {
            Ok(buffer) => self.sinks.lock().push((copy_id, sink)).map(|()| buffer),
            Err(_) => Err((copy_id, sink)),
        };
        let fail = |(_, sink): (u64, Message)| {
            sink.finalize(Outcome::Failed(Errno::ENOMEM, Health::LocalError))
        };
        let buffer = KBox::leak(kept.map_err(fail).ok()?);
        buffer.msg.msg_kiov = &raw mut buffer.vector;
        let len = buffer.payload.len() as u32;
        // SAFETY: `msg` starts the buffer, names its `len` bytes, and is freed only by
        // `free_staging_buffer`.
        Some(unsafe { Message::from_staging_buffer(NonNull::from(buffer).cast(), len) })
    }

    fn allocate_buffer(self: &Arc<Self>, len: u32, copy_id: u64) -> Result<KBox<StagingBuffer>> {
        let mut buffer = heap::boxed(StagingBuffer {
            msg: Default::default(),
            vector: Default::default(),
            payload: heap::allocate(|flags| KVec::from_elem(0, len as usize, flags))?,
            copy_id,
            copies: self.clone(),
        })?;
        buffer.msg.msg_niov = 1;
        let (header, payload) = (
            encode_local_copy(self.nid, len, copy_id),
            buffer.payload.as_mut_ptr(),
        );
        // SAFETY: The payload comes from kmalloc, and `header` is a whole header in wire form.
        unsafe {
            sys::o2ib_init_bvec(&mut buffer.vector, payload.cast(), len);
            sys::lnet_hdr_from_nid4(&mut buffer.msg.msg_hdr, header.as_ptr().cast());
        }
        Ok(buffer)
    }

    /// Takes the sink that a PUT from a staging buffer names.
    #[cold]
    pub fn take_sink(&self, copy_id: u64) -> Option<Message> {
        let entry = self.sinks.lock().remove(|&(id, _)| id == copy_id);
        entry.map(|(_, sink)| sink)
    }
}

/// Frees a staging buffer. If its PUT has not arrived, the sink fails with `status`.
///
/// # Safety
///
/// `msg` must come from [`LocalCopies::stage`], and not be used again.
#[cold]
pub(crate) unsafe fn free_staging_buffer(msg: *mut sys::lnet_msg, status: i32) {
    // SAFETY: `stage` has leaked this box.
    let buffer = unsafe { KBox::from_raw(msg.cast::<StagingBuffer>()) };
    if let Some(sink) = buffer.copies.take_sink(buffer.copy_id) {
        sink.finalize(Outcome::Failed(Errno::new(status), Health::LocalError));
    }
}
