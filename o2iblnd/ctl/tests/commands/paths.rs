// SPDX-License-Identifier: GPL-2.0
//! Against real OpenSM. The simulator cuts each answer off in its third record.

use crate::{Outcome, TOOL};
use serde_json::json;
use std::process::Command;

pub fn on_fabric(line: &str) -> Outcome {
    let fabric = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fabric/run");
    Outcome::of(Command::new(fabric).arg(TOOL), line)
}

#[test]
fn a_destination_has_a_path_for_each_of_its_lids() {
    for gid in ["fe80::b1", "fe80::c1"] {
        let found = on_fabric(&format!("paths {gid} --json"));
        assert_eq!(found.column("destination"), json!([gid, gid]));
        assert_eq!(found.column("from"), json!(["sa", "sa"]));
        assert_eq!(found.column("mtu"), json!([2048, 2048]));
        let lids = found.column("dlid");
        assert_eq!(lids[1], lids[0].as_u64().unwrap() + 1);
        assert_eq!(found.status, 0);

        let filter = format!("--dlid {} --pkey 7fff --sl 0 --mtu 2048", lids[1]);
        assert_eq!(
            on_fabric(&format!("paths {gid} --json {filter}")).column("dlid"),
            json!([lids[1]])
        );
    }
}

#[test]
fn without_a_destination_any_will_do() {
    assert_eq!(
        on_fabric("paths --json").column("from"),
        json!(["sa", "sa"])
    );
}

#[test]
fn finding_none_is_said() {
    for rest in ["99", "b1 --pkey 0x8005", "b1 --sl 1", "b1 --mtu 4096"] {
        let found = on_fabric(&format!("paths --json fe80::{rest}"));
        assert_eq!((found.status, found.json()), (1, json!([])), "{rest}");
        assert!(found.remarks.ends_with("no path matches\n"));
    }
    on_fabric("paths --device other").is_one_line(3, "no such InfiniBand port");
}

#[test]
fn a_port_that_requires_a_grh_reaches_the_sa() {
    let fabric = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fabric");
    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("libibverbs.so.1");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1", "-o"]);
    compiler
        .arg(&library)
        .arg(format!("{fabric}/grh_required.c"));
    assert!(compiler.status().unwrap().success());

    let mut command = Command::new(format!("{fabric}/run"));
    command.args(["sh", "-c", r#"LD_PRELOAD=$0:$LD_PRELOAD exec "$@""#]);
    let found = Outcome::of(command.arg(library).arg(TOOL), "paths fe80::b1 --json");
    assert_eq!(found.column("destination"), json!(["fe80::b1", "fe80::b1"]));
}
