// SPDX-License-Identifier: GPL-2.0
//! Servers whose firmware is slow, and the commands that a connection request costs them.

use super::new_scenario;
use crate::inputs::Driver::{self, C, Ours};
use crate::node::{Node, SETTLE};
use crate::peer_bench::{Bench, printed};
use crate::scenario::{Need, Scenario};
use crate::storm::StormCluster;
use anyhow::{Result, ensure};
use std::{thread, time::Duration};

const OBJECT_COUNTERS: [&str; 3] = ["pd_count", "mr_count", "qp_count"];

pub fn all() -> [Scenario; 4] {
    let new_slow_server = |driver: Driver| {
        let body = move |nodes: &[Node; 2]| check_slow_server(nodes, driver);
        new_scenario(&format!("slow-server/ours-{driver}"), body).own_guests("nr_cpus=1")
    };
    [
        new_slow_server(Ours),
        new_slow_server(C).needs(Need::CDriver),
        new_scenario("withdrawn-requests", check_withdrawn_requests).needs(Need::Peer),
        new_scenario("failed-create-qp", check_failed_create_qp).needs(Need::Peer),
    ]
}

fn reset_object_counts(node: &Node) -> Result<()> {
    (OBJECT_COUNTERS.iter()).try_for_each(|name| node.set_adapter_parameter(name, 0))
}

fn read_object_counts(node: &Node) -> Result<[usize; 3]> {
    let [pds, mrs, qps] = OBJECT_COUNTERS.map(|name| node.read_adapter_counter(name));
    Ok([pds?, mrs?, qps?])
}

/// C creates its QP in the CM's workqueue, so with one CPU it answers no other request meanwhile.
fn check_slow_server([client, server]: &[Node; 2], driver: Driver) -> Result<()> {
    server.load_adapter("")?;
    server.up(driver, "")?;
    client.up(Ours, "")?;
    server.inject_fault("create_qp_delay_ms", 6000, || client.ping(server))?;
    let qp_count = server.read_adapter_counter("qp_count")?;
    ensure!(qp_count == 1, "the connection took {qp_count} attempts");
    client.exchange(server)
}

/// Only the requests that were being accepted when the firmware stalled may cost anything.
fn check_withdrawn_requests(nodes @ [server, _]: &[Node; 2]) -> Result<()> {
    const REQUEST_COUNT: usize = 400;
    const MAX_IN_PROGRESS: usize = 64;
    let storm = StormCluster::new(nodes, Ours, "", REQUEST_COUNT)?;
    let idle_id_count = server.resource("cm_id")?;
    reset_object_counts(server)?;
    server.set_adapter_parameter("stall_commands", 1)?;
    let timeout = server.inputs().scaled(Duration::from_secs(3)).as_millis();
    let step = storm.format_step(&format!("ms={timeout} retry=0"));
    let output = storm.fixture.start(&step)?.output()?;
    ensure!(
        printed(&output, "timeouts")? == REQUEST_COUNT,
        "not every request timed out:\n{output}"
    );
    server.wait_until(SETTLE, || {
        let count = server.read_number("/sys/class/infiniband/rxe0/ports/1/cm_rx_msgs/rej")?;
        ensure!(count >= REQUEST_COUNT, "{count} withdrawals have arrived");
        Ok(())
    })?;
    // The CM counts a message before its workqueue delivers the event.
    thread::sleep(server.inputs().scaled(Duration::from_secs(1)));
    server.set_adapter_parameter("stall_commands", 0)?;
    server.wait_until(12 * SETTLE, || {
        let count = server.resource("cm_id")?;
        ensure!(count == idle_id_count, "{count} CM IDs are left");
        Ok(())
    })?;
    let counts @ [pd_count, mr_count, qp_count] = read_object_counts(server)?;
    let summary = format!(
        "{REQUEST_COUNT} withdrawn requests cost {pd_count} PDs, {mr_count} MRs and {qp_count} QPs"
    );
    ensure!(counts.iter().all(|&n| n <= MAX_IN_PROGRESS), "{summary}");
    println!("note: {summary}");
    storm.fixture.run("dial; get ping").map(drop)
}

/// The driver retries `create_qp` with smaller queues, which needs no other object again.
fn check_failed_create_qp(nodes @ [server, _]: &[Node; 2]) -> Result<()> {
    server.load_adapter("profile=mlx5")?;
    let fixture = Bench::new(nodes, Ours, "")?;
    for (max_send_wr, script) in [
        (20, "dial; get ping"),
        (1, "dial; rejected reason=NO_RESOURCES"),
    ] {
        reset_object_counts(server)?;
        server.inject_fault("max_created_send_wr", max_send_wr, || {
            fixture.run(script).map(drop)
        })?;
        let [pd_count, mr_count, qp_count] = read_object_counts(server)?;
        ensure!(
            qp_count > 1 && pd_count <= 1 && mr_count <= 1,
            "{qp_count} calls of create_qp cost {pd_count} PDs and {mr_count} MRs"
        );
    }
    Ok(())
}
