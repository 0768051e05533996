//! One QEMU process: its command line, its wiring to the others, and its end.

use super::protocol::{Outcome, Request, Tagged};
use crate::inputs::Dma;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// The kernel mounts the 9p share tagged `/dev/root` by itself, unless 9p is a module.
const SHARED_ROOT: &str =
    "local,id=root,path=/,mount_tag=/dev/root,security_model=none,readonly=on,multidevs=remap";

/// What a guest's clock follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Real,
    /// One nanosecond per instruction; idle time is skipped.
    Instructions,
}

/// One of the two Ethernet segments that join all guests of a cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Rail {
    First,
    Second,
}

impl Rail {
    pub const ALL: [Self; 2] = [Self::First, Self::Second];

    pub fn index(self) -> usize {
        self as usize
    }

    pub fn interface(self) -> String {
        format!("eth{}", self.index())
    }

    /// Each rail has half of 192.0.2.0/24.
    pub fn address(self, guest: usize) -> String {
        format!("192.0.2.{}", self.index() * 128 + guest)
    }

    pub fn mac(self, guest: usize) -> String {
        format!("52:54:00:00:{:02x}:{guest:02x}", self.index())
    }
}

/// Guest 1's QEMU holds a hub for each rail, with a socket for each other guest.
pub const MAX_GUESTS: usize = 4;

/// How the guests of a cluster differ from the usual ones.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub kernel_options: &'static str,
    /// Both rails are plugged into the same hub.
    pub one_segment: bool,
    /// Each CPU is a NUMA node.
    pub numa: bool,
}

/// Everything needed to boot one guest, and to boot it again.
#[derive(Clone)]
pub struct Machine {
    /// Counts from 1.
    pub number: usize,
    pub cpus: usize,
    pub memory_gib: usize,
    pub clock: Clock,
    pub setup: Setup,
    pub dma: Dma,
    /// The kernel's directory.
    pub kernel: PathBuf,
    /// With a thread for each CPU, QEMU 7.2 may run such a kernel's stale code, and it oopses.
    pub patches_itself: bool,
    pub agent: PathBuf,
    /// Makes it an arm64 guest, with these programs.
    pub arm64_usr: Option<PathBuf>,
    pub sockets: PathBuf,
    pub console: PathBuf,
}

impl Machine {
    fn command(&self) -> Command {
        // The kernel kills QEMU when the runner dies, however it dies.
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL"]);
        let image = if self.arm64_usr.is_some() {
            qemu.args(["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72"]);
            "arch/arm64/boot/Image"
        } else {
            qemu.args(["qemu-system-x86_64", "-cpu", "max"]);
            "vmlinux"
        };
        let initrd = self.kernel.join("initrd");
        if initrd.exists() {
            qemu.arg("-initrd").arg(initrd);
        }
        qemu.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
        ])
        .args([
            "-accel",
            if self.patches_itself {
                "tcg,thread=single"
            } else {
                "tcg"
            },
        ])
        .args(["-m", &format!("{}G", self.memory_gib)])
        .args([
            "-smp",
            &format!(
                "{0},sockets={1}",
                self.cpus,
                if self.setup.numa { self.cpus } else { 1 }
            ),
        ])
        .arg("-kernel")
        .arg(self.kernel.join(image))
        .args(["-append", &kernel_command_line(self)])
        .arg("-chardev")
        .arg(format!(
            "file,id=log,append=on,path={}",
            option_value(&self.console)
        ))
        .args(["-serial", "chardev:log"])
        .args(["-chardev", "stdio,id=agent,signal=off"])
        .args(["-device", "virtio-serial-pci,max_ports=2"])
        .args(["-device", "virtserialport,chardev=agent"])
        .arg("-virtfs")
        .arg(SHARED_ROOT);
        for cpu in (0..self.cpus).filter(|_| self.setup.numa) {
            let share = self.memory_gib * 1024 / self.cpus;
            qemu.args([
                "-object",
                &format!("memory-backend-ram,id=node{cpu},size={share}M"),
            ]);
            qemu.args(["-numa", &format!("node,cpus={cpu},memdev=node{cpu}")]);
        }
        if self.clock == Clock::Instructions {
            qemu.args(["-icount", "shift=0,sleep=off"]);
        }
        for rail in Rail::ALL {
            for netdev in self.netdevs(rail) {
                qemu.args(["-netdev", &netdev]);
            }
            let (index, mac) = (rail.index(), rail.mac(self.number));
            qemu.arg("-device").arg(format!(
                "virtio-net-pci,netdev=rail{index},mac={mac},romfile="
            ));
        }
        qemu
    }

    fn netdevs(&self, rail: Rail) -> Vec<String> {
        let rail = rail.index();
        let stream = |id: &str, server: &str, guest: usize| {
            let path = option_value(&self.sockets.join(format!("rail{rail}-{guest}")));
            format!("stream,id={id},server={server},addr.type=unix,addr.path={path}")
        };
        let own = format!("rail{rail}");
        if self.number > 1 {
            return vec![stream(&own, "off", self.number)];
        }
        let hub = if self.setup.one_segment { 0 } else { rail };
        let mut netdevs = vec![format!("hubport,id={own},hubid={hub}")];
        for guest in 2..=MAX_GUESTS {
            let id = format!("{own}-{guest}");
            netdevs.push(stream(&id, "on", guest));
            netdevs.push(format!("hubport,id=port-{id},hubid={hub},netdev={id}"));
        }
        netdevs
    }
}

