// SPDX-License-Identifier: GPL-2.0
//! The scenarios that stand for the C driver's failures in the field, by their rows in
//! `docs/reliability.md`. The simulator has the other rows.

use crate::scenario::Scenario;

/// A row, and the start of the names of its scenarios.
const ROWS: &[(u8, &str)] = &[
    (1, "churn/neighbour"),
    (2, "churn/flap-during-dial"),
    (3, "churn/disconnect"),
    (5, "peer/flood/interface-comes-and-goes"),
    (5, "peer/flood/early"),
    (6, "host/offsets"),
    (8, "peer/rejects/late"),
    (9, "peer/bad-message/header"),
    (9, "peer/bad-message/answer"),
    (9, "peer/bad-message/prompted"),
    (10, "device/bad-completions"),
    (11, "host/offsets"),
    (12, "faults/silent-neighbour"),
    (12, "faults/unload-after-dial"),
    (13, "faults/no-listener"),
    (13, "host/no-listener"),
    (14, "peer/race"),
    (15, "peer-credits/one-way"),
    (15, "peer/noops/ours"),
    (16, "peer/lost-confirmation"),
    (17, "peer/rejects/endless"),
    (18, "faults/unload-sender"),
    (18, "faults/unload-target"),
    (18, "churn/net-del"),
    (19, "device/small-queues"),
    (20, "churn/flush"),
    (21, "peer/flood/rejects"),
    (22, "sanitizers/no-memory"),
    (22, "sanitizers/scarce-memory"),
    (23, "routing/"),
    (23, "host/routed"),
    (23, "peer/fragments"),
    (24, "host/gaps"),
    (25, "device/bad-completions"),
    (25, "host/gaps"),
    (26, "device/merged-mappings"),
    (27, "peer-credits/8-dials"),
    (27, "peer-credits/32-dials"),
    (27, "peer-credits/128-dials"),
    (27, "peer/rejects/retried/ours"),
    (27, "peer/rejects/remembered"),
    (28, "peer/fragments"),
    (29, "rails/state"),
    (29, "rails/lost-"),
    (29, "rails/bond"),
    (30, "peer/rejects/final/ours"),
    (30, "peer/rejects/late"),
    (31, "rails/one-subnet"),
    (31, "peer/trespass/impostor"),
    (32, "faults/reboot"),
    (32, "faults/device-removed"),
    (33, "install/other-stack"),
];

/// The scenario's name, and then a word such as `row-07` for each row that it stands for.
pub fn title(scenario: &Scenario) -> String {
    let rows = ROWS
        .iter()
        .filter(|(_, start)| scenario.name.starts_with(start));
    rows.fold(scenario.name.clone(), |title, (row, _)| {
        format!("{title} row-{row:02}")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_row_that_a_guest_can_show_has_its_scenarios() {
        let all = crate::scenarios::all();
        for (_, start) in super::ROWS {
            assert!(all.iter().any(|s| s.name.starts_with(start)), "no {start}");
        }
        let is_missing = |row: &u8| super::ROWS.iter().all(|listed| listed.0 != *row);
        assert_eq!(Vec::from_iter((1..=33).filter(is_missing)), [4, 7]);
    }
}
