// SPDX-License-Identifier: GPL-2.0
//! What each verb does. README.md lists them.

use crate::connection::{Connection, Settings};
use crate::floods::{self, FLAG_POLL, until_raised};
use crate::handshake::{self, Dialled, Request};
use crate::lnet::{self, Target};
use crate::rdma::Endpoint;
use crate::step::{self, Step};
use crate::storm::Storm;
use crate::transfer::Transfer;
use crate::wire::{Checksum, Fragment, Kind, Message};
use anyhow::{Context, Result, bail, ensure};
use std::time::{Duration, Instant};
use std::{fs, thread};

const PING_INTERVAL: Duration = Duration::from_millis(100);

pub struct Peer {
    settings: Settings,
    /// Steps act on the newest.
    connections: Vec<Connection>,
    request: Option<Request>,
    /// The answer to a dial, until a step has looked at it. It may have had no reject in it.
    reject: Option<Option<Message>>,
    listener: Option<Endpoint>,
    /// Keeps the connections of the last storm.
    storm: Option<Storm>,
}

impl Peer {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            connections: Vec::new(),
            request: None,
            reject: None,
            listener: None,
            storm: None,
        }
    }

    pub fn run(&mut self, mut step: Step) -> Result<()> {
        self.perform(&mut step)?;
        step.finish()
    }

    fn perform(&mut self, step: &mut Step) -> Result<()> {
        if let Some(reject) = self.reject.take() {
            let reason = reject.as_ref().map(|reject| reject.get("reason"));
            ensure!(
                step.verb == "rejected",
                "the dial was rejected: reason {reason:?}"
            );
            let may_be_lost = step.size("lost", 0)? != 0;
            return match reject {
                Some(reject) => step.compare(&reject),
                None if may_be_lost => {
                    step.forget_words();
                    Ok(())
                }
                None => bail!("the reject had no data"),
            };
        }
        match step.verb {
            "set" => self.set(step)?,
            "raise" => fs::write(step.subject()?, "")?,
            "await" => until_raised(step.subject()?, &self.settings, || {
                thread::sleep(FLAG_POLL);
                Ok(())
            })?,
            "dial" => match handshake::dial(&self.settings, step)? {
                Dialled::Connected(connection) => self.connections.push(*connection),
                Dialled::Rejected(reject) => self.reject = Some(Some(reject)),
                Dialled::TurnedAway(_) => self.reject = Some(None),
            },
            "rejected" => bail!("the dial was accepted"),
            "listen" => self.listener = Some(Endpoint::listen(step::address(self.settings.nid))?),
            "request" => {
                let request = self
                    .next_request(self.settings.patience)?
                    .context("none came")?;
                step.compare(&request.message)?;
                self.request = Some(request);
            }
            "no-request" => ensure!(self.next_request(step.duration()?)?.is_none(), "one came"),
            "accept" => {
                let connection = self.take_request()?.accept(&self.settings, step)?;
                self.connections.push(connection);
            }
            "reject" => self.take_request()?.reject(&self.settings, step)?,
            "reject-until" => floods::reject_until(self.listener()?, &self.settings, step)?,
            "reject-late" => floods::reject_late(self.listener()?, &self.settings, step)?,
            "dial-until" => floods::dial_until(&self.settings, step)?,
            "storm" => self.storm = Some(Storm::run(&self.settings, step)?),
            "borrow" => match &mut self.connections[..] {
                [.., lender, borrower] => borrower.last = lender.last.clone(),
                _ => bail!("it takes two connections"),
            },
            "switch" => self.connections.reverse(),
            "closed" => self
                .connections
                .pop()
                .context("no connection")?
                .await_close()?,
            _ => converse(self.connections.last_mut().context("no connection")?, step)?,
        }
        Ok(())
    }

    /// Fails if the script ended on a reject that it did not expect.
    pub fn finish(self) -> Result<()> {
        ensure!(self.reject.is_none(), "the last dial was rejected");
        Ok(())
    }

    fn set(&mut self, step: &mut Step) -> Result<()> {
        let settings = &mut self.settings;
        settings.big_endian = match step.word("order") {
            None => settings.big_endian,
            Some("big") => true,
            Some("little") => false,
            Some(other) => bail!("no byte order is called {other:?}"),
        };
        settings.checksum = match step.word("checksum") {
            None => settings.checksum,
            Some("none") => Checksum::None,
            Some("unsigned") => Checksum::Unsigned,
            Some("signed") => Checksum::Signed,
            Some("wrong") => Checksum::Wrong,
            Some(other) => bail!("no checksum is called {other:?}"),
        };
        settings.stamp = step
            .word("stamp")
            .map_or(Ok(settings.stamp), step::number)?;
        settings.port = step.size("port", settings.port.into())?.try_into()?;
        let patience = step.size("patience", settings.patience.as_secs() as usize)?;
        settings.patience = Duration::from_secs(patience as u64);
        if let Some(connection) = self.connections.last_mut() {
            connection.settings.big_endian = settings.big_endian;
            connection.settings.checksum = settings.checksum;
        }
        Ok(())
    }

    fn next_request(&self, limit: Duration) -> Result<Option<Request>> {
        Request::next(self.listener()?, &self.settings, limit)
    }

    fn listener(&self) -> Result<&Endpoint> {
        self.listener.as_ref().context("not listening")
    }

    fn take_request(&mut self) -> Result<Request> {
        self.request.take().context("no request is waiting")
    }
}

