// SPDX-License-Identifier: GPL-2.0
//! The `resolve` command.

use crate::driver::Service;
use crate::output::{Output, list};
use crate::rdma::{self, Id, Path};
use crate::{nids, ports};
use anyhow::{Context, Result, anyhow};
use o2ib_proto::cause::Cause;
use serde::Serialize;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// A name, an IPv4 or IPv6 address, or a NID
    #[arg(value_name = "HOST|NID")]
    host: String,
    /// Take it for an address of this node, to listen at
    #[arg(long)]
    passive: bool,
    #[command(flatten)]
    service: Service,
}

#[derive(Serialize)]
struct Resolved {
    source: IpAddr,
    destination: Option<IpAddr>,
    service: u16,
    device: Option<String>,
    port: Option<u8>,
    #[serde(flatten)]
    route: Option<Path>,
}

/// A cause with its cure, as the driver would log them.
fn explain(cause: Cause) -> anyhow::Error {
    match cause.cure() {
        Some(cure) => anyhow!("{cause}; {cure}"),
        None => anyhow!("{cause}"),
    }
}

/// An id that knows its device and the GID of `to`.
pub fn address(to: SocketAddr) -> Result<Id> {
    let id = Id::new()?;
    let resolved = id.resolve_address(to, Instant::now() + PATIENCE);
    resolved.map_err(explain).with_context(|| to.ip())?;
    Ok(id)
}

pub fn run(args: Args, output: Output) -> Result<bool> {
    let (text, service) = (args.host.trim(), args.service.port());
    let is_nid = text.contains('@') || text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let host = match is_nid {
        true => nids::one(text)?.address().to_string(),
        false => text.trim_matches(['[', ']']).into(),
    };
    ports::require_device()?;
    // This explains missing rights and libraries better than the look-up would.
    let id = Id::new()?;
    let mut found = rdma::look_up(&host, service, args.passive)?;
    let id = if args.passive {
        // The driver may be listening at the port itself.
        found.set_port(0);
        (id.bind(found))
            .with_context(|| format!("no RDMA device has the address {}", found.ip()))?;
        id
    } else {
        let id = address(found)?;
        let routed = id.resolve_route(Instant::now() + PATIENCE);
        routed.map_err(explain).with_context(|| found.ip())?;
        id
    };
    let (device, port) = id.port().unzip();
    let resolved = Resolved {
        source: id.source().unwrap_or(found.ip()),
        destination: (!args.passive).then_some(found.ip()),
        service,
        device,
        port,
        route: id.path(),
    };
    output.show(&resolved, || list(&resolved))?;
    Ok(true)
}
