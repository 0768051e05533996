// SPDX-License-Identifier: GPL-2.0

//! The mapped buffers in which messages are sent and received.

use super::Device;
use super::completion::RequestId;
use super::domain::Domain;
use crate::shim::{self, Direction, FROM_DEVICE, TO_DEVICE};
use crate::{Result, check, heap};
use compat_sys as sys;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use kernel::prelude::KVVec;
use kernel::sync::Arc;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::{Slot, Span};
use o2ib_proto::scatter::{DmaAddress, Segment};
use o2ib_proto::wire::MAX_MESSAGE;

type Memory = MaybeUninit<[u8; MAX_MESSAGE]>;

/// # Invariants
///
/// `memory` is an initialized allocation of ours. While `device` is set, it is mapped there at
/// `address`.
struct Buffer {
    memory: NonNull<Memory>,
    address: DmaAddress,
    direction: Direction,
    device: Option<Arc<Device>>,
}

impl Buffer {
    fn new(device: &Arc<Device>, direction: Direction, cpu: u32) -> Result<Self> {
        // SAFETY: It takes any CPU.
        let memory = unsafe { sys::o2ib_alloc_near(MAX_MESSAGE, cpu) };
        let mut buffer = Self {
            memory: NonNull::new(memory.cast()).ok_or(Errno::ENOMEM)?,
            address: DmaAddress::default(),
            direction,
            device: None,
        };
        let memory = buffer.memory.as_ptr().cast();
        // SAFETY: The memory comes from kmalloc, and is unmapped before it is freed.
        let address = unsafe { shim::map_single(device.as_raw(), memory, MAX_MESSAGE, direction) };
        buffer.address = address.ok_or(Errno::ENOMEM)?;
        buffer.device = Some(device.clone());
        Ok(buffer)
    }

    /// Hands a part over to the device, or back with `shim::sync_for_cpu`.
    #[inline]
    fn sync(
        &self,
        offset: u16,
        len: u16,
        sync: unsafe fn(*mut sys::ib_device, DmaAddress, usize, Direction),
    ) {
        let inside = usize::from(offset) + usize::from(len) <= MAX_MESSAGE;
        if let (Some(device), true) = (&self.device, inside && len > 0) {
            let address = self.address.offset(offset.into());
            // SAFETY: It is a part of the mapping.
            unsafe { sync(device.as_raw(), address, len.into(), self.direction) };
        }
    }

    fn unmap(&mut self) {
        if let Some(device) = self.device.take() {
            // SAFETY: It was mapped so. Its queue pair is gone, or never had it.
            unsafe {
                shim::unmap_single(device.as_raw(), self.address, MAX_MESSAGE, self.direction);
            }
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.unmap();
        // SAFETY: It came from kmalloc.
        unsafe { sys::kfree(self.memory.as_ptr().cast()) };
    }
}

/// The buffers that the device reads.
pub(super) struct SendBuffers(KVVec<Buffer>);

impl SendBuffers {
    pub(super) fn new(device: &Arc<Device>, count: u16, cpu: u32) -> Result<Self> {
        heap::table(count.into(), |_| Buffer::new(device, TO_DEVICE, cpu)).map(Self)
    }

    /// The NUMA node of the first.
    pub(super) fn node(&self) -> u32 {
        // SAFETY: The memory comes from kmalloc.
        let node = |buffer: &Buffer| unsafe { sys::o2ib_node_of(buffer.memory.as_ptr().cast()) };
        self.0.first().map_or(0, node)
    }

    /// The memory of a span, for the CPU to fill.
    #[inline]
    pub(super) fn open(&mut self, span: Span) -> Option<&mut [u8]> {
        let buffer = self.0.get_mut(usize::from(span.buffer))?;
        buffer.sync(span.offset, span.len, shim::sync_for_cpu);
        // SAFETY: The memory is initialized and ours, and the device never writes it.
        let memory = unsafe { buffer.memory.as_mut().assume_init_mut() };
        memory
            .get_mut(span.offset.into()..)?
            .get_mut(..span.len.into())
    }

