// SPDX-License-Identifier: GPL-2.0
//! What debugfs and the tracepoints show.

use super::{both_up, for_each_link};
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{MIB, Net, Operation, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::platform::Platform::{Own, Stock};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

const MANUAL: &str = include_str!("../../../../docs/monitoring.md");

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::from(for_each_link("monitoring/debugfs", debugfs));
    all.push(Scenario::new(
        "monitoring/read-under-churn",
        Link::Rxe,
        read_under_churn,
    ));
    all.push(Scenario::new("monitoring/debug-peer", Link::Rxe, debug_peer).needs(Need::Lustre));
    // The usual guest kernel has no tracing.
    all.push(Scenario::new("monitoring/tracepoints", Link::Rxe, tracepoints).on([Stock, Own]));
    all
}

fn is_documented(node: &Node, file: &str) -> Result<()> {
    let section = MANUAL
        .split("\n##")
        .find(|part| part.starts_with(&format!("# {file}")));
    let rows = section
        .unwrap_or_default()
        .lines()
        .filter(|line| line.starts_with("| `"));
    let cells = rows.filter_map(|row| row.split(" | ").next());
    let mut described = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    described.sort();
    let record = node.record(file)?;
    ensure!(
        record.0.keys().eq(&described),
        "{file} has {record:?}, and the manual {described:?}"
    );
    Ok(())
}

fn debugfs([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "peer_credits=16")?;
    a.allow_failures_with(b);
    a.ping_fails(b, SETTLE)?;
    let nids = format!("local={} peer={}", a.nid(), b.nid());
    a.record("failures")?
        .expect(&format!("{nids} stage=dial cause=\"no listener\""))?;
    a.record("peers")?
        .expect(&format!("{nids} connections=0"))?;

    b.up(Ours, "")?;
    a.wait_until(SETTLE, || a.ping(b))?;
    a.transfer(b, &[Transfer::new(Operation::Write, MIB).repeated(1, 3)])?;
    a.transfer(b, &[Transfer::new(Operation::Read, MIB).repeated(1, 1)])?;
    a.await_quiet()?;
    let device = a.link().device(Net::O2IB.rail);
    (a.record("interfaces")?).expect(&format!(
        "state=up device={device} port=1 mtu=4096 max_depth=16"
    ))?;
    a.record("peers")?
        .expect("state=connected connections=1 handshakes=0 waiting=0")?;
    let [here, there] = [a.record("connections")?, b.record("connections")?];
    here.expect(&format!(
        "{nids} state=established depth=8 extensions=1 queued=0 awaiting=0"
    ))?;
    for [sent, received] in [["tx_messages", "rx_messages"], ["tx_bytes", "rx_bytes"]] {
        ensure!(
            here.number(sent)? == there.number(received)?,
            "{here:?}\n{there:?}"
        );
        ensure!(
            here.number(received)? == there.number(sent)?,
            "{here:?}\n{there:?}"
        );
    }
    let moved = [
        here.number("tx_bytes")? / MIB,
        here.number("rx_bytes")? / MIB,
    ];
    ensure!(moved == [3, 1], "{here:?}");
    ensure!(
        (1..=here.number("max_latency_us")?).contains(&here.number("latency_us")?),
        "{here:?}"
    );
    (["interfaces", "peers", "connections", "failures"].iter())
        .try_for_each(|file| is_documented(a, file))
}

/// Readers must not hold up the deletion of a network.
fn read_under_churn(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    let flood = b.start_flood(a)?;
    let reader = a.start("while :; do cat /sys/kernel/debug/ko2iblnd/* || :; done 2> /dev/null | grep --line-buffered -o conn= >> matches")?;
    for _ in 0..a.inputs().length(3, 50) {
        a.await_connections(1)?;
        a.run(": > matches")?;
        a.wait_until(SETTLE, || a.run("test -s matches").map(drop))?;
        a.del_net(Net::O2IB, SETTLE)?;
        a.add_net(Net::O2IB)?;
    }
    flood.kill()?;
    reader.kill()?;
    Ok(())
}

fn debug_peer(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.ping(b)?;
    a.lustre(&format!("lnetctl debug peer --nid {}", b.nid()))?;
    a.expect_log(&[DRIVER_PREFIX, &b.nid(), "state=connected"])?;
    a.expect_log(&[DRIVER_PREFIX, &b.nid(), "credits="])
        .map(drop)
}

fn tracepoints(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.run("mount -t tracefs tracefs /sys/kernel/tracing; trace-cmd start -b 256 -e ko2iblnd")?;
    a.transfer(b, &[Transfer::new(Operation::Write, 100_000)])?;
    a.stop_traffic()?;
    a.disconnect(b)?;
    // The tool reads the events' formats for itself.
    let report = a.run("trace-cmd stop; trace-cmd extract > /dev/null; trace-cmd report")?;
    let count = |words: &[&str]| {
        let lines = report.lines();
        lines
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .count()
    };
    for step in ["dialling", "established", "closed: closed on request"] {
        ensure!(
            count(&["o2ib_connection", "conn=1 ", &b.nid(), step]) == 1,
            "no {step} in\n{report}"
        );
    }
    ensure!(count(&["conn=1 ", "bytes=100000"]) > 0, "{report}");
    let begun = count(&["o2ib_send"]) + count(&["o2ib_receive"]) - count(&["message=(nil)"]);
    ensure!(count(&["o2ib_finalize", "status=0"]) == begun, "{report}");

    let counted = a.start("perf stat -a -x, -e ko2iblnd:o2ib_send sh -c ': > counting; until [ -e done ]; do sleep 0.2; done'")?;
    a.wait_until(4 * SETTLE, || a.run("rm counting"))?;
    a.ping(b)?;
    a.run(": > done")?;
    let counted = counted.output()?;
    ensure!(
        counted.starts_with(|first| matches!(first, '1'..='9')),
        "perf counted {counted}"
    );
    Ok(())
}
