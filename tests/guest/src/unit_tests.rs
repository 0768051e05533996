//! Runs the workspace's unit and property tests and counts them.

use crate::{inputs::workspace, tally::Tally};
use anyhow::{Context, Result};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

const TIME_LIMIT: &str = "30m";

pub fn run() -> Result<Tally> {
    let mut cargo = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT])
        .arg(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["test", "--workspace", "--all-features", "--no-fail-fast"])
        .current_dir(workspace())
        .stdout(Stdio::piped())
        .spawn()
        .context("starting cargo test")?;
    let mut tally = Tally::default();
    for line in BufReader::new(cargo.stdout.take().context("no pipe from cargo")?).lines() {
        let line = line?;
        // Each test binary's own total is held back, so that the run has just one.
        if add_summary(&mut tally, &line).is_none() && !line.is_empty() {
            println!("{line}");
        }
    }
    let status = cargo.wait()?;
    // A build error, a crash or a timeout leaves no summary line.
    if !status.success() && tally.failed == 0 {
        println!("FAILED  cargo test ({status})");
        tally.failed = 1;
    }
    Ok(tally)
}

fn add_summary(tally: &mut Tally, line: &str) -> Option<()> {
    let words: Vec<_> = line.strip_prefix("test result: ")?.split(' ').collect();
    let count = |label| {
        words.windows(2).find(|pair| pair[1] == label)?[0]
            .parse::<usize>()
            .ok()
    };
    tally.passed += count("passed;")?;
    tally.failed += count("failed;")?;
    tally.skipped += count("ignored;")?;
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_add_up() {
        let mut tally = Tally::default();
        for line in [
            "test result: ok. 7 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out",
            "test wire::passed ... ok",
            "test result: FAILED. 3 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out",
        ] {
            add_summary(&mut tally, line);
        }
        assert_eq!(
            tally,
            Tally {
                passed: 10,
                failed: 2,
                skipped: 1
            }
        );
    }
}
