//! Tests, demonstrates and measures the driver in QEMU guests. See `docs/testing.md`.

#![deny(unsafe_code)]

pub mod adapter;
pub mod bench;
mod ctl;
pub mod demo;
mod drills;
mod file_system;
pub mod inputs;
pub mod link;
pub mod lnet;
pub mod log_rules;
pub mod node;
mod peer_bench;
pub mod platform;
mod routes;
pub mod runner;
pub mod scenario;
mod scenarios;
pub mod script;
pub mod stopwatch;
mod storm;
mod tally;
mod unit_tests;
mod view;
pub mod vm;
