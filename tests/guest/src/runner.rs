//! The `test` command: runs scenarios one after another and counts the results.

use crate::inputs::{InputArgs, Inputs};
use crate::node::{self, Node};
use crate::scenario::Scenario;
use crate::tally::Tally;
use crate::vm::{Clock, Cluster, Guest};
use crate::{scenarios, unit_tests};
use anyhow::{Result, ensure};
use std::{rc::Rc, time::Instant};

/// The most lines of a kernel log that a failure prints.
const LOG_LINES_SHOWN: usize = 150;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// Run `cargo test --workspace` first, and count its tests too
    #[arg(long)]
    with_unit_tests: bool,
    /// CPUs in each guest
    #[arg(long, default_value_t = 2)]
    cpus: usize,
    /// Leave out the scenarios whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Print the chosen scenarios' names and run nothing
    #[arg(long)]
    list: bool,
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,
}

impl Args {
    fn chooses(&self, scenario: &Scenario) -> bool {
        let title = scenarios::title(scenario);
        let holds = |text: &String| title.contains(text);
        (self.filters.is_empty() || self.filters.iter().any(holds)) && !self.skip.iter().any(holds)
    }
}

pub fn run(args: Args) -> Result<bool> {
    let chosen: Vec<_> = scenarios::all()
        .into_iter()
        .filter(|s| args.chooses(s))
        .collect();
    ensure!(
        !chosen.is_empty(),
        "no scenario matches; --list shows the names"
    );
    if args.list {
        chosen
            .iter()
            .for_each(|scenario| println!("{}", scenarios::title(scenario)));
        return Ok(true);
    }
    let inputs = Inputs::new(args.inputs)?;
    let tally = if args.with_unit_tests {
        unit_tests::run()?
    } else {
        Tally::default()
    };
    let mut report = Report {
        tally,
        failures: Vec::new(),
    };
    let new_cluster = || Cluster::new(&inputs, args.cpus, Clock::Real);
    let mut cluster = new_cluster()?;
    println!(
        "Running {} guest scenarios on {}",
        chosen.len(),
        inputs.lnet().name()
    );
    for scenario in &chosen {
        let title = scenarios::title(scenario);
        if let Some(reason) = scenario.reason_to_skip(&inputs) {
            println!("skipped {title} ({reason})");
            report.tally.skipped += 1;
            continue;
        }
        let start = Instant::now();
        let result = match scenario.own_guests {
            Some(setup) => (|| {
                let each = scenario.platforms.iter().map(|other| other.inputs(&inputs));
                let mut own =
                    (new_cluster()?.with_setup(setup)).with_inputs(each.collect::<Result<_>>()?);
                play(scenario, &mut own)?;
                own.check_leaks().map(drop)
            })(),
            None => play(scenario, &mut cluster),
        };
        // Only guests that passed the teardown's checks are fit to be used again.
        if !report.add(title, start, result) && scenario.own_guests.is_none() {
            report.add_leak_check(&cluster);
            cluster = new_cluster()?;
        }
    }
    report.add_leak_check(&cluster);
    (report.failures.iter()).for_each(|title| println!("failed: {title}"));
    println!("{}", report.tally);
    Ok(report.tally.failed == 0)
}

struct Report {
    tally: Tally,
    failures: Vec<String>,
}

impl Report {
    /// Covers every scenario that the cluster's guests have played.
    fn add_leak_check(&mut self, cluster: &Cluster) {
        let start = Instant::now();
        let result = cluster.check_leaks().map(|ran| ran.then_some(()));
        if let Some(result) = result.transpose() {
            self.add("kmemleak".into(), start, result);
        }
    }

    /// Prints and counts a result, and says whether it is a pass.
    fn add(&mut self, title: String, start: Instant, result: Result<()>) -> bool {
        let seconds = start.elapsed().as_secs_f32();
        let Err(error) = result else {
            println!("ok      {title} ({seconds:.1} s)");
            self.tally.passed += 1;
            return true;
        };
        println!("FAILED  {title} ({seconds:.1} s)");
        (format!("{error:#}").lines()).for_each(|line| println!("    {line}"));
        self.tally.failed += 1;
        self.failures.push(title);
        false
    }
}

fn play(scenario: &Scenario, cluster: &mut Cluster) -> Result<()> {
    let guests = cluster.guests(scenario.nodes)?;
    with_logs(guests, || {
        let nodes = guests
            .iter()
            .map(|guest| Node::new(guest.clone(), scenario.link));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        (scenario.body)(&nodes)?;
        node::tear_down(&nodes)
    })
}

/// Adds the guests' kernel logs to the error of `work`, if it has one.
pub fn with_logs<T>(guests: &[Rc<Guest>], work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| {
        let mut report = format!("{error:#}");
        for guest in guests {
            let (number, path) = (guest.number(), guest.console_path().display());
            report += &format!("\n--- kernel log of guest {number} (all of it: {path})");
            let lines = guest.log_so_far().unwrap_or_default();
            // The first complaint is usually the cause of the rest.
            report.extend(
                lines
                    .iter()
                    .take(LOG_LINES_SHOWN)
                    .map(|line| format!("\n{line}")),
            );
            if lines.len() > LOG_LINES_SHOWN {
                report += &format!("\n({} more lines)", lines.len() - LOG_LINES_SHOWN);
            }
        }
        anyhow::Error::msg(report)
    })
}
