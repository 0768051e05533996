// SPDX-License-Identifier: GPL-2.0
//! Unloading the module while LNet starts an interface.

use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::Net;
use crate::node::{Node, SETTLE};
use crate::scenario::Scenario;
use anyhow::{Result, ensure};

pub fn all() -> [Scenario; 1] {
    let unload = Scenario::new(
        "loading/unload-during-net-add",
        Link::Rxe,
        unload_during_startup,
    );
    [unload.with_own_adapter()]
}

/// A stalled firmware command holds the first `lnd_startup` inside the driver.
fn unload_during_startup([node]: &[Node; 1]) -> Result<()> {
    node.load_adapter("profile=mlx5")?;
    node.load_driver(Ours, "")?;
    let get_command_count = || node.read_adapter_counter("command_count");
    let initial_count = get_command_count()?;
    node.set_adapter_parameter("stall_commands", 1)?;
    let add_net = node.lnet().start_add_net(node, &Net::O2IB)?;
    node.wait_until(SETTLE, || {
        ensure!(
            get_command_count()? > initial_count,
            "the driver has issued no command"
        );
        Ok(())
    })?;
    let unload = node.start("rmmod ko2iblnd")?.within(SETTLE).outcome()?;
    ensure!(unload.output.contains("in use"), "rmmod gave {unload:?}");
    node.set_adapter_parameter("stall_commands", 0)?;
    add_net.output()?;
    node.ping(node)?;
    node.await_quiet()?;
    node.del_net(Net::O2IB, SETTLE)
}
