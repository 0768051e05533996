// SPDX-License-Identifier: GPL-2.0
//! The binary packages. Lustre and the kernel are not packages in a guest, so dependencies are ignored.

use super::{SELECTOR_PREFIX, census, goes_back_and_returns, install_lustre, serves};
use crate::inputs::Driver::Ours;
use crate::inputs::workspace;
use crate::node::Node;
use crate::vm::quote;
use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// `install_command` gets the files that `make target` has printed.
fn install_and_remove(
    nodes @ [peer, node]: &[Node; 2],
    target: &str,
    install_command: &str,
    remove_command: &str,
) -> Result<()> {
    let shell = Shell::new()?;
    let output_directory = shell.create_temp_dir()?;
    let (root, output_directory) = (workspace(), output_directory.path());
    let (kernel, lustre) = (&node.inputs().kernel, node.inputs().lnet_tree());
    let packages = cmd!(
        shell,
        "make -s -C {root} {target} KDIR={kernel}/build LUSTRE={lustre} OUT={output_directory}"
    )
    .read()?;
    let packages = Vec::from_iter(packages.lines().map(quote)).join(" ");

    peer.up(Ours, "peer_credits=16")?;
    install_lustre(node)?;
    let initial_files = census(node)?;
    let output = node.run(format!("{install_command} {packages} 2>&1"))?;
    ensure!(
        output.contains("next: rust") && !output.contains(SELECTOR_PREFIX),
        "{output}"
    );
    goes_back_and_returns(nodes)?;
    node.run(remove_command)?;
    let files = census(node)?;
    ensure!(files == initial_files, "removal left\n{files}");
    serves(nodes, "c")
}

pub fn install_deb(nodes: &[Node; 2]) -> Result<()> {
    let remove_command =
        "dpkg --purge $(dpkg-query -Wf '${Package} ' 'ko2iblnd-rs-modules-*') ko2iblnd-rs";
    install_and_remove(nodes, "kmod-deb", "dpkg --force-depends -i", remove_command)
}

/// RHEL's `weak-modules` is a mock that records its input.
pub fn install_rpm(nodes @ [_, node]: &[Node; 2]) -> Result<()> {
    node.run(
        "echo 'echo $1 $(cat) >>/run/weak-modules' >mock; install mock /usr/sbin/weak-modules",
    )?;
    let remove_command = "rpm -e $(rpm -qa '*ko2iblnd-rs*')";
    install_and_remove(nodes, "kmod-rpm", "rpm --nodeps -i", remove_command)?;
    let release = node.run("uname -r")?;
    let file = format!(
        "/lib/modules/{}/extra/ko2iblnd-rs/ko2iblnd-rs.ko",
        release.trim()
    );
    let calls = node.read("/run/weak-modules")?;
    ensure!(
        calls == format!("--add-modules {file}\n--remove-modules {file}\n"),
        "weak-modules was called with\n{calls}"
    );
    Ok(())
}
