// SPDX-License-Identifier: GPL-2.0
//! Running the scripted peer against a node. The scripts' language is in `tests/peer/README.md`.

use crate::inputs::Driver;
use crate::node::{Node, SETTLE};
use crate::vm::{Job, quote};
use anyhow::{Context, Result, bail};

/// The driver's node, and the guest in which the peer runs.
pub struct Bench<'a> {
    pub node: &'a Node,
    pub peer: &'a Node,
}

impl<'a> Bench<'a> {
    pub fn new([node, peer]: &'a [Node; 2], driver: Driver, options: &str) -> Result<Self> {
        Self::between(node, peer, driver, options)
    }

    pub fn between(node: &'a Node, peer: &'a Node, driver: Driver, options: &str) -> Result<Self> {
        node.up(driver, options)?;
        node.allow_failures_with(peer);
        let this = Self { node, peer };
        if !this.on_host() {
            // Or LNet sends pings of its own to a peer that has failed.
            node.lustre("lnetctl set health_sensitivity 0")?;
        }
        Ok(this)
    }

    pub fn on_host(&self) -> bool {
        self.node.inputs().lustre().is_err()
    }

    /// Semicolons separate steps, as line ends do.
    pub fn start(&self, script: &str) -> Result<Job<'a>> {
        let inputs = self.peer.inputs();
        let program = quote(inputs.peer.as_ref().context("no peer was given")?);
        let (own, driver) = (self.peer.nid(), self.node.nid());
        let patience = inputs.scaled(3 * SETTLE).as_secs();
        let script = script.replace(';', "\n");
        self.peer.start(format!(
            "ulimit -n 4096; {program} {own} {driver} {patience} <<END\n{script}\nEND"
        ))
    }

    /// Runs a script to its end and returns what it printed.
    pub fn run(&self, script: &str) -> Result<String> {
        let output = self.start(script)?.output()?;
        self.node.await_connections(0)?;
        Ok(output)
    }

    /// Runs `action` once the script has raised `ready`, and then raises `done`, which the script
    /// must await.
    pub fn during(&self, script: &str, action: impl FnOnce() -> Result<()>) -> Result<String> {
        let job = self.start(script)?;
        let ready = self
            .peer
            .wait_until(12 * SETTLE, || self.peer.run("rm ready"));
        let acted = ready.and_then(|_| action());
        self.peer.run(": > done")?;
        match (acted, job.output()) {
            (Ok(()), output) => {
                output.and_then(|output| self.node.await_connections(0).map(|()| output))
            }
            (Err(error), Ok(_)) => Err(error.context(format!("during `{script}`"))),
            (Err(error), Err(peers)) => bail!("{error:#}\nand {peers:#}"),
        }
    }
}

/// The number that a script printed after `key=`.
pub fn printed(output: &str, key: &str) -> Result<usize> {
    let value = output
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    Ok(value
        .with_context(|| format!("no {key} in {output:?}"))?
        .parse()?)
}
