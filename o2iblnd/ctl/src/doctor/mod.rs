// SPDX-License-Identifier: GPL-2.0
//! The `doctor` command.

mod modules;
pub mod options;
mod peer;
mod rails;

use crate::output::{Output, printable};
use crate::{nids, ports};
use anyhow::{Context, Result};
use serde::Serialize;
use std::process::{self, Command};

#[derive(clap::Args)]
pub struct Args {
    /// Also check the way to this peer
    nid: Option<String>,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    problem: String,
    cure: String,
}

impl Finding {
    fn new(check: &'static str, problem: impl ToString, cure: impl ToString) -> Self {
        Self {
            check,
            problem: problem.to_string(),
            cure: cure.to_string(),
        }
    }
}

#[derive(Serialize)]
struct Report {
    loaded: &'static str,
    next: String,
    findings: Vec<Finding>,
}

impl Report {
    fn text(&self) -> String {
        let mut text = format!("Driver loaded: {}; next: {}\n", self.loaded, self.next);
        for Finding {
            check,
            problem,
            cure,
        } in &self.findings
        {
            text += &format!(
                "{check}: {}\n    Cure: {}\n",
                printable(problem),
                printable(cure)
            );
        }
        text + if self.findings.is_empty() {
            "No findings.\n"
        } else {
            ""
        }
    }
}

/// A user's path may lack the administrator's programs.
fn command(program: &str, arguments: &[&str]) -> std::io::Result<process::Output> {
    let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin";
    Command::new(program)
        .args(arguments)
        .env("PATH", path)
        .output()
}

fn require(program: &str, arguments: &[&str]) -> Result<process::Output> {
    command(program, arguments).with_context(|| format!("cannot run {program}"))
}

pub fn run(args: Args, output: Output) -> Result<bool> {
    let nid = args.nid.as_deref().map(nids::one).transpose()?;
    let mut report = modules::check();
    let ports = ports::all();
    let rails = rails::find(&ports)?;
    report.findings.extend(rails::check(&ports, &rails)?);
    report.findings.extend(options::check(&rails)?);
    report.findings.extend(peer::recorded_mismatches(nid));
    if let (Some(nid), false) = (nid, ports.is_empty()) {
        report.findings.extend(peer::check(nid, &rails)?);
    }
    output.show(&report, || report.text())?;
    Ok(report.findings.is_empty())
}
