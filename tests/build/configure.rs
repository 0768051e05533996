// SPDX-License-Identifier: GPL-2.0
//! What the build finds on machines laid out as distributions lay them out.

use crate::{complaint, root, scratch};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use xshell::{Cmd, Shell, TempDir, cmd};

const DEBIAN: &str = "6.12.57+deb13-amd64";
const RHEL: &str = "4.18.0-553.el8_10.x86_64";
const SLES: &str = "6.12.0-160000.5-default";
const CONFIG_H: &str = "#define LUSTRE_VERSION_STRING \"2.17.0\"\n";

struct Machine {
    shell: Shell,
    path: PathBuf,
    _directory: TempDir,
}

impl Machine {
    fn with_kernel(release: &str, kdir: &str, makefile: &str) -> Self {
        let (shell, _directory, path) = scratch();
        shell.set_var("SYSROOT", &path);
        shell.set_var("KVER", release);
        let this = Self {
            shell,
            path,
            _directory,
        };
        this.link(kdir, &format!("lib/modules/{release}/build"));
        this.write(&format!("{kdir}/Makefile"), makefile);
        this.write(&format!("{kdir}/Module.symvers"), "");
        this.describe_kernel(release, "X86_64");
        this
    }

    fn describe_kernel(&self, release: &str, machine: &str) {
        let include = format!(
            "lib/modules/{}/build/include",
            self.shell.var("KVER").unwrap()
        );
        let name = format!("#define UTS_RELEASE \"{release}\"\n");
        self.write(&format!("{include}/generated/utsrelease.h"), &name);
        let options = format!("CONFIG_{machine}=y\nCONFIG_INFINIBAND_ADDR_TRANS=y\n");
        self.write(&format!("{include}/config/auto.conf"), &options);
    }

    fn debian() -> Self {
        let this = Self::with_kernel(DEBIAN, "usr/src/amd64", "include ../common/Makefile\n");
        this.write("usr/src/common/Makefile", "VERSION = 6\n");
        this.add_development_package();
        this
    }

    fn add_development_package(&self) {
        self.write("usr/src/lustre-2.17.0/lnet/lib-lnet.h", "");
        self.write("usr/src/lustre-2.17.0/x86_64/default/config.h", CONFIG_H);
        self.write("usr/src/lustre-2.17.0/x86_64/default/Module.symvers", "");
        self.link("usr/src/lustre-2.17.0", "usr/src/lustre");
    }

    /// Returns where DKMS keeps what it has built.
    fn add_dkms_lustre(&self, version: &str, release: &str) -> String {
        let package = "var/lib/dkms/lustre-client";
        let built = format!("{package}/{version}/{release}/x86_64");
        self.write(
            &format!("usr/src/lustre-client-{version}/lnet/include/lnet/lib-lnet.h"),
            "",
        );
        self.write(
            &format!("{built}/config.h"),
            &CONFIG_H.replace("2.17.0", version),
        );
        self.write(&format!("{built}/Module.symvers"), "");
        self.link(&built, &format!("{package}/kernel-{release}-x86_64"));
        built
    }

    fn add_stack(&self, stack: &str) -> String {
        for header in ["ib_verbs", "ib_cm", "rdma_cm"] {
            self.write(&format!("{stack}/include/rdma/{header}.h"), "");
        }
        self.write(&format!("{stack}/Module.symvers"), "");
        self.path.join(stack).display().to_string()
    }

    fn write(&self, file: &str, text: &str) {
        self.shell.write_file(file, text).unwrap();
    }

    fn link(&self, target: &str, name: &str) {
        let name = self.path.join(name);
        self.shell.create_dir(name.parent().unwrap()).unwrap();
        symlink(self.path.join(target), name).unwrap();
    }

    fn configure(&self) -> Cmd<'_> {
        let root = root();
        cmd!(self.shell, "{root}/build/configure")
    }

    /// Paths are given from the machine's root.
    fn choice(&self, name: &str) -> String {
        let choices = self.configure().read().unwrap();
        let script = format!("{choices}\necho \"${name}\"");
        let value = cmd!(self.shell, "bash -c {script}").read().unwrap();
        value.replace(self.path.to_str().unwrap(), "")
    }

    fn refuses(&self, advice: &str) {
        let said = complaint(self.configure());
        assert!(said.lines().count() == 1 && said.contains(advice), "{said}");
    }
}

#[test]
fn debian() {
    let machine = Machine::debian();
    assert_eq!(machine.choice("headers"), "/usr/src/common");
    assert_eq!(
        machine.choice("lustre_symvers"),
        "/usr/src/lustre-2.17.0/x86_64/default/Module.symvers"
    );
    assert_eq!(machine.choice("stack"), "");
}

