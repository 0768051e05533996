// SPDX-License-Identifier: GPL-2.0
//! The RDMA ports and their GID tables, from sysfs.

use crate::rdma;
use anyhow::{Result, ensure};
use o2ib_proto::paths::Gid;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub const NO_DEVICE: &str = "this node has no RDMA device";
pub const NO_DEVICE_CURE: &str = "load the adapter's driver, and see 'rdma link'";

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
pub enum GidType {
    /// InfiniBand, or RoCE v1
    #[serde(rename = "IB/RoCE v1")]
    #[value(aliases = ["ib", "rocev1", "roce-v1", "IB/RoCE v1", "1"])]
    V1,
    /// RoCE v2
    #[serde(rename = "RoCE v2")]
    #[value(aliases = ["rocev2", "roce-v2", "RoCE v2", "2"])]
    V2,
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    #[value(aliases = ["inet", "4"])]
    Ipv4,
    #[value(aliases = ["inet6", "6"])]
    Ipv6,
}

#[derive(Serialize)]
pub struct GidEntry {
    pub index: u32,
    pub gid: Gid,
    #[serde(rename = "type")]
    pub kind: GidType,
    /// Only on RoCE is a GID an address.
    pub family: Option<Family>,
    pub netdev: Option<String>,
}

#[derive(Serialize)]
pub struct Port {
    pub device: String,
    pub port: u8,
    /// `infiniband`, `roce` or `iwarp`.
    pub transport: &'static str,
    pub state: String,
    /// Unknown if the device cannot be opened.
    pub mtu: Option<u32>,
    pub gids: Vec<GidEntry>,
}

fn read(path: PathBuf) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

/// The entries of a directory whose names are a `T`, in order.
fn entries<T: std::str::FromStr + Ord>(directory: &Path) -> Vec<T> {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    names.sort();
    names
}

/// An empty slot reads as an error, as zeros, or as the subnet prefix with a zero GUID. Kernels
/// without `gid_attrs` have no RoCE v2.
fn gid_entry(port: &Path, index: u32, transport: &str) -> Option<GidEntry> {
    let file = |directory| read(port.join(format!("{directory}/{index}")));
    let gid: Gid = file("gids")?.parse().ok()?;
    // A RoCE or iWARP GID is an address, whose lower half may be zero.
    let is_empty = match gid.segments() {
        [0 | 0xfe80, 0, 0, 0, 0, 0, 0, 0] => true,
        [.., 0, 0, 0, 0] => transport == "infiniband",
        _ => false,
    };
    let family = gid.to_ipv4_mapped().map_or(Family::Ipv6, |_| Family::Ipv4);
    (!is_empty).then(|| GidEntry {
        index,
        gid,
        kind: match file("gid_attrs/types").as_deref() {
            Some("RoCE v2") => GidType::V2,
            _ => GidType::V1,
        },
        family: (transport == "roce").then_some(family),
        netdev: file("gid_attrs/ndevs"),
    })
}

fn port(directory: &Path, device: &str, port: u8) -> Port {
    let own = directory.join(format!("ports/{port}"));
    let word = |path| Some(read(path)?.rsplit(' ').next()?.to_lowercase());
    let transport = match (
        word(directory.join("node_type")),
        word(own.join("link_layer")),
    ) {
        (Some(kind), _) if kind == "rnic" => "iwarp",
        (_, Some(layer)) if layer == "ethernet" => "roce",
        _ => "infiniband",
    };
    let gids = entries(&own.join("gids")).into_iter();
    Port {
        device: device.into(),
        port,
        transport,
        state: word(own.join("state")).unwrap_or("unknown".into()),
        mtu: rdma::port_mtu(device, port),
        gids: (gids.filter_map(|index| gid_entry(&own, index, transport))).collect(),
    }
}

/// As for libibverbs, `SYSFS_PATH` says where sysfs is.
fn class() -> PathBuf {
    PathBuf::from(env::var_os("SYSFS_PATH").unwrap_or("/sys".into())).join("class/infiniband")
}

pub fn all() -> Vec<Port> {
    let of_device = |device: String| {
        let directory = class().join(&device);
        let numbers = entries(&directory.join("ports")).into_iter();
        numbers.map(move |number| port(&directory, &device, number))
    };
    entries(&class()).into_iter().flat_map(of_device).collect()
}

pub fn require_device() -> Result<()> {
    let is_empty = entries::<String>(&class()).is_empty();
    ensure!(!is_empty, "{NO_DEVICE}; {NO_DEVICE_CURE}");
    Ok(())
}
