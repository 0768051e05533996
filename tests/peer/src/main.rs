// SPDX-License-Identifier: GPL-2.0
//! A scripted o2ib peer for testing the driver. README.md describes the scripts.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod connection;
mod floods;
mod handshake;
mod lnet;
#[allow(unsafe_code)]
mod rdma;
mod script;
mod sink;
mod step;
mod storm;
mod transfer;
mod wire;

use anyhow::{Context, Result, bail};
use connection::Settings;
use std::{env, io, time::Duration};

/// The same in every run, so that the driver does not take a new run for a restarted node.
const STAMP: u64 = 0x1122_3344_5566_7788;

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [nid, driver_nid, seconds] = &arguments[..] else {
        bail!("usage: o2ib-peer <own NID> <driver's NID> <seconds that a wait may take> < script");
    };
    let mut peer = script::Peer::new(Settings {
        nid: step::nid(nid)?,
        stamp: STAMP,
        port: 0,
        driver_nid: step::nid(driver_nid)?,
        big_endian: false,
        checksum: wire::Checksum::None,
        patience: Duration::from_secs(seconds.parse()?),
    });
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let line = line?;
        step::Step::parse(&line)
            .and_then(|step| step.map_or(Ok(()), |step| peer.run(step)))
            .with_context(|| format!("line {number}, `{}`", line.trim()))?;
    }
    peer.finish()
}
