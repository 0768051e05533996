// SPDX-License-Identifier: GPL-2.0
//! Installing on Debian's kernel as an administrator would, and going back.

mod fallback;
mod kmod;
mod options;
mod rebuild;
mod swap;

use crate::inputs::Driver::{C, Ours};
use crate::inputs::{Inputs, workspace};
use crate::link::Link::Rxe;
use crate::lnet::Net;
use crate::node::{Node, PARAMETERS};
use crate::platform::Platform::{ChangedStack, Own, Stock};
use crate::scenario::{Need, Scenario};
use crate::vm::quote;
use anyhow::{Result, ensure};
use std::path::Path;
use std::time::Duration;
use xshell::{Shell, cmd};

const MODULES: &str = "/lib/modules/$(uname -r)";
/// For a guest to compile the driver.
const BUILD_LIMIT: Duration = Duration::from_secs(7200);
/// LNet deletes a network only after its pushes to unreachable peers have timed out.
const SWAP_TIMEOUT: Duration = Duration::from_secs(240);
const SELECTOR_PREFIX: &str = "ko2iblnd-select: ";

pub fn all() -> Vec<Scenario> {
    let scenario = |name, body: fn(&[Node; 2]) -> Result<()>, platform| {
        Scenario::new(format!("install/{name}"), Rxe, body).on([Own, platform])
    };
    vec![
        scenario("clone", from_clone, Stock),
        scenario("package", from_package, Stock).needs(Need::Long),
        scenario("kmod-deb", kmod::install_deb, Stock),
        scenario("kmod-rpm", kmod::install_rpm, Stock),
        scenario("other-stack", other_stack, ChangedStack).needs(Need::Host),
        scenario("in-use", swap::swap_under_traffic, Stock).needs(Need::Lustre),
        Scenario::new("install/swap-settings", Rxe, swap::compare_settings)
            .on([Stock])
            .needs(Need::Lustre),
        Scenario::new("install/swap-faults", Rxe, swap::inject_faults)
            .on([Stock])
            .needs(Need::Lustre),
        Scenario::new("install/options", Rxe, options::compare_with_c).on([Stock]),
        Scenario::new("install/fallback", Rxe, fallback::check_reports).on([Stock]),
        Scenario::new("install/rebuild", Rxe, rebuild::check_retries).on([Stock]),
    ]
}

/// Installs LNet, its driver and its rules. The stand-in has no driver, so ours plays it under
/// another version.
fn install_lustre(node: &Node) -> Result<()> {
    let inputs = node.inputs();
    let modules = Vec::from_iter(node.lnet().modules().iter().map(quote)).join(" ");
    let mut script = format!("mkdir -p {MODULES}/updates; cd {MODULES}/updates; cp {modules} .\n");
    script += &match inputs.lustre() {
        Ok(lustre) => format!(
            "cp {} ko2iblnd.ko; cp {} /etc/modprobe.d; install {} /usr/sbin\n",
            quote(inputs.driver(C)?),
            quote(lustre.tree.join("lustre/conf/ko2iblnd.conf")),
            quote(lustre.tree.join("lustre/scripts/ko2iblnd-probe")),
        ),
        Err(_) => {
            let ours = quote(inputs.driver(Ours)?);
            format!("sed 's/ (Rust)/ (copy)/g' {ours} > ko2iblnd.ko\n")
        }
    };
    script += "echo options ko2iblnd peer_credits=16 > /etc/modprobe.d/site.conf; depmod";
    node.run(script).map(drop)
}

fn make(node: &Node, directory: &Path, arguments: &str) -> Result<String> {
    node.run(format!("make -s -C {} {arguments}", quote(directory)))
}

fn install_built(node: &Node, built: &Inputs) -> Result<String> {
    let module = quote(built.driver(Ours)?);
    make(node, workspace(), &format!("install MODULE={module}"))
}

/// Leaves LNet loaded and no driver.
fn prepare_lnet(node: &Node) -> Result<()> {
    install_lustre(node)?;
    node.add_net_unaided(Net::O2IB)?;
    node.unload_driver()
}

