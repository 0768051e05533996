// SPDX-License-Identifier: GPL-2.0
//! Whole, well-formed PUTs and GETs, started by either side, with their data checked.

use crate::connection::Connection;
use crate::lnet::{self, Target};
use crate::sink::Sink;
use crate::wire::{Kind, MESSAGE_LIMIT, Message, PAYLOAD_OFFSET};
use anyhow::{Result, bail, ensure};

const IMMEDIATE_LIMIT: usize = MESSAGE_LIMIT - PAYLOAD_OFFSET;

/// One transfer is open at a time, so one cookie does. No swap leaves it the same.
const COOKIE: u64 = 0x0102_0304_0506_0708;

pub struct Transfer {
    pub target: Target,
    pub size: usize,
    /// Use a PUT_REQ or GET_REQ even if the data would fit in an IMMEDIATE.
    pub rdma: bool,
    /// Of our sink.
    pub fragments: usize,
}

impl Connection {
    /// A request's header, without payload or descriptor.
    pub fn request(&self, kind: Kind, lnet_type: u64, target: Target, size: usize) -> Message {
        let mut request = self.message(kind);
        lnet::address(&mut request, lnet_type);
        target.aim(&mut request);
        let length = if lnet_type == lnet::PUT {
            "payload_length"
        } else {
            "sink_length"
        };
        request
            .set(length, size as u64)
            .set("handle_object", COOKIE);
        if kind != Kind::Immediate {
            request.set("cookie", COOKIE);
        }
        request
    }

    pub fn put(&mut self, transfer: &Transfer) -> Result<()> {
        let Transfer {
            target, size, rdma, ..
        } = *transfer;
        let data = target.data(self.settings.nid, size);
        let sink = self.deliver(&data, rdma, |this, kind| {
            this.request(kind, lnet::PUT, target, size)
        })?;
        if target != Target::Nothing {
            let ack = self.lnet_answer(lnet::ACK)?;
            ack.require("ack_length", target.clamp(size) as u64)?;
            ensure!(
                ack.get("match_bits") & lnet::CORRUPT == 0,
                "the data arrived wrong"
            );
        }
        self.last = sink;
        Ok(())
    }

    pub fn get(&mut self, transfer: &Transfer) -> Result<()> {
        let Transfer {
            target,
            size,
            rdma,
            fragments,
        } = *transfer;
        let data = if rdma || size > IMMEDIATE_LIMIT {
            let sink = Sink::new(&self.queue, size, fragments)?;
            let mut request = self.request(Kind::GetReq, lnet::GET, target, size);
            sink.offer(&mut request);
            self.send(request)?;
            sink.take(self.done(Kind::GetDone)?)?
        } else {
            self.send(self.request(Kind::Immediate, lnet::GET, target, size))?;
            self.lnet_answer(lnet::REPLY)?.payload().into()
        };
        let wanted = target.data(self.settings.driver_nid, target.clamp(size));
        ensure!(
            data.len() == wanted.len(),
            "{} bytes came, not {}",
            data.len(),
            wanted.len()
        );
        // Features and statuses vary, so only a ping's magic and its last NID are compared.
        let right = match target {
            Target::Ping => data[..4] == wanted[..4] && data[32..40] == wanted[32..40],
            _ => data == wanted,
        };
        ensure!(right, "the data came wrong");
        Ok(())
    }

    /// Answers one of the driver's requests.
    pub fn serve(&mut self, request: &Message, fragments: usize) -> Result<()> {
        ensure!(
            request.kind.is_request(),
            "a {:?} came unasked",
            request.kind
        );
        match (request.get("lnet_type"), Target::of(request)) {
            (_, Target::Nothing) => bail!("a request for an unknown buffer"),
            (lnet::PUT, target) => self.serve_put(request, target, fragments),
            (lnet::GET, target) => self.serve_get(request, target),
            (other, _) => bail!("LNet type {other} came unasked"),
        }
    }

    fn serve_put(&mut self, request: &Message, target: Target, fragments: usize) -> Result<()> {
        let length = target.clamp(request.get("payload_length") as usize);
        let data = if request.kind == Kind::Immediate {
            request.payload()[..length].into()
        } else {
            let sink = Sink::new(&self.queue, length, fragments)?;
            let mut offer = self.message(Kind::PutAck);
            sink.offer(
                offer
                    .set("cookie", request.get("cookie"))
                    .set("dst_cookie", COOKIE),
            );
            self.send(offer)?;
            sink.take(self.done(Kind::PutDone)?)?
        };
        let right = target == Target::Ping || data == target.data(0, length);
        ensure!(right, "the data came wrong");
        let mut ack = self.answer_to(request, Kind::Immediate, lnet::ACK);
        ack.set("match_bits", request.get("match_bits"))
            .set("ack_length", length as u64);
        self.send(ack)
    }

