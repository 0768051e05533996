// SPDX-License-Identifier: GPL-2.0
//! Arbitrary bytes as a peer's input. The fuzzer and the seeded tests share these.

use crate::device::{Device, Request};
use crate::heap::Heap;
use crate::parcel::Parcel;
use arbitrary::{Result, Unstructured};
use o2ib_proto::budget::DeviceLimits;
use o2ib_proto::cause::Cause;
use o2ib_proto::handshake::{self, Offer, Terms};
use o2ib_proto::link::{self, DispatchContext, Link, Message, NotTaken, Opening, Upcall};
use o2ib_proto::nid::Nid;
use o2ib_proto::paths::{Cache, Load};
use o2ib_proto::time::Instant;
use o2ib_proto::wire::*;
use std::collections::BTreeSet;
use std::net::SocketAddrV4;

const NOW: Instant = Instant(1000);
const LOCAL: Endpoint = Endpoint {
    nid: Nid::from_bits(0x0005_0000_c000_0201),
    stamp: 101,
};
const PEER: Endpoint = Endpoint {
    nid: Nid::from_bits(0x0005_0000_c000_0202),
    stamp: 102,
};

pub(crate) fn emit(header: &Header, body: &Body<'_>) -> Vec<u8> {
    let mut bytes = vec![0; 2 * MAX_MESSAGE];
    let len = header.emit(body, &mut bytes);
    bytes.truncate(len);
    seal(&mut bytes, header.order, false);
    bytes
}

/// Gives `bytes` to every parser. What one accepts must mean the same when it is written again.
pub fn parsers(bytes: &[u8]) {
    let bytes = &bytes[..bytes.len().min(MAX_MESSAGE)];
    if let Ok((header, body)) = Header::parse(bytes) {
        assert_eq!(Header::parse(&emit(&header, &body)), Ok((header, body)));
    }
    if let Ok(reject) = Reject::parse(bytes) {
        assert_eq!(Reject::parse(&reject.emit(Order::Native)), Ok(reject));
    }
    if let Ok(load) = Load::parse(bytes) {
        let mut cache = Cache::<Heap>::new().unwrap();
        assert_eq!(cache.load(&load, u64::MAX), Ok(()));
        let held = cache.destinations().flat_map(|(gid, _)| cache.walk(gid));
        assert!(held.copied().eq(load.records()));
    }
    let source = SocketAddrV4::new(PEER.nid.address(), 1023);
    let request = handshake::Request::parse(bytes, source, true);
    let offer = Offer::new(LOCAL, PEER.nid, 8, 1);
    let granted = request.and_then(|request| request.terms(LOCAL, 8, 1)).ok();
    for terms in granted.into_iter().chain(offer.accepted(bytes)) {
        assert!((1..=8).contains(&terms.depth) && terms.extensions <= 1);
        assert_eq!(terms.peer.nid.address(), *source.ip());
    }
    if let handshake::ConnectFailure::Retry(Offer(terms)) = offer.rejected(28, bytes) {
        assert!((1..=8).contains(&terms.depth) && terms.peer.nid == PEER.nid);
    }
}

/// Has `bytes` direct a peer that may say anything, an LNet and a device. However it goes, the
/// link must keep to its queues and end every message once. Returns how many messages it heard.
pub fn conversation(bytes: &[u8]) -> usize {
    let mut input = Unstructured::new(bytes);
    let mut talk = Talk::new(input.arbitrary().unwrap_or(false));
    while !input.is_empty() && talk.link.closing().is_none() && talk.step(&mut input).is_ok() {}
    talk.link.close(Cause::Disconnected);
    talk.link.adapter().destroyed = true;
    while let Some((parcel, _)) = talk.link.abandon() {
        talk.finalize(parcel);
    }
    while !talk.offered.is_empty() {
        talk.answer(Some(10));
    }
    assert!(talk.held.is_empty(), "never finalized: {:?}", talk.held);
    talk.heard
}

struct Talk {
    link: Link<Device>,
    offered: Vec<(link::Request, u32)>,
    held: BTreeSet<u32>,
    next_id: u32,
    /// The link's cookies that await an answer, with the length of each sink.
    cookies: Vec<(Cookie, Option<u32>, &'static str)>,
    owed: u8,
    heard: usize,
}

impl Talk {
    fn new(is_extended: bool) -> Self {
        let limits = DeviceLimits {
            requests: 31,
            segments: 4,
            completions: 255,
        };
        let budget = limits.budget(8, 8);
        let mut link = Link::new(Device::new(&budget, 2), &budget).expect("memory is plentiful");
        let terms = Terms {
            local: LOCAL,
            peer: PEER,
            depth: 8,
            fragments: 256,
            extensions: is_extended.into(),
        };
        link.establish(terms, 4, Opening::Either, NOW);
        Self {
            link,
            offered: Vec::new(),
            held: BTreeSet::new(),
            next_id: 0,
            cookies: Vec::new(),
            owed: 0,
            heard: 0,
        }
    }

    fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.held.insert(self.next_id);
        self.next_id
    }