/// `norandmaps` lets QEMU reuse its translation of a program from one run to the next.
/// The two timer options keep a busy host from making the guest distrust its clocks.
/// Under KASAN, ACPI's routing of PCI interrupts takes minutes, and lock statistics are dear.
fn kernel_command_line(machine: &Machine) -> String {
    let (agent, options) = (machine.agent.display(), machine.setup.kernel_options);
    let hardware = match &machine.arm64_usr {
        Some(usr) => format!("console=ttyAMA0 usr=\"{}\"", usr.display()),
        None => "console=ttyS0".into(),
    };
    let bounce = if machine.dma == Dma::Bounced {
        Dma::BOUNCE_ALL
    } else {
        ""
    };
    format!(
        "{options} {bounce} lockdep.lock_stat=0 \
         {hardware} console_msg_format=syslog loglevel=5 printk.devkmsg=on oops=panic panic=-1 \
         norandmaps pci=noacpi no_timer_check tsc=reliable root=/dev/root ro rootfstype=9p \
         rootflags=trans=virtio,version=9p2000.L,cache=loose,msize=512000 \
         agent=\"{agent}\" init=\"{agent}\" -- agent"
    )
}

/// QEMU's options escape a comma by doubling it.
fn option_value(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

/// A running QEMU, killed on drop.
pub struct Qemu {
    process: Child,
    requests: ChildStdin,
    outcomes: Receiver<Tagged<Outcome>>,
}

impl Qemu {
    /// QEMU dies with the thread that calls this, since that is what the parent-death signal follows.
    pub fn start(machine: &Machine) -> Result<Self> {
        // QEMU's own complaints belong beside the guest's last words.
        let console = File::options()
            .create(true)
            .append(true)
            .open(&machine.console)?;
        let mut process = machine
            .command()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(console)
            .spawn()
            .context("starting QEMU through setpriv (package util-linux)")?;
        let requests = process.stdin.take().context("no pipe to QEMU")?;
        let lines = BufReader::new(process.stdout.take().context("no pipe from QEMU")?).lines();
        let (sender, outcomes) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(|line| serde_json::from_str(&line.ok()?).ok())
                .try_for_each(|outcome| sender.send(outcome))
        });
        Ok(Self {
            process,
            requests,
            outcomes,
        })
    }

    pub fn send(&mut self, request: &Tagged<Request>) -> std::io::Result<()> {
        request.send(&mut self.requests)
    }

    pub fn receive(&self, limit: Duration) -> Result<Tagged<Outcome>, RecvTimeoutError> {
        self.outcomes.recv_timeout(limit)
    }

    pub fn kill(&mut self) {
        // Both calls fail only if the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.kill();
    }
}
