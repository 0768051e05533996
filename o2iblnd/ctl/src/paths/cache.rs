// SPDX-License-Identifier: GPL-2.0
//! The driver's cache of paths.

use super::Row;
use crate::driver;
use crate::rdma::ManagedPort;
use anyhow::{Context, Result, anyhow, bail};
use o2ib_proto::paths::{BadLoad, Load, LoadHeader, MOST_PATHS, Record};
use rustix::time::{ClockId, clock_gettime};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};

const FILE: &str = "/dev/ko2iblnd-paths";

/// The generation of what is asked for from now on.
pub fn generation() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub struct Cache(File);

impl Cache {
    pub fn open() -> Result<Self> {
        driver::require_ours()?;
        match File::options().read(true).write(true).open(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "the driver's path cache is off; build it with PATH_CACHE=1 and load it with path_cache=1"
            ),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root can use the driver's path cache")
            }
            file => file.map(Self).context(FILE),
        }
    }

    pub fn load(
        &mut self,
        port: &ManagedPort,
        generation: u64,
        mut records: Vec<Record>,
    ) -> Result<()> {
        // This keeps the SA's order. Several partitions together may have too many paths.
        records.sort_by_key(Record::destination);
        let lists = records.chunk_by(|a, b| a.destination() == b.destination());
        let kept = Vec::from_iter(lists.flat_map(|list| list.iter().take(MOST_PATHS)));
        let header = LoadHeader::new(port.device.as_bytes(), port.number.into(), generation);
        let mut bytes = Vec::from(header.emit(kept.len()));
        bytes.extend(kept.iter().flat_map(|record| record.0));

        let refused = |bad: BadLoad| anyhow!("nothing was loaded for {port}: {bad}");
        Load::parse(&bytes).map_err(refused)?;
        self.0.write_all(&bytes).map_err(|error| {
            let is_it = |bad: &BadLoad| Some(-bad.errno().code()) == error.raw_os_error();
            let known = [BadLoad::NoPort, BadLoad::Outdated, BadLoad::TooMany]
                .into_iter()
                .find(is_it);
            known.map_or_else(
                || anyhow!("nothing was loaded: {error}; see the kernel's log"),
                refused,
            )
        })
    }

    pub fn read(&mut self) -> Result<Vec<Row>> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).context(FILE)?;
        let (mut rest, mut rows) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let load = Load::take(&mut rest).map_err(|bad| anyhow!("cannot read {FILE}: {bad}"))?;
            let (device, port) = (
                String::from_utf8_lossy(load.header.device()),
                load.header.port,
            );
            rows.extend(
                load.records()
                    .map(|record| Row::new(&device, port, record, "driver")),
            );
        }
        Ok(rows)
    }
}
