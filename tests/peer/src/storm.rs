// SPDX-License-Identifier: GPL-2.0
//! A connection storm: many clients, each with its own NID, that connect at once.

use crate::connection::Settings;
use crate::handshake::new_connect_request;
use crate::rdma::{ClientEvent, ClientIds};
use crate::step::{Step, address};
use anyhow::Result;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Between a reject and the next attempt.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// The position of the network's number in a NID.
const NETWORK_SHIFT: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The next attempt starts at that time.
    Idle(Instant),
    /// The attempt is withdrawn at that time.
    Connecting(Instant),
    Connected,
    Stopped,
}

struct Client {
    settings: Settings,
    state: State,
}

pub struct Storm {
    ids: ClientIds,
    clients: Vec<Client>,
    timeout: Duration,
    retries: bool,
    attempt_count: usize,
    timeout_count: usize,
    failure_count: usize,
}

impl Storm {
    /// Runs until every client has connected or stopped, or for as long as a wait may take, and
    /// prints the counts. The connections last as long as the result.
    pub fn run(settings: &Settings, step: &mut Step) -> Result<Self> {
        let first_nid = crate::step::nid(step.subject()?)?;
        let address_count = step.size("addresses", 1)? as u64;
        let network_count = step.size("networks", 1)? as u64;
        let start = Instant::now();
        let new_client = |index| {
            let network_offset = (index / address_count) << NETWORK_SHIFT;
            let nid = first_nid + network_offset + index % address_count;
            let driver_address = u64::from(address(settings.driver_nid).to_bits());
            Client {
                settings: Settings {
                    nid,
                    driver_nid: nid >> NETWORK_SHIFT << NETWORK_SHIFT | driver_address,
                    ..settings.clone()
                },
                state: State::Idle(start),
            }
        };
        let clients = Vec::from_iter((0..address_count * network_count).map(new_client));
        let mut storm = Self {
            ids: ClientIds::new(clients.len())?,
            clients,
            timeout: step.duration()?,
            retries: step.size("retry", 1)? != 0,
            attempt_count: 0,
            timeout_count: 0,
            failure_count: 0,
        };
        while storm.is_active() && start.elapsed() < settings.patience {
            storm.handle_deadlines()?;
            let next_scan = Instant::now() + POLL_INTERVAL;
            while let Some(timeout) = next_scan.checked_duration_since(Instant::now()) {
                storm.handle_event(timeout)?;
            }
        }
        println!("elapsed_ms={}", start.elapsed().as_millis());
        storm.print_counts();
        Ok(storm)
    }

    fn is_active(&self) -> bool {
        (self.clients.iter())
            .any(|client| !matches!(client.state, State::Connected | State::Stopped))
    }

    fn print_counts(&self) {
        let connected = (self.clients.iter()).filter(|client| client.state == State::Connected);
        println!("connected={}", connected.count());
        println!("attempts={}", self.attempt_count);
        println!("timeouts={}", self.timeout_count);
        println!("failures={}", self.failure_count);
    }

    fn handle_deadlines(&mut self) -> Result<()> {
        for index in 0..self.clients.len() {
            let now = Instant::now();
            let is_due = |state| match state {
                State::Idle(time) | State::Connecting(time) => time <= now,
                State::Connected | State::Stopped => false,
            };
            // Real clients are separate hosts: no response waits for another client's timer.
            while is_due(self.clients[index].state) && self.handle_event(Duration::ZERO)? {}
            match self.clients[index].state {
                State::Idle(start) if start <= now => self.start_attempt(index)?,
                State::Connecting(deadline) if deadline <= now => {
                    self.timeout_count += 1;
                    self.end_attempt(index, Duration::ZERO);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn start_attempt(&mut self, index: usize) -> Result<()> {
        let client = &mut self.clients[index];
        let [source, destination] = [client.settings.nid, client.settings.driver_nid].map(address);
        client.state = State::Connecting(Instant::now() + self.timeout);
        self.attempt_count += 1;
        self.ids.resolve(index, source, destination)
    }

    fn end_attempt(&mut self, index: usize, retry_delay: Duration) {
        self.ids.destroy_id(index);
        self.clients[index].state = match self.retries {
            true => State::Idle(Instant::now() + retry_delay),
            false => State::Stopped,
        };
    }

    /// Returns whether there was one within `timeout`.
    fn handle_event(&mut self, timeout: Duration) -> Result<bool> {
        match self.ids.poll_event(timeout)? {
            Some((_, ClientEvent::AddressResolved)) => {}
            Some((index, ClientEvent::RouteResolved)) => {
                let settings = &self.clients[index].settings;
                let mut request = new_connect_request(settings);
                request.seal(settings.checksum);
                self.ids.connect(index, &request.bytes)?;
            }
            Some((index, ClientEvent::Established)) => self.clients[index].state = State::Connected,
            Some((index, ClientEvent::Failed)) => {
                self.failure_count += 1;
                self.end_attempt(index, RETRY_DELAY);
            }
            None => return Ok(false),
        }
        Ok(true)
    }
}
