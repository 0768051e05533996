// SPDX-License-Identifier: GPL-2.0

mod configure;
mod packages;
mod probes;
mod rebuilds;
mod swap;
mod vendor;

use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell, TempDir};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// A shell in a new directory, without the choices of the run that started it.
fn scratch() -> (Shell, TempDir, PathBuf) {
    let shell = Shell::new().unwrap();
    let directory = shell.create_temp_dir().unwrap();
    let path = directory.path().canonicalize().unwrap();
    shell.change_dir(&path);
    for name in [
        "KDIR",
        "KSRC",
        "KVER",
        "LNET",
        "LUSTRE",
        "MAKEFLAGS",
        "O2IB",
    ] {
        shell.set_var(name, "");
    }
    (shell, directory, path)
}

/// What a command that must fail says.
fn complaint(command: Cmd) -> String {
    let output = command.ignore_status().output().unwrap();
    assert!(!output.status.success(), "it succeeded: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}
