// SPDX-License-Identifier: GPL-2.0
//! Timing pings and dials inside a guest, by its own clock.

use crate::lnet::Device;
use crate::vm::{Guest, Job, quote};
use anyhow::{Result, ensure};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(2);
const CONNECT_LIMIT: Duration = Duration::from_secs(120);

#[derive(clap::Subcommand)]
pub enum Task {
    /// Pings one after another, with a pause of up to PAUSE microseconds between them
    Ping { nid: String, count: u32, pause: u64 },
    /// Pings each NID, and waits until the network of each has ENDS connections
    Connect { ends: u32, nids: Vec<String> },
    /// Pings from several threads, whatever comes of it, until it is killed
    Flood { nid: String },
}

pub fn start<'a>(guest: &'a Guest, task: &str) -> Result<Job<'a>> {
    guest.start(format!(
        "exec {} stopwatch {task}",
        quote(&guest.inputs().agent)
    ))
}

/// Runs a [`Task`] in `guest`, and returns its times.
pub fn time(guest: &Guest, task: &str) -> Result<Vec<Duration>> {
    let job = start(guest, task)?.within(Duration::from_secs(900));
    Ok(serde_json::from_str(&job.output()?)?)
}

pub fn run(task: Task) -> Result<()> {
    let device = Device::open()?;
    let times = match task {
        Task::Ping { nid, count, pause } => {
            let nid = Device::parse_nid(&nid)?;
            let ping = |index: u32| {
                // Uneven pauses keep the pings from falling into step with other traffic.
                let micros = pause * u64::from(index * 37 % 100) / 100;
                thread::sleep(Duration::from_micros(micros));
                timed(|| device.ping(nid, None))
            };
            (0..count).map(ping).collect::<Result<_>>()?
        }
        Task::Flood { nid } => flood(&device, Device::parse_nid(&nid)?),
        Task::Connect { ends, nids } => {
            let nids = nids.iter().map(|nid| Device::parse_nid(nid));
            let nids = nids.collect::<Result<Vec<_>>>()?;
            vec![timed(|| connect(&device, &nids, ends))?]
        }
    };
    println!("{}", serde_json::to_string(&times)?);
    Ok(())
}

fn flood(device: &Device, nid: u64) -> ! {
    let ping_for_ever = || loop {
        if device.ping(nid, Some(Duration::from_secs(1))).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
    };
    thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(ping_for_ever));
        ping_for_ever()
    })
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn connect(device: &Device, nids: &[u64], ends: u32) -> Result<()> {
    let start = Instant::now();
    nids.iter().try_for_each(|&nid| device.ping(nid, None))?;
    for &nid in nids {
        while !device.has_connection(nid, ends - 1)? {
            ensure!(
                start.elapsed() < CONNECT_LIMIT,
                "some connections were never made"
            );
            thread::sleep(POLL);
        }
    }
    Ok(())
}
