// SPDX-License-Identifier: GPL-2.0
//! A strict model of a queue pair.

use crate::heap::Heap;
use crate::layout::{self, PAGE};
use crate::parcel::Parcel;
use crate::profile::{Profile, RXE};
use o2ib_proto::budget::Budget;
use o2ib_proto::errno::Errno;
use o2ib_proto::fifo::Heap as _;
use o2ib_proto::link::*;
use o2ib_proto::scatter::{Gather, Segment, bounce_chunk, choose_mr_page_size};
use o2ib_proto::wire::{Fragment, MAX_MESSAGE};
use std::collections::VecDeque;

const SINK_ADDRESS: u64 = 0x7000;
/// What a send buffer holds before the link writes to it.
const STALE: u8 = 0xa5;

#[derive(Debug)]
pub enum Request {
    Send(Span, Option<u32>),
    Write {
        lane: u16,
        from: usize,
        key: u32,
        to: Fragment,
    },
    Probe,
    Register(u16),
    Invalidate(u16),
    /// It was carried out when it was posted.
    CompletionOnly,
}

/// What a request puts on the wire.
pub enum Packet {
    Send(Vec<u8>, Option<u32>),
    Write(Vec<u8>, u32, u64),
}

#[derive(Default)]
pub struct Mapping {
    parcel: Option<Parcel>,
    unwritten: Option<Gather<std::vec::IntoIter<Segment>>>,
    written: usize,
    key: u32,
    key_is_valid: bool,
    /// Requests that name it and have not been carried out.
    uses: u32,
}

pub struct Device {
    pub budget: Budget,
    pub(crate) profile: Profile,
    pub(crate) page_size: u32,
    pub(crate) merges_mappings: bool,
    send_buffers: Vec<[u8; MAX_MESSAGE]>,
    filled: Vec<Option<Vec<u8>>>,
    staged_receives: Vec<Slot>,
    posted_receives: VecDeque<Slot>,
    chain: Vec<(Sequence, Request)>,
    /// Each with whether it is signalled.
    pub queue: VecDeque<(Sequence, Request, bool)>,
    staged: Sequence,
    /// The last request whose completion the link has seen.
    pub reaped: Sequence,
    sources: Vec<Mapping>,
    sinks: Vec<Mapping>,
    /// How many registrations it has made, and how many of them covered a bounce buffer.
    pub keys: u32,
    pub bounced: u32,
    pub doorbells: u32,
    pub refuses_posts: bool,
    /// Its mappings hold less than their messages.
    pub writes_nothing: bool,
    pub destroyed: bool,
}

impl Device {
    pub fn new(budget: &Budget, lanes: usize) -> Self {
        let mappings = || (0..lanes).map(|_| Mapping::default()).collect();
        Self {
            budget: *budget,
            profile: RXE,
            page_size: PAGE,
            merges_mappings: false,
            send_buffers: vec![[0; MAX_MESSAGE]; budget.send_buffers.into()],
            filled: vec![None; budget.receives().into()],
            posted_receives: (0..budget.receives()).map(Slot).collect(),
            sources: mappings(),
            sinks: mappings(),
            staged_receives: Vec::new(),
            chain: Vec::new(),
            queue: VecDeque::new(),
            staged: Sequence::default(),
            reaped: Sequence::default(),
            keys: 0,
            bounced: 0,
            doorbells: 0,
            refuses_posts: false,
            writes_nothing: false,
            destroyed: false,
        }
    }

    pub fn free_receives(&self) -> usize {
        self.posted_receives.len()
    }

    /// Whether every receive is posted, and nothing is mapped.
    pub fn is_idle(&self) -> bool {
        let mut lanes = self.sources.iter().chain(&self.sinks);
        self.free_receives() == self.filled.len() && lanes.all(|lane| lane.parcel.is_none())
    }

    pub fn take_in(&mut self, bytes: Vec<u8>) -> Slot {
        let slot = self
            .posted_receives
            .pop_front()
            .expect("receiver not ready");
        self.filled[slot.0 as usize] = Some(bytes);
        slot
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.send_buffers[span.buffer as usize][span.offset.into()..][..span.len.into()]
    }

