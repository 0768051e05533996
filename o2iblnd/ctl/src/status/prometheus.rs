// SPDX-License-Identifier: GPL-2.0
//! Prometheus's text format.

use super::{COUNTERS, Sample};
use crate::driver::{self, Record, number};
use std::collections::BTreeMap;

/// Records with the same labels add up.
fn family(
    name: &str,
    help: &str,
    records: &[Record],
    labels: &[&str],
    value: impl Fn(&Record) -> f64,
) -> String {
    let mut series = BTreeMap::<_, f64>::new();
    for record in records {
        // JSON quotes the driver's texts as Prometheus wants them.
        let label = |key: &&str| match record.get(*key)? {
            text if text.is_string() => Some(format!("{key}={text}")),
            number => Some(format!("{key}=\"{number}\"")),
        };
        let labels = Vec::from_iter(labels.iter().filter_map(label)).join(",");
        *series.entry(labels).or_default() += value(record);
    }
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let lines = series
        .iter()
        .map(|(labels, value)| format!("o2ib_{name}{{{labels}}} {value}\n"));
    format!("# HELP o2ib_{name} {help}\n# TYPE o2ib_{name} {kind}\n") + &String::from_iter(lines)
}

pub fn text(sample: &Sample) -> String {
    let field = |key| move |record: &Record| number(record, key) as f64;
    let is_up = |record: &Record| f64::from(driver::text(record, "state") == "up");
    let mut text = family(
        "interface_up",
        "Whether it can carry traffic.",
        &sample.interfaces,
        &["local"],
        is_up,
    );
    for (key, help) in [
        ("connections", "Established connections."),
        ("waiting", "Messages that wait for a connection."),
    ] {
        text += &family(
            &format!("peer_{key}"),
            help,
            &sample.peers,
            &["local", "peer"],
            field(key),
        );
    }
    // A sum over a peer's connections would fall whenever one of them closes.
    let (connections, labels) = (&sample.connections, ["local", "peer", "conn"]);
    for (key, _) in COUNTERS {
        let help = "LNet's traffic on a connection.";
        text += &family(
            &format!("{key}_total"),
            help,
            connections,
            &labels,
            field(key),
        );
    }
    text += &family(
        "queued",
        "Messages that wait to leave.",
        connections,
        &labels,
        field("queued"),
    );
    let latency = |record: &Record| number(record, "latency_us") as f64 / 1e6;
    text += &family(
        "latency_seconds",
        "From a post to its completion.",
        connections,
        &labels,
        latency,
    );
    let (help, labels) = (
        "Repeats of the last few failures.",
        ["local", "peer", "stage", "cause"],
    );
    text + &family(
        "recent_failures",
        help,
        &sample.failures,
        &labels,
        field("count"),
    )
}
