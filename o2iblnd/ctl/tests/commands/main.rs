// SPDX-License-Identifier: GPL-2.0
//! The commands that need no device. The `ctl` scenarios run the others in guests.

#[cfg(feature = "acm")]
mod acm;
mod devices;
mod paths;

use serde_json::Value;
use std::process::Command;

const TOOL: &str = env!("CARGO_BIN_EXE_o2ibctl");

struct Outcome {
    status: i32,
    output: String,
    remarks: String,
}

impl Outcome {
    fn of(command: &mut Command, line: &str) -> Self {
        let ended = command.args(line.split(' ')).output().unwrap();
        Self {
            status: ended.status.code().unwrap(),
            output: String::from_utf8(ended.stdout).unwrap(),
            remarks: String::from_utf8(ended.stderr).unwrap(),
        }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.output)
            .unwrap_or_else(|_| panic!("{}{}", self.output, self.remarks))
    }

    /// One field of each row.
    fn column(&self, key: &str) -> Value {
        self.json()
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[key].clone())
            .collect()
    }

    fn is_one_line(&self, status: i32, words: &str) {
        let Self { remarks, .. } = self;
        assert!(
            remarks.lines().count() == 1 && remarks.contains(words),
            "{remarks}"
        );
        assert_eq!(self.status, status, "{remarks}");
    }
}

/// Runs it on a node whose sysfs is `sysfs`.
fn run(sysfs: &tempfile::TempDir, line: &str) -> Outcome {
    Outcome::of(Command::new(TOOL).env("SYSFS_PATH", sysfs.path()), line)
}

#[test]
fn each_mistake_gets_one_line() {
    let empty = tempfile::tempdir().unwrap();
    for command in ["resolve", "probe", "doctor", "paths"] {
        run(&empty, &format!("{command} 192.0.2@o2ib")).is_one_line(2, "'192.0.2@o2ib' is no NID");
        run(&empty, &format!("{command} 192.0.2.1@\x1b[2J")).is_one_line(2, "\\u{1b}[2J");
    }
    for line in [
        "resolve 192.0.2.1",
        "probe 192.0.2.1",
        "devices --json",
        "paths 192.0.2.1",
    ] {
        run(&empty, line).is_one_line(3, "no RDMA device");
    }
    run(&empty, "paths fe80:1").is_one_line(2, "is no GID");
    run(&empty, "doctor 192.0.2.[1-2]").is_one_line(2, "more than one");
}

#[test]
fn the_manual_and_the_completions_have_every_command() {
    let place = tempfile::tempdir().unwrap();
    assert_eq!(
        run(&place, &format!("manual {}", place.path().display())).status,
        0
    );
    let page = std::fs::read_to_string(place.path().join("o2ibctl.1")).unwrap();
    assert!(page.contains("Exit status"));
    let guide = include_str!("../../../../docs/o2ibctl.md");
    let scripts =
        ["bash", "zsh", "fish"].map(|shell| run(&place, &format!("completions {shell}")).output);
    for command in ["resolve", "devices", "probe", "status", "doctor", "paths"] {
        assert!(place.path().join(format!("o2ibctl-{command}.1")).exists());
        assert!(scripts.iter().all(|script| script.contains(command)));
        assert!(guide.contains(&format!(" o2ibctl {command}")), "{command}");
    }
}
