// SPDX-License-Identifier: GPL-2.0
//! What particular providers require of a driver. A breach is a kernel warning.

use super::new_scenario;
use crate::adapter::Profile;
use crate::inputs::Driver::Ours;
use crate::lnet::{Host, KIB, MIB, Operation, Transfer};
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::scenarios::faults::recovers_from_stale;
use crate::scenarios::resources::bulk;
use crate::scenarios::{both_up, traffic};
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::from(Profile::ALL.map(|profile| {
        new_scenario(&format!("{profile}/traffic"), move |node| {
            check_traffic(node, &format!("profile={profile}"))
        })
    }));
    all.extend([
        new_scenario("irdma/probe", check_probe).needs(Need::Host),
        new_scenario("irdma/page-size", check_page_size),
        new_scenario("irdma/software-flush", check_software_flush),
        new_scenario("hfi1/key-exhaustion", check_key_exhaustion),
    ]);
    all
}

fn check_traffic([node]: &[Node; 1], adapter_options: &str) -> Result<()> {
    node.load_adapter(adapter_options)?;
    node.up(Ours, "")?;
    node.transfer(node, &[traffic::sizes(), bulk()].concat())?;
    if node.inputs().lustre().is_err() {
        // These need bounce buffers, for which the driver chooses a page size.
        for keys in ["size=1048576 sink_offset=4095", "size=1000000 sink=gaps"] {
            Host::command(node, &format!("put {} {keys}", node.nid()))?;
        }
    }
    let command_count = node.read_adapter_counter("command_count")?;
    let qp_count = node.read_adapter_counter("qp_count")?;
    ensure!(
        command_count > 0 && qp_count > 0,
        "the traffic did not use strict_adapter"
    );
    Ok(())
}

/// As irdma with 64 KiB pages: the device lacks the CPU's page size, and has a smaller one.
fn check_page_size(node: &[Node; 1]) -> Result<()> {
    let page_size_cap = (2 * KIB) | (2 * MIB) | (1024 * MIB);
    check_traffic(
        node,
        &format!("profile=irdma page_size_cap={page_size_cap}"),
    )
}

/// While the peer's LNet holds the request, the driver sends zero-length writes.
fn check_probe(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("profile=irdma")?;
    both_up(nodes, [Ours; 2], "")?;
    a.ping(b)?;
    a.await_quiet()?;
    let count_packets = || a.read_number(&a.device_counter("sent_pkts"));
    let get = Host::start(a, &format!("get {} size=65536 delay=4000", b.nid()))?;
    crate::scenarios::host::await_held(b, 1)?;
    let packets_before = count_packets()?;
    a.wait_until(SETTLE, || {
        let held = Host::command(b, "stats")?.get::<usize>("held")?;
        ensure!(
            count_packets()? > packets_before && held == 1,
            "no probe was sent while the request was held"
        );
        Ok(())
    })?;
    get.output().map(drop)
}

/// A request is posted just after its QP has failed, so only software flushes it.
fn check_software_flush(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("profile=irdma flush_in_destroy=1")?;
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    // Whether the QP is destroyed before the flush is due depends on timing.
    for _ in 0..5 {
        recovers_from_stale(a, b)?;
        nodes.iter().try_for_each(Node::await_quiet)?;
        a.inject_fault("fail_qp", 1, || a.start_brief_ping(b)?.outcome().map(drop))?;
    }
    recovers_from_stale(a, b)
}

/// Eight connections that could use every key must leave enough for eight more.
fn check_key_exhaustion([server, client]: &[Node; 2]) -> Result<()> {
    const MAX_MR: usize = 64;
    const CONNECTION_COUNT: usize = 8;
    server.load_adapter(&format!("profile=hfi1 max_mr={MAX_MR}"))?;
    // A connection to the own NID has two ends.
    let options = |count| format!("peer_credits=128 conns_per_peer={count}");
    server.up(Ours, &options(CONNECTION_COUNT / 2))?;
    client.up(Ours, &options(CONNECTION_COUNT))?;
    client.ping(server)?;
    server.await_connections(CONNECTION_COUNT)?;
    let idle_mr_count = server.resource("mr")?;

    // The driver keeps the MRs that a load has needed for 15 s.
    let load = Transfer::new(Operation::Write, 16 * KIB).repeated(2 * MAX_MR, 8);
    client.transfer(server, &[load])?;
    let busy_mr_count = server.resource("mr")?;
    ensure!(
        busy_mr_count > idle_mr_count,
        "the load left {busy_mr_count} MRs, no more than before it"
    );
    let load = load.repeated(MAX_MR, 1);
    (client.lnet()).start_load(client, server.end(&server.nid()), &[load])?;
    server.start_ping(server)?.within(SETTLE).output()?;
    server.await_connections(2 * CONNECTION_COUNT)?;
    // `lnet_selftest` deadlocks if a new session starts with requests in flight.
    server.allow_lustre_errors_from_now()?;
    client.allow_lustre_errors_from_now()?;
    client.stop_traffic()?;
    server.exchange(server)
}