    fn finalize(&mut self, parcel: Parcel) {
        assert!(self.held.remove(&parcel.id), "{} ended twice", parcel.id);
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let len = u32::from(input.arbitrary::<u16>()?) >> input.int_in_range(0..=7)?;
        match input.int_in_range(0..=5)? {
            0 => {
                let parcel = match input.arbitrary()? {
                    true => Parcel::get(self.new_id(), len),
                    false => Parcel::put(self.new_id(), len as usize),
                };
                if let Err(NotTaken::Closed(parcel) | NotTaken::NoMemory(parcel)) =
                    self.link.submit(parcel, NOW)
                {
                    self.finalize(parcel);
                }
            }
            1 | 2 => self.answer(input.ratio(7, 8)?.then_some(len)),
            3 => self.complete_requests(),
            _ => self.speak(input, len)?,
        }
        self.serve();
        Ok(())
    }

    /// LNet takes no more than a request's header offers.
    fn answer(&mut self, len: Option<u32>) {
        if let Some((request, offered)) = self.offered.pop() {
            let parcel = len.map(|len| Parcel::put(self.new_id(), len.min(offered) as usize));
            if let Some((parcel, _)) = self.link.answer(request, parcel, NOW) {
                self.finalize(parcel);
            }
        }
    }

    fn serve(&mut self) {
        let mut context = DispatchContext::default();
        assert!(self.link.begin_service(NOW));
        loop {
            match self.link.next_upcall(&mut context, NOW) {
                Some(Upcall::Finalize(parcel, _)) => self.finalize(parcel),
                Some(Upcall::Deliver(request)) => {
                    let header = context.header;
                    let is_get = request.is_rdma() && header[24] == LnetType::Get as u8;
                    let offered = if is_get { 3000 } else { payload_len(&header) };
                    self.offered.push((request, offered));
                }
                None if self.link.end_service(NOW) => return,
                None => {}
            }
        }
    }

    fn complete_requests(&mut self) {
        while let Some((sequence, request, _)) = self.link.adapter().queue.pop_front() {
            let device = self.link.adapter();
            if let Request::Send(span, _) = request {
                let body = Header::parse(device.bytes(span)).map(|(_, body)| body);
                self.owed += u8::from(matches!(
                    body,
                    Ok(Body::Immediate(..) | Body::PutReq(..) | Body::GetReq(..) | Body::Bundle(_))
                ));
                self.cookies.extend(body.ok().and_then(|body| match body {
                    Body::PutReq(_, cookie) => Some((cookie, None, body.name())),
                    Body::GetReq(_, cookie, sink) | Body::PutAck { cookie, sink, .. } => {
                        Some((cookie, Some(sink.total() as u32), body.name()))
                    }
                    _ => None,
                }));
            }
            device.carry_out(request);
            device.reaped = sequence;
            self.link.sent(sequence);
        }
    }

    /// Sends a message that is right or nearly so, since any other ends the conversation.
    fn speak(&mut self, input: &mut Unstructured<'_>, len: u32) -> Result<()> {
        let header = Header {
            order: *input.choose(&[Order::Native, Order::Swapped])?,
            credits: std::mem::take(&mut self.owed),
            from: PEER,
            to: LOCAL,
        };
        let pieces = input.int_in_range(1..=40)?;
        let piece = Fragment {
            address: input.arbitrary()?,
            len: (len / pieces).max(1),
        };
        let list = piece.encode().repeat(pieces as usize);
        let sink = Descriptor {
            key: 1,
            order: Order::Native,
            list: &list,
        };
        let small = Parcel::put(0, len.min(MAX_IMMEDIATE) as usize / 4);
        let headers = [
            Parcel::put(0, len as usize).header(),
            Parcel::get(0, len).header(),
            small.header(),
        ];
        let contents = [headers[2].repeat(3), small.data.repeat(3)].concat();
        let awaited = input.ratio(2, 3)?.then(|| self.cookies.pop()).flatten();
        let (cookie, size, _) = awaited.unwrap_or_default();
        let end = Completion {
            cookie,
            status: *input.choose(&[size.unwrap_or(0) as i32, -5])?,
        };
        let body = match (awaited.map(|(.., name)| name), input.int_in_range(0..=15)?) {
            (Some("PUT_REQ"), 0..4) => Body::PutNak(end),
            (Some("PUT_REQ"), _) => Body::PutAck {
                source: cookie,
                cookie,
                sink,
            },
            (Some("PUT_ACK"), _) => Body::PutDone(end),
            (Some(_), _) => Body::GetDone(end),
            (None, 0) => Body::Bundle(Bundle {
                count: 3,
                contents: &contents,
            }),
            (None, 1..4) => Body::Noop,
            (None, 4..8) => Body::PutReq(&headers[0], 1),
            (None, 8..12) => Body::GetReq(&headers[1], 1, sink),
            (None, _) => Body::Immediate(&headers[2], &small.data),
        };
        let mut bytes = emit(&header, &body);
        while input.int_in_range(0..=15)? == 15 {
            let at = input.choose_index(bytes.len().min(300))?;
            bytes[at] = input.arbitrary()?;
        }
        if input.int_in_range(0..=63)? == 63 {
            bytes.resize(input.int_in_range(0..=MAX_MESSAGE)?, 0);
        }
        if self.link.adapter().free_receives() > 0 {
            let slot = self.link.adapter().take_in(bytes);
            self.link.arrived(slot);
            self.heard += 1;
        }
        Ok(())
    }
}
