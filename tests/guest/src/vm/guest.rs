//! A booted guest, and commands with time limits in it.

use super::console::{self, LogLine};
use super::protocol::{Outcome, Request, Snapshot, Tagged};
use super::qemu::{Clock, Machine, Qemu, Rail};
use crate::adapter;
use crate::inputs::{Dma, Inputs};
use anyhow::{Context, Result, bail, ensure};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// The limit of a command that states none.
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
/// Guests that count instructions run several to a core, and may take this many times as long.
const CROWDING: u32 = 5;
/// Starts the runner's own lines in the kernel log.
const MARKER: &str = "o2ib-guest: mark";
/// In place from boot and only ever changed. While a queueing discipline is swapped, sends fail,
/// and rxe then fails the QP for good, even the one that carries connection requests.
const NETEM: &str = "dev eth0 root netem limit 100000";

pub struct Guest {
    machine: Machine,
    inputs: Rc<Inputs>,
    qemu: RefCell<Qemu>,
    next_id: Cell<u64>,
    /// Outcomes that arrived while another job was awaited.
    finished: RefCell<HashMap<u64, Outcome>>,
    log_start: Cell<usize>,
    /// Each command with its duration and output, in a file beside the console's.
    transcript: File,
}

impl Guest {
    /// Starts QEMU. The guest is usable after `finish_boot`.
    pub(super) fn power_on(machine: Machine, inputs: Rc<Inputs>) -> Result<Self> {
        Ok(Self {
            qemu: RefCell::new(Qemu::start(&machine)?),
            transcript: File::create(machine.console.with_extension("commands"))?,
            machine,
            inputs,
            next_id: Cell::new(0),
            finished: RefCell::default(),
            log_start: Cell::new(0),
        })
    }

    pub(super) fn finish_boot(&self) -> Result<()> {
        // IPv6 is off so that an idle rail carries no packets.
        let mut script = String::from(
            "echo 8 > /proc/sys/kernel/printk\n\
             for off in /proc/sys/net/ipv6/conf/eth*/disable_ipv6; do echo 1 > $off; done\n\
             ip -batch - <<END\nlink set lo up\n",
        );
        for rail in Rail::ALL {
            let (interface, address) = (rail.interface(), rail.address(self.number()));
            script += &format!("address add {address}/25 dev {interface}\n");
            script += &format!("link set {interface} mtu 9000 up\n");
        }
        self.run(format!("{script}END\ntc qdisc add {NETEM}"))
            .with_context(|| {
                let console = std::fs::read_to_string(self.console_path()).unwrap_or_default();
                format!(
                    "guest {} did not boot; its console:\n{console}",
                    self.number()
                )
            })?;
        if !self.inputs.kernel_has("INFINIBAND") {
            self.modprobe("rdma_ucm")?;
        }
        if self.inputs.dma != Dma::Virtual {
            self.load_fixture("real_dma", "")?;
        }
        if let Some(profile) = self.inputs.adapter {
            self.load_fixture(adapter::MODULE, &format!("profile={profile}"))?;
        }
        Ok(())
    }

    /// Has the kernel reboot, and returns how long it took to go down. `power_cycle` must follow.
    pub fn reboot(&self) -> Result<Duration> {
        self.flush_log()?;
        let job = self.submit(Request::Reboot)?;
        match self.await_outcome(job.id, job.limit) {
            Err(RecvTimeoutError::Disconnected) => Ok(job.started.elapsed()),
            other => bail!("the guest did not go down: {other:?}"),
        }
    }

    /// Cuts the power and boots again. Guest 1 cannot, because its QEMU joins the others.
    pub fn power_cycle(&self) -> Result<()> {
        ensure!(self.number() > 1, "guest 1 cannot be restarted");
        self.qemu.borrow_mut().kill();
        self.qemu.replace(Qemu::start(&self.machine)?);
        self.finish_boot()
    }

