// SPDX-License-Identifier: GPL-2.0
//! An established connection: headers and credits, both ours and the driver's.

use crate::rdma::{Event, QueuePair};
use crate::wire::{Checksum, Kind, Message, VERSION};
use anyhow::{Context, Result, bail, ensure};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// siw overlooks data that arrives just as it accepts, until more follows. So if the driver has
/// only sent NOOPs after this long, it gets one too.
const NUDGE_AFTER: Duration = Duration::from_millis(1200);

/// Who the two ends are, and how this one writes.
#[derive(Clone)]
pub struct Settings {
    pub nid: u64,
    pub stamp: u64,
    /// The port to dial from, or 0 for any.
    pub port: u16,
    pub driver_nid: u64,
    pub big_endian: bool,
    pub checksum: Checksum,
    /// How long any one wait may take.
    pub patience: Duration,
}

impl Settings {
    pub fn message(&self, kind: Kind, driver_stamp: u64) -> Message {
        let mut message = Message::new(kind, self.big_endian);
        message.set("srcnid", self.nid).set("srcstamp", self.stamp);
        message
            .set("dstnid", self.driver_nid)
            .set("dststamp", driver_stamp);
        message
    }

    pub fn check_addresses(&self, message: &Message) -> Result<()> {
        message.require("srcnid", self.driver_nid)?;
        message.require("dstnid", self.nid)
    }
}

pub struct Connection {
    pub settings: Settings,
    pub queue: QueuePair,
    /// The newest message that a step has taken; answers get their cookie from it.
    pub last: Option<Message>,
    pub noops: usize,
    driver_stamp: u64,
    depth: u64,
    max_frags: u64,
    credits: u64,
    driver_credits: u64,
    owed: u64,
    inbox: VecDeque<Message>,
    nudge_at: Option<Instant>,
    closed: bool,
}

impl Connection {
    pub fn new(settings: Settings, queue: QueuePair, connack: &Message, driver_stamp: u64) -> Self {
        let depth = connack.get("queue_depth");
        Self {
            settings,
            queue,
            last: None,
            noops: 0,
            driver_stamp,
            depth,
            max_frags: connack.get("max_frags"),
            credits: depth,
            driver_credits: depth,
            owed: 0,
            inbox: VecDeque::new(),
            nudge_at: Some(Instant::now() + NUDGE_AFTER),
            closed: false,
        }
    }

    pub fn message(&self, kind: Kind) -> Message {
        self.settings.message(kind, self.driver_stamp)
    }

    /// Spends a credit if the message needs one, and puts the credits that we owe in it.
    pub fn account(&mut self, message: &mut Message) -> Result<()> {
        if message.kind.is_request() {
            self.wait("a credit", |this| this.credits > 0)?;
            self.credits -= 1;
        }
        message.set("credits", self.owed);
        self.driver_credits += std::mem::take(&mut self.owed);
        Ok(())
    }

    pub fn send(&mut self, message: Message) -> Result<()> {
        let bytes = self.sealed(message)?;
        self.queue.send(&bytes)
    }

    fn sealed(&mut self, mut message: Message) -> Result<Vec<u8>> {
        self.account(&mut message)?;
        message.seal(self.settings.checksum);
        Ok(message.bytes)
    }

    /// The next message other than a NOOP.
    pub fn next(&mut self) -> Result<Message> {
        self.wait("a message", |this| !this.inbox.is_empty())?;
        self.last = self.inbox.pop_front();
        self.last.clone().context("the inbox is empty")
    }

    pub fn await_close(&mut self) -> Result<()> {
        self.wait("the connection to close", |this| this.closed)
    }

    pub fn wait(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) -> Result<()> {
        let start = Instant::now();
        while !done(self) {
            ensure!(
                !self.closed,
                "the connection closed while waiting for {what}"
            );
            ensure!(
                start.elapsed() < self.settings.patience,
                "tired of waiting for {what}"
            );
            self.progress()?;
        }
        Ok(())
    }

    fn progress(&mut self) -> Result<()> {
        if let Some(bytes) = self.queue.receive()? {
            return self.admit(bytes).context("the driver broke the protocol");
        }
        let nudge = self.nudge_at.take_if(|at| *at < Instant::now()).is_some();
        match self.queue.endpoint().event(Duration::from_millis(1))? {
            Some(Event::Disconnected) => self.closed = true,
            Some(event) => bail!("unexpected CM event: {event}"),
            None if nudge || self.owed > self.depth / 2 => {
                let noop = self.sealed(self.message(Kind::Noop))?;
                // It fails if the connection is just ending, and the CM will report that.
                self.queue.send(&noop).ok();
            }
            None => {}
        }
        Ok(())
    }

    fn admit(&mut self, bytes: Vec<u8>) -> Result<()> {
        let received = bytes.len() as u64;
        let message = Message::parse(bytes)?;
        self.settings.check_addresses(&message)?;
        message.require("nob", received)?;
        message.check_spare_bytes()?;
        message.require("version", VERSION)?;
        message.require("srcstamp", self.driver_stamp)?;
        message.require("dststamp", self.settings.stamp)?;
        if message.kind.has_descriptor() {
            let count = message.get("nfrags");
            ensure!(
                (1..=self.max_frags).contains(&count),
                "a descriptor of {count} fragments"
            );
        }
        self.credits += message.get("credits");
        ensure!(
            self.credits <= self.depth,
            "more credits came back than were spent"
        );
        if message.kind.is_request() {
            let left = self.driver_credits.checked_sub(1);
            self.driver_credits = left.context("a request came without a credit")?;
        }
        // A PUT_REQ's credit is owed only once its PUT_DONE has come.
        if matches!(message.kind, Kind::Immediate | Kind::GetReq | Kind::PutDone) {
            self.owed += 1;
        }
        match message.kind {
            Kind::Noop => self.noops += 1,
            _ => {
                self.nudge_at = None;
                self.inbox.push_back(message);
            }
        }
        Ok(())
    }
}
