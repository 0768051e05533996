// SPDX-License-Identifier: GPL-2.0
//! Traffic between guests, by the clock. An emulator's time is noisy, so every set-up stays up,
//! they take turns at each load, and the spread of the rounds is shown.

use super::lab::{self, C, Contender, Lab, OURS, SIW, SOCKLND};
use super::rate::Load;
use super::report::{self, percentile};
use super::{latency, rpc};
use crate::lnet::Counter;
use crate::node::Node;
use crate::routes;
use crate::runner::with_logs;
use crate::vm::{Clock, Cluster};
use anyhow::Result;
use std::time::Duration;

const WARM_UP: Duration = Duration::from_millis(300);
const WINDOW: Duration = Duration::from_millis(1500);

/// A name, and what each guest runs: a client and a server, perhaps with a router before them.
type Setup = (&'static str, &'static [Contender]);

const PAIRS: [Setup; 6] = [
    ("C", &[C, C]),
    ("ours", &[OURS, OURS]),
    ("ours to C", &[OURS, C]),
    ("C to ours", &[C, OURS]),
    ("siw", &[SIW, SIW]),
    ("socklnd", &[SOCKLND, SOCKLND]),
];
const ROUTED: [Setup; 3] = [
    ("C", &[C, C, C]),
    ("ours", &[OURS, OURS, OURS]),
    ("our router", &[OURS, C, C]),
];

struct Rig {
    nodes: Vec<Node>,
    cluster: Cluster,
}

impl Rig {
    fn new(lab: &Lab, contenders: &[Contender]) -> Result<Self> {
        let mut cluster = Cluster::new(&lab.inputs()?, 1, Clock::Real)?;
        let guests = cluster.guests(contenders.len())?.iter().zip(contenders);
        let nodes = guests.map(|(guest, contender)| lab::node(guest, contender.link));
        let nodes = nodes.collect::<Result<Vec<_>>>()?;
        for (node, &contender) in nodes.iter().zip(contenders) {
            node.load_driver(contender.driver, &lab.options(contender))?;
        }
        match nodes.as_slice().try_into() {
            Ok(three) => routes::join(three)?,
            Err(_) => {
                (nodes.iter()).try_for_each(|node| node.add_net(contenders[0].driver.net()))?
            }
        }
        Ok(Self { nodes, cluster })
    }

    /// Calls `measure` with the client and the server.
    fn measure<T>(&mut self, measure: impl FnOnce(&Node, &Node) -> Result<T>) -> Result<T> {
        let count = self.nodes.len();
        with_logs(self.cluster.guests(count)?, || {
            measure(&self.nodes[count - 2], &self.nodes[count - 1])
        })
    }
}

pub fn pairs(lab: &Lab) -> Result<()> {
    let (names, mut rigs) = build(lab, &PAIRS)?;
    print_rates(lab, "between two guests", &names, &mut rigs)?;
    let figures = in_turns(lab, &mut rigs, latency::microseconds)?;
    let title = "A ping's latency in microseconds: median (least to most)";
    print(title, &latency::LABELS, &names, &figures);
    Ok(())
}

pub fn routing(lab: &Lab) -> Result<()> {
    let (names, mut rigs) = build(lab, &ROUTED)?;
    print_rates(lab, "through a router", &names, &mut rigs)
}

fn build(lab: &Lab, setups: &[Setup]) -> Result<(Vec<&'static str>, Vec<Rig>)> {
    let setups = lab.choose(setups, |setup| setup.0)?.into_iter();
    setups
        .map(|(name, contenders)| Ok((name, Rig::new(lab, contenders)?)))
        .collect()
}

fn print_rates(lab: &Lab, route: &str, names: &[&str], rigs: &mut [Rig]) -> Result<()> {
    let loads = lab.loads(rpc::LOADS)?;
    let mut figures = vec![Vec::new(); rigs.len()];
    for &load in &loads {
        eprintln!("Timing {load} {route}");
        let row = in_turns(lab, rigs, |client, server| {
            Ok(vec![rate(client, server, load)?])
        })?;
        figures
            .iter_mut()
            .zip(row)
            .for_each(|(rows, row)| rows.extend(row));
    }
    let title = format!("RPCs a second {route}: median (least to most)");
    print(&title, &loads, names, &figures);
    Ok(())
}

fn rate(client: &Node, server: &Node, load: Load) -> Result<f64> {
    let sample = || client.sample(&[Counter::FILE], WARM_UP, WINDOW);
    let [first, last] = load.during(client, server.end(&server.nid()), sample)?;
    let messages = Counter::MessagesReceived.growth(&first.files[0], &last.files[0])?;
    let [per_rpc, _] = load.messages_received();
    Ok(messages as f64 / per_rpc as f64 / (last.at - first.at).as_secs_f64())
}

/// For each rig and each figure that `measure` gives, its value in every round.
fn in_turns(
    lab: &Lab,
    rigs: &mut [Rig],
    measure: impl Fn(&Node, &Node) -> Result<Vec<f64>>,
) -> Result<Vec<Vec<Vec<f64>>>> {
    let mut all = vec![Vec::new(); rigs.len()];
    for _ in 0..lab.rounds {
        for (rig, figures) in rigs.iter_mut().zip(&mut all) {
            let values = rig.measure(&measure)?;
            figures.resize(values.len(), Vec::new());
            figures
                .iter_mut()
                .zip(values)
                .for_each(|(rounds, value)| rounds.push(value));
        }
    }
    Ok(all)
}

fn print(title: &str, labels: &[impl ToString], names: &[&str], figures: &[Vec<Vec<f64>>]) {
    let cell = |rounds: &Vec<f64>| {
        let [median, least, most] = [0.5, 0.0, 1.0].map(|rank| percentile(rounds, rank));
        format!("{median:.0} ({least:.0} to {most:.0})")
    };
    let cells = figures.iter().map(|rows| rows.iter().map(cell).collect());
    report::print(
        title,
        labels,
        &Vec::from_iter(names.iter().copied().zip(cells)),
    );
}
