// SPDX-License-Identifier: GPL-2.0
//! Dialling, and answering the driver's requests.

use crate::connection::{Connection, Settings};
use crate::rdma::{Endpoint, Event, QueuePair};
use crate::step::{Step, address};
use crate::wire::{Kind, MESSAGE_LIMIT, Message, VERSION};
use anyhow::{Context, Result, bail, ensure};
use std::time::Duration;

/// What Lustre's driver asks for by default.
const QUEUE_DEPTH: u64 = 8;
const MAX_FRAGS: u64 = 257;

fn set_limits(message: &mut Message, depth: u64, max_frags: u64) {
    message
        .set("queue_depth", depth)
        .set("max_frags", max_frags);
    message.set("max_msg_size", MESSAGE_LIMIT as u64);
}

fn queue_pair(endpoint: Endpoint, parameters: &Message) -> Result<QueuePair> {
    QueuePair::new(endpoint, 2 * parameters.get("queue_depth") as usize + 2)
}

/// Applies the step's fields, and its `length`, which cuts the message short.
pub fn tampered(message: &mut Message, step: &mut Step, settings: &Settings) -> Result<Vec<u8>> {
    let length = step.size("length", usize::MAX)?;
    step.overwrite(message)?;
    if message.kind != Kind::Reject {
        message.seal(settings.checksum);
    }
    Ok(message.bytes.iter().copied().take(length).collect())
}

pub enum Dialled {
    Connected(Box<Connection>),
    Rejected(Message),
    /// The connection manager's own reject, with its status.
    TurnedAway(i32),
}

pub fn new_connect_request(settings: &Settings) -> Message {
    let mut request = settings.message(Kind::ConnReq, 0);
    set_limits(&mut request, QUEUE_DEPTH, MAX_FRAGS);
    request
}

pub fn dial(settings: &Settings, step: &mut Step) -> Result<Dialled> {
    let mut request = new_connect_request(settings);
    let confirms = step.size("confirm", 1)? != 0;
    let bytes = tampered(&mut request, step, settings)?;
    let [from, to] = [settings.nid, settings.driver_nid].map(address);
    let queue = queue_pair(Endpoint::resolve(from, settings.port, to)?, &request)?;
    let event = if confirms {
        queue.endpoint().connect(&bytes)?;
        queue.endpoint().event(settings.patience)?
    } else {
        queue.connect_unconfirmed(&bytes, settings.patience)?
    };
    let answer = match event.context("no answer")? {
        Event::Established(data) | Event::Response(data) => Message::parse(data)?,
        Event::Rejected { status, data } if data.iter().all(|&byte| byte == 0) => {
            return Ok(Dialled::TurnedAway(status));
        }
        Event::Rejected { status, data } => {
            let reject = Message::parse_as(Kind::Reject, data);
            let reject = reject.context(format!("rejected with CM status {status}"))?;
            reject.check_spare_bytes()?;
            return Ok(Dialled::Rejected(reject));
        }
        event => bail!("dialling: {event}"),
    };
    settings.check_addresses(&answer)?;
    answer.require("type", Kind::ConnAck as u64)?;
    answer.require("version", request.get("version"))?;
    answer.require("dststamp", settings.stamp)?;
    for limit in ["queue_depth", "max_frags", "max_msg_size"] {
        let granted = answer.get(limit);
        ensure!(
            (1..=request.get(limit)).contains(&granted),
            "{limit} of the CONNACK is {granted}"
        );
    }
    let connection = Connection::new(settings.clone(), queue, &answer, answer.get("srcstamp"));
    Ok(Dialled::Connected(Box::new(connection)))
}

/// A CONNREQ of the driver's that has not been answered.
pub struct Request {
    endpoint: Endpoint,
    pub message: Message,
}

impl Request {
    pub fn next(listener: &Endpoint, settings: &Settings, limit: Duration) -> Result<Option<Self>> {
        let (endpoint, message) = match listener.event(limit)? {
            Some(Event::Request(endpoint, data)) => (endpoint, Message::parse(data)?),
            Some(event) => bail!("listening: {event}"),
            None => return Ok(None),
        };
        settings.check_addresses(&message)?;
        message.require("type", Kind::ConnReq as u64)?;
        message.require("version", VERSION)?;
        ensure!(message.get("srcstamp") != 0, "the CONNREQ has no stamp");
        Ok(Some(Self { endpoint, message }))
    }

    pub fn accept(self, settings: &Settings, step: &mut Step) -> Result<Connection> {
        let driver_stamp = self.message.get("srcstamp");
        let mut answer = settings.message(Kind::ConnAck, driver_stamp);
        set_limits(
            &mut answer,
            self.message.get("queue_depth"),
            self.message.get("max_frags"),
        );
        let reads = step.size("reads", 0)? != 0;
        let bytes = tampered(&mut answer, step, settings)?;
        let queue = queue_pair(self.endpoint, &answer)?;
        queue.endpoint().accept(&bytes, reads)?;
        match queue
            .endpoint()
            .event(settings.patience)?
            .context("not established")?
        {
            Event::Established(_) => {}
            event => bail!("accepting: {event}"),
        }
        Ok(Connection::new(
            settings.clone(),
            queue,
            &answer,
            driver_stamp,
        ))
    }

    pub fn reject(self, settings: &Settings, step: &mut Step) -> Result<()> {
        let mut reject = Message::new(Kind::Reject, settings.big_endian);
        set_limits(
            reject.set("incarnation", settings.stamp),
            QUEUE_DEPTH,
            MAX_FRAGS,
        );
        self.endpoint
            .reject(&tampered(&mut reject, step, settings)?)
    }
}
