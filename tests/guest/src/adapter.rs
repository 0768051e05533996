// SPDX-License-Identifier: GPL-2.0
//! Controls `strict_adapter.ko` of `tests/host`, which makes rxe behave as a real adapter.

use crate::node::Node;
use crate::vm::Rail;
use anyhow::{Result, ensure};
use std::fmt;

pub const MODULE: &str = "strict_adapter";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profile {
    /// NVIDIA ConnectX
    Mlx5,
    /// Intel E810
    Irdma,
    /// Omni-Path
    Hfi1,
}

impl Profile {
    pub const ALL: [Self; 3] = [Self::Mlx5, Self::Irdma, Self::Hfi1];
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mlx5 => "mlx5",
            Self::Irdma => "irdma",
            Self::Hfi1 => "hfi1",
        })
    }
}

fn get_parameter_path(name: &str) -> String {
    format!("/sys/module/{MODULE}/parameters/{name}")
}

impl Node {
    /// Loads the module and makes the first device again, as only new devices are changed.
    pub fn load_adapter(&self, options: &str) -> Result<()> {
        self.link().delete(self, Rail::First)?;
        self.load_fixture(MODULE, options)?;
        self.link().add(self, Rail::First)
    }

    pub fn set_adapter_parameter(&self, name: &str, value: usize) -> Result<()> {
        self.write(&get_parameter_path(name), &value.to_string())
    }

    pub fn read_adapter_counter(&self, name: &str) -> Result<usize> {
        self.read_number(&get_parameter_path(name))
    }

    /// Runs `work` with the parameter `name` set to `value`, and requires that it took effect.
    pub fn inject_fault<T>(
        &self,
        name: &str,
        value: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.set_adapter_parameter("injected_count", 0)?;
        self.set_adapter_parameter(name, value)?;
        let result = work()?;
        self.set_adapter_parameter(name, 0)?;
        let injected_count = self.read_adapter_counter("injected_count")?;
        ensure!(injected_count > 0, "{name}={value} had no effect");
        Ok(result)
    }
}