/// The verbs that need a connection.
fn converse(connection: &mut Connection, step: &mut Step) -> Result<()> {
    match step.verb {
        "put" => (0..step.size("count", 1)?).try_for_each({
            let transfer = transfer(step)?;
            move |_| connection.put(&transfer)
        }),
        "get" => connection.get(&transfer(step)?),
        "ping-until" => ping_until(connection, step),
        "serve" => {
            let fragments = step.size("fragments", 1)?;
            let request = connection.next()?;
            connection.serve(&request, fragments)?;
            connection.last = Some(request);
            Ok(())
        }
        "send" => send(connection, step),
        "expect" => {
            let (kind, message) = (Kind::named(step.subject()?)?, connection.next()?);
            ensure!(message.kind == kind, "a {:?} came", message.kind);
            step.compare(&message)
        }
        "noops" => {
            let count = step::number(step.subject()?)? as usize;
            connection.wait("NOOPs", |connection| connection.noops >= count)?;
            println!("noops={}", connection.noops);
            Ok(())
        }
        "write" | "read" => trespass(connection, step),
        other => bail!("no verb is called {other:?}"),
    }
}

/// Prints how many pings were answered, and the longest time that one took.
fn ping_until(connection: &mut Connection, step: &mut Step) -> Result<()> {
    let ping = Transfer {
        target: Target::Ping,
        size: lnet::PING_SIZE,
        rdma: false,
        fragments: 1,
    };
    let (mut ping_count, mut max_latency) = (0, Duration::ZERO);
    until_raised(step.subject()?, &connection.settings.clone(), || {
        let start = Instant::now();
        connection.get(&ping)?;
        max_latency = max_latency.max(start.elapsed());
        ping_count += 1;
        thread::sleep(PING_INTERVAL);
        Ok(())
    })?;
    println!("pings={ping_count}");
    println!("max_latency_ms={}", max_latency.as_millis());
    Ok(())
}

/// Tries one byte at or beside the last sink that the driver offered.
fn trespass(connection: &Connection, step: &mut Step) -> Result<()> {
    let sink = (connection.last.as_ref()).filter(|last| last.kind.has_descriptor());
    let sink = sink.context("the driver offered no sink")?;
    let start = sink.fragments().first().context("it is empty")?.address;
    let address = start.wrapping_add(step.size("offset", 0)? as u64);
    let key = sink.get("key").wrapping_add(step.size("key", 0)? as u64) as u32;
    let outcome = match step.verb {
        "read" => connection.queue.read(address, key),
        _ => connection.queue.write(b"!", address, key),
    };
    // iWARP completes a write before the other side has judged it.
    println!(
        "{}: {}",
        step.verb,
        outcome.map_or_else(|error| error.to_string(), |()| "done".into())
    );
    Ok(())
}

fn transfer(step: &mut Step) -> Result<Transfer> {
    let name = step.subject()?;
    let size = step.size("size", lnet::PING_SIZE)?;
    let target = match name {
        "ping" => Target::Ping,
        "test" => Target::Test {
            seed: size as u16 ^ 0x1234,
            limit: step.size("limit", size)?,
        },
        "nothing" => Target::Nothing,
        other => bail!("no buffer is called {other:?}"),
    };
    let (rdma, fragments) = (step.size("rdma", 0)? != 0, step.size("fragments", 1)?);
    Ok(Transfer {
        target,
        size,
        rdma,
        fragments,
    })
}

/// One message, harmless except for what the step changes in it.
fn send(connection: &mut Connection, step: &mut Step) -> Result<()> {
    let kind = Kind::named(step.subject()?)?;
    let mut message = match kind {
        Kind::Immediate => connection.request(kind, lnet::PUT, Target::Nothing, 0),
        Kind::PutReq => connection.request(kind, lnet::PUT, Target::Ping, lnet::PING_SIZE),
        Kind::GetReq => connection.request(kind, lnet::GET, Target::Nothing, lnet::PING_SIZE),
        Kind::Reject => bail!("a REJECT is not a SEND"),
        _ => connection.message(kind),
    };
    if matches!(
        kind,
        Kind::PutNak | Kind::PutAck | Kind::PutDone | Kind::GetDone
    ) {
        let last = connection.last.as_ref();
        let cookie =
            last.and_then(|last| last.try_get("dst_cookie").or(last.try_get("cookie")).ok());
        message.set("cookie", cookie.unwrap_or(0));
    }
    if kind == Kind::PutReq {
        // This asks for no ACK, which LNet might send on another connection.
        message
            .set("handle_interface", u64::MAX)
            .set("handle_object", u64::MAX);
    }
    if kind.has_descriptor() {
        let fragment = Fragment {
            address: 0,
            length: 1,
        };
        message.describe(0, &vec![fragment; step.size("fragments", 1)?]);
    }
    connection.account(&mut message)?;
    let bytes = handshake::tampered(&mut message, step, &connection.settings)?;
    // The driver may close the connection before its device has acknowledged the message.
    connection
        .queue
        .send(&bytes)
        .or_else(|error| connection.await_close().context(error))
}