    fn serve_get(&mut self, request: &Message, target: Target) -> Result<()> {
        let length = target.clamp(request.get("sink_length") as usize);
        let data = target.data(self.settings.nid, length);
        if request.kind == Kind::GetReq {
            self.fill(request, &data)?;
            return self.send_done(Kind::GetDone, request.get("cookie"), length);
        }
        let reply = |this: &Self, kind| this.answer_to(request, kind, lnet::REPLY);
        self.deliver(&data, false, reply).map(drop)
    }

    fn answer_to(&self, request: &Message, kind: Kind, lnet_type: u64) -> Message {
        let mut answer = self.message(kind);
        lnet::address(&mut answer, lnet_type);
        for handle in ["handle_interface", "handle_object"] {
            answer.set(handle, request.get(handle));
        }
        answer
    }

    /// Sends a PUT or REPLY by the carrier that suits it. Returns the PUT_ACK, if there was one.
    fn deliver(
        &mut self,
        data: &[u8],
        rdma: bool,
        header: impl Fn(&Self, Kind) -> Message,
    ) -> Result<Option<Message>> {
        let rdma = rdma || data.len() > IMMEDIATE_LIMIT;
        let mut message = header(self, if rdma { Kind::PutReq } else { Kind::Immediate });
        message.set("payload_length", data.len() as u64);
        if !rdma {
            message.append(data);
            return self.send(message).map(|()| None);
        }
        message.set("cookie", COOKIE);
        self.send(message)?;
        let sink = self.answer(Kind::PutAck)?;
        sink.require("cookie", COOKIE)?;
        let length = sink
            .fragments()
            .iter()
            .map(|fragment| fragment.length)
            .sum();
        ensure!(
            length <= data.len(),
            "a sink of {length} bytes for {}",
            data.len()
        );
        self.fill(&sink, &data[..length])?;
        self.send_done(Kind::PutDone, sink.get("dst_cookie"), length)?;
        Ok(Some(sink))
    }

    /// Writes `data` to the start of the sink that a message of the driver's describes.
    pub fn fill(&self, sink: &Message, mut data: &[u8]) -> Result<()> {
        for fragment in sink.fragments() {
            let (piece, rest) = data.split_at(fragment.length.min(data.len()));
            if !piece.is_empty() {
                self.queue
                    .write(piece, fragment.address, sink.get("key") as u32)?;
            }
            data = rest;
        }
        ensure!(
            data.is_empty(),
            "the driver's sink is {} bytes short",
            data.len()
        );
        Ok(())
    }

    fn send_done(&mut self, kind: Kind, cookie: u64, length: usize) -> Result<()> {
        let mut done = self.message(kind);
        done.set("cookie", cookie).set("status", length as u64);
        self.send(done)
    }

    /// Waits for a PUT_DONE or GET_DONE and returns its byte count.
    fn done(&mut self, kind: Kind) -> Result<usize> {
        let done = self.answer(kind)?;
        done.require("cookie", COOKIE)?;
        let status = done.get("status") as i32;
        ensure!(status >= 0, "the {kind:?} has status {status}");
        Ok(status as usize)
    }

    fn lnet_answer(&mut self, lnet_type: u64) -> Result<Message> {
        let answer = self.answer(Kind::Immediate)?;
        answer.require("lnet_type", lnet_type)?;
        answer.require("handle_object", COOKIE)?;
        Ok(answer)
    }

    /// The next message, which must be a `kind`. Lustre's discovery may ping us meanwhile.
    fn answer(&mut self, kind: Kind) -> Result<Message> {
        loop {
            let message = self.next()?;
            if message.kind.is_request()
                && matches!(message.get("lnet_type"), lnet::PUT | lnet::GET)
            {
                self.serve(&message, 1)?;
            } else {
                ensure!(
                    message.kind == kind,
                    "a {:?} came, not a {kind:?}",
                    message.kind
                );
                return Ok(message);
            }
        }
    }
}
