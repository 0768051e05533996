// SPDX-License-Identifier: GPL-2.0
//! A queue pair that sends one request at a time, and registered memory.

use super::{Endpoint, Event, check, cm, created, sys};
use anyhow::{Context, Result, bail, ensure};
use std::time::{Duration, Instant};
use std::{ptr, rc::Rc, thread};

const BUFFER_SIZE: usize = 4096;
const COMPLETION_LIMIT: Duration = Duration::from_secs(30);

/// Invariant: the protection domain is live and owned.
struct Domain(*mut sys::ibv_pd);

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Its regions and its queue pair each held a reference, so all are gone.
        unsafe { sys::ibv_dealloc_pd(self.0) };
    }
}

/// Memory that the device may write at any time, so it is copied and never borrowed.
///
/// Invariant: `memory` comes from `Box::into_raw`, and `mr` is its live registration.
pub struct Region {
    memory: *mut [u8],
    mr: *mut sys::ibv_mr,
    _domain: Rc<Domain>,
}

impl Region {
    fn new(domain: &Rc<Domain>, content: Vec<u8>) -> Result<Self> {
        let memory = Box::into_raw(content.into_boxed_slice());
        let access = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;
        // SAFETY: The domain is live, and the memory stays allocated until it is deregistered.
        let mr = unsafe { sys::ibv_reg_mr(domain.0, memory.cast(), memory.len(), access as _) };
        Ok(Self {
            memory,
            mr: created(mr, "ibv_reg_mr")?,
            _domain: domain.clone(),
        })
    }

    pub fn address(&self) -> u64 {
        self.memory.addr() as u64
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: The registration is live.
        unsafe { (*self.mr).rkey }
    }

    pub fn content(&self) -> Vec<u8> {
        self.read(0, self.memory.len())
    }

    fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        assert!(offset + length <= self.memory.len());
        let mut copy = vec![0; length];
        // SAFETY: The range is inside the allocation, and `copy` is another of that length.
        unsafe {
            ptr::copy(
                self.memory.cast::<u8>().add(offset),
                copy.as_mut_ptr(),
                length,
            )
        };
        copy
    }

    fn entry(&self, offset: usize, length: usize) -> sys::ibv_sge {
        assert!(offset + length <= self.memory.len());
        // SAFETY: The registration is live.
        let lkey = unsafe { (*self.mr).lkey };
        sys::ibv_sge {
            addr: self.address() + offset as u64,
            length: length as u32,
            lkey,
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: Both are owned, and the device has no access once the first call has returned.
        unsafe {
            sys::ibv_dereg_mr(self.mr);
            drop(Box::from_raw(self.memory));
        }
    }
}

/// Invariant: the completion queue is live and owned.
struct Completions(*mut sys::ibv_cq);

impl Completions {
    fn new(endpoint: &Endpoint, entries: usize) -> Result<Self> {
        // SAFETY: The id is live, and `QueuePair::new` has checked that it has a device.
        let cq = unsafe {
            let device = (*endpoint.id).verbs;
            sys::ibv_create_cq(device, entries as _, ptr::null_mut(), ptr::null_mut(), 0)
        };
        created(cq, "ibv_create_cq").map(Self)
    }

    fn poll(&self) -> Result<Option<sys::ibv_wc>> {
        let mut completion = sys::ibv_wc::default();
        // SAFETY: The queue and its context are live, and there is room for one completion.
        let count = unsafe {
            let poll = (*(*self.0).context).ops.poll_cq.context("no poll_cq")?;
            poll(self.0, 1, &mut completion)
        };
        ensure!(count >= 0, "polling failed");
        Ok((count > 0).then_some(completion))
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: It is owned, and its queue pair is destroyed first.
        unsafe { sys::ibv_destroy_cq(self.0) };
    }
}

/// Invariant: the endpoint's id has a live QP on these completion queues and this domain.
pub struct QueuePair {
    sent: Completions,
    received: Completions,
    buffers: Region,
    domain: Rc<Domain>,
    endpoint: Endpoint,
}

