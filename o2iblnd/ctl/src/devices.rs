// SPDX-License-Identifier: GPL-2.0
//! The `devices` command.

use crate::output::{self, Output, table};
use crate::ports::{self, Family, GidEntry, GidType, Port};
use anyhow::{Result, ensure};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Only this device
    device: Option<String>,
    /// Only this port
    #[arg(long)]
    port: Option<u8>,
    /// Only GIDs of this type
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    kind: Option<GidType>,
    /// Only GIDs of this address family
    #[arg(long, ignore_case = true)]
    family: Option<Family>,
    /// Print just the index of the first of them, as other RDMA programs want it
    #[arg(long)]
    index: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    device: &'a str,
    port: u8,
    #[serde(flatten)]
    entry: &'a GidEntry,
}

fn rows(port: &Port) -> impl Iterator<Item = Row<'_>> {
    port.gids.iter().map(|entry| Row {
        device: &port.device,
        port: port.port,
        entry,
    })
}

pub fn run(args: Args, output: Output) -> Result<bool> {
    ports::require_device()?;
    let mut ports = ports::all();
    ports.retain(|port| {
        args.device.as_ref().is_none_or(|name| *name == port.device)
            && args.port.is_none_or(|number| number == port.port)
    });
    ensure!(
        !ports.is_empty(),
        "no such device or port; 'o2ibctl devices' lists them"
    );
    for port in &mut ports {
        port.gids.retain(|entry| {
            args.kind.is_none_or(|kind| kind == entry.kind)
                && args
                    .family
                    .is_none_or(|family| Some(family) == entry.family)
        });
    }
    let gids = Vec::from_iter(ports.iter().flat_map(rows));
    if args.index {
        // A link-local GID reaches no other subnet.
        let first = gids
            .iter()
            .min_by_key(|row| row.entry.gid.is_unicast_link_local());
        let text = || first.map_or(String::new(), |row| format!("{}\n", row.entry.index));
        output.show(&first, text)?;
    } else {
        output.show(&ports, || format!("{}\n{}", table(&ports), table(&gids)))?;
    }
    let is_missed = gids.is_empty() && (args.index || args.kind.is_some() || args.family.is_some());
    if is_missed {
        output::remark("no GID matches");
    }
    Ok(!is_missed)
}