    /// Counts from 1.
    pub fn number(&self) -> usize {
        self.machine.number
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// Runs a script with `sh -e` and returns its output. A non-zero status is an error.
    pub fn run(&self, script: impl Into<String>) -> Result<String> {
        self.start(script)?.output()
    }

    /// Like `run`, but a non-zero status is left to the caller.
    pub fn try_run(&self, script: impl Into<String>) -> Result<Outcome> {
        self.start(script)?.outcome()
    }

    /// Starts a script and returns at once.
    pub fn start(&self, script: impl Into<String>) -> Result<Job<'_>> {
        self.submit(Request::Shell(script.into()))
    }

    pub fn read(&self, path: &str) -> Result<String> {
        self.submit(Request::Read(path.into()))?.output()
    }

    /// Writes one line with one system call.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        self.start_write(path, text)?.output().map(drop)
    }

    /// Starts a `write`. The status of its outcome is the errno.
    pub fn start_write(&self, path: &str, text: &str) -> Result<Job<'_>> {
        self.submit(Request::Write {
            path: path.into(),
            text: text.into(),
        })
    }

    /// Reads `paths` after `warm_up` and again `window` later, by the guest's clock.
    pub fn sample(
        &self,
        paths: &[&str],
        warm_up: Duration,
        window: Duration,
    ) -> Result<[Snapshot; 2]> {
        let paths = paths.iter().map(|&path| path.into()).collect();
        let job = self.submit(Request::Sample {
            paths,
            warm_up,
            window,
        })?;
        Ok(serde_json::from_str(
            &job.within(5 * DEFAULT_LIMIT).output()?,
        )?)
    }

    /// Sets the `tc netem` options for what leaves on the first rail.
    pub fn set_netem(&self, options: &str) -> Result<()> {
        self.run(format!("tc qdisc change {NETEM} {options}"))
            .map(drop)
    }

    pub fn has_module(&self, module: &str) -> bool {
        self.read(&format!("/sys/module/{module}/initstate"))
            .is_ok()
    }

    /// Loads a module of the kernel's or LNet's tree, with those it depends on.
    pub fn modprobe(&self, module: &str) -> Result<()> {
        if self.has_module(module) {
            return Ok(());
        }
        let root = quote(self.inputs.module_root());
        self.run(format!("modprobe -C /dev/null -d {root} {module}"))
            .map(drop)
    }

    /// Loads a module of `tests/host`.
    pub fn load_fixture(&self, module: &str, options: &str) -> Result<()> {
        let file = quote(self.inputs.fixture(module));
        self.run(format!("insmod {file} {options}")).map(drop)
    }

    /// Polls until `check` succeeds. Its last error is reported if `limit` passes first.
    pub fn wait_until<T>(
        &self,
        limit: Duration,
        mut check: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let limit = self.inputs.scaled(limit);
        let start = Instant::now();
        loop {
            match check() {
                Err(_) if start.elapsed() < limit => std::thread::sleep(Duration::from_millis(100)),
                result => return result.with_context(|| format!("still so after {limit:?}")),
            }
        }
    }

    /// The kernel log since `forget_log`, complete up to now.
    pub fn log(&self) -> Result<Vec<LogLine>> {
        self.flush_log()?;
        self.log_so_far()
    }

    /// The same without the guest's help, for one that may be dead.
    pub fn log_so_far(&self) -> Result<Vec<LogLine>> {
        let mut lines = console::read(self.console_path(), self.log_start.get())?;
        lines.retain(|line| !line.text.starts_with(MARKER));
        Ok(lines)
    }

    pub fn forget_log(&self) -> Result<()> {
        self.log_start
            .set(console::read(self.console_path(), 0)?.len());
        Ok(())
    }

    pub fn console_path(&self) -> &Path {
        &self.machine.console
    }

    /// The console prints in order, so once a fresh marker is there, so is everything before it.
    fn flush_log(&self) -> Result<()> {
        let marker = format!("{MARKER} {}.", self.next_id.get());
        self.write("/dev/kmsg", &format!("<6>{marker}"))?;
        self.wait_until(Duration::from_secs(10), || {
            let lines = console::read(self.console_path(), self.log_start.get())?;
            ensure!(
                lines.iter().any(|line| line.text == marker),
                "the console is stuck"
            );
            Ok(())
        })
    }

    fn submit(&self, body: Request) -> Result<Job<'_>> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        let command = format!("guest {}: `{body}`", self.number());
        let sent = self.qemu.borrow_mut().send(&Tagged { id, body });
        sent.with_context(|| format!("{command}: the guest has died"))?;
        Ok(Job {
            guest: self,
            id,
            command,
            limit: DEFAULT_LIMIT,
            started: Instant::now(),
        })
    }

    fn await_outcome(&self, id: u64, limit: Duration) -> Result<Outcome, RecvTimeoutError> {
        let start = Instant::now();
        let mut finished = self.finished.borrow_mut();
        loop {
            if let Some(outcome) = finished.remove(&id) {
                return Ok(outcome);
            }
            let reply = self
                .qemu
                .borrow()
                .receive(limit.saturating_sub(start.elapsed()))?;
            finished.insert(reply.id, reply.body);
        }
    }

    /// Puts the stacks of blocked tasks in the log, if the guest still answers.
    fn log_blocked_tasks(&self) {
        if let Ok(job) = self.start_write("/proc/sysrq-trigger", "w") {
            let _ = self.await_outcome(job.id, Duration::from_secs(10));
        }
    }
}

