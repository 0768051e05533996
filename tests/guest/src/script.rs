//! The `run` command: one shell script in each of some guests, for debugging.

use crate::inputs::{Driver, InputArgs, Inputs, existing};
use crate::link::Link;
use crate::vm::{Clock, Cluster, Guest, Rail, quote};
use anyhow::Result;
use std::{path::PathBuf, time::Duration};

#[derive(clap::Args)]
#[command(after_help = "\
The script runs under bash in all guests at once, with LNet loaded and no driver. It is given:
  NODE, NODES        this guest's number, from 1, and how many there are
  ADDRESS, NID       192.0.2.$NODE on eth0, and that with @o2ib
  DEVICE             the RDMA device on eth0
  DRIVER, C_DRIVER   the modules' paths; PEER, the scripted peer's; CTL, that of o2ibctl
With Lustre, lnetctl, lctl and lst are on the path; modprobe finds the other modules.")]
pub struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    #[arg(long, default_value_t = 1)]
    guests: usize,
    #[arg(long, value_enum, default_value_t = Link::Rxe)]
    link: Link,
    /// CPUs in each guest
    #[arg(long, default_value_t = 2)]
    cpus: usize,
    /// The script's time limit
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,
    /// The script's file
    script: PathBuf,
}

pub fn run(args: Args) -> Result<bool> {
    let inputs = Inputs::new(args.inputs)?;
    let script = quote(existing(&args.script)?);
    let mut cluster = Cluster::new(&inputs, args.cpus, Clock::Real)?;
    let guests = cluster.guests(args.guests)?;
    for guest in guests {
        args.link.add(guest, Rail::First)?;
        inputs.lnet().load(guest)?;
        guest.forget_log()?;
    }
    let start = guests.iter().map(|guest| {
        guest.start(format!(
            "{}\nbash {script}",
            environment(guest, guests.len(), args.link)
        ))
    });
    let jobs = start.collect::<Result<Vec<_>>>()?;
    let mut all_succeeded = true;
    for (guest, job) in guests.iter().zip(jobs) {
        println!("=== guest {}", guest.number());
        let outcome = job.within(Duration::from_secs(args.timeout)).outcome();
        match &outcome {
            Ok(outcome) => println!("{}(exit status {})", outcome.output, outcome.status),
            Err(error) => println!("{error:#}"),
        }
        all_succeeded &= outcome.is_ok_and(|outcome| outcome.succeeded());
    }
    for guest in guests {
        println!(
            "=== kernel log of guest {} ({})",
            guest.number(),
            guest.console_path().display()
        );
        guest
            .log_so_far()?
            .iter()
            .for_each(|line| println!("{line}"));
    }
    Ok(all_succeeded)
}

fn environment(guest: &Guest, nodes: usize, link: Link) -> String {
    let inputs = guest.inputs();
    let (node, device) = (guest.number(), link.device(Rail::First));
    let address = Rail::First.address(node);
    let mut line = format!(
        "export NODE={node} NODES={nodes} ADDRESS={address} NID={address}@o2ib DEVICE={device}"
    );
    line += &format!(" MODPROBE_OPTIONS='-d {}'", inputs.module_root().display());
    for (name, path) in [
        ("DRIVER", inputs.driver(Driver::Ours).ok()),
        ("C_DRIVER", inputs.driver(Driver::C).ok()),
        ("PEER", inputs.peer.as_deref()),
        ("CTL", inputs.ctl.as_deref()),
    ] {
        line.extend(path.map(|path| format!(" {name}={}", quote(path))));
    }
    line.extend(
        inputs
            .lustre()
            .ok()
            .map(|lustre| format!("; {}", lustre.environment())),
    );
    line
}
