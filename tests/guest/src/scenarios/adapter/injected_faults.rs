// SPDX-License-Identifier: GPL-2.0
//! Faults that any adapter can have.

use super::new_scenario;
use crate::inputs::Driver::Ours;
use crate::lnet::{Host, MIB, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::scenarios::faults::{exchange_afresh, recovers_from_stale};
use crate::scenarios::resources::bulk;
use crate::scenarios::{both_up, traffic};
use anyhow::{Result, ensure};
use std::{thread, time::Duration};

/// Values of the parameter `repeat_receive`.
const BEFORE_REPOST: usize = 1;
const AFTER_REPOST: usize = 2;

pub fn all() -> [Scenario; 5] {
    [
        new_scenario("small-queues", check_small_queues),
        new_scenario("bad-completions", check_bad_completions),
        new_scenario("repeated-receive", check_repeated_receive).needs(Need::Host),
        new_scenario("failed-cq", check_failed_cq),
        new_scenario("merged-mappings", check_merged_mappings).needs(Need::VirtualDma),
    ]
}

/// Were the ends to differ on the depth, the burst would overrun one of them.
fn check_small_queues(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("max_qp_wr=63")?;
    both_up(nodes, [Ours; 2], "peer_credits=128")?;
    let burst = Transfer::reads_and_writes(&[8, 10_000]).into_iter();
    let burst = Vec::from_iter(burst.map(|transfer| transfer.repeated(100, 1)));
    for [active, passive] in [[a, b], [b, a]] {
        a.inject_fault("max_created_send_wr", 20, || {
            active.ping(passive)?;
            a.transfer(b, &burst)?;
            b.transfer(a, &burst)
        })?;
        a.await_quiet()?;
        a.disconnect(b)?;
    }
    Ok(())
}

fn check_bad_completions(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("")?;
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    // The chain is carried out although it was reported failed.
    let flood = a.start_flood(b)?;
    a.await_connections(1)?;
    a.inject_fault("fail_post", 1, || {
        a.expect_log(&[DRIVER_PREFIX, "cannot post"]).map(drop)
    })?;
    flood.kill()?;
    recovers_from_stale(a, b)?;
    a.inject_fault("repeat_send", 1, || a.transfer(b, &bulk()))?;
    a.expect_log(&[DRIVER_PREFIX, "ignored a completion"])
        .map(drop)
}

/// Each request must reach LNet once with `repeat_receive=<mode>`. `send_requests` counts them.
fn check_delivered_once(
    server: &Node,
    mode: usize,
    send_requests: impl FnOnce() -> Result<usize>,
) -> Result<()> {
    let get_served_count = || Host::command(server, "stats")?.get::<usize>("served");
    let served_before = get_served_count()?;
    let request_count = server.inject_fault("repeat_receive", mode, send_requests)?;
    server.wait_until(SETTLE, || {
        let served = get_served_count()? - served_before;
        ensure!(
            served == request_count,
            "repeat_receive={mode}: LNet served {served} of {request_count} requests"
        );
        Ok(())
    })
}

fn check_repeated_receive(nodes @ [server, client]: &[Node; 2]) -> Result<()> {
    server.load_adapter("")?;
    both_up(nodes, [Ours; 2], "")?;
    client.ping(server)?;
    let start_put = |keys: &str| Host::start(client, &format!("put {} {keys}", server.nid()));

    // While LNet holds the buffer, and after the buffer has been reposted.
    for (mode, keys) in [
        (BEFORE_REPOST, "size=1000 concurrency=4 delay=20"),
        (AFTER_REPOST, "size=1000"),
        (AFTER_REPOST, "size=9000 min_size=0 concurrency=8 delay=1"),
    ] {
        check_delivered_once(server, mode, || {
            start_put(&format!("count=100 {keys}"))?.output()?;
            Ok(100)
        })?;
    }

    // While it is staged: the thread that would post it is blocked in `lnet_finalize`. A second
    // request has the CQ polled only if it comes before another thread takes the connection over.
    check_delivered_once(server, BEFORE_REPOST, || {
        let mut request_count = 0;
        for offset_ms in [80, 180, 280].into_iter().cycle().take(60) {
            let blocked_put = start_put("size=1000 block=2 delay=600")?;
            thread::sleep(Duration::from_millis(offset_ms));
            start_put("size=1000")?.output()?;
            blocked_put.output()?;
            request_count += 2;
            if server.read_adapter_counter("injected_count")? > 0 {
                break;
            }
        }
        Ok(request_count)
    })?;
    // A closed connection would be a warning that is not allowed.
    server
        .expect_log(&[DRIVER_PREFIX, "ignored a completion"])
        .map(drop)
}

fn check_failed_cq(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("")?;
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    a.allow_log(&[DRIVER_PREFIX, "completion queue"]);
    a.allow_log(&[DRIVER_PREFIX, "CQ"]);
    a.exchange(b)?;
    // The second failure affects the CQs that replaced the first ones.
    for [active, passive] in [[a, b], [b, a]] {
        nodes.iter().try_for_each(Node::await_quiet)?;
        a.inject_fault("fail_cqs", 1, || b.await_connections(0))?;
        recovers_from_stale(active, passive)?;
    }
    exchange_afresh(nodes)
}

fn check_merged_mappings(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_adapter("")?;
    both_up(nodes, [Ours; 2], "")?;
    for transfer in Transfer::reads_and_writes(&[MIB]) {
        a.inject_fault("merge", 1, || a.transfer(b, &[transfer.repeated(4, 2)]))?;
    }
    a.inject_fault("merge", 1, || a.transfer(b, &traffic::sizes()))
}
