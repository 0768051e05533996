//! Peers that are absent, silent or restarted, and networks that go while in use.

use super::host::{await_held, health};
use super::{both_up, for_each_link, for_each_pair};
use crate::drills::{self, Drill};
use crate::inputs::Driver::{self, Ours};
use crate::link::Link;
use crate::lnet::{Host, Net};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::stopwatch::timed;
use crate::vm::Rail;
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

/// The drivers' `timeout` where a scenario waits for it to pass.
const TIMEOUT: Duration = Duration::from_secs(4);
/// For starting a command and hearing of its end, on a busy host.
const TOOLS: Duration = Duration::from_secs(1);
/// In which a silent peer must be noticed.
const FAILURE_LIMIT: Duration = Duration::from_secs(5).saturating_add(TOOLS);
/// In which traffic must follow its return.
const RETURN_LIMIT: Duration = Duration::from_secs(1).saturating_add(TOOLS);
/// In which a network must be deleted, or a node go down.
pub const LEAVING_LIMIT: Duration = Duration::from_secs(3).saturating_add(TOOLS);
/// Well above the connect timeout.
const DIAL_LIMIT: Duration = Duration::from_secs(20);

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("faults/no-listener", no_listener));
    all.extend(for_each_link("faults/silent-address", |nodes| {
        silence(nodes, drills::silent_address)
    }));
    all.extend(for_each_link("faults/silent-neighbour", |nodes| {
        silence(nodes, drills::silent_neighbour)
    }));
    all.push(Scenario::new(
        "faults/fresh-arp",
        Link::Rxe,
        connect_after_fresh_arp,
    ));
    let static_entry = Scenario::new(
        "faults/static-neighbor",
        Link::Rxe,
        wait_for_static_neighbor,
    );
    all.push(static_entry.own_guests("").needs(Need::Host));
    all.push(Scenario::new(
        "faults/silent-connected",
        Link::Rxe,
        |nodes| silence(nodes, drills::silent_connected),
    ));
    all.extend(for_each_pair(
        "faults/returns-during-dial",
        returns_during_dial,
    ));
    all.extend(for_each_link("faults/unload-after-dial", unload_after_dial));
    all.extend(for_each_link("faults/silent-under-load", silent_under_load));
    let waiting = Scenario::new("faults/slow-then-silent", Link::Rxe, slow_then_silent);
    all.push(waiting.needs(Need::Host));
    all.extend(for_each_pair("faults/restart", restart));
    all.extend(for_each_link("faults/unload-sender", |nodes| {
        unload_under_load(nodes, 0)
    }));
    all.extend(for_each_link("faults/unload-target", |nodes| {
        unload_under_load(nodes, 1)
    }));
    all.extend(for_each_link("faults/device-removed", device_removed));
    all.extend(for_each_link("faults/reboot", reboot));
    all.extend(for_each_link("faults/lossy", lossy));
    all
}

fn up_with_short_timeout(nodes: &[Node; 2]) -> Result<()> {
    let [a, b] = nodes;
    a.allow_failures_between(b);
    // A slow kernel needs the longer time for healthy traffic.
    let timeout = a.inputs().scaled(TIMEOUT).as_secs();
    both_up(nodes, [Ours, Ours], &format!("timeout={timeout}"))
}

/// After a fault, a ping may still meet a dial that is doomed.
fn recovers(node: &Node, peer: &Node) -> Result<()> {
    node.wait_until(DIAL_LIMIT, || node.ping(peer))
}

/// Like `recovers`, where a ping may also vanish into a connection whose other end has gone.
pub fn recovers_from_stale(node: &Node, peer: &Node) -> Result<()> {
    node.wait_until(DIAL_LIMIT, || {
        node.start_brief_ping(peer)?.output().map(drop)
    })
}

/// Verified traffic on a new connection, when either end may hold some whose other end has gone.
pub fn exchange_afresh(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    recovers_from_stale(a, b)?;
    nodes.iter().try_for_each(Node::await_quiet)?;
    b.lnet().disconnect(b, &Net::O2IB, &a.nid())?;
    recovers_from_stale(a, b)?;
    a.exchange(b)
}

fn takes_under(limit: Duration, drill: Drill, nodes: &[Node; 2]) -> Result<()> {
    let (taken, limit) = (drill(nodes)?, nodes[0].inputs().scaled(limit));
    ensure!(taken < limit, "it took {taken:?}, and may take {limit:?}");
    Ok(())
}

fn failure_is_logged(node: &Node, peer: &Node) -> Result<()> {
    node.expect_log(&[DRIVER_PREFIX, &peer.nid()]).map(drop)
}

fn no_listener([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    a.allow_failures_with(b);
    a.ping_fails(b, SETTLE)?;
    b.up(Ours, "")?;
    a.ping(b)?;
    a.exchange(b)?;
    failure_is_logged(a, b)
}

/// With default parameters, and nothing in flight by which the device could notice.
fn slow_then_silent(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    let delay = Duration::from_secs(7);
    let held_get =
        |delay: Duration| format!("get {} size=65536 delay={}", b.nid(), delay.as_millis());
    Host::command(a, &held_get(delay))?;
    a.check_log()?;

    let get = Host::start(a, &held_get(a.inputs().scaled(delay)))?;
    await_held(b, 1)?;
    b.allow_failures_with(a);
    b.go_silent()?;
    ensure!(
        !get.within(SETTLE).outcome()?.succeeded(),
        "a silent peer answered"
    );
    let blamed = Host::report(a)?.get::<u32>("health")?;
    ensure!(
        blamed == health::REMOTE_TIMEOUT,
        "the health code is {blamed}"
    );
    a.expect_log(&[DRIVER_PREFIX, &b.nid(), "gone silent"])
        .map(drop)
}

/// Sends must fail in time, and work again as soon as the peer is back.
fn silence(nodes @ [a, b]: &[Node; 2], drill: Drill) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    takes_under(FAILURE_LIMIT, drill, nodes)?;
    failure_is_logged(a, b)?;
    takes_under(RETURN_LIMIT, drills::comes_back, nodes)?;
    a.exchange(b)
}

