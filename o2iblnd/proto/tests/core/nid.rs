// SPDX-License-Identifier: GPL-2.0

//! NIDs.

use o2ib_proto::nid::Nid;
use std::collections::BTreeSet;

/// 192.0.2.1@o2ib3.
const NID: Nid = Nid::from_bits(0x0005_0003_c000_0201);

#[test]
fn a_nid_is_written_as_lnet_writes_it() {
    let texts = [0, 3 << 32, 1 << 48].map(|more| Nid::from_bits(0x0005_0000_c000_0201 + more));
    assert_eq!(
        texts.map(|nid| nid.to_string()),
        ["192.0.2.1@o2ib", "192.0.2.1@o2ib3", "0x00060000c0000201"]
    );
}

#[test]
fn a_nid_is_made_of_its_network_and_address() {
    assert_eq!(Nid::o2ib(3, [192, 0, 2, 1].into()), NID);
}

#[test]
fn the_nids_of_a_subnet_fill_most_buckets() {
    for step in [1, 256] {
        let bucket = |host: u64| Nid::from_bits(NID.to_bits() + host * step).spread() % 256;
        assert!(BTreeSet::from_iter((0..256).map(bucket)).len() > 128);
    }
}

#[test]
#[cfg(target_endian = "little")]
fn the_rank_in_a_race_mixes_the_network_with_the_address() {
    assert_eq!(NID.race_rank(), 0x0107_00c3);
    assert_eq!(NID.with_address([1, 0, 5, 0].into()).race_rank(), 2);
}
