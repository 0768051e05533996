// SPDX-License-Identifier: GPL-2.0

use clap::Parser;
use o2ib_sim::Census;
use rayon::prelude::*;
use std::process::ExitCode;

/// Runs the protocol core under seeded schedules and faults
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    count: u64,
}

fn main() -> ExitCode {
    let Args { seed, count } = Args::parse();
    let run = |seed| std::panic::catch_unwind(|| o2ib_sim::run(seed)).map_err(|_| seed);
    let runs = (seed..seed.saturating_add(count)).into_par_iter().map(run);
    match runs.try_reduce(Census::default, |a, b| Ok(a.merge(b))) {
        Ok(census) => {
            census
                .0
                .iter()
                .for_each(|(name, count)| println!("{count:>12} {name}"));
            println!("{count} schedules passed");
            ExitCode::SUCCESS
        }
        Err(seed) => {
            eprintln!("To replay it: cargo run -p o2ib-sim -- --seed {seed}");
            ExitCode::FAILURE
        }
    }
}