/// The kernel can miss an ARP reply that comes at once, and then waits for the whole timeout of
/// 4 s. That is a race, which a loaded host loses in about one round of ten.
fn connect_after_fresh_arp(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    a.ping(b)?;
    a.await_quiet()?;
    (0..a.inputs().length(20, 200)).try_for_each(|_| {
        a.disconnect(b)?;
        a.forget_neighbours()?;
        a.start_ping(b)?.within(3 * TOOLS).output().map(drop)
    })
}

/// ARP replies do not update a static entry, so their absence must not fail the attempt.
fn wait_for_static_neighbor(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    a.add_static_neighbor(b)?;
    b.go_silent()?;
    let ping = a.start_ping(b)?;
    std::thread::sleep(FAILURE_LIMIT);
    b.mend()?;
    ping.within(DIAL_LIMIT).output().map(drop)
}

/// Left alone, the connection manager would repeat its request after more than four seconds.
fn returns_during_dial(nodes @ [a, b]: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    both_up(nodes, drivers, "")?;
    let limit = match drivers[0] {
        Ours => RETURN_LIMIT,
        _ => DIAL_LIMIT,
    };
    takes_under(limit, drills::returns_during_dial, nodes)?;
    a.exchange(b)
}

/// The connection manager, or TCP, would keep a dial for minutes.
fn unload_after_dial(nodes @ [a, _]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    drills::silent_neighbour(nodes)?;
    let taken = timed(|| a.unload_driver())?;
    ensure!(
        taken < a.inputs().scaled(LEAVING_LIMIT),
        "unloading took {taken:?}"
    );
    Ok(())
}

/// On rxe the device gives up first. On siw only the driver's `timeout` can end the wait.
fn silent_under_load(nodes: &[Node; 2]) -> Result<()> {
    let [a, b] = nodes;
    up_with_short_timeout(nodes)?;
    a.start_load(b)?;
    b.go_silent()?;
    // More than there are credits, so that even on siw the driver is left holding some.
    let pings = (0..12)
        .map(|_| a.start_brief_ping(b))
        .collect::<Result<Vec<_>>>()?;
    // A deadline is noticed within 1.25 timeouts; the rest is for starting the commands.
    let (start, limit) = (Instant::now(), 3 * TIMEOUT);
    for ping in pings {
        ensure!(
            !ping.within(limit).outcome()?.succeeded(),
            "a silent peer answered"
        );
    }
    let taken = start.elapsed();
    ensure!(
        taken < a.inputs().scaled(limit),
        "the sends took {taken:?} to fail"
    );
    a.expect_log(&[DRIVER_PREFIX, "closed a connection", &b.nid()])?;
    b.mend()?;
    recovers_from_stale(a, b)?;
    recovers_from_stale(b, a)
}

/// The survivor still holds a connection to the old incarnation each time.
fn restart(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    let [survivor, victim] = nodes;
    survivor.allow_failures_between(victim);
    let restart_victim = || {
        survivor.await_connections(1)?;
        victim.crash_and_reboot()?;
        victim.up(drivers[1], "")
    };
    both_up(nodes, drivers, "")?;
    survivor.ping(victim)?;

    restart_victim()?;
    victim.ping(survivor)?;
    victim.exchange(survivor)?;

    restart_victim()?;
    recovers_from_stale(survivor, victim)?;
    survivor.exchange(victim)
}

/// Afterwards only pings are tried: `lnet_selftest` stops serving once this has happened to it.
fn unload_under_load(nodes: &[Node; 2], leaving: usize) -> Result<()> {
    let [sender, target] = nodes;
    let (leaver, stayer) = (&nodes[leaving], &nodes[1 - leaving]);
    up_with_short_timeout(nodes)?;
    sender.start_load(target)?;
    leaver.del_net(Net::O2IB, LEAVING_LIMIT)?;
    leaver.unload_driver()?;
    stayer.await_connections(0)?;
    leaver.up(Ours, "")?;
    recovers(stayer, leaver)?;
    recovers(leaver, stayer)
}

fn device_removed(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    takes_under(SETTLE, drills::device_removed, nodes)?;
    a.expect_log(&[DRIVER_PREFIX, "device is gone"])?;
    a.await_state(false)?;
    let taken = timed(|| {
        a.link().add(a, Rail::First)?;
        a.await_state(true)?;
        recovers_from_stale(a, b)?;
        recovers_from_stale(b, a)
    })?;
    ensure!(
        taken < a.inputs().scaled(2 * SETTLE),
        "traffic resumed after {taken:?}"
    );
    a.expect_log(&[DRIVER_PREFIX, "device is back"]).map(drop)
}

fn reboot(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    up_with_short_timeout(nodes)?;
    takes_under(LEAVING_LIMIT, drills::reboot, nodes)?;
    b.up(Ours, "")?;
    recovers_from_stale(a, b)
}

/// A wrong byte fails the checks at the end.
fn lossy(nodes @ [a, _]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours, Ours], "")?;
    drills::lossy(nodes, a.inputs().length(4, 600)).map(drop)
}
