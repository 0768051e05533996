// SPDX-License-Identifier: GPL-2.0
//! The module's options in `modprobe.d` and on the kernel's command line.

use super::rails::Rail;
use super::{Finding, require};
use crate::driver::DEFAULT_SERVICE;
use anyhow::Result;
use o2ib_proto::tunables::{NetworkTunables, Parameters, Tunables};
use std::collections::BTreeMap;

const EDIT: &str = "edit its 'options' lines, which 'grep -r ko2iblnd /etc/modprobe.d' finds";

#[derive(Default)]
pub struct Options {
    numbers: BTreeMap<String, i32>,
    problems: Vec<String>,
}

/// As the kernel reads it.
fn number(text: &str) -> Option<i32> {
    let text = text.to_lowercase();
    match (text.strip_prefix("0x"), text.starts_with('0')) {
        (Some(digits), _) => i32::from_str_radix(digits, 16).ok(),
        (_, true) => i32::from_str_radix(&text, 8).ok(),
        _ => text.parse().ok(),
    }
}

impl Options {
    /// Reads what `modprobe -c` prints. It has joined continued lines and dropped comments.
    pub fn parse(configuration: &str) -> Self {
        let mut this = Self::default();
        let lines = configuration
            .lines()
            .filter_map(|line| line.strip_prefix("options ko2iblnd "));
        // A comment at the end of a line reaches the kernel, which ignores words without a value.
        for (name, text) in lines
            .flat_map(str::split_whitespace)
            .filter_map(|word| word.split_once('='))
        {
            let name = name.trim_matches('"').replace('-', "_");
            let Some(value) = number(text.trim_matches('"')) else {
                if name != "ipif_name" {
                    this.problems.push(format!("{name}={text} is no number"));
                }
                continue;
            };
            if let Some(old) = this
                .numbers
                .insert(name.clone(), value)
                .filter(|&old| old != value)
            {
                this.problems.push(format!(
                    "{name} is given as {old} and as {value}, and the last wins"
                ));
            }
        }
        this
    }

    fn get(&self, name: &str, default: i32) -> i32 {
        self.numbers.get(name).copied().unwrap_or(default)
    }

    fn parameters(&self) -> Parameters {
        Parameters {
            service: self.get("service", DEFAULT_SERVICE.into()),
            ib_mtu: self.get("ib_mtu", 0),
            nscheds: 0,
            tos: self.get("tos", -1),
            network: NetworkTunables {
                peer_timeout: 0,
                peer_credits: self.get("peer_credits", 8),
                peer_buffer_credits: 0,
                credits: self.get("credits", 256),
            },
            interface: Tunables {
                peer_credits_hiw: self.get("peer_credits_hiw", 0) as u32,
                concurrent_sends: self.get("concurrent_sends", 0) as u32,
                fmr_pool_size: self.get("fmr_pool_size", 512) as u32,
                conns_per_peer: self.get("conns_per_peer", 1) as u16,
                ntx: self.get("ntx", 512) as u16,
                ..Tunables::default()
            },
        }
    }

    pub fn conflicts(&self) -> Vec<String> {
        let (mut problems, given) = (self.problems.clone(), self.parameters());
        let network = given.settle_network(given.network);
        match given
            .check()
            .and_then(|()| given.settle(given.interface, &network))
        {
            Err(bad) => problems.push(bad.to_string()),
            Ok(settled) => {
                let all = given.adjustments((given.network, given.interface), (network, settled));
                // Lustre's own options for Omni-Path ask for more sends than this driver needs.
                let is_conflict = |name| {
                    name != "concurrent_sends"
                        || settled.concurrent_sends != given.interface.concurrent_sends
                };
                let all = all
                    .into_iter()
                    .flatten()
                    .filter(|cut| is_conflict(cut.name));
                problems.extend(all.map(|cut| cut.to_string()));
            }
        }
        if self.get("require_privileged_port", 0) != 0 && self.get("use_privileged_port", 1) == 0 {
            problems.push("with require_privileged_port=1 and use_privileged_port=0, nodes like this one refuse each other".into());
        }
        problems
    }
}

pub(super) fn check(rails: &[Rail<'_>]) -> Result<Vec<Finding>> {
    let options = Options::parse(&String::from_utf8_lossy(
        &require("modprobe", &["-c"])?.stdout,
    ));
    let conflicts = options.conflicts().into_iter();
    let mut findings =
        Vec::from_iter(conflicts.map(|problem| Finding::new("options", problem, EDIT)));
    let wanted = options.parameters().ib_mtu;
    for rail in rails {
        if let Some(mtu) = rail.port.mtu.filter(|&mtu| i64::from(mtu) < wanted.into()) {
            let problem = format!(
                "ib_mtu is {wanted}, and the port of {} takes {mtu}",
                rail.netdev
            );
            findings.push(Finding::new(
                "mtu",
                problem,
                "raise the interface's MTU, or leave ib_mtu out",
            ));
        }
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflicts(lines: &[&str]) -> Vec<String> {
        let lines = lines
            .iter()
            .map(|line| format!("options ko2iblnd {line}\n"));
        Options::parse(&format!(
            "options ko2iblnd_opa credits=1\n{}",
            String::from_iter(lines)
        ))
        .conflicts()
    }

    #[test]
    fn sound_options_have_no_conflict() {
        for lines in [
            &[][..],
            &[
                "peer_credits=128 peer_credits_hiw=64 credits=1024 concurrent_sends=256 ntx=2048 fmr_pool_size=2048",
            ],
            &[
                "peer-credits=0x20\tipif_name=\"ib1\" # deep",
                "peer_credits=\"32\" tos=-1",
                "peer_credits=040",
            ],
        ] {
            assert_eq!(conflicts(lines), [""; 0]);
        }
    }

    #[test]
    fn each_conflict_is_named_once() {
        for (lines, words) in [
            (
                &["peer_credits=16", "peer-credits=32"][..],
                "as 16 and as 32",
            ),
            (
                &["peer_credits=128 credits=64"],
                "peer_credits=128 is taken as 64",
            ),
            (
                &["peer_credits_hiw=16"],
                "peer_credits_hiw=16 is taken as 7",
            ),
            (
                &["concurrent_sends=63"],
                "concurrent_sends=63 is taken as 16",
            ),
            (&["ntx=4096"], "fmr_pool_size=512"),
            (&["ib_mtu=1500"], "invalid ib_mtu"),
            (&["credits=1k"], "credits=1k is no number"),
            (
                &["use_privileged_port=0", "require_privileged_port=1"],
                "refuse each other",
            ),
        ] {
            let found = conflicts(lines);
            assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
        }
    }
}
