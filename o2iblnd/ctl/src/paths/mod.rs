// SPDX-License-Identifier: GPL-2.0
//! The `paths` command.

#[cfg(feature = "acm")]
pub mod acm;
mod cache;
pub mod sa;

use crate::driver::Service;
use crate::output::{self, Output};
use crate::rdma::{ManagedPort, SaChannel};
use crate::{Usage, nids, ports, resolve};
use anyhow::Result;
use cache::Cache;
use o2ib_proto::paths::{Gid, Record};
use serde::Serialize;
use std::collections::BTreeSet;

/// The connection manager's services are numbered from here by their ports.
const FIRST_SERVICE: u64 = 0x0106_0000;

/// In Gb/s, from code 2 on.
const RATES: [f32; 23] = [
    2.5, 10., 30., 5., 20., 40., 60., 80., 120., 14., 56., 112., 168., 25., 100., 200., 300., 28.,
    50., 400., 600., 800., 1200.,
];

#[derive(clap::Args)]
pub struct Args {
    /// Where they lead [default: everywhere]
    #[arg(value_name = "NID|GID")]
    destination: Option<String>,
    /// The device where they start [default: the route's, or the first active one]
    #[arg(long)]
    device: Option<String>,
    /// Its port
    #[arg(long)]
    port: Option<u8>,
    /// Only this partition, in hexadecimal
    #[arg(long, value_parser = pkey)]
    pkey: Option<u16>,
    /// Only this service level
    #[arg(long)]
    sl: Option<u8>,
    /// Only this destination LID
    #[arg(long, value_parser = lid)]
    dlid: Option<u16>,
    /// Only with at least this MTU
    #[arg(long, value_name = "BYTES")]
    mtu: Option<u32>,
    /// Give them to the driver
    #[arg(long)]
    load: bool,
    /// List those that the driver has
    #[arg(long, conflicts_with = "load")]
    cached: bool,
    /// Ask IB ACM before the subnet administrator
    #[cfg(feature = "acm")]
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, require_equals = true,
          default_missing_value = acm::SOCKET)]
    acm: Option<std::path::PathBuf>,
    #[command(flatten)]
    service: Service,
}

fn pkey(text: &str) -> Result<u16> {
    Ok(u16::from_str_radix(
        text.to_lowercase().trim_start_matches("0x"),
        16,
    )?)
}

fn lid(text: &str) -> Result<u16> {
    match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => Ok(u16::from_str_radix(digits, 16)?),
        None => Ok(text.parse()?),
    }
}

#[derive(Serialize)]
struct Row {
    device: String,
    port: u16,
    destination: Gid,
    dlid: u16,
    slid: u16,
    pkey: String,
    sl: u8,
    mtu: Option<u32>,
    gbps: Option<f32>,
    from: &'static str,
    #[serde(skip)]
    record: Record,
}

impl Row {
    fn new(device: &str, port: u16, record: Record, from: &'static str) -> Self {
        Self {
            device: device.into(),
            port,
            destination: record.destination(),
            dlid: record.dlid(),
            slid: record.slid(),
            pkey: format!("{:#06x}", record.pkey()),
            sl: record.service_level(),
            mtu: record.mtu(),
            gbps: RATES
                .get(usize::from(record.rate()).wrapping_sub(2))
                .copied(),
            from,
            record,
        }
    }
}

impl Args {
    /// For a NID, the route also settles the port.
    fn settle_destination(&mut self) -> Result<Option<Gid>> {
        let Some(text) = self.destination.as_deref().map(str::trim) else {
            return Ok(None);
        };
        if text.contains(':') && !text.contains('@') {
            let gid = text.parse().ok().filter(|gid: &Gid| !gid.is_unspecified());
            let mistake = || Usage(format!("'{text}' is no GID, such as fe80::2:c903:0:1491"));
            return Ok(Some(gid.ok_or_else(mistake)?));
        }
        let nid = nids::one(text)?;
        ports::require_device()?;
        let id = resolve::address((nid.address(), self.service.port()).into())?;
        if self.device.is_none() {
            let (device, port) = id.port().unzip();
            (self.device, self.port) = (device, self.port.or(port));
        }
        Ok(Some(id.destination_gid()))
    }

    fn wants(&self, row: &Row, destination: Option<Gid>) -> bool {
        destination.is_none_or(|gid| gid == row.destination)
            && self
                .device
                .as_ref()
                .is_none_or(|device| *device == row.device)
            && self.port.is_none_or(|port| u16::from(port) == row.port)
            && self.pkey.is_none_or(|pkey| row.record.is_in(pkey))
            && self.sl.is_none_or(|sl| sl == row.sl)
            && self.dlid.is_none_or(|dlid| dlid == row.dlid)
            && self.mtu <= row.mtu
    }

    /// One partition's paths, and who gave them.
    fn ask(&self, port: &ManagedPort, query: Record) -> Result<(Vec<Record>, &'static str)> {
        #[cfg(feature = "acm")]
        if let (Some(socket), false) = (&self.acm, query.destination().is_unspecified()) {
            match acm::paths(socket, query) {
                Ok(records) => return Ok((records, "acm")),
                Err(error) => {
                    output::remark(&format!("asking the SA, since IB ACM failed: {error}"))
                }
            }
        }
        let mut records = sa::paths(&SaChannel::open(port)?, query)?;
        if let Some(flaw) = records.iter().find_map(Record::flaw) {
            output::remark(&format!(
                "leaving out what is unusable in the SA's answer: {flaw}"
            ));
            records.retain(|record| record.flaw().is_none());
        }
        Ok((records, "sa"))
    }

    fn ask_all(&self, port: &ManagedPort, destination: Option<Gid>) -> Result<Vec<Row>> {
        let service = FIRST_SERVICE + u64::from(self.service.port());
        let pkeys = self.pkey.map_or(port.pkeys.clone(), |pkey| vec![pkey]);
        let mut pkeys = BTreeSet::from_iter(pkeys.iter().map(|pkey| pkey | Record::FULL_MEMBER));
        pkeys.remove(&Record::FULL_MEMBER);
        let mut rows = Vec::new();
        for pkey in pkeys {
            let (records, from) =
                self.ask(port, Record::query(service, port.gid, destination, pkey))?;
            let row = |record| Row::new(&port.device, port.number.into(), record, from);
            rows.extend(records.into_iter().map(row));
        }
        Ok(rows)
    }
}

pub fn run(mut args: Args, output: Output) -> Result<bool> {
    let destination = args.settle_destination()?;
    let wanted =
        |all: Vec<Row>| Vec::from_iter(all.into_iter().filter(|row| args.wants(row, destination)));
    let rows = if args.cached {
        wanted(Cache::open()?.read()?)
    } else {
        let cache = args.load.then(Cache::open).transpose()?;
        let generation = cache::generation();
        let port = ManagedPort::find(args.device.as_deref(), args.port)?;
        let rows = wanted(args.ask_all(&port, destination)?);
        if let Some(mut cache) = cache {
            cache.load(
                &port,
                generation,
                rows.iter().map(|row| row.record).collect(),
            )?;
        }
        rows
    };
    output.rows(&rows)?;
    if rows.is_empty() {
        output::remark("no path matches");
    }
    Ok(!rows.is_empty())
}
