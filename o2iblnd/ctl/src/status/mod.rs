// SPDX-License-Identifier: GPL-2.0
//! The `status` command.

mod prometheus;

use crate::driver::{self, Record, number, text};
use crate::output::{self, Output, table};
use anyhow::Result;
use serde::Serialize;
use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// A connection's counters, and the names of their rates.
const COUNTERS: [(&str, &str); 4] = [
    ("tx_messages", "tx_messages/s"),
    ("rx_messages", "rx_messages/s"),
    ("tx_bytes", "tx_bytes/s"),
    ("rx_bytes", "rx_bytes/s"),
];
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Show it again after each interval
    #[arg(long)]
    watch: bool,
    /// The time over which rates are taken
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Print counters for Prometheus, in place of rates
    #[arg(long, conflicts_with_all = ["watch", "json"])]
    prometheus: bool,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?)?;
    anyhow::ensure!(
        interval >= Duration::from_millis(100),
        "it must be at least 0.1"
    );
    Ok(interval)
}

#[derive(Serialize)]
struct Sample {
    interfaces: Vec<Record>,
    peers: Vec<Record>,
    connections: Vec<Record>,
    failures: Vec<Record>,
    #[serde(skip)]
    taken: Instant,
}

impl Sample {
    fn take() -> Result<Self> {
        Ok(Self {
            interfaces: driver::records("interfaces")?,
            peers: driver::records("peers")?,
            connections: driver::records("connections")?,
            failures: driver::records("failures")?,
            taken: Instant::now(),
        })
    }

    /// Gives each peer and interface the rates of its connections that are still open.
    fn add_rates(&mut self, earlier: &Self) {
        let old = earlier.connections.iter();
        let old = HashMap::<_, _>::from_iter(old.map(|old| (number(old, "conn"), old)));
        let mut sums = HashMap::<_, [u64; 4]>::new();
        for now in &self.connections {
            let before = |name| {
                old.get(&number(now, "conn"))
                    .map_or(0, |old| number(old, name))
            };
            for peer in [text(now, "peer"), ""] {
                let sums = sums
                    .entry([text(now, "local"), peer].map(String::from))
                    .or_default();
                for (sum, (name, _)) in sums.iter_mut().zip(COUNTERS) {
                    *sum += number(now, name).saturating_sub(before(name));
                }
            }
        }
        let seconds = (self.taken - earlier.taken).as_secs_f64();
        for record in self.interfaces.iter_mut().chain(&mut self.peers) {
            let key = ["local", "peer"].map(|key| text(record, key).to_string());
            for (sum, (_, name)) in sums
                .remove(&key)
                .unwrap_or_default()
                .into_iter()
                .zip(COUNTERS)
            {
                record.insert(name.into(), ((sum as f64 / seconds).round() as u64).into());
            }
        }
    }

    fn tables(&self) -> String {
        let mut interfaces = self.interfaces.clone();
        for interface in &mut interfaces {
            interface.retain(|key, _| !["incarnation", "max_depth"].contains(&key.as_str()));
        }
        let sections = [
            ("Interfaces", &interfaces),
            ("Peers", &self.peers),
            ("Recent failures", &self.failures),
        ];
        let section = |(title, rows): (&str, &Vec<Record>)| match rows.is_empty() {
            true => format!("{title}: none\n"),
            false => format!("{title}:\n{}", table(rows)),
        };
        sections.map(section).join("\n")
    }
}

pub fn run(args: Args, output: Output) -> Result<bool> {
    let mut earlier = Sample::take()?;
    if args.prometheus {
        return output::print(&prometheus::text(&earlier)).map(|()| true);
    }
    let (before, after) = match (args.watch, io::stdout().is_terminal()) {
        (true, true) => (CLEAR_SCREEN, ""),
        (true, false) => ("", "\n"),
        (false, _) => ("", ""),
    };
    loop {
        std::thread::sleep(args.interval);
        let mut sample = Sample::take()?;
        sample.add_rates(&earlier);
        output.show(&sample, || format!("{before}{}{after}", sample.tables()))?;
        if !args.watch {
            return Ok(true);
        }
        earlier = sample;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(connections: &[&str], taken: Instant) -> Sample {
        let parse = |lines: &[&str]| {
            lines
                .iter()
                .map(|line| driver::parse(line).unwrap())
                .collect()
        };
        Sample {
            interfaces: parse(&["local=a state=up"]),
            peers: parse(&["local=a peer=b", "local=a peer=c", "local=a peer=d"]),
            connections: parse(connections),
            failures: parse(&[
                r#"local=a peer=d stage=dial count=3 cause="it's \"gone\"" cure="""#,
                r#"local=a peer=d stage=dial count=2 cause="it's \"gone\"" cure="""#,
            ]),
            taken,
        }
    }

    #[test]
    fn rates_survive_connections_that_come_and_go() {
        let start = Instant::now();
        let earlier = [
            "local=a peer=b conn=1 tx_bytes=9000",
            "local=a peer=b conn=2 tx_bytes=100",
        ];
        let later = [
            "local=a peer=b conn=2 tx_bytes=300",
            "local=a peer=b conn=3 tx_bytes=40",
            "local=a peer=c conn=4 tx_bytes=10",
        ];
        let mut later = sample(&later, start + Duration::from_secs(2));
        later.add_rates(&sample(&earlier, start));
        let rates = later
            .interfaces
            .iter()
            .chain(&later.peers)
            .map(|record| number(record, "tx_bytes/s"));
        assert_eq!(Vec::from_iter(rates), [125, 120, 5, 0]);
    }

    #[test]
    fn prometheus_gets_each_series_once_and_text_as_text() {
        let text = prometheus::text(&sample(&[], Instant::now()));
        let failures = Vec::from_iter(text.lines().filter(|line| line.starts_with("o2ib_recent")));
        let line =
            r#"o2ib_recent_failures{local="a",peer="d",stage="dial",cause="it's \"gone\""} 5"#;
        assert_eq!(failures, [line]);
        assert!(text.contains("\no2ib_interface_up{local=\"a\"} 1\n"));
    }
}
