// SPDX-License-Identifier: GPL-2.0
//! Steady `lnet_selftest` traffic, and what one RPC of it costs.

use super::lab::{Contender, Lab};
use super::profile;
use crate::lnet::{Counter, End, Operation, Selftest, Transfer};
use crate::node::Node;
use crate::vm::Snapshot;
use anyhow::{Context, Result, ensure};
use std::{fmt, time::Duration};

/// It has the time that a CPU has idled, to the nanosecond.
pub const TIMERS: &str = "/proc/timer_list";

/// A transfer that repeats.
#[derive(Clone, Copy)]
pub struct Load(pub Transfer);

impl Load {
    pub const fn new(operation: Operation, size: usize, concurrency: usize) -> Self {
        Self(Transfer::new(operation, size).repeated(concurrency, 1))
    }

    /// The LNet messages of one RPC that its client and its server receive. Those sent would not
    /// do: the answer to a GET counts as sent only if the driver carries it without RDMA.
    pub fn messages_received(self) -> [usize; 2] {
        match self.0.operation {
            Operation::Ping => [1, 1],
            Operation::Read => [2, 1],
            Operation::Write => [2, 2],
        }
    }

    /// Enough instructions that the RPCs in flight at either end of them do not matter.
    fn window(self) -> Duration {
        let rough_cost = 60_000 + 3 * self.0.size;
        let rpcs = (20 * self.0.concurrency).max(400);
        Duration::from_nanos((rough_cost * rpcs) as u64).max(Duration::from_millis(200))
    }

    /// Runs it from `node` to `to` during `work`.
    pub fn during<T>(self, node: &Node, to: End, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let session = Selftest::open(node.inputs().lustre()?, node, to)?;
        session.run_for_ever(&[self.0], "")?;
        let result = work()?;
        session.close().map(|()| result)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        if self.0.offset > 0 {
            write!(f, " at {}", self.0.offset)?;
        }
        write!(f, " x{}", self.0.concurrency)
    }
}

/// What one RPC costs at both ends together.
pub struct Cost {
    pub instructions: f64,
    /// The growth of each counter that was asked for.
    pub counts: Vec<f64>,
}

/// Measures traffic to some of the node's own NIDs. Each of `counters` is a file with a number.
pub fn cost(lab: &Lab, node: &Node, nids: &str, load: Load, counters: &[&str]) -> Result<Cost> {
    let (files, window) = ([&[Counter::FILE, TIMERS], counters].concat(), load.window());
    let [first, last] = load.during(node, node.end(nids), || {
        let snapshots = node.sample(&files, window / 4, window)?;
        if lab.profile {
            profile::record(node, window)?;
        }
        Ok(snapshots)
    })?;
    if lab.profile {
        println!("Profile of {load}:\n{}\n", profile::report(node)?);
    }

    let grown = |counter: Counter| counter.growth(&first.files[0], &last.files[0]);
    let messages: usize = load.messages_received().iter().sum();
    let rpcs = grown(Counter::MessagesReceived)? as f64 / messages as f64;
    let (bytes, size) = (
        grown(Counter::BytesReceived)? as f64 / rpcs,
        load.0.size as f64,
    );
    ensure!(
        (0.9 * size..1.1 * size + 512.0).contains(&bytes),
        "{load}: {rpcs} RPCs were counted, of {bytes} bytes each"
    );
    let (elapsed, busy) = (last.at - first.at, busy_time(&first, &last, 1)?);
    ensure!(
        busy > elapsed.mul_f32(0.98),
        "{load}: the guest worked for only {busy:?} of {elapsed:?}"
    );
    let count = |(first, last): (&String, &String)| {
        Ok((last.trim().parse::<f64>()? - first.trim().parse::<f64>()?) / rpcs)
    };
    let counts = first.files.iter().zip(&last.files).skip(2).map(count);
    Ok(Cost {
        instructions: elapsed.as_nanos() as f64 / rpcs,
        counts: counts.collect::<Result<_>>()?,
    })
}

/// For each contender, the thousands of instructions that an RPC of each load takes.
pub fn instructions(
    lab: &Lab,
    contenders: &[Contender],
    loads: &[Load],
) -> Result<Vec<(Contender, Vec<f64>)>> {
    lab.count(contenders, |node, contender| {
        lab.up(node, contender)?;
        let measure = |&load| {
            eprintln!("Measuring {}: {load}", contender.name);
            Ok(cost(lab, node, &node.nid(), load, &[])?.instructions / 1e3)
        };
        loads.iter().map(measure).collect()
    })
}

/// How long a guest's one CPU worked between two snapshots, whose file `index` is [`TIMERS`].
pub fn busy_time(first: &Snapshot, last: &Snapshot, index: usize) -> Result<Duration> {
    let worked = |snapshot: &Snapshot| {
        let after = |key| {
            let words = snapshot.files[index].split_once(key)?.1;
            words
                .split_whitespace()
                .find_map(|word| word.parse::<u64>().ok())
        };
        Some(Duration::from_nanos(
            after("now at")? - after(".idle_sleeptime")?,
        ))
    };
    let both = worked(first).zip(worked(last));
    let (first, last) = both.with_context(|| format!("{TIMERS} has no idle time"))?;
    Ok(last - first)
}
