// SPDX-License-Identifier: GPL-2.0
//! Copying the `kernel` crate out of a kernel's source.

use crate::{complaint, root, scratch};
use xshell::cmd;

#[test]
fn only_a_recent_linux_6_12_is_accepted() {
    let (shell, _directory, directory) = scratch();
    let root = root();
    cmd!(shell, "cp -R {root}/build .").run().unwrap();
    shell.set_var("SYSROOT", &directory);
    let vendor = || cmd!(shell, "build/vendor kernel");
    let expect_error = |text| {
        let message = complaint(vendor());
        assert!(message.contains(text), "{message}");
        assert!(shell.read_dir("vendor").unwrap_or_default().is_empty());
    };
    let source = "usr/src/linux-source-6.12";
    let write = |file: &str, text| shell.write_file(format!("{source}/{file}"), text).unwrap();

    expect_error("is missing; install linux-source-6.12");
    write("Makefile", "VERSION = 6\nPATCHLEVEL = 12\n");
    expect_error("lacks the Rust code");
    for file in [
        "ffi.rs",
        "build_error.rs",
        "compiler_builtins.rs",
        "macros/lib.rs",
        "kernel/print.rs",
        "kernel/task.rs",
    ] {
        write(&format!("rust/{file}"), "");
    }
    write("rust/kernel/lib.rs", "pub mod page;\npub mod sync;\n");
    expect_error("is not a recent Linux 6.12");
    write("rust/kernel/alloc/kvec.rs", "");
    write("Makefile", "VERSION = 7\nPATCHLEVEL = 2\n");
    expect_error("is not a recent Linux 6.12");

    write("Makefile", "VERSION = 6\nPATCHLEVEL = 12\n");
    let vendored = vendor().read().unwrap();
    let crate_root = shell.read_file(format!("{vendored}/kernel/lib.rs"));
    assert_eq!(crate_root.unwrap(), "pub mod sync;\n");
    // A package has the copy, and a node no source.
    shell.remove_path(source).unwrap();
    assert_eq!(vendor().read().unwrap(), vendored);
}
