// SPDX-License-Identifier: GPL-2.0
//! Tables and JSON, both from the same structures.

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;
use serde_json::{Map, Value};
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` on one line, or else `text`.
    pub fn show(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self.json {
            true => serde_json::to_string(value)? + "\n",
            false => text(),
        })
    }

    pub fn rows(self, rows: &[impl Serialize]) -> Result<()> {
        self.show(&rows, || table(rows))
    }
}

pub fn print(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// One line for the user that is no part of the result.
pub fn remark(text: &str) {
    eprintln!("o2ibctl: {}", printable(text));
}

/// Outside text must not move the cursor or start a line.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.into(),
    };
    text.chars().map(shown).collect()
}

fn fields(row: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(row) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("every row is a structure"),
    }
}

fn cell(value: Option<&Value>) -> Option<String> {
    match value? {
        Value::Null | Value::Array(_) | Value::Object(_) => None,
        Value::String(text) => Some(printable(text)),
        other => Some(other.to_string()),
    }
}

fn render(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let lines = table.lines().map(|line| format!("{}\n", line.trim_end()));
    lines.collect()
}

/// A column for each plain field that any row has.
pub fn table(rows: &[impl Serialize]) -> String {
    let rows = Vec::from_iter(rows.iter().map(fields));
    let mut keys = Vec::new();
    for key in rows.iter().flat_map(Map::keys) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys.retain(|&key| rows.iter().any(|row| cell(row.get(key)).is_some()));
    let header = (!keys.is_empty()).then(|| keys.iter().map(|key| key.to_uppercase()).collect());
    let cells = |row: &Map<String, Value>| {
        let cells = keys.iter().map(|&key| cell(row.get(key)));
        cells.map(|cell| cell.unwrap_or("-".into())).collect()
    };
    render(header.into_iter().chain(rows.iter().map(cells)))
}

/// A line for each plain field.
pub fn list(row: &impl Serialize) -> String {
    let line = |(key, value)| Some(vec![key, cell(Some(&value))?]);
    render(fields(row).into_iter().filter_map(line))
}