/// Requires the exit status, and all of `expected_words` in the output.
fn expect_exit(node: &Node, command: &str, status: i32, expected_words: &[&str]) -> Result<()> {
    let script = format!("{command} 2>&1 && echo exit=0 || echo exit=$?");
    let job = match node.inputs().lustre() {
        Ok(lustre) => lustre.start(node, &script)?,
        Err(_) => node.start(script)?,
    };
    let output = job.within(SWAP_TIMEOUT).output()?;
    ensure!(
        output.ends_with(&format!("exit={status}\n"))
            && expected_words.iter().all(|word| output.contains(word)),
        "expected exit status {status} and {expected_words:?} from `{command}`:\n{output}"
    );
    Ok(())
}

fn is_loaded(node: &Node, driver: &str) -> Result<()> {
    let version = node.read("/sys/module/ko2iblnd/version")?;
    ensure!(
        version.contains("(Rust)") == (driver == "rust"),
        "{driver} should be loaded, and {version} is"
    );
    let credits = node.read_number(&format!("{PARAMETERS}/peer_credits"))?;
    ensure!(credits == 16, "the site's options were not applied");
    Ok(())
}

/// Adding a network must load the driver by itself.
fn serves([peer, node]: &[Node; 2], driver: &str) -> Result<()> {
    node.add_net_unaided(Net::O2IB)?;
    is_loaded(node, driver)?;
    node.exchange(peer)?;
    node.stop_traffic()?;
    node.disconnect(peer)?;
    node.unload_driver()
}

fn select(node: &Node, arguments: &str, next: &str) -> Result<()> {
    let said = node.run(format!("ko2iblnd-select {arguments}"))?;
    ensure!(said.ends_with(&format!("next: {next}\n")), "{said}");
    Ok(())
}

fn goes_back_and_returns(nodes @ [_, node]: &[Node; 2]) -> Result<()> {
    serves(nodes, "rust")?;
    for driver in ["c", "rust"] {
        select(node, driver, driver)?;
        serves(nodes, driver)?;
    }
    Ok(())
}

/// What is installed, with the contents of Lustre's driver.
fn census(node: &Node) -> Result<String> {
    node.run(format!(
        "find {MODULES} /etc/modprobe.d /usr/lib/modprobe.d /usr/sbin -name '*ko2iblnd*' | sort\n\
         find /usr/lib -maxdepth 1 -name '*ko2iblnd*'\n\
         cksum {MODULES}/updates/ko2iblnd.ko"
    ))
}

/// The clone has only what is committed. It is built on the host, for speed.
fn from_clone(nodes @ [peer, node]: &[Node; 2]) -> Result<()> {
    let shell = Shell::new()?;
    let clone = shell.create_temp_dir()?;
    let (origin, clone) = (workspace(), clone.path());
    let (kernel, lustre) = (&node.inputs().kernel, node.inputs().lnet_tree());
    let cache = kernel.join("..");
    cmd!(shell, "git clone -q file://{origin} {clone}").run()?;
    cmd!(
        shell,
        "make -s -C {clone} modules KDIR={kernel}/build LUSTRE={lustre} KO2IBLND_CACHE={cache}"
    )
    .run()?;

    peer.up(Ours, "peer_credits=16")?;
    install_lustre(node)?;
    let before = census(node)?;
    make(node, clone, "install")?;
    let parameters = node.run("modinfo -p ko2iblnd-rs")?;
    ensure!(!parameters.contains("path_cache"), "it is built by default");
    goes_back_and_returns(nodes)?;
    select(node, "c", "c")?;
    make(node, clone, "uninstall")?;
    ensure!(census(node)? == before, "uninstalling left a difference");
    serves(nodes, "c")
}

