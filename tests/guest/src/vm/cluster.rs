//! Guests that share two Ethernet segments.

use super::guest::Guest;
use super::qemu::{Clock, MAX_GUESTS, Machine, Setup};
use crate::inputs::Inputs;
use anyhow::{Result, ensure};
use std::{fs, path::PathBuf, rc::Rc};
use tempfile::TempDir;

pub struct Cluster {
    /// Each guest's. The last serves the rest too.
    inputs: Vec<Rc<Inputs>>,
    cpus: usize,
    memory_gib: usize,
    clock: Clock,
    setup: Setup,
    guests: Vec<Rc<Guest>>,
    consoles: PathBuf,
    /// Apart from the logs, because a socket's path has room for only 107 bytes.
    sockets: TempDir,
}

impl Cluster {
    /// Boots nothing yet.
    pub fn new(inputs: &Rc<Inputs>, cpus: usize, clock: Clock) -> Result<Self> {
        Ok(Self {
            inputs: vec![inputs.clone()],
            cpus,
            memory_gib: 2,
            clock,
            setup: Setup::default(),
            guests: Vec::new(),
            consoles: inputs.new_log_directory(),
            sockets: TempDir::with_prefix("o2ib-guest-")?,
        })
    }

    pub fn with_setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    pub fn with_inputs(self, inputs: Vec<Rc<Inputs>>) -> Self {
        Self { inputs, ..self }
    }

    /// Has kmemleak scan the running guests, if they have it, and says whether any did. It
    /// reports an object once it is 5 s old and two scans have found it unchanged.
    pub fn check_leaks(&self) -> Result<bool> {
        let is_off = self.setup.kernel_options.contains("kmemleak=off");
        if is_off || !self.inputs[0].kernel_has("DEBUG_KMEMLEAK") {
            return Ok(false);
        }
        let script = "leaks=/sys/kernel/debug/kmemleak\n\
                      echo scan > $leaks; sleep 5; echo scan > $leaks; cat $leaks";
        let scans = Vec::from_iter(self.guests.iter().map(|guest| guest.start(script)));
        for (number, scan) in (1..).zip(scans) {
            let leaks = scan?.output()?;
            ensure!(leaks.is_empty(), "kmemleak in guest {number}:\n{leaks}");
        }
        Ok(!self.guests.is_empty())
    }

    pub fn with_memory(self, memory_gib: usize) -> Self {
        Self { memory_gib, ..self }
    }

    /// The first `count` guests, booting those that are not running.
    pub fn guests(&mut self, count: usize) -> Result<&[Rc<Guest>]> {
        ensure!(
            (1..=MAX_GUESTS).contains(&count),
            "a cluster has 1 to {MAX_GUESTS} guests"
        );
        // One by one, since the others plug into guest 1.
        for number in self.guests.len() + 1..=count {
            fs::create_dir_all(&self.consoles)?;
            let inputs = &self.inputs[number.min(self.inputs.len()) - 1];
            let machine = Machine {
                number,
                cpus: self.cpus,
                memory_gib: self.memory_gib,
                clock: self.clock,
                setup: self.setup,
                dma: inputs.dma,
                kernel: inputs.kernel.clone(),
                patches_itself: inputs.kernel_has("JUMP_LABEL"),
                agent: inputs.agent.clone(),
                arm64_usr: inputs.arm64_usr.clone(),
                sockets: self.sockets.path().into(),
                console: self.consoles.join(format!("guest{number}.log")),
            };
            let guest = Guest::power_on(machine, inputs.clone())?;
            guest.finish_boot()?;
            self.guests.push(Rc::new(guest));
        }
        Ok(&self.guests[..count])
    }
}
