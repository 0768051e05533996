// SPDX-License-Identifier: GPL-2.0
//! The `probe` command.
//!
//! A request that was accepted would pass for a new life of this node, and the peer would close
//! its connections to the old one. So a probe asks for a life of the peer's that never was. Both
//! drivers check the network and the port first, and then refuse with their version, incarnation
//! and limits, before they look at their record of this node.

use crate::driver::Service;
use crate::output::Output;
use crate::rdma::{Id, errno};
use crate::{nids, ports};
use anyhow::{Context, Result};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{self, Event, Phase, Step};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{ConnectFailure, Offer};
use o2ib_proto::nid::Nid;
use o2ib_proto::wire::{Endpoint, Reason, Reject, Violation};
use serde::Serialize;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const NEVER_WAS: u64 = u64::MAX;
const LEAST_DEPTH: u8 = 1;
/// Each takes a privileged port and three files.
const AT_ONCE: usize = 128;
/// The ports from here to 1023 are not those of well-known services.
const FIRST_PORT: u16 = 512;
const ATTEMPTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// NIDs, hosts, or ranges such as 192.0.2.[1-9/2,20]@o2ib1
    #[arg(required = true, value_name = "NID")]
    nids: Vec<String>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Settings {
    /// The local address to send from [default: the route's]
    #[arg(long, value_name = "ADDRESS")]
    source: Option<Ipv4Addr>,
    /// How long each may take
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().timeout,
          value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    #[command(flatten)]
    service: Service,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            source: None,
            timeout: 5,
            service: Service::default(),
        }
    }
}

#[derive(Serialize)]
struct Row {
    nid: String,
    reachable: bool,
    time_ms: Option<f64>,
    version: Option<String>,
    depth: Option<u16>,
    fragments: Option<u16>,
    message_size: Option<u32>,
    incarnation: Option<u64>,
    cause: Option<String>,
    cure: Option<&'static str>,
}

/// The listener's answer, and the time from the request to it.
pub type Answer = std::result::Result<(Reject, Duration), Cause>;

impl Row {
    fn new(nid: Nid, answer: Answer) -> Self {
        let ((reject, time), cause) = (answer.ok().unzip(), answer.err());
        Self {
            nid: nid.to_string(),
            reachable: answer.is_ok(),
            time_ms: time.map(|time| time.as_micros() as f64 / 1000.0),
            version: reject.map(|reject| format!("{:#x}", reject.version)),
            depth: reject.map(|reject| reject.limits.depth),
            fragments: reject.map(|reject| reject.limits.fragments),
            message_size: reject.map(|reject| reject.limits.message_size),
            incarnation: reject.map(|reject| reject.stamp),
            cause: cause.map(|cause| cause.to_string()),
            cure: cause.and_then(|cause| cause.cure()),
        }
    }
}

/// Takes a privileged port as the driver does, if this user may.
fn bind(id: &Id, address: Ipv4Addr, service: u16) -> io::Result<()> {
    // Over TCP a port that has just been used is not free for the same peer.
    static TURN: AtomicU16 = AtomicU16::new(0);
    let next = || (TURN.fetch_add(1, Relaxed)).wrapping_add(std::process::id() as u16);
    let ports = (0..FIRST_PORT).map(|_| FIRST_PORT + next() % FIRST_PORT);
    for port in ports.filter(|&port| port != service) {
        match id
            .bind((address, port).into())
            .map_err(|error| error.kind())
        {
            Ok(()) => return Ok(()),
            Err(ErrorKind::AddrInUse) => {}
            Err(_) => break,
        }
    }
    id.bind((address, 0).into())
}

/// There is no answer if it is worth another attempt.
fn attempt(
    nid: Nid,
    settings: Settings,
    deadline: Instant,
) -> Result<Option<(Reject, Duration)>, Cause> {
    let (service, no_id) = (
        settings.service.port(),
        Cause::Setup("make an id", Errno::EIO),
    );
    let mut id = Id::new().map_err(|_| no_id)?;
    bind(
        &id,
        settings.source.unwrap_or(Ipv4Addr::UNSPECIFIED),
        service,
    )
    .map_err(|error| Cause::Setup("bind a port", errno(&error)))?;
    id.resolve_address(SocketAddr::from((nid.address(), service)), deadline)?;
    id.resolve_route(deadline)?;
    let Some(IpAddr::V4(source)) = id.source() else {
        return Err(Cause::NoAddress(Errno::EAFNOSUPPORT));
    };
    let local = Endpoint {
        nid: nid.with_address(source),
        stamp: NEVER_WAS,
    };
    let mut offer = Offer::new(local, nid, LEAST_DEPTH, 0);
    offer.0.peer.stamp = NEVER_WAS;
    (id.take_queue_number()).map_err(|error| Cause::Setup("make a queue pair", errno(&error)))?;

    let (began, mut phase) = (Instant::now(), Phase::Connecting(offer));
    let mut step = match id.connect(&offer.request(false)) {
        Ok(()) => Step::Wait,
        Err(error) => Step::End(cm::connect_failed(offer, errno(&error))),
    };
    while step == Step::Wait {
        let (event, data) = id.event(deadline)?;
        step = match (event, Reject::parse(&data)) {
            (Event::Rejected(_), Ok(reject)) if reject.reason == Reason::STALE => {
                return Ok(Some((reject, began.elapsed())));
            }
            (Event::Rejected(_), Ok(reject)) => return Err(Cause::Rejected(reject.reason)),
            (Event::Established | Event::ConnectResponse, _) => {
                return Err(Violation::Unexpected("acceptance").into());
            }
            _ => phase.advance(event, &data),
        };
    }
    match step {
        Step::End(ConnectFailure::Fail(cause)) => Err(cause),
        _ => Ok(None),
    }
}

pub fn probe(nid: Nid, settings: Settings) -> Answer {
    let patience = Duration::from_secs(settings.timeout.into());
    let deadline = Instant::now() + patience;
    let (sender, answers) = mpsc::channel();
    // siw holds the caller until TCP gives up, so the thread may have to be left behind.
    let spawned = thread::Builder::new().spawn(move || {
        let answer = (0..ATTEMPTS).find_map(|_| attempt(nid, settings, deadline).transpose());
        sender.send(answer.unwrap_or(Err(Cause::Reset)))
    });
    spawned.map_err(|error| Cause::Setup("start a thread", errno(&error)))?;
    let answer = answers.recv_timeout(patience + Duration::from_millis(200));
    answer.unwrap_or(Err(Cause::ConnectTimeout))
}

pub fn run(args: Args, output: Output) -> Result<bool> {
    let nids = nids::expand(&args.nids)?;
    ports::require_device()?;
    let id = Id::new()?;
    if let Some(source) = args.settings.source {
        (id.bind((source, 0).into()))
            .with_context(|| format!("no RDMA device has the address {source}"))?;
    }
    let mut answers = vec![Err(Cause::ConnectTimeout); nids.len()];
    let jobs = Mutex::new(nids.iter().zip(&mut answers));
    let next = || jobs.lock().expect("no holder panics").next();
    thread::scope(|scope| {
        for _ in 0..nids.len().min(AT_ONCE) {
            scope.spawn(|| {
                while let Some((&nid, answer)) = next() {
                    *answer = probe(nid, args.settings);
                }
            });
        }
    });
    let rows = Vec::from_iter(
        nids.iter()
            .zip(answers)
            .map(|(&nid, answer)| Row::new(nid, answer)),
    );
    output.rows(&rows)?;
    Ok(rows.iter().all(|row| row.reachable))
}