    /// Hands a filled span to the device.
    #[inline]
    pub(super) fn lend(&self, span: Span) -> Option<Segment> {
        let buffer = self.0.get(usize::from(span.buffer))?;
        buffer.sync(span.offset, span.len, shim::sync_for_device);
        (usize::from(span.offset) + usize::from(span.len) <= MAX_MESSAGE).then_some(Segment {
            address: buffer.address.offset(span.offset.into()),
            len: span.len.into(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ReceiveState {
    /// On the list that the next post takes.
    Staged,
    Posted,
    /// The CPU may read this many bytes.
    Filled(u16),
    /// Its queue pair has failed.
    Flushed,
}

struct Receive {
    buffer: Buffer,
    state: ReceiveState,
    /// Changes with each post, so that a repeated completion matches no later one.
    generation: u8,
    /// The slot that was staged before this one.
    earlier: Option<u16>,
    request: sys::ib_recv_wr,
    entry: sys::ib_sge,
}

/// The buffers that the device writes. Their contents outlive the mapping, since LNet may ask
/// for a message long after its connection has closed.
pub(super) struct ReceiveBuffers {
    slots: KVVec<Receive>,
    last_staged: Option<u16>,
    tag: u32,
}

impl ReceiveBuffers {
    /// Makes `count` buffers, all staged.
    pub(super) fn new(domain: &Domain, count: u16, tag: u32, cpu: u32) -> Result<Self> {
        let slots = heap::table(count.into(), |slot| {
            let buffer = Buffer::new(&domain.device, FROM_DEVICE, cpu)?;
            let request = sys::ib_recv_wr {
                num_sge: 1,
                ..Default::default()
            };
            Ok(Receive {
                entry: sys::ib_sge {
                    addr: buffer.address.0,
                    length: MAX_MESSAGE as u32,
                    lkey: domain.local_key(),
                },
                buffer,
                state: ReceiveState::Staged,
                generation: 0,
                earlier: (slot as u16).checked_sub(1),
                request,
            })
        })?;
        Ok(Self {
            slots,
            last_staged: count.checked_sub(1),
            tag,
        })
    }

    #[inline]
    fn get_posted(&mut self, slot: u16, generation: u8) -> Option<&mut Receive> {
        let receive = self.slots.get_mut(usize::from(slot))?;
        (receive.state == ReceiveState::Posted && receive.generation == generation)
            .then_some(receive)
    }

    /// Notes that the device has completed a buffer with an error.
    pub(super) fn mark_flushed(&mut self, slot: u16, generation: u8) {
        if let Some(receive) = self.get_posted(slot, generation) {
            receive.state = ReceiveState::Flushed;
        }
    }

    /// Whether the device has yet to complete any.
    pub(super) fn has_posted(&self) -> bool {
        self.slots
            .iter()
            .any(|receive| receive.state == ReceiveState::Posted)
    }

    /// Takes a buffer back from the device, which has completed it with `len` bytes.
    #[inline]
    pub(super) fn fill(&mut self, slot: u16, generation: u8, len: u32) -> Option<Slot> {
        let receive = self.get_posted(slot, generation)?;
        let len = len.min(MAX_MESSAGE as u32) as u16;
        receive.buffer.sync(0, len, shim::sync_for_cpu);
        receive.state = ReceiveState::Filled(len);
        Some(Slot(slot))
    }

    #[inline]
    pub(super) fn contents(&self, slot: Slot) -> Option<&[u8]> {
        let receive = self.slots.get(usize::from(slot.0))?;
        let ReceiveState::Filled(len) = receive.state else {
            return None;
        };
        // SAFETY: The memory is initialized, and the device does not write a filled buffer.
        unsafe { receive.buffer.memory.as_ref().assume_init_ref() }.get(..len.into())
    }

    #[inline]
    pub(super) fn stage(&mut self, slot: Slot) {
        let Some(receive) = self.slots.get_mut(usize::from(slot.0)) else {
            return;
        };
        if let ReceiveState::Filled(len) = receive.state {
            receive.state = ReceiveState::Staged;
            receive.buffer.sync(0, len, shim::sync_for_device);
            receive.earlier = self.last_staged.replace(slot.0);
        }
    }

    /// Posts the staged buffers as one chain.
    ///
    /// # Safety
    ///
    /// `qp` must be valid, and be destroyed before these buffers are unmapped or dropped.
    pub(super) unsafe fn post(&mut self, qp: *mut sys::ib_qp) -> Result {
        let slots = self.slots.as_mut_ptr();
        let mut first = ptr::null_mut();
        while let Some(slot) = self.last_staged {
            // SAFETY: Only slots of the table are staged, each at most once.
            let receive = unsafe { &mut *slots.add(slot.into()) };
            receive.state = ReceiveState::Posted;
            receive.generation = receive.generation.wrapping_add(1);
            let id = RequestId::Receive(slot, receive.generation);
            receive.request.__bindgen_anon_1.wr_id = id.encode(self.tag);
            receive.request.sg_list = &mut receive.entry;
            receive.request.next = first;
            first = &mut receive.request;
            self.last_staged = receive.earlier;
        }
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: The chain is well formed, and the caller vouches for the buffers' lifetime.
        check(unsafe { sys::ib_post_recv(qp, first, ptr::null_mut()) })
    }

    /// Unmaps them all, once their queue pair is gone.
    pub(super) fn unmap(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.buffer.unmap());
    }
}
