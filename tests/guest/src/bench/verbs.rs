// SPDX-License-Identifier: GPL-2.0
//! What an RPC asks of the device. Unlike rxe's instructions, a real adapter pays for these too.

use super::lab::{C, Lab, OURS, STANDARD};
use super::{rate, report, rpc};
use anyhow::Result;

const COUNTERS: [&str; 5] = [
    "requests",
    "doorbells",
    "receives",
    "completions",
    "registrations",
];
const HEADINGS: [&str; 6] = [
    "work requests",
    "send doorbells",
    "receive doorbells",
    "completions",
    "registrations",
    "packets",
];

pub fn run(lab: &Lab) -> Result<()> {
    let loads = lab.loads(rpc::LOADS)?;
    let columns = lab.count(&[C, OURS, STANDARD], |node, contender| {
        node.load_fixture("verb_counter", "")?;
        lab.up(node, contender)?;
        let mut files =
            Vec::from(COUNTERS.map(|n| format!("/sys/module/verb_counter/parameters/{n}")));
        files.push(node.device_counter("sent_pkts"));
        let files = Vec::from_iter(files.iter().map(String::as_str));
        let measure = |&load| Ok(rate::cost(lab, node, &node.nid(), load, &files)?.counts);
        loads.iter().map(measure).collect()
    })?;

    let cell = |row: usize, counter: usize| {
        let figures = columns
            .iter()
            .map(|(_, rows)| format!("{:.1}", rows[row][counter]));
        Vec::from_iter(figures).join(" / ")
    };
    let column = |(counter, heading)| {
        let cells = (0..loads.len()).map(|row| cell(row, counter));
        (heading, cells.collect())
    };
    let names = Vec::from_iter(columns.iter().map(|(contender, _)| contender.name));
    report::print(
        &format!("Per RPC at both ends together ({})", names.join(" / ")),
        &loads,
        &Vec::from_iter(HEADINGS.into_iter().enumerate().map(column)),
    );
    Ok(())
}
