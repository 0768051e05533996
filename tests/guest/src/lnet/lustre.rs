//! Lustre's LNet, driven through the tools in its build tree.

use super::{End, Lnet, Net, Selftest, Transfer};
use crate::inputs::{built_modules, first_existing};
use crate::stopwatch;
use crate::vm::{Guest, Job, quote};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Lustre {
    pub tree: PathBuf,
    modules: Vec<PathBuf>,
    c_driver: Option<PathBuf>,
    pub socklnd: PathBuf,
    tools: Vec<PathBuf>,
    is_2_16: bool,
}

impl Lustre {
    pub fn new(tree: &Path) -> Result<Self> {
        let find = |places: &[&str]| first_existing(tree, places);
        let c_drivers = [
            "lnet/klnds/o2iblnd/ko2iblnd.ko",
            "lnet/klnds/in-kernel-o2iblnd/ko2iblnd.ko",
            "lnet/klnds/in-kernel-o2iblnd/in-kernel-ko2iblnd.ko",
        ];
        let mut modules = built_modules(tree)?;
        modules.retain(|module| module.starts_with(tree.join("lustre")));
        modules.extend([
            find(&["libcfs/libcfs/libcfs.ko", "lnet/libcfs/libcfs.ko"])?,
            find(&["lnet/lnet/lnet.ko"])?,
            find(&["lnet/selftest/lnet_selftest.ko"])?,
        ]);
        Ok(Self {
            tree: tree.into(),
            modules,
            is_2_16: std::fs::read_to_string(find(&["config.h"])?)?.contains("LUSTRE_MINOR 16"),
            c_driver: find(&c_drivers).ok(),
            socklnd: find(&["lnet/klnds/socklnd/ksocklnd.ko"])?,
            // The programs behind libtool's wrappers, which are slow scripts that want to write.
            tools: vec![
                find(&["lnet/utils/.libs/lnetctl", "lnet/utils/lnetctl"])?,
                find(&["lnet/utils/.libs/lst", "lnet/utils/lst"])?,
                find(&["lustre/utils/.libs/lctl", "lustre/utils/lctl"])?,
                find(&["lnet/utils/lnetconfig/.libs/liblnetconfig.so"])?,
            ],
        })
    }

    pub fn c_driver(&self) -> Result<&Path> {
        self.c_driver
            .as_deref()
            .context("the Lustre tree was built without ko2iblnd.ko")
    }

    /// A line of shell after which `lnetctl`, `lctl` and `lst` work.
    pub fn environment(&self) -> String {
        let directories = self
            .tools
            .iter()
            .filter_map(|tool| tool.parent())
            .map(quote);
        let mut directories: Vec<_> = directories.collect();
        directories.dedup();
        format!(
            "export LD_LIBRARY_PATH={}; PATH=$LD_LIBRARY_PATH:$PATH",
            directories.join(":")
        )
    }

    /// Starts a script that uses Lustre's tools. It works once LNet is loaded.
    pub fn start<'a>(&self, guest: &'a Guest, script: &str) -> Result<Job<'a>> {
        guest.start(format!(". ./lustre; {script}"))
    }

    pub fn run(&self, guest: &Guest, script: &str) -> Result<String> {
        self.start(guest, script)?.output()
    }

    /// The lines of `lctl conn_list` or `lctl peer_list`.
    pub fn list(&self, guest: &Guest, net: &Net, command: &str) -> Result<Vec<String>> {
        let output = self.run(guest, &format!("lctl --net {} {command}", net.name))?;
        let lines = output.lines().filter(|line| !line.starts_with("<no "));
        let lines: Vec<_> = lines.map(String::from).collect();
        // These commands exit with 0 even when the driver refuses them.
        ensure!(
            lines.iter().all(|line| line.contains("@o2ib")),
            "lctl {command}: {output}"
        );
        Ok(lines)
    }
}

impl Lnet for Lustre {
    fn name(&self) -> &'static str {
        "Lustre's LNet"
    }

    fn modules(&self) -> Vec<PathBuf> {
        self.modules.clone()
    }

    fn load(&self, guest: &Guest) -> Result<()> {
        guest.run(format!("cat > lustre <<'END'\n{}\nEND", self.environment()))?;
        guest.modprobe("lnet")?;
        self.run(guest, "lnetctl lnet configure").map(drop)
    }

    fn unload(&self, guest: &Guest) -> Result<()> {
        self.run(guest, "lnetctl lnet unconfigure; rmmod lnet libcfs")
            .map(drop)
    }

    fn start_add_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>> {
        let (name, interface) = (net.name, net.rail.interface());
        let mut command =
            format!("lnetctl net add --net {name} --if {interface} --skip-mr-route-setup");
        command.extend(net.peer_credits.map(|n| format!(" --peer-credits {n}")));
        command.extend(net.conns_per_peer.map(|n| format!(" --conns-per-peer {n}")));
        command.extend(net.partition.map(|n| format!(" --cpt [{n}]")));
        self.start(guest, &command)
    }

    fn start_del_net<'a>(&self, guest: &'a Guest, net: &Net) -> Result<Job<'a>> {
        self.start(guest, &format!("lnetctl net del --net {}", net.name))
    }

    fn is_up(&self, guest: &Guest, net: &Net) -> Result<bool> {
        let shown = self.run(guest, &format!("lnetctl net show --net {}", net.name))?;
        ensure!(shown.contains("status: "), "lnetctl net show: {shown}");
        Ok(shown.contains("status: up"))
    }

    fn connections(&self, guest: &Guest, net: &Net) -> Result<usize> {
        Ok(self.list(guest, net, "conn_list")?.len())
    }

    fn disconnect(&self, guest: &Guest, net: &Net, nid: &str) -> Result<()> {
        self.run(guest, &format!("lctl --net {} disconnect {nid}", net.name))
            .map(drop)
    }

    fn start_ping<'a>(&self, guest: &'a Guest, nid: &str, patience: Duration) -> Result<Job<'a>> {
        let seconds = patience.as_secs();
        let command = match self.is_2_16 {
            // Its `lnetctl ping` works only with a source, and `lctl` takes seconds for milliseconds.
            true => format!("timeout {seconds} lctl ping {nid}"),
            false => format!("lnetctl ping --timeout {seconds} {nid}"),
        };
        self.start(guest, &command)
    }

    fn transfer(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()> {
        Selftest::open(self, from, to)?.run_verified(transfers)
    }

    fn start_load(&self, from: &Guest, to: End, transfers: &[Transfer]) -> Result<()> {
        Selftest::open(self, from, to)?.run_for_ever(transfers, "check=full")
    }

    /// Pings, since `lnet_selftest` does not survive what a flood is for.
    fn start_flood<'a>(&self, guest: &'a Guest, nid: &str) -> Result<Job<'a>> {
        stopwatch::start(guest, &format!("flood {nid}"))
    }

    fn stop_traffic(&self, guest: &Guest) -> Result<()> {
        Selftest::unload(self, guest)
    }
}
