// SPDX-License-Identifier: GPL-2.0
//! `o2ibctl`: checks the addresses, devices and peers of Lustre's RDMA network.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use o2ibctl::output::{self, Output};
use o2ibctl::{Usage, devices, doctor, paths, probe, resolve, status};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

const EXIT_CODES: &str = "Exit status:
  0  All is well
  1  The answer is no: a probe failed, the doctor has findings, or no GID or path matches
  2  The command line is wrong
  3  It could not be done: an unknown host, no device, no driver, or missing rights";

/// Checks the addresses, devices and peers of Lustre's RDMA network
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the addresses, device and route that lead to a host
    Resolve(resolve::Args),
    /// List the RDMA ports and their GIDs
    Devices(devices::Args),
    /// Shake hands with listeners, without disturbing their connections
    Probe(probe::Args),
    /// Show the driver's interfaces, peers, rates and recent failures
    Status(status::Args),
    /// Look for common mistakes, and say how to mend them
    Doctor(doctor::Args),
    /// List InfiniBand path records, or give them to the driver
    Paths(paths::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Manual { directory: std::path::PathBuf },
}

/// Says whether all is well.
fn run(Cli { json, command }: Cli) -> Result<bool> {
    let output = Output { json };
    match command {
        Command::Resolve(args) => resolve::run(args, output),
        Command::Devices(args) => devices::run(args, output),
        Command::Probe(args) => probe::run(args, output),
        Command::Status(args) => status::run(args, output),
        Command::Doctor(args) => doctor::run(args, output),
        Command::Paths(args) => paths::run(args, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "o2ibctl", &mut script);
            io::stdout().write_all(&script)?;
            Ok(true)
        }
        Command::Manual { directory } => {
            clap_mangen::generate_to(Cli::command(), directory)?;
            Ok(true)
        }
    }
}

fn main() -> ExitCode {
    let is_unread = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match run(Cli::parse()) {
        Ok(is_well) => ExitCode::from(u8::from(!is_well)),
        Err(error) if error.downcast_ref().is_some_and(is_unread) => ExitCode::from(3),
        Err(error) => {
            output::remark(&format!("{error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 3 })
        }
    }
}