impl QueuePair {
    /// Makes the endpoint's queue pair and posts `receives` buffers.
    pub fn new(endpoint: Endpoint, receives: usize) -> Result<Self> {
        // SAFETY: The id is live.
        let device = unsafe { (*endpoint.id).verbs };
        ensure!(!device.is_null(), "the endpoint has no device");
        // SAFETY: librdmacm keeps the device open while the id exists.
        let domain = Rc::new(Domain(created(
            unsafe { sys::ibv_alloc_pd(device) },
            "ibv_alloc_pd",
        )?));
        let sent = Completions::new(&endpoint, 4)?;
        let received = Completions::new(&endpoint, receives)?;
        let buffers = Region::new(&domain, vec![0; receives * BUFFER_SIZE])?;
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: sent.0,
            recv_cq: received.0,
            cap: sys::ibv_qp_cap {
                max_send_wr: 4,
                max_recv_wr: receives as _,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: sys::IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: The id, the domain and the completion queues are live and on one device.
        let status = unsafe { sys::rdma_create_qp(endpoint.id, domain.0, &mut attributes) };
        check(status, "rdma_create_qp")?;
        let this = Self {
            sent,
            received,
            buffers,
            domain,
            endpoint,
        };
        (0..receives).try_for_each(|slot| this.post_receive(slot))?;
        Ok(this)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Sends a request and returns its answer. An acceptance is never confirmed, as if that packet
    /// were lost: the library leaves that to a caller whose id has no queue pair.
    pub fn connect_unconfirmed(&self, data: &[u8], limit: Duration) -> Result<Option<Event>> {
        let (id, mut parameters) = (self.endpoint.id, cm::parameters(data)?);
        // SAFETY: The id and its QP are live, and `data` outlives the call that copies it. The QP
        // is put back before anything else can look for it.
        unsafe {
            let qp = ptr::replace(&raw mut (*id).qp, ptr::null_mut());
            parameters.qp_num = (*qp).qp_num;
            let sent = check(sys::rdma_connect(id, &mut parameters), "rdma_connect");
            let answer = sent.and_then(|()| self.endpoint.event(limit));
            (*id).qp = qp;
            if let Ok(Some(Event::Response(_))) = answer {
                for qp_state in [sys::IBV_QPS_INIT, sys::IBV_QPS_RTR, sys::IBV_QPS_RTS] {
                    let mut attributes = sys::ibv_qp_attr {
                        qp_state,
                        ..Default::default()
                    };
                    let mut mask = 0;
                    let status = sys::rdma_init_qp_attr(id, &mut attributes, &mut mask);
                    check(status, "rdma_init_qp_attr")?;
                    check(
                        sys::ibv_modify_qp(qp, &mut attributes, mask),
                        "ibv_modify_qp",
                    )?;
                }
            }
            answer
        }
    }

    pub fn register(&self, content: Vec<u8>) -> Result<Region> {
        Region::new(&self.domain, content)
    }

    fn post_receive(&self, slot: usize) -> Result<()> {
        let mut entry = self.buffers.entry(slot * BUFFER_SIZE, BUFFER_SIZE);
        let mut request = sys::ibv_recv_wr {
            wr_id: slot as u64,
            next: ptr::null_mut(),
            sg_list: &mut entry,
            num_sge: 1,
        };
        // SAFETY: The QP is live, the call copies the request, and the buffers outlive the QP.
        unsafe {
            let qp = (*self.endpoint.id).qp;
            let post = (*(*qp).context).ops.post_recv.context("no post_recv")?;
            check(
                post(qp, &mut request, &mut ptr::null_mut()),
                "ibv_post_recv",
            )
        }
    }

    /// The next message, if one has arrived. Its buffer is posted again.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        let Some(completion) = self.received.poll()? else {
            return Ok(None);
        };
        match completion.status {
            sys::IBV_WC_SUCCESS => {}
            // The CM reports the end of the connection as well.
            sys::IBV_WC_WR_FLUSH_ERR => return Ok(None),
            status => bail!("a receive completed with status {status}"),
        }
        let slot = completion.wr_id as usize;
        let message = self
            .buffers
            .read(slot * BUFFER_SIZE, completion.byte_len as usize);
        self.post_receive(slot)?;
        Ok(Some(message))
    }

    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.execute(
            sys::ibv_send_wr {
                opcode: sys::IBV_WR_SEND,
                ..Default::default()
            },
            message,
        )
    }

    pub fn write(&self, data: &[u8], remote_addr: u64, rkey: u32) -> Result<()> {
        self.access(sys::IBV_WR_RDMA_WRITE, data, remote_addr, rkey)
    }

    /// Reads a byte and forgets it.
    pub fn read(&self, remote_addr: u64, rkey: u32) -> Result<()> {
        self.access(sys::IBV_WR_RDMA_READ, &[0], remote_addr, rkey)
    }

    fn access(
        &self,
        opcode: sys::ibv_wr_opcode,
        data: &[u8],
        remote_addr: u64,
        rkey: u32,
    ) -> Result<()> {
        let mut request = sys::ibv_send_wr {
            opcode,
            ..Default::default()
        };
        request.wr.rdma.remote_addr = remote_addr;
        request.wr.rdma.rkey = rkey;
        self.execute(request, data)
    }

    /// Posts one request and waits for its completion.
    fn execute(&self, mut request: sys::ibv_send_wr, data: &[u8]) -> Result<()> {
        // An empty region cannot be registered.
        let source = self.register([data, &[0]].concat())?;
        let mut entry = source.entry(0, data.len());
        request.sg_list = &mut entry;
        request.num_sge = 1;
        // SAFETY: The QP is live and the call copies the request. Should the request outlast
        // `source`, the device finds its key invalid and reads nothing.
        unsafe {
            let qp = (*self.endpoint.id).qp;
            let post = (*(*qp).context).ops.post_send.context("no post_send")?;
            check(
                post(qp, &mut request, &mut ptr::null_mut()),
                "ibv_post_send",
            )?;
        }
        let start = Instant::now();
        while start.elapsed() < COMPLETION_LIMIT {
            match self.sent.poll()?.map(|completion| completion.status) {
                Some(sys::IBV_WC_SUCCESS) => return Ok(()),
                Some(status) => bail!("a request completed with status {status}"),
                None => thread::sleep(Duration::from_micros(500)),
            }
        }
        bail!("a request did not complete")
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: The id is live and has a QP. Disconnecting an unconnected id fails harmlessly.
        unsafe {
            sys::rdma_disconnect(self.endpoint.id);
            sys::rdma_destroy_qp(self.endpoint.id);
        }
    }
}
