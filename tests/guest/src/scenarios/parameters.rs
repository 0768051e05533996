//! Module parameters and tunables, which must mean what they mean for C.

use super::{both_up, for_each_link, for_each_pair};
use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::Net;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, PARAMETERS, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::{Context, Result, ensure};

/// C's parameters: name, mode, default, and another valid value.
const C_PARAMETERS: [(&str, &str, &str, &str); 27] = [
    ("service", "444", "987", "988"),
    ("cksum", "644", "0", "1"),
    ("timeout", "644", "50", "20"),
    ("keepalive", "644", "100", "-1"),
    ("retry_count", "644", "5", "3"),
    ("rnr_retry_count", "644", "6", "7"),
    ("require_privileged_port", "644", "0", "1"),
    ("use_privileged_port", "644", "1", "0"),
    ("credits", "444", "256", "512"),
    ("peer_credits", "444", "8", "16"),
    ("peer_credits_hiw", "444", "0", "9"),
    ("concurrent_sends", "444", "0", "24"),
    ("peer_buffer_credits", "444", "0", "32"),
    ("peer_timeout", "444", "180", "60"),
    ("conns_per_peer", "444", "1", "2"),
    ("ipif_name", "444", "ib0", "eth0"),
    ("ib_mtu", "444", "0", "1024"),
    ("tos", "444", "-1", "32"),
    ("nscheds", "444", "0", "1"),
    ("ntx", "444", "512", "1024"),
    ("fmr_pool_size", "444", "512", "600"),
    ("fmr_flush_trigger", "444", "384", "100"),
    ("fmr_cache", "444", "1", "0"),
    ("map_on_demand", "444", "1", "256"),
    ("use_fastreg_gaps", "444", "0", "1"),
    ("wrq_sge", "444", "2", "1"),
    ("dev_failover", "444", "0", "1"),
];

/// What Lustre's modprobe.d file gives to `ko2iblnd-opa`.
const OPA_OPTIONS: &str = "peer_credits=32 peer_credits_hiw=16 credits=1024 concurrent_sends=64 \
    ntx=2048 map_on_demand=256 fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=1 conns_per_peer=4";

/// Defaults, then values on the wrong side of each of C's bounds.
const ODD_OPTIONS: [&str; 6] = [
    "",
    "peer_credits=3 peer_credits_hiw=1 conns_per_peer=0 map_on_demand=0",
    "peer_credits=300 credits=1000 concurrent_sends=9000",
    "peer_credits=200 credits=100 peer_credits_hiw=150",
    "peer_credits=17 concurrent_sends=2 peer_buffer_credits=5 peer_timeout=7",
    "timeout=0 tos=96 ntx=100 fmr_pool_size=300 fmr_flush_trigger=9 fmr_cache=0",
];

pub fn all() -> Vec<Scenario> {
    let mut all = vec![
        Scenario::new("parameters/sysfs/ours", Link::Rxe, |[node]: &[Node; 1]| {
            sysfs(node, Ours)
        }),
        // This one holds the table to the truth.
        Scenario::new("parameters/sysfs/c", Link::Rxe, |[node]: &[Node; 1]| {
            sysfs(node, C)
        })
        .needs(Need::CDriver),
        Scenario::new("parameters/manual", Link::Rxe, manual),
        Scenario::new("parameters/enable-siw", Link::Siw, require_siw_option),
        Scenario::new("parameters/bad-tos", Link::Rxe, bad_tos),
        Scenario::new("parameters/bad-ib-mtu", Link::Rxe, bad_ib_mtu),
        Scenario::new("parameters/clamped-as-c", Link::Rxe, clamped_as_c).needs(Need::CDriver),
    ];
    all.extend(for_each_pair("parameters/opa", opa));
    all.extend(for_each_link("parameters/service", service));
    all
}

fn sysfs(node: &Node, driver: Driver) -> Result<()> {
    node.load_driver(driver, "")?;
    let modes = node.run(format!("cd {PARAMETERS}; stat -c '%n %a' *"))?;
    let lustre_minor = node.inputs().read_lustre_minor()?;
    let is_present =
        |(name, ..): &(&str, _, _, _)| *name != "tos" || driver == Ours || lustre_minor > 15;
    let parameters = Vec::from_iter(C_PARAMETERS.into_iter().filter(is_present));
    for &(name, mode, default, _) in &parameters {
        let line = format!("{name} {mode}");
        ensure!(
            modes.lines().any(|shown| shown == line),
            "`{line}` is not among:\n{modes}"
        );
        let follows_lnet = name == "timeout" && lustre_minor < 17;
        shows(node, name, if follows_lnet { "0" } else { default })?;
    }
    node.unload_driver()?;

    let options = Vec::from_iter(
        parameters
            .iter()
            .map(|(name, _, _, other)| format!("{name}={other}")),
    );
    node.load_driver(driver, &options.join(" "))?;
    parameters
        .iter()
        .try_for_each(|(name, _, _, other)| shows(node, name, other))
}

