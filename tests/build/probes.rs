// SPDX-License-Identifier: GPL-2.0

use crate::{complaint, root, scratch};
use xshell::{Cmd, Shell, cmd};

fn probe<'a>(shell: &'a Shell, control: &str, probe: &str, compiler: &str) -> Cmd<'a> {
    let root = root();
    shell.write_file("probes/control.c", control).unwrap();
    shell.write_file("probes/it.c", probe).unwrap();
    cmd!(shell, "{root}/build/probe probes out depfile {compiler}")
}

const CALL: &str = "#include \"control.c\"\nint probe(void) { return it(); }\n";

#[test]
fn the_answer_follows_the_headers() {
    let (shell, _directory, _) = scratch();
    for (header, answer) in [
        ("int it(void);", "--cfg=have_it\n"),
        ("int other(void);", ""),
        ("int it(int);", ""),
    ] {
        probe(&shell, header, CALL, "gcc").run().unwrap();
        assert_eq!(shell.read_file("out.cfg").unwrap(), answer);
    }
}

#[test]
fn a_probe_that_cannot_run_is_no_answer() {
    let (shell, _directory, _) = scratch();
    let dying = "#!/bin/sh\ncase $* in *it.c) kill -KILL $$ ;; esac\n";
    shell.write_file("dying", dying).unwrap();
    cmd!(shell, "chmod +x dying").run().unwrap();
    for (control, body, compiler, cause) in [
        ("nonsense", CALL, "gcc", "cannot be probed"),
        ("", CALL, "./absent", "cannot be probed"),
        ("", "#include <absent.h>\n", "gcc", "could not run"),
        ("", CALL, "./dying", "could not run"),
    ] {
        let said = complaint(probe(&shell, control, body, compiler));
        assert!(said.contains(cause), "{said}");
        assert!(!shell.path_exists("out.cfg"));
    }
}
