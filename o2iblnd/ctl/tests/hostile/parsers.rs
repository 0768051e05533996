// SPDX-License-Identifier: GPL-2.0
//! Arbitrary bytes as the tool's input. The fuzzer and the seeded test share this.

use o2ib_proto::paths::Record;
use o2ibctl::doctor::options::Options;
use o2ibctl::output::printable;
use o2ibctl::paths::{acm, sa};
use o2ibctl::{driver, nids};

/// Gives `bytes` to every parser, and says which of them made something of it.
pub fn parsers(bytes: &[u8]) -> [bool; 5] {
    let text = String::from_utf8_lossy(bytes);
    assert!(!printable(&text).contains(char::is_control));

    // With a letter it would be a host's name, and go to the name server.
    let numeric = text.replace(char::is_alphabetic, "");
    let nids = nids::expand(&[numeric]).unwrap_or_default();
    for nid in nids.iter().take(9) {
        assert_eq!(nids::one(&nid.to_string()).unwrap(), *nid);
    }

    let from_sa = sa::parse(bytes).unwrap_or_default();
    let from_acm = acm::parse(bytes).unwrap_or_default();
    for record in from_sa.iter().chain(&from_acm) {
        assert!(bytes.windows(Record::LEN).any(|part| part == record.0));
    }

    let conflicts = Options::parse(&format!("options ko2iblnd {text}")).conflicts();
    let fields = driver::parse(&text).unwrap_or_default();
    let counts = [
        nids.len(),
        from_sa.len(),
        from_acm.len(),
        conflicts.len(),
        fields.len(),
    ];
    counts.map(|count| count > 0)
}