/// The reference has every parameter, with its default and whether it is live.
fn manual([node]: &[Node; 1]) -> Result<()> {
    let rows = include_str!("../../../../docs/parameters.md").lines();
    let mut described = Vec::new();
    for row in rows.filter(|row| row.starts_with("| `")) {
        let row = row.replace('`', "");
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let mode = if cells[3] == "live" { 644 } else { 444 };
        let pairs = cells[1].split(", ").zip(cells[2].split(", "));
        described.extend(pairs.map(|(name, default)| format!("{name} {mode} {default}")));
    }
    described.sort();
    if node.inputs().read_lustre_minor()? < 17 {
        let entry = described
            .iter_mut()
            .find(|entry| entry.starts_with("timeout "));
        *entry.context("the manual lacks `timeout`")? = "timeout 644 0".into();
    }
    node.load_driver(Ours, "")?;
    let actual = node.run(format!(
        "cd {PARAMETERS}; for name in *; do echo $(stat -c '%n %a' $name) $(cat $name); done"
    ))?;
    ensure!(
        actual.lines().eq(&described),
        "the module has\n{actual}and the manual {described:#?}"
    );
    Ok(())
}

fn shows(node: &Node, name: &str, wanted: &str) -> Result<()> {
    let shown = node.read(&format!("{PARAMETERS}/{name}"))?;
    ensure!(
        shown.trim() == wanted,
        "{name} shows {}, not {wanted}",
        shown.trim()
    );
    Ok(())
}

fn require_siw_option([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "enable_siw=0")?;
    node.allow_lustre_errors();
    ensure!(
        !node.try_add_net(Net::O2IB)?.succeeded(),
        "the interface started"
    );
    node.expect_log(&[DRIVER_PREFIX, "eth0", "enable_siw=1"])?;
    node.set_parameter("enable_siw", "1")?;
    node.add_net(Net::O2IB)?;
    node.ping(node)
}

fn bad_tos([node]: &[Node; 1]) -> Result<()> {
    ensure!(
        !node.try_load_driver(Ours, "tos=300")?.succeeded(),
        "tos=300 was accepted"
    );
    node.expect_log(&[DRIVER_PREFIX, "tos"])?;
    node.up(Ours, "tos=255")?;
    node.ping(node)
}

fn bad_ib_mtu([node]: &[Node; 1]) -> Result<()> {
    node.allow_lustre_errors();
    node.load_driver(Ours, "ib_mtu=1000")?;
    ensure!(
        !node.try_add_net(Net::O2IB)?.succeeded(),
        "ib_mtu=1000 was accepted"
    );
    node.expect_log(&["ib_mtu"])?;
    node.unload_driver()?;
    node.up(Ours, "ib_mtu=1024")?;
    node.exchange(node)
}

fn clamped_as_c([node]: &[Node; 1]) -> Result<()> {
    for options in ODD_OPTIONS {
        let show = |driver| -> Result<String> {
            node.up(driver, options)?;
            let shown = node.lustre("lnetctl net show --net o2ib --verbose")?;
            node.unload_driver()?;
            ensure!(
                shown.contains("peercredits_hiw"),
                "{driver} shows no tunables:\n{shown}"
            );
            Ok(shown)
        };
        let (ours, c) = (show(Ours)?, show(C)?);
        ensure!(
            ours == c,
            "with `{options}` ours shows\n{ours}and C shows\n{c}"
        );
    }
    Ok(())
}

fn opa(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    let [a, b] = nodes;
    both_up(nodes, drivers, OPA_OPTIONS)?;
    a.ping(b)?;
    a.await_connections(4)?;
    a.exchange(b)?;
    b.exchange(a)
}

/// `service` is the port to listen on and the port to dial.
fn service([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "service=900")?;
    b.up(Ours, "")?;
    a.allow_failures_with(b);
    a.ping_fails(b, SETTLE)?;
    b.unload_driver()?;
    b.up(Ours, "service=900")?;
    a.exchange(b)
}