    /// Memory is read only now, so reusing it early spoils the data.
    pub fn carry_out(&mut self, request: Request) -> Option<Packet> {
        match request {
            Request::Send(span, key) => return Some(Packet::Send(self.bytes(span).into(), key)),
            Request::Write {
                lane,
                from,
                key,
                to,
            } => {
                let source = &mut self.sources[lane as usize];
                source.uses -= 1;
                let parcel = source.parcel.as_ref().expect("released in use");
                let bytes = &parcel.data[from..][..to.len as usize];
                return Some(Packet::Write(bytes.into(), key, to.address));
            }
            Request::Probe | Request::CompletionOnly => {}
            Request::Register(lane) | Request::Invalidate(lane) => {
                let sink = &mut self.sinks[lane as usize];
                assert_eq!(sink.key_is_valid, matches!(request, Request::Invalidate(_)));
                sink.key_is_valid ^= true;
                sink.uses -= 1;
            }
        }
        None
    }

    /// Takes a packet of the peer's, and returns the buffer that it has filled.
    pub fn receive(&mut self, packet: Packet) -> Option<Slot> {
        match packet {
            Packet::Send(bytes, invalidating) => {
                if let Some(key) = invalidating {
                    self.sink(key).key_is_valid = false;
                }
                Some(self.take_in(bytes))
            }
            Packet::Write(bytes, key, address) => {
                let data = &mut self.sink(key).parcel.as_mut().unwrap().data;
                data[(address - SINK_ADDRESS) as usize..][..bytes.len()].copy_from_slice(&bytes);
                None
            }
        }
    }

    fn sink(&mut self, key: u32) -> &mut Mapping {
        let mut valid = self.sinks.iter_mut().filter(|sink| sink.key_is_valid);
        valid
            .find(|sink| sink.key == key)
            .expect("an invalid key was used")
    }

    fn map(&self, parcel: &Parcel) -> Vec<Segment> {
        let segments = (parcel.layout).map(parcel.payload_len(), self.merges_mappings);
        let total: u32 = segments.iter().map(|segment| segment.len).sum();
        assert_eq!(total, parcel.payload_len());
        segments
    }

    fn stage(&mut self, request: Request) {
        self.staged = self.staged.next();
        assert!(
            u32::from(self.staged.since(self.reaped)) <= self.budget.sends,
            "send queue overflow"
        );
        self.chain.push((self.staged, request));
    }
}

fn free_lane(lanes: &[Mapping]) -> Option<usize> {
    lanes.iter().position(|lane| lane.parcel.is_none())
}

fn load(lanes: &mut [Mapping], parcel: Parcel) -> Result<(u16, &mut Mapping), Unmapped<Parcel>> {
    if parcel.unmappable {
        return Err(Unmapped(parcel, Errno::ENOMEM));
    }
    let index = free_lane(lanes).unwrap();
    (lanes[index].parcel, lanes[index].written) = (Some(parcel), 0);
    Ok((index as u16, &mut lanes[index]))
}

impl Adapter for Device {
    type Message = Parcel;
    type Heap = Heap;

    fn received(&self, slot: Slot) -> &[u8] {
        self.filled[slot.0 as usize]
            .as_ref()
            .expect("read of a posted buffer")
    }

    fn repost(&mut self, slot: Slot) {
        self.filled[slot.0 as usize].take().expect("posted twice");
        self.staged_receives.push(slot);
    }

    fn send_buffer(&mut self, span: Span) -> &mut [u8] {
        let buffer = &mut self.send_buffers[span.buffer as usize];
        let bytes = &mut buffer[span.offset.into()..][..span.len.into()];
        bytes.fill(STALE);
        bytes
    }

    fn send(&mut self, span: Span, invalidating: Option<u32>) {
        self.stage(Request::Send(span, invalidating));
    }

    fn probe(&mut self) {
        self.stage(Request::Probe);
    }

    fn has_source_lane(&mut self) -> bool {
        free_lane(&self.sources).is_some()
    }

    fn has_sink_lane(&mut self) -> bool {
        free_lane(&self.sinks).is_some()
    }

    fn map_source(&mut self, parcel: Parcel) -> Result<Lane, Unmapped<Parcel>> {
        let segments = self.map(&parcel);
        let (index, mapping) = load(&mut self.sources, parcel)?;
        mapping.unwritten = Some(Gather::new(segments.into_iter()));
        Ok(Lane::Source(index))
    }

