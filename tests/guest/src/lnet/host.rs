//! The stand-in LNet of `tests/host`, driven through its two debugfs files.

use super::{End, Lnet, Net, Operation, Transfer};
use crate::inputs::existing;
use crate::vm::{Guest, Job};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

const CONTROL: &str = "/sys/kernel/debug/lnet_host/control";
const RESULT: &str = "/sys/kernel/debug/lnet_host/result";
/// How long a background load waits for a reply that a fault has lost.
const LOAD_PATIENCE: Duration = Duration::from_secs(5);

pub struct Host {
    module: PathBuf,
}

/// The `key=value` words about a command.
#[derive(Debug)]
pub struct HostReport(String);

impl HostReport {
    pub fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        let mut words = self.0.split_whitespace();
        let value = words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value
            .and_then(|value| value.parse().ok())
            .with_context(|| format!("no {key} in {self:?}"))
    }
}

impl Host {
    pub fn new(directory: &Path) -> Result<Self> {
        Ok(Self {
            module: existing(directory.join("lnet_host.ko"))?,
        })
    }

    /// Starts a control command. The status of its outcome is the errno.
    pub fn start<'a>(guest: &'a Guest, command: &str) -> Result<Job<'a>> {
        guest.start_write(CONTROL, command)
    }

    /// The report on the last command.
    pub fn report(guest: &Guest) -> Result<HostReport> {
        Ok(HostReport(guest.read(RESULT)?.trim().into()))
    }

    /// Runs a control command that must succeed.
    pub fn command(guest: &Guest, command: &str) -> Result<HostReport> {
        let job = Self::start(guest, command)?;
        let outcome = job.outcome()?;
        let report = Self::report(guest)?;
        ensure!(
            outcome.succeeded(),
            "guest {}: `{command}` failed: {}; {}",
            guest.number(),
            outcome.output,
            report.0
        );
        Ok(report)
    }
}

fn transfer_command(nid: &str, transfer: &Transfer) -> Result<String> {
    ensure!(transfer.offset == 0, "an offset needs Lustre's LNet");
    let size = transfer.size;
    let request = match transfer.operation {
        Operation::Ping => format!("ping {nid}"),
        Operation::Read => format!("get {nid} size={size}"),
        Operation::Write => format!("put {nid} size={size}"),
    };
    let (count, concurrency) = (transfer.requests(), transfer.concurrency);
    Ok(format!("{request} count={count} concurrency={concurrency}"))
}

impl Lnet for Host {
    fn name(&self) -> &'static str {
        "the stand-in LNet of tests/host"
    }

    fn modules(&self) -> Vec<PathBuf> {
        vec![self.module.clone()]
    }

    fn load(&self, guest: &Guest) -> Result<()> {
        guest.modprobe("lnet_host")
    }

    fn unload(&self, guest: &Guest) -> Result<()> {
        let corrupt: usize = Self::command(guest, "stats")?.get("corrupt")?;
        ensure!(corrupt == 0, "{corrupt} buffers had wrong bytes");
        guest.run("rmmod lnet_host").map(drop)
    }

    fn start_add_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>> {
        let mut command = format!("add {} {}", net.name, net.rail.interface());
        command.extend(net.peer_credits.map(|n| format!(" peer_credits={n}")));
        command.extend(net.conns_per_peer.map(|n| format!(" conns_per_peer={n}")));
        Self::start(guest, &command)
    }

    fn start_del_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>> {
        Self::start(guest, &format!("del {}", net.name))
    }

    fn is_up(&self, guest: &Guest, net: &Net) -> Result<bool> {
        Ok(Self::command(guest, &format!("state {}", net.name))?.get::<u8>("up")? == 1)
    }

    fn connections(&self, guest: &Guest, net: &Net) -> Result<usize> {
        Self::command(guest, &format!("conns {}", net.name))?.get("conns")
    }

    fn disconnect(&self, guest: &Guest, net: &Net, nid: &str) -> Result<()> {
        Self::command(guest, &format!("disconnect {} {nid}", net.name)).map(drop)
    }

    fn start_ping<'a>(&self, guest: &'a Guest, nid: &str, patience: Duration) -> Result<Job<'a>> {
        Self::start(guest, &format!("ping {nid} wait={}", patience.as_millis()))
    }

    fn transfer(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()> {
        for transfer in transfers {
            let command = transfer_command(to.nid, transfer)?;
            let report = Self::command(from, &command)?;
            ensure!(
                report.get::<usize>("errors")? == 0
                    && report.get::<usize>("messages")? >= transfer.requests()
                    && report.get::<usize>("bytes")? >= transfer.bytes(),
                "guest {}: `{command}` ended with {}",
                from.number(),
                report.0
            );
        }
        Ok(())
    }

    /// Each transfer loops until it fails or the file `load` goes, holding a shared lock on it.
    fn start_load(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()> {
        let mut script = String::from(": > load\n");
        let wait = from.inputs().scaled(LOAD_PATIENCE).as_millis();
        for transfer in transfers {
            let command = transfer_command(to.nid, transfer)?;
            let repeat =
                format!("while [ -e load ] && echo {command} wait={wait} > {CONTROL}; do :; done");
            script += &format!("flock -s load sh -c '{repeat}' &\n");
        }
        from.run(script).map(drop)
    }

    fn start_flood<'a>(&self, guest: &'a Guest, nid: &str) -> Result<Job<'a>> {
        let keys = "size=200000 min_size=0 count=100 concurrency=4 wait=500";
        let repeat = |verb| {
            format!(
                "while :; do echo {verb} {nid} {keys} > {CONTROL} || sleep 0.01; done 2> /dev/null"
            )
        };
        guest.start(format!("{} & {}", repeat("put"), repeat("get")))
    }

    fn stop_traffic(&self, guest: &Guest) -> Result<()> {
        guest
            .run("if [ -e load ]; then mv load ending; flock ending rm ending; fi")
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn report_keys_match_whole() {
        let report = HostReport("bytes_in=1 bytes=22 status=-5".into());
        assert_eq!(report.get::<usize>("bytes").unwrap(), 22);
        assert_eq!(report.get::<i32>("status").unwrap(), -5);
        assert!(report.get::<usize>("byte").is_err());
    }
}
