// SPDX-License-Identifier: GPL-2.0

use crate::{root, scratch};
use xshell::cmd;

#[test]
fn the_python_tests_of_the_swap_pass() {
    let (shell, ..) = scratch();
    shell.change_dir(root());
    cmd!(shell, "/usr/bin/python3 -B -m unittest discover tests/swap")
        .env("PYTHONPATH", "packaging/selector/swap")
        .run()
        .unwrap();
}
