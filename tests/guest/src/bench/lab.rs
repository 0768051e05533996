// SPDX-License-Identifier: GPL-2.0
//! What is compared, and the guests in which instructions are counted.

use super::rate::Load;
use crate::inputs::{Driver, InputArgs, Inputs};
use crate::link::Link;
use crate::node::Node;
use crate::runner::with_logs;
use crate::vm::{Clock, Cluster, Guest};
use anyhow::{Result, ensure};
use std::{rc::Rc, thread};

/// Enough for the C driver's 1,000 connections.
const MEMORY_GIB: usize = 5;

/// A driver, as it is set up for a comparison.
#[derive(Clone, Copy, PartialEq)]
pub struct Contender {
    pub name: &'static str,
    pub driver: Driver,
    pub link: Link,
    options: &'static str,
}

const fn on_rxe(name: &'static str, driver: Driver) -> Contender {
    Contender {
        name,
        driver,
        link: Link::Rxe,
        options: "",
    }
}

pub const C: Contender = on_rxe("C", Driver::C);
pub const OURS: Contender = on_rxe("ours", Driver::Ours);
pub const STANDARD: Contender = Contender {
    options: "extensions=0",
    ..on_rxe("standard", Driver::Ours)
};
pub const SIW: Contender = Contender {
    link: Link::Siw,
    ..on_rxe("siw", Driver::Ours)
};
pub const SOCKLND: Contender = on_rxe("socklnd", Driver::Socklnd);

#[derive(clap::Args)]
pub struct Lab {
    #[command(flatten)]
    inputs: InputArgs,
    /// Measure only these columns, such as ours,C
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Measure only the rows whose names contain one of these, such as "ping,4 KiB"
    #[arg(long, value_delimiter = ',', value_name = "TEXTS")]
    rows: Vec<String>,
    /// Module options for both o2ib drivers
    #[arg(long, default_value = "")]
    options: String,
    /// Print the busiest kernel functions of each row whose instructions are counted
    #[arg(long)]
    pub profile: bool,
    /// How often each figure that goes by the clock is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
}

impl Lab {
    pub fn inputs(&self) -> Result<Rc<Inputs>> {
        Inputs::new(self.inputs.clone())
    }

    /// Those of `columns` that the user wants.
    pub fn choose<T: Copy>(&self, columns: &[T], name: fn(&T) -> &str) -> Result<Vec<T>> {
        let wanted = |column: &&T| self.only.iter().any(|only| only == name(column));
        let chosen = columns.iter().filter(|c| self.only.is_empty() || wanted(c));
        let chosen: Vec<_> = chosen.copied().collect();
        let names: Vec<_> = columns.iter().map(name).collect();
        ensure!(!chosen.is_empty(), "the columns are {}", names.join(", "));
        Ok(chosen)
    }

    /// Those of `loads` that the user wants.
    pub fn loads(&self, loads: impl IntoIterator<Item = Load>) -> Result<Vec<Load>> {
        self.rows(loads, Load::to_string)
    }

    /// Those of `rows` that the user wants.
    pub fn rows<T>(
        &self,
        rows: impl IntoIterator<Item = T>,
        name: fn(&T) -> String,
    ) -> Result<Vec<T>> {
        let wanted = |name: String| self.rows.iter().any(|text| name.contains(text));
        let chosen = rows
            .into_iter()
            .filter(|row| self.rows.is_empty() || wanted(name(row)));
        let chosen: Vec<_> = chosen.collect();
        ensure!(!chosen.is_empty(), "no row matches {:?}", self.rows);
        Ok(chosen)
    }

    /// The module options of `contender`.
    pub fn options(&self, contender: Contender) -> String {
        match contender.driver {
            Driver::Socklnd => String::new(),
            Driver::Ours | Driver::C => format!("{} {}", contender.options, self.options),
        }
    }

    pub fn up(&self, node: &Node, contender: Contender) -> Result<()> {
        node.up(contender.driver, &self.options(contender))
    }

    /// Has `measure` fill a column for each contender, in a guest of its own with one CPU, whose
    /// nanosecond is one instruction. That is deaf to the host's load, so they run side by side.
    pub fn count<T: Send>(
        &self,
        contenders: &[Contender],
        measure: impl Fn(&Node, Contender) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<(Contender, Vec<T>)>> {
        let column = |contender: Contender| {
            let inputs = self.inputs()?;
            let mut cluster =
                Cluster::new(&inputs, 1, Clock::Instructions)?.with_memory(MEMORY_GIB);
            let guests = cluster.guests(1)?;
            with_logs(guests, || {
                let node = node(&guests[0], contender.link)?;
                let cells = measure(&node, contender)?;
                node.tear_down()?;
                Ok((contender, cells))
            })
        };
        let contenders = self.choose(contenders, |contender| contender.name)?;
        thread::scope(|scope| {
            let start = |&contender| scope.spawn(move || column(contender));
            let threads: Vec<_> = contenders.iter().map(start).collect();
            let columns = threads.into_iter().map(|thread| thread.join());
            columns
                .map(|ended| ended.expect("it does not panic"))
                .collect()
        })
    }
}

pub fn node(guest: &Rc<Guest>, link: Link) -> Result<Node> {
    // Without these, the devices' CRCs would drown everything else.
    guest.modprobe("crc32-pclmul")?;
    guest.modprobe("crc32c-intel")?;
    Node::new(guest.clone(), link)
}
