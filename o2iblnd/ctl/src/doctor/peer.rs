// SPDX-License-Identifier: GPL-2.0
//! The way to a peer.

use super::rails::{Rail, route};
use super::{Finding, require};
use crate::driver::{self, text};
use crate::probe::{Settings, probe};
use crate::rdma::Id;
use anyhow::Result;
use o2ib_proto::cause::Cause;
use o2ib_proto::nid::Nid;

/// Those of IP, UDP and the transport around a RoCE payload, with its checksum.
const ROCE_HEADERS: u32 = 64;
const PING_HEADERS: u32 = 28;

fn same_mtu() -> &'static str {
    let cause = Cause::SmallerMtu { path: 0, port: 0 };
    cause.cure().unwrap_or_default()
}

/// Only the driver at the smaller end learns of a peer's MTU. It shows that to root.
pub fn recorded_mismatches(nid: Option<Nid>) -> Vec<Finding> {
    let mut failures = driver::records("failures").unwrap_or_default();
    let connections = driver::records("connections").unwrap_or_default();
    failures.retain(|failure| {
        let peer = text(failure, "peer");
        // The record outlasts the cure.
        let is_it = |open: &driver::Record| {
            let its_mtu = format!("its MTU is {} ", driver::number(open, "mtu"));
            text(open, "peer") == peer && text(failure, "cause").starts_with(&its_mtu)
        };
        nid.is_none_or(|nid| nid.to_string() == peer) && connections.iter().any(is_it)
    });
    let problem = |failure| format!("{}: {}", text(failure, "peer"), text(failure, "cause"));
    failures
        .iter()
        .map(|failure| Finding::new("mtu", problem(failure), same_mtu()))
        .collect()
}

/// A switch or a peer with a smaller MTU lets the handshake pass, and drops the data.
fn check_mtu(nid: Nid, rail: &Rail<'_>) -> Result<Option<Finding>> {
    let size = match (rail.port.transport, rail.port.mtu) {
        ("roce", Some(mtu)) => rail.mtu.min(mtu + ROCE_HEADERS),
        _ => rail.mtu,
    };
    let is_answered = |size: u32| -> Result<bool> {
        let (payload, address) = (size.saturating_sub(PING_HEADERS), nid.address());
        let line = format!("-n -c 1 -W 2 -M do -s {payload} {address}");
        Ok(require("ping", &Vec::from_iter(line.split(' ')))?
            .status
            .success())
    };
    // The first may wait for ARP, and one loss proves nothing.
    let is_dropped = is_answered(64)? && !is_answered(size)? && !is_answered(size)?;
    let problem = format!(
        "{nid} answers small pings, and none of the {size} bytes that {} sends",
        rail.netdev
    );
    Ok(is_dropped.then(|| Finding::new("mtu", problem, same_mtu())))
}

pub fn check(nid: Nid, rails: &[Rail<'_>]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let taken = route(&[&nid.address().to_string()])?;
    match (
        taken.as_deref(),
        rails
            .iter()
            .find(|rail| Some(&rail.netdev) == taken.as_ref()),
    ) {
        (_, Some(rail)) => findings.extend(check_mtu(nid, rail)?),
        (Some("lo"), _) => {}
        (Some(netdev), _) => {
            let problem = format!("the route to {nid} takes {netdev}, which has no RDMA device");
            return Ok(vec![Finding::new(
                "no-device",
                problem,
                "check the address, and 'ip route'",
            )]);
        }
        (None, _) => {
            let problem = format!("no route leads to {nid}");
            return Ok(vec![Finding::new(
                "unreachable",
                problem,
                "check the address, and 'ip route'",
            )]);
        }
    }
    // What keeps this user from probing is no fault of the peer's.
    Id::new()?;
    if let Err(cause) = probe(nid, Settings::default()) {
        let cure = cause.cure().unwrap_or_default();
        findings.push(Finding::new("unreachable", format!("{nid}: {cause}"), cure));
    }
    Ok(findings)
}
