// SPDX-License-Identifier: GPL-2.0
//! The headline: instructions per RPC.

use super::lab::{C, Lab, OURS, SIW, SOCKLND, STANDARD};
use super::rate::{self, Load};
use super::report::{Ratio, print_costs};
use crate::lnet::Operation::{Ping, Read, Write};
use crate::lnet::{KIB, MIB};
use anyhow::Result;

pub const TITLE: &str = "Thousands of instructions per RPC at both ends together (speed beside C)";

pub const LOADS: [Load; 8] = [
    Load::new(Ping, 0, 1),
    Load::new(Ping, 0, 32),
    Load::new(Write, 4 * KIB, 32),
    Load::new(Read, 4 * KIB, 32),
    Load::new(Write, 64 * KIB, 8),
    Load::new(Read, 64 * KIB, 8),
    Load::new(Write, MIB, 8),
    Load::new(Read, MIB, 8),
];

pub fn run(lab: &Lab) -> Result<()> {
    let loads = lab.loads(LOADS)?;
    let columns = rate::instructions(lab, &[C, OURS, STANDARD, SIW, SOCKLND], &loads)?;
    print_costs(TITLE, Ratio::Speed, &loads, &columns);
    Ok(())
}
