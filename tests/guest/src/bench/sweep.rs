// SPDX-License-Identifier: GPL-2.0
//! Instructions per RPC over sizes, concurrencies and directions.

use super::lab::{C, Lab, OURS, STANDARD};
use super::rate::{self, Load};
use super::report::{Ratio, c_column, print_costs};
use super::{plot, rpc};
use crate::inputs::workspace;
use crate::lnet::Operation::{Read, Write};
use crate::lnet::{KIB, MIB};
use anyhow::Result;

/// Sizes with their offsets in the first page. They lie on both sides of each change of method.
/// `lnet_selftest` takes only multiples of 8.
const SHAPES: [(usize, usize); 10] = [
    (8, 0),
    (1000, 2000),
    (3976, 0),
    (4 * KIB, 0),
    (8 * KIB, 0),
    (8 * KIB + 8, 0),
    (20_008, 200),
    (64 * KIB, 0),
    (300_008, 1000),
    (MIB, 0),
];
const CONCURRENCIES: [usize; 3] = [1, 8, 64];

pub fn run(lab: &Lab) -> Result<()> {
    let mut all = Vec::new();
    for operation in [Write, Read] {
        for concurrency in CONCURRENCIES {
            let load = |size| Load::new(operation, size, concurrency);
            all.extend(SHAPES.map(|(size, offset)| Load(load(size).0.at_offset(offset))));
        }
    }
    let loads = lab.loads(all)?;
    let columns = rate::instructions(lab, &[C, OURS, STANDARD], &loads)?;
    print_costs(rpc::TITLE, Ratio::Speed, &loads, &columns);

    let Some(c) = c_column(&columns) else {
        return Ok(());
    };
    let mut panels = Vec::new();
    for (contender, costs) in columns.iter().filter(|(contender, _)| *contender != C) {
        let speeds = c.iter().zip(costs).map(|(c, cost)| c / cost);
        let points: Vec<_> = loads.iter().copied().zip(speeds).collect();
        if let Some((load, speed)) = points.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            println!("The worst point of {}: {load}, {speed:.2}x", contender.name);
        }
        panels.push((contender.name, points));
    }
    let file = workspace().join("target/performance.svg");
    plot::draw(&file, &panels)?;
    println!("The plot is in {}\n", file.display());
    Ok(())
}
