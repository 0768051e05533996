// SPDX-License-Identifier: GPL-2.0

use crate::run;
use serde_json::json;
use std::fs;
use tempfile::TempDir;

const EMPTY: &str = "0000:0000:0000:0000:0000:0000:0000:0000";
const LINK_LOCAL: &str = "fe80:0000:0000:0000:0202:c9ff:fe00:0001";
const MAPPED: &str = "0000:0000:0000:0000:0000:ffff:c000:0201";
const GLOBAL: &str = "2001:0db8:0000:0000:0000:0000:0000:0001";

/// One port, with each entry's index, GID and type.
fn sysfs(link_layer: &str, entries: &[(u32, &str, Option<&str>)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root
            .path()
            .join("class/infiniband/made_up/ports/1")
            .join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    write("state", "4: ACTIVE");
    write("link_layer", link_layer);
    for (index, gid, kind) in entries {
        write(&format!("gids/{index}"), gid);
        kind.inspect(|kind| write(&format!("gid_attrs/types/{index}"), kind));
    }
    root
}

#[test]
fn an_index_is_found_beyond_holes() {
    let [v1, v2] = [Some("IB/RoCE v1"), Some("RoCE v2")];
    let entries = [
        (0, LINK_LOCAL, v1),
        (1, LINK_LOCAL, v2),
        (2, EMPTY, None),
        (3, "", None),
        (9, MAPPED, v1),
        (10, MAPPED, v2),
        (11, GLOBAL, v2),
    ];
    let node = sysfs("Ethernet", &entries);
    for (filter, index) in [
        ("--type v2 --family ipv4", "10\n"),
        ("--type RoCEv1 --family 4", "9\n"),
        ("--type v2 --family ipv6", "11\n"),
        ("--type v1 --family ipv6", "0\n"),
    ] {
        assert_eq!(
            run(&node, &format!("devices --index {filter}")).output,
            index
        );
    }
    let listed = run(&node, "devices --json").json();
    let indexes = listed[0]["gids"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["index"]);
    assert_eq!(Vec::from_iter(indexes), [0, 1, 9, 10, 11]);
    run(&node, "devices other").is_one_line(3, "no such device");
}

#[test]
fn a_kernel_without_gid_attrs_has_only_the_first_version() {
    let node = sysfs("Ethernet", &[(0, MAPPED, None)]);
    let entry = json!({"index": 0, "gid": "::ffff:192.0.2.1", "type": "IB/RoCE v1", "family": "ipv4", "netdev": null});
    assert_eq!(
        run(&node, "devices --json").column("gids"),
        json!([[entry]])
    );
    run(&node, "devices --type v2 --index").is_one_line(1, "no GID matches");
}

#[test]
fn infiniband_gids_are_no_addresses() {
    let unassigned = "fe80:0000:0000:0000:0000:0000:0000:0000";
    let node = sysfs(
        "InfiniBand",
        &[(0, LINK_LOCAL, Some("IB/RoCE v1")), (1, unassigned, None)],
    );
    let expected = "DEVICE   PORT  TRANSPORT   STATE\n\
                    made_up  1     infiniband  active\n\
                    \n\
                    DEVICE   PORT  INDEX  GID                    TYPE\n\
                    made_up  1     0      fe80::202:c9ff:fe00:1  IB/RoCE v1\n";
    assert_eq!(run(&node, "devices").output, expected);
}

#[test]
fn empty_slots_are_omitted_under_any_subnet_prefix() {
    let assigned = "fec0:0000:0000:0007:0202:c9ff:fe00:0001";
    let unassigned = "fec0:0000:0000:0007:0000:0000:0000:0000";
    let entries = [(0, assigned, None), (1, unassigned, None)];
    // On RoCE, such a GID is an IPv6 address.
    for (link_layer, expected_count) in [("InfiniBand", 1), ("Ethernet", 2)] {
        let ports = run(&sysfs(link_layer, &entries), "devices --json").json();
        assert_eq!(ports[0]["gids"].as_array().unwrap().len(), expected_count);
    }
}
