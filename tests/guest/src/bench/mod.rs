// SPDX-License-Identifier: GPL-2.0
//! The `bench` command. `docs/performance.md` has the methods and the figures.

mod clock;
mod faults;
mod files;
mod lab;
mod latency;
mod memory;
mod plot;
mod profile;
mod rate;
mod report;
mod rpc;
mod scale;
mod storm;
mod sweep;
mod verbs;

use anyhow::Result;
use clap::ValueEnum;
use lab::Lab;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Suite {
    /// Instructions per RPC
    Rpc,
    /// Memory of an interface and of a connection
    Memory,
    /// Work requests, doorbells, completions, registrations and packets per RPC
    Verbs,
    /// Instructions per RPC over sizes and concurrencies, with a plot
    Sweep,
    /// A ping's latency, alone and behind bulk traffic
    Latency,
    /// 10, 100 and 1,000 connections
    Scale,
    /// Two guests, by the clock
    Pairs,
    /// Two guests and a router, by the clock
    Routing,
    /// fio on a file system between two guests, by the clock
    Files,
    /// How long faults take to show and to pass
    Faults,
    /// 2,000 clients that connect at once, time out and retry
    Storm,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: Lab,
    /// What to measure [default: everything]
    suites: Vec<Suite>,
}

pub fn run(Args { lab, suites }: Args) -> Result<()> {
    let suites = match suites.as_slice() {
        [] => Suite::value_variants(),
        chosen => chosen,
    };
    suites.iter().try_for_each(|suite| match suite {
        Suite::Rpc => rpc::run(&lab),
        Suite::Memory => memory::run(&lab),
        Suite::Verbs => verbs::run(&lab),
        Suite::Sweep => sweep::run(&lab),
        Suite::Latency => latency::run(&lab),
        Suite::Scale => scale::run(&lab),
        Suite::Pairs => clock::pairs(&lab),
        Suite::Files => files::run(&lab),
        Suite::Faults => faults::run(&lab),
        Suite::Storm => storm::run(&lab),
        Suite::Routing => clock::routing(&lab),
    })
}
