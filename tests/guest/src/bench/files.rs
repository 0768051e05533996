// SPDX-License-Identifier: GPL-2.0
//! fio on a Lustre file system between two guests, by the clock. The set-ups take turns.

use super::lab::{self, C, Lab, OURS};
use super::report::{self, percentile};
use crate::file_system::FileSystem;
use crate::node::Node;
use crate::vm::{Clock, Cluster};
use anyhow::{Context, Result};
use serde_json::Value;

const TIMED: &str = "--direct=1 --time_based --runtime=4";

/// Each reader has the files of the writer before it.
fn jobs(round: u8) -> [(&'static str, String); 6] {
    let small = format!(
        "--name=small{round} --nrfiles=25 --filesize=4k --numjobs=8 --openfiles=1 --create_on_open=1"
    );
    let pages = format!("--name=pages --bs=4k --size=1m --numjobs=8 {TIMED}");
    let large = format!("--name=large --bs=1m --size=8m --numjobs=4 {TIMED}");
    [
        (
            "create 4 KiB files x8",
            format!("{small} --rw=write --fsync_on_close=1"),
        ),
        ("read 4 KiB files x8", format!("{small} --rw=read")),
        (
            "write 4 KiB x8",
            format!("{pages} --rw=randwrite --overwrite=1"),
        ),
        ("read 4 KiB x8", format!("{pages} --rw=randread")),
        (
            "write 1 MiB x4",
            format!("{large} --rw=write --overwrite=1"),
        ),
        ("read 1 MiB x4", format!("{large} --rw=read")),
    ]
}

fn rate(files: &FileSystem, job: &str) -> Result<f64> {
    files
        .start_fio(&format!("--output-format=json --output=fio.json {job}"))?
        .output()?;
    let result: Value = serde_json::from_str(&files.client.run("sed -n '/^{/,$p' fio.json")?)?;
    let rates = ["read", "write"].map(|kind| result["jobs"][0][kind]["iops"].as_f64());
    rates
        .into_iter()
        .sum::<Option<f64>>()
        .context("fio gave no rate")
}

pub fn run(lab: &Lab) -> Result<()> {
    let inputs = lab.inputs()?;
    if !inputs.has_module("osd_wbcfs") {
        println!("Skipped `files`, which needs Lustre built with its server and its client.\n");
        return Ok(());
    }
    let contenders = lab.choose(&[C, OURS], |contender| contender.name)?;
    let mut set_ups = Vec::<(Cluster, [Node; 2])>::new();
    for &contender in &contenders {
        let mut cluster = Cluster::new(&inputs, 1, Clock::Real)?;
        let guests = cluster.guests(2)?;
        let node = |index: usize| lab::node(&guests[index], contender.link);
        let nodes = [node(0)?, node(1)?];
        nodes.iter().try_for_each(|node| lab.up(node, contender))?;
        set_ups.push((cluster, nodes));
    }
    let mounted = set_ups.iter().map(|(_, nodes)| FileSystem::mount(nodes));
    let mounted = mounted.collect::<Result<Vec<_>>>()?;
    let labels = jobs(0).map(|(label, _)| label);
    let mut rates = vec![labels.map(|_| Vec::new()); mounted.len()];
    for round in 0..lab.rounds {
        for (row, (_, job)) in jobs(round).iter().enumerate() {
            for (files, rates) in mounted.iter().zip(&mut rates) {
                rates[row].push(rate(files, job)?);
            }
        }
    }
    let cell = |rates: &Vec<f64>| {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|rank| percentile(rates, rank));
        format!("{median:.0} ({least:.0} to {most:.0})")
    };
    let columns = (contenders.iter().zip(&rates))
        .map(|(contender, rows)| (contender.name, rows.iter().map(cell).collect()));
    report::print(
        "Files or requests a second",
        &labels,
        &Vec::from_iter(columns),
    );
    Ok(())
}
