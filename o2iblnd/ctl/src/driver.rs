// SPDX-License-Identifier: GPL-2.0
//! What the loaded driver shows in sysfs and debugfs.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};
use std::fs;
use std::io::ErrorKind;

pub const DEFAULT_SERVICE: u16 = 987;

/// A line of a file in debugfs, as `docs/monitoring.md` describes it.
pub type Record = Map<String, Value>;

/// Some releases of Lustre give their driver another name.
fn attribute(path: &str) -> Option<String> {
    let read = |name| fs::read_to_string(format!("/sys/module/{name}/{path}")).ok();
    read("ko2iblnd").or_else(|| read("in_kernel_ko2iblnd"))
}

/// `rust`, `c` or `none`.
pub fn loaded() -> &'static str {
    match attribute("version") {
        Some(version) if version.contains("(Rust)") => "rust",
        Some(_) => "c",
        None => "none",
    }
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Service {
    /// The port that listeners use [default: the loaded driver's, else 987]
    #[arg(long, value_name = "PORT")]
    service: Option<u16>,
}

impl Service {
    pub fn port(self) -> u16 {
        let loaded = || attribute("parameters/service")?.trim().parse().ok();
        self.service.or_else(loaded).unwrap_or(DEFAULT_SERVICE)
    }
}

pub fn require_ours() -> Result<()> {
    match loaded() {
        "rust" => Ok(()),
        "c" => bail!("this needs the Rust driver, and the C driver is loaded"),
        _ => bail!("the driver is not loaded; 'lnetctl net add' loads it"),
    }
}

pub fn records(file: &str) -> Result<Vec<Record>> {
    require_ours()?;
    let path = format!("/sys/kernel/debug/ko2iblnd/{file}");
    match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("only root can read {path}")
        }
        text => (text.with_context(|| format!("cannot read {path}; is debugfs mounted?"))?)
            .lines()
            .map(|line| parse(line).with_context(|| format!("{path} has the line '{line}'")))
            .collect(),
    }
}

pub fn parse(line: &str) -> Option<Record> {
    let field = |field: String| {
        let (key, text) = field.split_once('=')?;
        let number = text.parse::<u64>().ok().filter(|_| key != "device");
        Some((key.into(), number.map_or(text.into(), Value::from)))
    };
    shlex::split(line)?.into_iter().map(field).collect()
}

pub fn text<'a>(record: &'a Record, key: &str) -> &'a str {
    record.get(key).and_then(Value::as_str).unwrap_or_default()
}

pub fn number(record: &Record, key: &str) -> u64 {
    record.get(key).and_then(Value::as_u64).unwrap_or_default()
}