/// DKMS compiles in the guest, which has no way out. Lustre lies where Debian's DKMS package of
/// it would put it, without `config.h` and `Module.symvers`; the stand-in, as a development package.
fn from_package(nodes @ [peer, node]: &[Node; 2]) -> Result<()> {
    let shell = Shell::new()?;
    let out = shell.create_temp_dir()?;
    let (root, out) = (workspace(), out.path());
    cmd!(shell, "{root}/build/setup rustc-web rust-web-src").run()?;
    let packages = cmd!(shell, "make -s -C {root} deb OUT={out}").read()?;
    let packages = Vec::from_iter(packages.lines().map(quote)).join(" ");
    let bindgen = quote(node.inputs().kernel.join("../tools/bin/bindgen"));

    peer.up(Ours, "peer_credits=16")?;
    install_lustre(node)?;
    let tree = quote(node.inputs().lnet_tree());
    node.run(match node.inputs().lustre() {
        Ok(_) => format!(
            "name=lustre-client-modules; built=1/$(uname -r)/x86_64\n\
             mkdir -p /usr/src/$name-1 /var/lib/dkms/$name/$built\n\
             ln -s $built /var/lib/dkms/$name/kernel-$(uname -r)-x86_64\n\
             cd {tree}; cp -R --parents include lnet/include LUSTRE-VERSION-GEN /usr/src/$name-1"
        ),
        Err(_) => format!("ln -s {tree} /usr/src/lustre"),
    })?;
    let before = census(node)?;
    let said = node
        .start(format!(
            "ln -s {bindgen} /usr/local/bin; dpkg -i {packages}"
        ))?
        .within(BUILD_LIMIT)
        .output()?;
    ensure!(!said.contains("WARNING"), "{said}");
    let signer = node.run("modinfo -F signer ko2iblnd-rs")?;
    ensure!(signer.contains("DKMS"), "it is signed by {signer:?}");
    goes_back_and_returns(nodes)?;
    node.run(format!("o2ibctl doctor {}", peer.nid()))?;

    // A rebuild that fails.
    node.run("dkms remove ko2iblnd-rs/$(dpkg-query -Wf '${Version}' ko2iblnd-rs-dkms) --all")?;
    node.run("rm /usr/local/bin/bindgen; dpkg-trigger --by-package=dpkg --no-await /usr/src")?;
    let job = node.start("dpkg --triggers-only --pending")?;
    let said = job.within(BUILD_LIMIT).output()?;
    ensure!(said.contains("be built: bindgen is missing"), "{said}");
    serves(nodes, "c")?;
    node.expect_log(&[SELECTOR_PREFIX, "loading the C driver", "rebuild"])?;

    node.run("dpkg --purge ko2iblnd-rs-dkms ko2iblnd-rs")?;
    ensure!(census(node)? == before, "purging left a difference");
    serves(nodes, "c")
}

/// The driver was built for the kernel's own stack, and then another was installed.
fn other_stack(nodes @ [peer, node]: &[Node; 2]) -> Result<()> {
    let stale = Stock.build(false)?;
    let stack = Vec::from_iter(node.inputs().stack_modules()?.iter().map(quote)).join(" ");
    peer.up(Ours, "peer_credits=16")?;
    install_lustre(node)?;
    node.run(format!("cp {stack} {MODULES}/updates"))?;
    let Err(said) = install_built(node, &stale) else {
        anyhow::bail!("installing did not object");
    };
    ensure!(said.to_string().contains("another version of"), "{said}");

    node.diagnosis("", &["mismatch"])?;
    serves(nodes, "c")?;
    node.expect_log(&["ko2iblnd: disagrees about version of symbol"])?;
    node.allow_log(&["ko2iblnd: Unknown symbol"]);
    node.expect_log(&[SELECTOR_PREFIX, "'in-kernel'", "updates/", "make modules"])?;

    install_built(node, node.inputs())?;
    serves(nodes, "rust")?;
    node.add_net_unaided(Net::O2IB)?;
    node.diagnosis("", &[])?;
    node.run("touch /etc/modprobe.d/00-ko2iblnd-rs.conf")?;
    node.diagnosis("", &["driver"]).map(drop)
}
