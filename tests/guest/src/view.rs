// SPDX-License-Identifier: GPL-2.0
//! Reading the driver's debugfs files, as `docs/monitoring.md` describes them.

use crate::node::Node;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Record(pub BTreeMap<String, String>);

impl Record {
    pub fn text(&self, key: &str) -> Result<&str> {
        Ok(self
            .0
            .get(key)
            .with_context(|| format!("no {key} in {self:?}"))?)
    }

    pub fn number(&self, key: &str) -> Result<usize> {
        Ok(self.text(key)?.parse()?)
    }

    /// `fields` is written as a record is.
    pub fn expect(&self, fields: &str) -> Result<()> {
        parse(fields)?.0.iter().try_for_each(|(key, value)| {
            ensure!(self.text(key)? == value, "{key} is not {value} in {self:?}");
            Ok(())
        })
    }
}

fn parse(line: &str) -> Result<Record> {
    let field = |field: String| {
        let (key, value) = field.split_once('=')?;
        Some((key.into(), value.into()))
    };
    let fields = shlex::split(line).and_then(|fields| fields.into_iter().map(field).collect());
    fields
        .map(Record)
        .with_context(|| format!("cannot parse {line}"))
}

impl Node {
    pub fn records(&self, file: &str) -> Result<Vec<Record>> {
        let text = self.read(&format!("/sys/kernel/debug/ko2iblnd/{file}"))?;
        text.lines().map(parse).collect()
    }

    /// The only record of a file, but for those about the node's own NID as a peer.
    pub fn record(&self, file: &str) -> Result<Record> {
        let mut records = self.records(file)?;
        records.retain(|record| record.0.get("peer") != Some(&self.nid()));
        ensure!(records.len() == 1, "{file} has {records:?}");
        Ok(records.remove(0))
    }
}
