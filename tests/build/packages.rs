// SPDX-License-Identifier: GPL-2.0

use crate::{complaint, root, scratch};
use xshell::{Shell, cmd};

/// Fails on any error of the format's linter.
fn lint_packages(shell: &Shell, packages: &str) {
    let files = Vec::from_iter(packages.lines());
    let rpmlint_config = root().join("packaging/rpm/rpmlint.toml");
    let linter = match packages.ends_with(".deb") {
        true => cmd!(shell, "lintian --allow-root --fail-on error {files...}"),
        false => cmd!(shell, "rpmlint --config {rpmlint_config} {files...}"),
    };
    linter.run().unwrap();
}

#[test]
fn both_kinds_of_package_hold_the_source_the_selector_and_the_tool() {
    let (shell, _directory, out) = scratch();
    let root = root();
    let package = |kind: &str| {
        cmd!(shell, "make -s -C {root} {kind} OUT={out}")
            .read()
            .unwrap()
    };
    let source = format!("/usr/src/ko2iblnd-rs-{}", env!("CARGO_PKG_VERSION"));
    for (kind, lister, option) in [("deb", "dpkg-deb", "-c"), ("rpm", "rpm", "-qlp")] {
        let list = |file| cmd!(shell, "{lister} {option} {file}").read().unwrap();
        let packages = package(kind);
        lint_packages(&shell, &packages);
        let listing = String::from_iter(packages.lines().map(list));
        for file in [
            &format!("{source}/dkms.conf"),
            &format!("{source}/vendor/cfg-if-"),
            &format!("{source}/vendor/kernel-6.12-"),
            "/usr/sbin/ko2iblnd-select",
            "/man8/ko2iblnd-select.8",
            "/usr/share/doc/o2ibctl/crate-licenses",
            "/usr/lib/ko2iblnd-rs/load.sh",
            "/usr/lib/ko2iblnd-rs/mask/00-ko2iblnd-rs.conf",
            "/usr/lib/ko2iblnd-rs/swap/__main__.py",
            "/usr/bin/o2ibctl",
            "/man1/o2ibctl-probe.1",
            "/bash-completion/completions/o2ibctl",
            "/usr/lib/modprobe.d/00-ko2iblnd-rs.conf",
        ] {
            assert!(listing.contains(file), "no {file} in {listing}");
        }
        assert!(!listing.contains("/tests/guest") && !listing.contains("/target/"));
    }
}

#[test]
fn binary_packages_are_signed_and_depend_on_the_kernel_and_lustre() {
    let (shell, _directory, out) = scratch();
    let root = root();
    let kernel = cmd!(shell, "{root}/build/stock-kernel 6.12")
        .read()
        .unwrap();
    let lustre = cmd!(shell, "{root}/build/host-lnet {kernel}/build")
        .read()
        .unwrap();
    let make = |target: &str, sign: &str| {
        cmd!(
            shell,
            "make -s -C {root} {target} KDIR={kernel}/build LUSTRE={lustre} OUT={out} SIGN={sign}"
        )
    };
    assert!(complaint(make("kmod-deb", "false")).contains("signing command failed"));
    for (target, query, extract, expected_dependencies) in [
        (
            "kmod-deb",
            "dpkg-deb --field *-modules-*.deb Depends",
            "dpkg-deb --fsys-tarfile *-modules-*.deb | tar -xO --wildcards '*.ko'",
            ["linux-image-6.12", "-dkms (>= 2.17.0)", "-dkms (<< 2.17.1)"],
        ),
        (
            "kmod-rpm",
            "rpm -qp --requires kmod-*.rpm",
            "rpm2cpio kmod-*.rpm | cpio -i --to-stdout '*.ko'",
            [
                "kernel(rdma_accept) = 0x",
                "ksym(lnet_parse) = 0x",
                "weak-modules",
            ],
        ),
    ] {
        let packages = make(target, "printf SIGNATURE >>").read().unwrap();
        lint_packages(&shell, &packages);
        let dependencies = cmd!(shell, "sh -c {query}").read().unwrap();
        for expected in expected_dependencies {
            assert!(dependencies.contains(expected), "{dependencies}");
        }
        let module = cmd!(shell, "sh -c {extract}").output().unwrap().stdout;
        assert!(module.starts_with(b"\x7fELF") && module.ends_with(b"SIGNATURE"));
    }
}

/// DKMS does that before and after each build, and shows a failure to the administrator.
#[test]
fn the_kernel_can_clean_the_packaged_source() {
    let (shell, _directory, out) = scratch();
    let root = root();
    let kdir = cmd!(shell, "{root}/build/guest-kernel").read().unwrap();
    cmd!(shell, "{root}/build/package stage-source {out}")
        .run()
        .unwrap();
    let source = out.join(concat!("usr/src/ko2iblnd-rs-", env!("CARGO_PKG_VERSION")));
    let listing = || cmd!(shell, "ls -R {source}").read().unwrap();
    let before = listing();
    cmd!(shell, "make -s -C {kdir} M={source} clean")
        .run()
        .unwrap();
    assert_eq!(listing(), before);
}

#[test]
fn only_this_driver_can_be_installed() {
    let (shell, _directory, out) = scratch();
    let root = root();
    let install = || {
        cmd!(
            shell,
            "make -s -C {root} install DESTDIR={out}/root MODULE={out}/it.ko"
        )
    };
    assert!(complaint(install()).contains("run 'make modules' first"));
    shell.write_file("it.ko", "").unwrap();
    assert!(complaint(install()).contains("not a build of this driver"));
    assert!(!shell.path_exists("root"));
}
