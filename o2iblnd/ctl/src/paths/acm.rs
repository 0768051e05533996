// SPDX-License-Identifier: GPL-2.0
//! Asking IB ACM for the paths to one port, as `infiniband/acm.h` defines it.

use anyhow::{Result, ensure};
use o2ib_proto::paths::Record;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::{path::Path, time::Duration};

pub const SOCKET: &str = "/run/ibacm-unix.sock";

const VERSION: u8 = 1;
const RESOLVE: u8 = 1;
const ACK: u8 = 0x80;
const PATH: u16 = 0x10;
const HEADER_LEN: usize = 16;
const ENTRY_LEN: usize = 8 + Record::LEN;
const PATIENCE: Duration = Duration::from_secs(5);

pub fn paths(socket: &Path, query: Record) -> Result<Vec<Record>> {
    let mut request = [0; HEADER_LEN + ENTRY_LEN];
    request[..2].copy_from_slice(&[VERSION, RESOLVE]);
    request[6..8].copy_from_slice(&((HEADER_LEN + ENTRY_LEN) as u16).to_ne_bytes());
    request[20..22].copy_from_slice(&PATH.to_ne_bytes());
    request[24..].copy_from_slice(&query.0);

    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(&request)?;
    let paths = parse(stream)?;
    let is_fit = |path: &Record| path.flaw().is_none() && path.destination() == query.destination();
    ensure!(
        !paths.is_empty() && paths.iter().all(is_fit),
        "it gave no usable path"
    );
    Ok(paths)
}

pub fn parse(mut stream: impl Read) -> Result<Vec<Record>> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header)?;
    ensure!(
        header[..2] == [VERSION, RESOLVE | ACK],
        "it answered something else"
    );
    ensure!(header[2] == 0, "its status is {}", header[2]);
    let len = usize::from(u16::from_ne_bytes([header[6], header[7]]));
    let mut entries = vec![0; len.saturating_sub(HEADER_LEN)];
    stream.read_exact(&mut entries)?;

    let (entries, _) = entries.as_chunks::<ENTRY_LEN>();
    let paths = entries
        .iter()
        .filter(|entry| entry[4..6] == PATH.to_ne_bytes());
    let record = |entry: &[u8; ENTRY_LEN]| entry.last_chunk().copied().map(Record);
    Ok(paths.filter_map(record).collect())
}
