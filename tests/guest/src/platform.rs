// SPDX-License-Identifier: GPL-2.0
//! Kernels and RDMA stacks besides the run's own, which are built when a scenario asks for them.

use crate::inputs::{InputArgs, Inputs, workspace};
use anyhow::{Result, ensure};
use clap::Parser;
use std::process::{Command, Stdio};
use std::{env, rc::Rc};

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    /// The run's own.
    Own,
    /// Debian's 6.12 as it is shipped, or the built tree `KDIR_STOCK`.
    Stock,
    /// Debian 11's, with the interface of Lustre 2.15.
    Stock5_10,
    /// Debian 12's default one.
    Stock6_1,
    /// The 6.12 with an out-of-tree stack whose layouts and symbol versions differ.
    ChangedStack,
    /// That with the interface of OFED 1.1, on devices with a `dma_device`.
    Level101,
    /// The same on devices without one.
    Level101Virtual,
    /// With 64 KiB pages.
    Arm64,
}

#[derive(Parser)]
struct Printed {
    #[command(flatten)]
    inputs: InputArgs,
}

impl Platform {
    /// The values of `KERNEL`, `STACK` and `--dma`.
    fn settings(self) -> [&'static str; 3] {
        match self {
            Self::Own => ["base", "", "virtual"],
            Self::Stock => ["stock", "", "virtual"],
            Self::Stock5_10 => ["stock-5.10", "", "virtual"],
            Self::Stock6_1 => ["stock-6.1", "", "virtual"],
            Self::ChangedStack => ["stock", "changed", "virtual"],
            Self::Level101 => ["stock", "level101", "direct"],
            Self::Level101Virtual => ["stock", "level101", "virtual"],
            Self::Arm64 => ["arm64", "", "virtual"],
        }
    }

    /// The Lustre tree that was built for its kernel.
    fn lustre(self) -> Option<String> {
        let kernel = self.settings()[0].to_uppercase().replace(['-', '.'], "_");
        env::var(format!("LUSTRE_{kernel}")).ok()
    }

    pub fn reason_to_skip(self, own: &Inputs) -> Option<&'static str> {
        let lacks_lustre = own.lustre().is_ok() && self.lustre().is_none();
        match self {
            Self::Own => None,
            _ if !own.is_plain() => {
                Some("has a kernel of its own; run without KERNEL=, DMA= and ADAPTER=")
            }
            Self::Arm64 if lacks_lustre => Some("needs Lustre for its kernel; give LUSTRE_ARM64="),
            Self::Stock5_10 if lacks_lustre => {
                Some("needs Lustre for its kernel; give LUSTRE_STOCK_5_10=")
            }
            Self::Stock6_1 if lacks_lustre => {
                Some("needs Lustre for its kernel; give LUSTRE_STOCK_6_1=")
            }
            _ if lacks_lustre => Some("needs Lustre for its kernel; give LUSTRE_STOCK="),
            _ => None,
        }
    }

    pub fn inputs(self, own: &Rc<Inputs>) -> Result<Rc<Inputs>> {
        match self {
            Self::Own => Ok(own.clone()),
            _ => self.build(own.lustre().is_ok()),
        }
    }

    pub fn build(self, with_lustre: bool) -> Result<Rc<Inputs>> {
        let [kernel, stack, dma] = self.settings();
        let lustre = self.lustre().filter(|_| with_lustre).unwrap_or_default();
        let kernel_tree = env::var_os("KDIR_STOCK").filter(|_| self == Self::Stock);
        let built = Command::new(workspace().join("build/guest-inputs"))
            .envs([("KERNEL", kernel), ("STACK", stack), ("LUSTRE", &lustre)])
            .env("LNET", if self == Self::Stock5_10 { "2.15" } else { "" })
            .env("KDIR", kernel_tree.unwrap_or_default())
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(built.status.success(), "building for {kernel} failed");
        let lines = String::from_utf8(built.stdout)?;
        let arguments = ["", "--dma", dma].into_iter().chain(lines.lines());
        Inputs::new(Printed::try_parse_from(arguments)?.inputs)
    }
}
