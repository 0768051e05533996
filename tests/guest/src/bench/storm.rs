// SPDX-License-Identifier: GPL-2.0
//! A connection storm, by the clock: 2,000 clients connect at once to a one-CPU server whose
//! firmware takes 1 ms for a command, while an established peer pings it. Each run has new guests.

use super::lab::{self, C, Contender, Lab, OURS};
use super::report::{self, percentile};
use crate::peer_bench::printed;
use crate::runner::with_logs;
use crate::storm::StormCluster;
use crate::vm::{Clock, Cluster};
use anyhow::Result;
use std::time::Duration;

const CLIENT_COUNT: usize = 2000;
/// After so many seconds a client withdraws its request and retries.
const CLIENT_TIMEOUTS: [u64; 2] = [5, 15];
/// The clients that have not connected by then are counted.
const STORM_TIMEOUT: Duration = Duration::from_secs(90);
/// Enough for the C driver's connections.
const MEMORY_GIB: usize = 6;

const FIGURES: [&str; 5] = [
    "clients connected",
    "seconds",
    "requests withdrawn",
    "firmware commands",
    "established peer's slowest ping, ms",
];
type Figures = [f64; FIGURES.len()];

fn measure_storm(lab: &Lab, contender: Contender, client_timeout: u64) -> Result<Figures> {
    // With more CPUs than the host has, emulated guests mostly wait for each other's IPIs.
    let mut cluster = Cluster::new(&lab.inputs()?, 1, Clock::Real)?.with_memory(MEMORY_GIB);
    let guests = cluster.guests(2)?;
    with_logs(guests, || {
        let new_node = |index: usize| lab::node(&guests[index], contender.link);
        let nodes @ [server, clients] = &[new_node(0)?, new_node(1)?];
        let options = lab.options(contender);
        let storm = StormCluster::new(nodes, contender.driver, &options, CLIENT_COUNT)?;
        let seconds = STORM_TIMEOUT.as_secs();
        let pings = storm.fixture.start(&format!(
            "set patience={}; dial; raise ready; ping-until done",
            3 * seconds
        ))?;
        clients.wait_until(STORM_TIMEOUT, || clients.run("rm ready"))?;

        server.set_adapter_parameter("command_count", 0)?;
        let step = storm.format_step(&format!("ms={}", 1000 * client_timeout));
        let script = format!("set patience={seconds}; {step}; raise done; raise ended; await exit");
        let job = storm.fixture.start(&script)?;
        // Polling from the host would take the clients' CPU.
        let wait = clients.start("until [ -e ended ]; do sleep 0.5; done")?;
        wait.within(2 * STORM_TIMEOUT).output()?;
        let command_count = server.read_adapter_counter("command_count")?;
        let ping_output = pings.output()?;
        clients.run(": > exit")?;
        let output = job.output()?;
        let figures = [
            printed(&output, "connected")? as f64,
            printed(&output, "elapsed_ms")? as f64 / 1e3,
            printed(&output, "timeouts")? as f64,
            command_count as f64,
            printed(&ping_output, "max_latency_ms")? as f64,
        ];
        eprintln!(
            "{}, timeout {client_timeout} s: {figures:?}",
            contender.name
        );
        Ok(figures)
    })
}

fn format_cells(rounds: &[Figures]) -> impl Iterator<Item = String> {
    (0..FIGURES.len()).map(|index| {
        let values = Vec::from_iter(rounds.iter().map(|figures| figures[index]));
        let [min, median, max] = [0.0, 0.5, 1.0].map(|rank| percentile(&values, rank));
        format!("{median:.0} ({min:.0}-{max:.0})")
    })
}

pub fn run(lab: &Lab) -> Result<()> {
    let format_row = |seconds: &u64| format!("timeout={seconds} s");
    let contenders = lab.choose(&[C, OURS], |contender| contender.name)?;
    let mut columns = Vec::from_iter(contenders.iter().map(|each| (each.name, Vec::new())));
    let mut labels = Vec::new();
    for timeout in lab.rows(CLIENT_TIMEOUTS, format_row)? {
        // The servers alternate, so that both meet the same load on the host.
        let mut results = vec![Vec::new(); contenders.len()];
        for _ in 0..lab.rounds {
            for (&contender, rounds) in contenders.iter().zip(&mut results) {
                rounds.push(measure_storm(lab, contender, timeout)?);
            }
        }
        for ((_, cells), rounds) in columns.iter_mut().zip(&results) {
            cells.extend(format_cells(rounds));
        }
        labels.extend(FIGURES.map(|figure| format!("{}: {figure}", format_row(&timeout))));
    }
    let title = format!(
        "{CLIENT_COUNT} clients connect at once, for at most {STORM_TIMEOUT:?}: median (spread)"
    );
    report::print(&title, &labels, &columns);
    Ok(())
}
