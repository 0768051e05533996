//! One `lnet_selftest` session between two NIDs, with its console on the sender.

use super::{Counter, End, Lustre, Operation, Transfer};
use crate::vm::Guest;
use anyhow::{Result, ensure};
use std::time::Duration;

const PAGE_SIZE: usize = 4096;
const BATCH_LIMIT: Duration = Duration::from_secs(120);
/// In seconds. Under the instruction clock an idle guest's hours pass in moments.
const SESSION_TIMEOUT: u32 = 100_000_000;

pub struct Selftest<'a> {
    lustre: &'a Lustre,
    from: &'a Guest,
    targets: usize,
}

impl<'a> Selftest<'a> {
    /// `to` may name several NIDs, with spaces between them, and each then gets every transfer.
    pub fn open(lustre: &'a Lustre, from: &'a Guest, to: End) -> Result<Self> {
        for guest in [from, to.guest] {
            guest.modprobe("lnet_selftest")?;
        }
        let targets = to.nid.split_whitespace().count();
        let session = Self {
            lustre,
            from,
            targets,
        };
        // The console reaches its own node over the loopback network, and so not through the driver.
        session.lst(&format!(
            "lst new_session --force --timeout {SESSION_TIMEOUT} test\n\
             lst add_group from 0@lo\nlst add_group to {}",
            to.nid
        ))?;
        Ok(session)
    }

    /// Runs the transfers side by side, checks them and closes the session.
    pub fn run_verified(self, transfers: &[Transfer]) -> Result<()> {
        let before = self.from.read(Counter::FILE)?;
        self.start(transfers, "check=full", |transfer| {
            format!("--loop {}", transfer.rounds)
        })?;
        self.from.wait_until(BATCH_LIMIT, || {
            let state = self.lst("lst query")?;
            ensure!(state.contains("is stopped"), "lst query: {state}");
            Ok(())
        })?;
        self.check_counters(&before, transfers)?;
        self.close()
    }

    /// Starts the transfers, to repeat until the session closes. `check` is `lst`'s option.
    pub fn run_for_ever(&self, transfers: &[Transfer], check: &str) -> Result<()> {
        self.start(transfers, check, |_| String::new())
    }

    /// Fails if any request of the session has.
    pub fn close(self) -> Result<()> {
        let errors = self.lst("lst show_error --session from to")?;
        ensure!(
            errors.matches("Total 0 error nodes").count() == 2,
            "lst show_error: {errors}"
        );
        self.lst("lst stop; lst end_session").map(drop)
    }

    /// `lnet_selftest` deadlocks if a session ends with requests in flight, so those go first.
    pub fn unload(lustre: &'a Lustre, guest: &'a Guest) -> Result<()> {
        if guest.has_module("lnet_selftest") {
            let script = "if lst show_session; then lst stop --force; fi; rmmod lnet_selftest";
            Self {
                lustre,
                from: guest,
                targets: 0,
            }
            .lst(script)?;
        }
        Ok(())
    }

    fn start(
        &self,
        transfers: &[Transfer],
        check: &str,
        repeat: fn(&Transfer) -> String,
    ) -> Result<()> {
        let mut script = String::new();
        for transfer in transfers {
            script += &format!(
                "lst add_test --from from --to to --distribute 1:{} --concurrency {} {} {}\n",
                self.targets,
                transfer.concurrency,
                repeat(transfer),
                test_words(transfer, check)?
            );
        }
        self.lst(&(script + "lst run")).map(drop)
    }

    /// A batch that did nothing also reports no errors, so see that LNet carried the traffic.
    fn check_counters(&self, before: &str, transfers: &[Transfer]) -> Result<()> {
        let after = self.from.read(Counter::FILE)?;
        let bytes = |operation| -> usize {
            let chosen = transfers
                .iter()
                .filter(|transfer| transfer.operation == operation);
            chosen.map(Transfer::bytes).sum()
        };
        for (counter, least) in [
            (
                Counter::MessagesSent,
                transfers.iter().map(Transfer::requests).sum(),
            ),
            (Counter::BytesSent, bytes(Operation::Write)),
            (Counter::BytesReceived, bytes(Operation::Read)),
        ] {
            let counted = counter.growth(before, &after)?;
            ensure!(
                counted >= least,
                "{counter:?} grew by {counted}, not {least} or more"
            );
        }
        Ok(())
    }

    fn lst(&self, script: &str) -> Result<String> {
        self.lustre
            .run(self.from, &format!("export LST_SESSION=1\n{script}"))
    }
}

fn test_words(transfer: &Transfer, check: &str) -> Result<String> {
    let Transfer { size, offset, .. } = *transfer;
    let way = match transfer.operation {
        Operation::Ping => return Ok("ping".into()),
        Operation::Read => "read",
        Operation::Write => "write",
    };
    ensure!(
        size % 8 == 0 && (offset + size).div_ceil(PAGE_SIZE) == size.div_ceil(PAGE_SIZE),
        "lnet_selftest would panic on {size} bytes at offset {offset}"
    );
    Ok(format!("brw {way} size={size} off={offset} {check}"))
}
