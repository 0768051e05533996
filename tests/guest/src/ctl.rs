// SPDX-License-Identifier: GPL-2.0
//! Running `o2ibctl` in a guest.

use crate::node::Node;
use crate::vm::{Outcome, quote};
use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Goes before a command that is to have no rights.
pub const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Requires each field of `expected` to be the same in `found`.
pub fn has(found: &Value, expected: Value) -> Result<()> {
    for (key, value) in expected.as_object().context("no fields")? {
        ensure!(found[key] == *value, "{key} is not {value} in {found}");
    }
    Ok(())
}

impl Node {
    /// `before` is a wrapper, or settings. A user could not reach the tool where it was built.
    pub fn try_ctl(&self, before: &str, arguments: &str) -> Result<Outcome> {
        let tool = quote(self.inputs().ctl.as_ref().context("no --ctl was given")?);
        self.try_run(format!(
            "[ -e o2ibctl ] || cp {tool} .\n{before} /dev/shm/o2ibctl {arguments}"
        ))
    }

    /// What it prints with `--json`, after it has ended with `status`.
    pub fn ctl_as(&self, before: &str, arguments: &str, status: i32) -> Result<Value> {
        let Outcome {
            status: found,
            output,
        } = self.try_ctl(before, &format!("--json {arguments}"))?;
        ensure!(
            found == status,
            "`{arguments}` ended with {found}:\n{output}"
        );
        let json = output.lines().find(|line| !line.starts_with("o2ibctl: "));
        serde_json::from_str(json.unwrap_or_default()).context(output)
    }

    pub fn ctl(&self, arguments: &str) -> Result<Value> {
        self.ctl_as("", arguments, 0)
    }

    /// Requires one line with `words`, and the status of what could not be done.
    pub fn ctl_refuses(&self, before: &str, arguments: &str, words: &str) -> Result<()> {
        let Outcome { status, output } = self.try_ctl(before, arguments)?;
        ensure!(
            status == 3 && output.lines().count() == 1 && output.contains(words),
            "`{arguments}` ended with {status}:\n{output}"
        );
        Ok(())
    }

    /// Requires the doctor to have just these findings, and returns the report. Its options come
    /// from the directory `options`.
    pub fn diagnosis(&self, peer: &str, checks: &[&str]) -> Result<Value> {
        let before = "mkdir -p options; MODPROBE_OPTIONS='-C options -C /usr/lib/modprobe.d'";
        let report = self.ctl_as(
            before,
            &format!("doctor {peer}"),
            (!checks.is_empty()).into(),
        )?;
        let findings = report["findings"].as_array().context("no findings")?;
        let found = Vec::from_iter(findings.iter().map(|finding| &finding["check"]));
        ensure!(found == checks, "{checks:?} was expected: {report:#}");
        Ok(report)
    }
}
