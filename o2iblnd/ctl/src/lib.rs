// SPDX-License-Identifier: GPL-2.0
//! The commands of `o2ibctl`, as a library so that the fuzzer can reach their parsers.

#![deny(unsafe_code)]

pub mod devices;
pub mod doctor;
pub mod driver;
pub mod nids;
pub mod output;
pub mod paths;
mod ports;
pub mod probe;
#[allow(unsafe_code)]
mod rdma;
pub mod resolve;
pub mod status;

/// A mistake on the command line.
#[derive(Debug)]
pub struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}