    fn write(&mut self, source: Lane, key: u32, mut to: Fragment) -> u32 {
        let Lane::Source(lane) = source else {
            panic!("write from a sink")
        };
        if self.writes_nothing {
            return 0;
        }
        let mapping = &mut self.sources[lane as usize];
        let from = mapping.written;
        let layout = mapping.parcel.as_ref().unwrap().layout;
        let unwritten = mapping.unwritten.as_mut().unwrap();
        let mut runs = 0;
        to.len = unwritten.write(self.budget.segments, to.len, |run| {
            layout.check(run, mapping.written);
            mapping.written += run.len as usize;
            runs += 1;
        });
        assert!((1..=self.budget.segments).contains(&runs));
        assert_eq!(mapping.written, from + to.len as usize);
        mapping.uses += 1;
        self.stage(Request::Write {
            lane,
            from,
            key,
            to,
        });
        to.len
    }

    fn register(&mut self, parcel: Parcel) -> Result<Registration, Unmapped<Parcel>> {
        let len = parcel.payload_len();
        let page = choose_mr_page_size(self.page_size, self.profile.page_sizes);
        let (page, max_pages) = (
            page.expect("no page size fits").get(),
            self.profile.max_pages,
        );
        if !layout::is_coverable(&self.map(&parcel), page, max_pages) {
            let chunk = bounce_chunk(len, max_pages, self.profile.page_sizes);
            assert!(len.div_ceil(chunk.expect("nothing covers it").get()) <= max_pages);
            if let Err(errno) = Heap::vacant::<()>(0) {
                return Err(Unmapped(parcel, errno));
            }
            self.bounced += 1;
        }
        let (index, mapping) = load(&mut self.sinks, parcel)?;
        self.keys += 1;
        mapping.key = self.keys;
        mapping.uses += 1;
        self.stage(Request::Register(index));
        Ok(Registration {
            lane: Lane::Sink(index),
            key: self.keys,
            region: Fragment {
                address: SINK_ADDRESS,
                len,
            },
        })
    }

    fn is_invalidated(&self, sink: Lane) -> bool {
        let Lane::Sink(index) = sink else {
            panic!("a source has no key")
        };
        let sink = &self.sinks[index as usize];
        !sink.key_is_valid && sink.uses == 0
    }

    fn invalidate(&mut self, sink: Lane) {
        let Lane::Sink(index) = sink else {
            panic!("a source has no key")
        };
        self.sinks[index as usize].uses += 1;
        self.stage(Request::Invalidate(index));
    }

    fn release(&mut self, lane: Lane, _written: u32) -> Option<Parcel> {
        let mapping = match lane {
            Lane::Source(index) => &mut self.sources[index as usize],
            Lane::Sink(index) => &mut self.sinks[index as usize],
        };
        assert!(
            self.destroyed || (mapping.uses == 0 && !mapping.key_is_valid),
            "released in use"
        );
        Some(mapping.parcel.take().expect("released twice"))
    }

    fn staged(&self) -> Sequence {
        self.staged
    }

    fn post(&mut self) -> Result<(), Errno> {
        assert!(!self.destroyed);
        let last = self.staged;
        if self.refuses_posts {
            // The requests before the bad one are carried out all the same.
            self.chain.truncate(self.chain.len() / 2);
        }
        self.posted_receives.extend(self.staged_receives.drain(..));
        self.doorbells += u32::from(!self.chain.is_empty());
        for (sequence, mut request) in std::mem::take(&mut self.chain) {
            let changes_key = matches!(request, Request::Register(_) | Request::Invalidate(_));
            if changes_key && self.profile.changes_keys_at_once {
                self.carry_out(std::mem::replace(&mut request, Request::CompletionOnly));
            }
            let has_payload = matches!(request, Request::Send(..) | Request::Write { .. });
            let is_signalled = sequence == last || (self.profile.signals_all && has_payload);
            self.queue.push_back((sequence, request, is_signalled));
        }
        match self.refuses_posts {
            true => Err(Errno::ENOMEM),
            false => Ok(()),
        }
    }
}