/// A command that is running in a guest.
#[must_use]
pub struct Job<'a> {
    guest: &'a Guest,
    id: u64,
    command: String,
    limit: Duration,
    started: Instant,
}

impl Job<'_> {
    /// Sets how long waiting for the job may take. A slow kernel gets longer.
    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Waits for the end. Only a hang or the guest's death is an error.
    pub fn outcome(self) -> Result<Outcome> {
        let limit = self.guest.inputs.scaled(match self.guest.machine.clock {
            Clock::Real => self.limit,
            Clock::Instructions => self.limit * CROWDING,
        });
        match self.guest.await_outcome(self.id, limit) {
            Ok(outcome) => {
                let (command, seconds) = (self.command, self.started.elapsed().as_secs_f32());
                let Outcome { status, output } = &outcome;
                let entry = format!("== {seconds:.2} s, status {status}, {command}\n{output}");
                writeln!(&self.guest.transcript, "{}", entry.trim_end())?;
                Ok(outcome)
            }
            Err(RecvTimeoutError::Disconnected) => bail!("{}: the guest died", self.command),
            Err(RecvTimeoutError::Timeout) => {
                self.guest.log_blocked_tasks();
                let output = self.kill_and_collect().map(|outcome| outcome.output);
                let output = output.unwrap_or_else(|| "(it cannot be killed)".into());
                bail!("{} did not end within {limit:?}:\n{output}", self.command)
            }
        }
    }

    /// Waits for the end, requires success and returns the output.
    pub fn output(self) -> Result<String> {
        let command = self.command.clone();
        let Outcome { status, output } = self.outcome()?;
        ensure!(
            status == 0,
            "{command} failed with status {status}:\n{}",
            output.trim_end()
        );
        Ok(output)
    }

    /// Kills a script with all its children, and returns what it had printed.
    pub fn kill(self) -> Result<Outcome> {
        self.guest.submit(Request::Kill(self.id))?.output()?;
        self.outcome()
    }

    fn kill_and_collect(&self) -> Option<Outcome> {
        let _unawaited = self.guest.submit(Request::Kill(self.id)).ok()?;
        self.guest
            .await_outcome(self.id, Duration::from_secs(3))
            .ok()
    }
}

/// A path as one shell word.
pub fn quote(path: impl AsRef<Path>) -> String {
    let path = path.as_ref().to_string_lossy();
    shlex::try_quote(&path)
        .expect("a path holds no NUL")
        .into_owned()
}
