// SPDX-License-Identifier: GPL-2.0
//! Asking the subnet administrator for a table of paths (InfiniBand Architecture, 15.2.1).

use crate::rdma::SaChannel;
use anyhow::{Context, Result, bail, ensure};
use o2ib_proto::paths::Record;

/// The base version, the SA's class and its version, and the method GetTable.
const GET_TABLE: [u8; 4] = [1, 3, 2, 0x12];
const RESPONSE: u8 = 0x80;
const PATH_RECORD: u16 = 0x35;
const NO_RECORDS: u16 = 0x0300;
const HEADER_LEN: usize = 56;

/// What the kernel's own queries name: the service, the source, reversibility, the number of
/// paths, the partition and the class of service.
const COMPONENTS: u64 = 0b11 | 1 << 3 | 1 << 11 | 1 << 12 | 1 << 13 | 1 << 14;
const DESTINATION: u64 = 1 << 2;

pub(super) fn paths(channel: &SaChannel<'_>, query: Record) -> Result<Vec<Record>> {
    let components = match query.destination().is_unspecified() {
        true => COMPONENTS,
        false => COMPONENTS | DESTINATION,
    };
    let mut request = [0; 256];
    request[..4].copy_from_slice(&GET_TABLE);
    // The queries of one run differ in their partitions.
    request[8..16].copy_from_slice(&u64::from(query.pkey()).to_be_bytes());
    request[16..18].copy_from_slice(&PATH_RECORD.to_be_bytes());
    request[48..56].copy_from_slice(&components.to_be_bytes());
    request[HEADER_LEN..][..Record::LEN].copy_from_slice(&query.0);
    parse(
        &channel
            .ask(&request)
            .context("the subnet administrator does not answer")?,
    )
}

pub fn parse(answer: &[u8]) -> Result<Vec<Record>> {
    let parts = answer.split_at_checked(HEADER_LEN);
    let (header, table) = parts.context("the SA's answer is too short")?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let is_table = header[3] == GET_TABLE[3] | RESPONSE && word(16) == PATH_RECORD;
    ensure!(is_table, "the SA's answer is no table of paths");
    match (word(4), usize::from(word(44)) * 8) {
        (NO_RECORDS, _) | (0, 0) => Ok(Vec::new()),
        (0, stride) => {
            ensure!(stride >= Record::LEN, "the SA's records are too short");
            let record = |bytes: &[u8]| bytes.first_chunk().copied().map(Record);
            Ok(table.chunks_exact(stride).filter_map(record).collect())
        }
        (status, _) => bail!("the subnet administrator refused, with status {status:#06x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, stride: u8, table: &[u8]) -> Vec<u8> {
        let mut header = [0; HEADER_LEN];
        (header[3], header[17], header[45]) = (0x92, 0x35, stride / 8);
        header[4..6].copy_from_slice(&status.to_be_bytes());
        [&header, table].concat()
    }

    #[test]
    fn a_table_has_as_many_records_as_fit() {
        let table = Vec::from_iter((0..127).flat_map(|index| [index; 72]));
        let records = parse(&answer(0, 72, &table)).unwrap();
        assert!(
            records
                .into_iter()
                .eq((0..127).map(|index| Record([index; 64])))
        );
        assert_eq!(parse(&answer(0x0300, 64, &[0; 200])).unwrap(), []);
    }

    #[test]
    fn a_bad_answer_is_named() {
        for (bytes, words) in [
            (vec![0; 55], "too short"),
            (vec![0; 256], "no table"),
            (answer(0, 8, &[0; 64]), "records are too short"),
            (answer(0x0100, 64, &[]), "0x0100"),
        ] {
            assert!(parse(&bytes).unwrap_err().to_string().contains(words));
        }
    }
}
