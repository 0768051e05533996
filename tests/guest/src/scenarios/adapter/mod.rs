// SPDX-License-Identifier: GPL-2.0
//! Devices that behave and fail as real adapters do, through `strict_adapter.ko` of `tests/host`.

mod delayed_gid;
mod firmware;
mod injected_faults;
mod providers;

use crate::link::Link;
use crate::node::Node;
use crate::scenario::Scenario;
use anyhow::Result;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(injected_faults::all());
    all.extend(providers::all());
    all.extend(firmware::all());
    all.extend(delayed_gid::all());
    all
}

fn new_scenario<const N: usize>(
    name: &str,
    body: impl Fn(&[Node; N]) -> Result<()> + 'static,
) -> Scenario {
    Scenario::new(format!("device/{name}"), Link::Rxe, body).with_own_adapter()
}
