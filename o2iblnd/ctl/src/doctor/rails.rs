// SPDX-License-Identifier: GPL-2.0
//! The addresses that have RDMA ports, and what can be wrong with them.

use super::{Finding, require};
use crate::driver::{self, text};
use crate::ports::{NO_DEVICE, NO_DEVICE_CURE, Port};
use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde::Deserialize;
use std::{fs, net::Ipv4Addr};

/// As `ip -json -4 address` shows it.
#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    ifname: String,
    /// What a VLAN runs over.
    link: Option<String>,
    #[serde(default)]
    mtu: u32,
    #[serde(default)]
    addr_info: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    local: Ipv4Addr,
    prefixlen: u8,
}

pub struct Rail<'a> {
    pub netdev: String,
    pub mtu: u32,
    pub address: Ipv4Net,
    pub port: &'a Port,
}

impl Link {
    /// An IPoIB interface's hardware address ends with its port's GUID.
    fn is_on(&self, port: &Port) -> bool {
        let hardware = fs::read_to_string(format!("/sys/class/net/{}/address", self.ifname));
        let hardware = hardware.unwrap_or_default().trim().replace(':', "");
        port.gids.iter().any(|entry| match &entry.netdev {
            Some(netdev) => *netdev == self.ifname || Some(netdev) == self.link.as_ref(),
            None => {
                hardware.len() == 40
                    && hardware.ends_with(&format!("{:016x}", entry.gid.to_bits() as u64))
            }
        })
    }
}

pub fn find(ports: &[Port]) -> Result<Vec<Rail<'_>>> {
    let shown = require("ip", &["-json", "-4", "address"])?.stdout;
    let links: Vec<Link> =
        serde_json::from_slice(&shown).context("cannot read 'ip -json address'")?;
    let mut rails = Vec::new();
    for link in &links {
        if let Some(port) = ports.iter().find(|port| link.is_on(port)) {
            for address in &link.addr_info {
                let (netdev, mtu) = (link.ifname.clone(), link.mtu);
                let address = Ipv4Net::new(address.local, address.prefixlen)?;
                rails.push(Rail {
                    netdev,
                    mtu,
                    address,
                    port,
                });
            }
        }
    }
    Ok(rails)
}

/// The interface by which the kernel would send, if it has a route.
pub fn route(arguments: &[&str]) -> Result<Option<String>> {
    let shown = require("ip", &[&["-json", "route", "get"], arguments].concat())?.stdout;
    let routes: serde_json::Value = serde_json::from_slice(&shown).unwrap_or_default();
    Ok(routes[0]["dev"].as_str().map(String::from))
}

/// The kernel takes the greater of an interface's value and that for all.
fn arp_setting(netdev: &str, name: &str) -> u8 {
    let read = |place| fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{place}/{name}"));
    let values = [netdev, "all"].map(|place| read(place).ok()?.trim().parse().ok());
    values.into_iter().flatten().max().unwrap_or(0)
}

impl Rail<'_> {
    fn check_port(&self) -> Option<Finding> {
        let (
            Port {
                device,
                port,
                state,
                ..
            },
            netdev,
        ) = (self.port, &self.netdev);
        let (place, address) = (format!("{device} port {port}"), self.address.addr());
        let has_gid = match self.port.transport {
            "roce" => self
                .port
                .gids
                .iter()
                .any(|entry| entry.gid == address.to_ipv6_mapped()),
            _ => true,
        };
        if state != "active" {
            let cure = match state.as_str() {
                "init" | "armed" => "start a subnet manager".into(),
                _ => format!("run 'ip link set {netdev} up', and check the cable and the switch"),
            };
            let problem = format!("{place}, which has {address} on {netdev}, is {state}");
            return Some(Finding::new("port-down", problem, cure));
        }
        (!has_gid).then(|| Finding::new(
            "no-gid",
            format!("{place} has no GID for {address}"),
            format!("its table may be full: remove other addresses from {netdev}, then add this one again"),
        ))
    }

    fn check_sharing(&self, rails: &[Self]) -> Result<Vec<Finding>> {
        let (netdev, address, subnet) = (&self.netdev, self.address.addr(), self.address.trunc());
        let shares =
            |other: &&Self| other.netdev != *netdev && subnet.contains(&other.address.addr());
        let Some(other) = rails.iter().find(shares) else {
            return Ok(Vec::new());
        };
        let shared = format!("{netdev} shares {subnet} with {}", other.netdev);
        let mut findings = Vec::new();
        let [ignore, filter, announce] =
            ["arp_ignore", "arp_filter", "arp_announce"].map(|name| arp_setting(netdev, name));
        if !(matches!(ignore, 1 | 2) || filter == 1) || announce != 2 {
            let place = format!("net/ipv4/conf/{netdev}");
            findings.push(Finding::new(
                "loose-arp",
                format!("{shared}, and may speak for its addresses in ARP"),
                format!("sysctl {place}/arp_ignore=1 {place}/arp_announce=2"),
            ));
        }
        let is_own = |host: &Ipv4Addr| rails.iter().any(|rail| rail.address.addr() == *host);
        let Some(neighbour) = subnet.hosts().find(|host| !is_own(host)) else {
            return Ok(findings);
        };
        let taken = route(&[&neighbour.to_string(), "from", &address.to_string()])?;
        if let Some(taken) = taken.filter(|taken| taken != netdev) {
            let table = 100
                + rails
                    .iter()
                    .take_while(|rail| rail.address != self.address)
                    .count();
            findings.push(Finding::new(
                "no-source-route",
                format!("{shared}, and packets from {address} leave by {taken}"),
                format!("ip route add {subnet} dev {netdev} src {address} table {table}; ip rule add from {address} table {table}"),
            ));
        }
        Ok(findings)
    }
}

/// A port without an address is taken to be unused, as many second ports are.
pub fn check(ports: &[Port], rails: &[Rail<'_>]) -> Result<Vec<Finding>> {
    if ports.is_empty() {
        return Ok(vec![Finding::new("no-device", NO_DEVICE, NO_DEVICE_CURE)]);
    }
    let mut findings = Vec::new();
    for interface in driver::records("interfaces").unwrap_or_default() {
        if text(&interface, "state") == "no-device" {
            let problem = format!("{} has lost its RDMA device", text(&interface, "local"));
            findings.push(Finding::new("no-device", problem, NO_DEVICE_CURE));
        }
    }
    if rails.is_empty() {
        findings.push(Finding::new(
            "no-address",
            "no RDMA port has an interface with an IPv4 address",
            "give one an address; on InfiniBand, load ib_ipoib first",
        ));
    }
    for rail in rails {
        findings.extend(rail.check_port());
        findings.extend(rail.check_sharing(rails)?);
    }
    Ok(findings)
}