#[test]
fn rhel_8_needs_minor_release_4() {
    let kdir = format!("usr/src/kernels/{RHEL}");
    let machine = Machine::with_kernel(RHEL, &kdir, "VERSION = 4\n");
    let set_minor = |minor| {
        let text = format!("#define RHEL_MAJOR 8\n#define RHEL_MINOR {minor}\n");
        machine.write(
            &format!("{kdir}/include/generated/uapi/linux/version.h"),
            &text,
        );
    };
    set_minor(10);
    machine.add_dkms_lustre("2.15.8", RHEL);
    assert_eq!(machine.choice("lustre"), "/usr/src/lustre-client-2.15.8");
    set_minor(3);
    machine.refuses("install RHEL 8.4");
}

#[test]
fn sles() {
    let makefile = "# Generated\ninclude ../../../linux-6.12.0-160000.5/Makefile\n";
    let machine = Machine::with_kernel(
        SLES,
        "usr/src/linux-6.12.0-160000.5-obj/x86_64/default",
        makefile,
    );
    machine.add_development_package();
    machine.refuses("kernel-devel");
    machine.write("usr/src/linux-6.12.0-160000.5/Makefile", "VERSION = 6\n");
    assert_eq!(machine.choice("headers"), "/usr/src/linux-6.12.0-160000.5");
}

#[test]
fn dkms_lustre_of_this_kernel_comes_first() {
    let machine = Machine::debian();
    machine.add_dkms_lustre("2.17.2", RHEL);
    assert_eq!(machine.choice("lustre_version"), "2.17.0");
    let built = machine.add_dkms_lustre("2.17.1", DEBIAN);
    assert_eq!(machine.choice("lustre"), "/usr/src/lustre-client-2.17.1");
    assert_eq!(
        machine.choice("lustre_config"),
        format!("/{built}/config.h")
    );
}

#[test]
fn the_stack_is_the_named_one_else_lustres_else_the_installed_one() {
    let machine = Machine::debian();
    machine.add_stack(&format!("usr/src/ofa_kernel/x86_64/{DEBIAN}"));
    assert_eq!(
        machine.choice("stack"),
        format!("/usr/src/ofa_kernel/x86_64/{DEBIAN}")
    );
    let log = machine.add_dkms_lustre("2.17.1", DEBIAN) + "/log/config.log";
    machine.write(&log, "EXT_O2IBPATH=''\n");
    assert_eq!(machine.choice("stack"), "");
    machine.write(
        &log,
        &format!("EXT_O2IBPATH='{}'\n", machine.add_stack("lustres")),
    );
    assert_eq!(machine.choice("stack"), "/lustres");
    for (path, expected) in [("lustres", "/lustres"), ("usr/src/common", "")] {
        let path = machine.path.join(path);
        machine.write(&log, &format!("O2IBPATH='{}'\n", path.display()));
        assert_eq!(machine.choice("stack"), expected);
    }
    machine.add_stack("named");
    machine.shell.set_var("O2IB", "named/");
    assert_eq!(machine.choice("stack"), "/named");
    machine.shell.set_var("O2IB", "kernel");
    assert_eq!(machine.choice("stack"), "");
}

#[test]
fn what_is_missing_is_named_in_one_line() {
    for (missing, advice) in [
        (
            "usr/src/amd64/Module.symvers",
            "install linux-headers-6.12.57+deb13-amd64",
        ),
        ("usr/src/common", "install linux-headers-*-common"),
        ("usr/src/lustre-2.17.0", "kmod-lustre-client-devel"),
        (
            "usr/src/lustre-2.17.0/x86_64/default/Module.symvers",
            "not installed for kernel",
        ),
    ] {
        let machine = Machine::debian();
        machine.shell.remove_path(missing).unwrap();
        machine.refuses(advice);
    }
}

#[test]
fn a_wrong_argument_is_named() {
    for (name, advice) in [
        ("KDIR", "KDIR=usr has no Makefile"),
        ("LUSTRE", "LUSTRE=usr has no lnet/lib-lnet.h"),
        ("O2IB", "O2IB=usr has no include/rdma/ib_verbs.h"),
        ("RUST_LIB_SRC", "install rust-src"),
        ("CROSS_COMPILE", "usrld is missing; install binutils"),
    ] {
        let machine = Machine::debian();
        machine.shell.set_var(name, "usr");
        machine.refuses(advice);
    }
    let machine = Machine::debian();
    machine.shell.set_var("O2IB", machine.add_stack("my stack"));
    machine.refuses("without spaces");
}

#[test]
fn unsupported_versions_are_refused() {
    let machine = Machine::debian();
    machine.describe_kernel("3.10.0-1160.el7.x86_64", "X86_64");
    machine.refuses("is too old");
    machine.describe_kernel(DEBIAN, "PPC64");
    machine.refuses("neither x86-64 nor arm64");
    machine.describe_kernel(DEBIAN, "X86_64");
    machine.add_dkms_lustre("2.12.9", DEBIAN);
    machine.refuses("install 2.15 or later");

    machine.write(
        "cache/tools/bin/bindgen",
        "#!/bin/sh\necho bindgen 0.60.1\n",
    );
    cmd!(machine.shell, "chmod +x cache/tools/bin/bindgen")
        .run()
        .unwrap();
    machine
        .shell
        .set_var("KO2IBLND_CACHE", machine.path.join("cache"));
    machine.refuses("cargo install");
}
