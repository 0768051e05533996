// SPDX-License-Identifier: GPL-2.0
//! A RoCE bond without LAG: an address loses its GID on one device, and gets it on another only
//! after the last netdev event.

use super::new_scenario;
use crate::lnet::KIB;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::Scenario;
use crate::scenarios::faults::exchange_afresh;
use crate::scenarios::rails::prepare_address_move;
use crate::vm::Rail;
use anyhow::{Result, ensure};
use std::time::Duration;

const GID_DELAY: Duration = Duration::from_secs(3);

pub fn all() -> [Scenario; 1] {
    [new_scenario("delayed-gid", check_delayed_gid).on_one_segment()]
}

fn check_delayed_gid(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("")?;
    prepare_address_move(nodes)?;
    let address = a.address();
    a.allow_log(&[DRIVER_PREFIX, &address]);

    let delay = a.inputs().scaled(GID_DELAY).as_millis().try_into()?;
    a.inject_fault("add_gid_delay_ms", delay, || {
        a.run(format!(
            "ip address del {address}/25 dev eth0; ip address add {address}/25 dev eth1"
        ))?;
        a.wait_until(GID_DELAY + 2 * SETTLE, || {
            a.record("interfaces")?.expect("device=rxe1")
        })
    })?;
    a.await_state(true)?;
    b.forget_neighbours()?;
    let bytes_before = a.bytes_sent_on(Rail::Second)?;
    exchange_afresh(nodes)?;
    let bytes_sent = a.bytes_sent_on(Rail::Second)? - bytes_before;
    ensure!(bytes_sent > 256 * KIB, "eth1 has sent {bytes_sent} bytes");
    Ok(())
}
