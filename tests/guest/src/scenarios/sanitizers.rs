// SPDX-License-Identifier: GPL-2.0
//! What only the debug kernel can do: fail allocations, and see into the driver's Rust.

use super::faults::recovers_from_stale;
use super::resources::bulk;
use super::{both_up, for_each_link};
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Host, Net, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::stopwatch::timed;
use anyhow::{Result, ensure};
use rustix::io::Errno;

const INJECTORS: &str = "/sys/kernel/debug/failslab /sys/kernel/debug/fail_page_alloc";
/// The injectors count down from here.
const MOST_FAILURES: usize = 1_000_000_000;

pub fn all() -> Vec<Scenario> {
    let planted = Scenario::new("sanitizers/planted-fault", Link::Rxe, planted_fault);
    let mut all = vec![planted.own_guests("kmemleak=off").needs(Need::Host)];
    all.extend(for_each_link("sanitizers/no-memory", no_memory).map(|s| s.needs(Need::Host)));
    let [rxe, siw] = for_each_link("sanitizers/scarce-memory", scarce_memory);
    // siw_alloc_mr leaks its page list if a later allocation of its own fails.
    all.extend([rxe, siw.own_guests("kmemleak=off")]);
    all.into_iter()
        .map(|s| s.needs(Need::DebugKernel))
        .collect()
}

/// The stand-in lends the driver a page array that is too short.
fn planted_fault([node]: &[Node; 1]) -> Result<()> {
    node.up(Ours, "")?;
    node.exchange(node)?;
    node.check_log()?;
    node.write("/sys/module/lnet_host/parameters/plant_fault", "1")?;
    Host::command(node, &format!("put {} size=100", node.nid()))?;
    // Rust's symbols begin so. A report from a function of C's would prove nothing.
    node.expect_log(&["BUG: KASAN: slab-out-of-bounds in _ZN", "[ko2iblnd]"])?;
    node.log()?;
    node.forget_log()
}

/// Runs `work` while so many in a hundred of the allocations fail that have the driver on their
/// stack. Returns how many did.
fn starved(node: &Node, percent: u8, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    node.run(format!(
        "grep -i ' t .*\\[ko2iblnd\\]' /proc/kallsyms | grep -v init_module | cut -d' ' -f1 | sort > code\n\
         for kind in {INJECTORS}; do (\n\
         cd $kind; echo 0 > verbose; echo 0 > ignore-gfp-wait; echo {MOST_FAILURES} > times\n\
         echo 0x$(head -n 1 ~/code) > require-start; echo 0x$(tail -n 1 ~/code) > require-end\n\
         echo {percent} > probability); done"
    ))?;
    let result = work();
    let left = node.run(format!(
        "for kind in {INJECTORS}; do echo 0 > $kind/probability; cat $kind/times; done"
    ))?;
    result?;
    let failures = |line: &str| anyhow::Ok(MOST_FAILURES - line.parse::<usize>()?);
    left.lines().map(failures).sum()
}

/// Lustre's LNet allocates for each message while the driver calls it, so only the stand-in,
/// which cannot fail, shows what the driver itself needs.
fn no_memory(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.ping(b)?;
    let mut failures = 0;
    let taken = timed(|| {
        failures = starved(a, 100, || {
            starved(b, 100, || a.transfer(b, &bulk()))?;
            ensure!(a.resource("mr")? == 1, "it could allocate");
            // A sink with gaps needs a bounce buffer, and a new peer a connection.
            for request in [format!("{} size=20000 sink=gaps", b.nid()), a.nid()] {
                let outcome = Host::start(a, &format!("get {request}"))?
                    .within(SETTLE)
                    .outcome()?;
                ensure!(
                    outcome.status == Errno::NOMEM.raw_os_error(),
                    "`get {request}` gave {outcome:?}"
                );
            }
            a.ping(b)
        })?;
        Ok(())
    })?;
    // siw tries to allocate for each post, before it leaves the work to a thread.
    let posts = 4 * bulk().iter().map(Transfer::requests).sum::<usize>();
    let limit = posts + 20 * taken.as_secs() as usize;
    ensure!(
        failures < limit,
        "it spins: {failures} allocations in {taken:?}"
    );
    a.transfer(b, &bulk())?;
    ensure!(a.resource("mr")? > 1, "the lanes did not grow afterwards");
    Ok(())
}

/// Every way of giving up half way must leave nothing behind.
fn scarce_memory(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.load_driver(Ours, "")?;
    b.up(Ours, "")?;
    for node in nodes {
        node.allow_lustre_errors();
        node.allow_log(&[DRIVER_PREFIX]);
    }
    let mut rounds = 0..a.inputs().length(10, 100);
    starved(a, 1, || {
        rounds
            .clone()
            .try_for_each(|_| match a.try_add_net(Net::O2IB)?.succeeded() {
                true => a.del_net(Net::O2IB, SETTLE),
                false => Ok(()),
            })
    })?;
    a.add_net(Net::O2IB)?;
    let failures = starved(a, 2, || {
        rounds.try_for_each(|round| {
            let (from, to) = if round % 2 == 0 { (a, b) } else { (b, a) };
            from.start_brief_ping(to)?.outcome()?;
            // There may be no connection.
            let _ = b.lnet().disconnect(b, &Net::O2IB, &a.nid());
            Ok(())
        })
    })?;
    ensure!(failures > 2, "only {failures} allocations failed");
    recovers_from_stale(a, b)?;
    a.exchange(b)
}
