// SPDX-License-Identifier: GPL-2.0
//! CPU partitions, NUMA nodes and network namespaces.

use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::Net;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::platform::Platform::{Own, Stock};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let numa = Scenario::new("placement/numa", Link::Rxe, numa).on_two_numa_nodes();
    // The usual guest kernel does not read the machine's NUMA tables.
    let numa = numa.on([Stock, Own]);
    let mut all = vec![numa.needs(Need::Lustre)];
    for (driver, need) in [(Ours, Need::Lustre), (C, Need::CDriver)] {
        let (name, body) = (format!("placement/namespace/{driver}"), move |nodes: &_| {
            namespace(nodes, driver)
        });
        all.push(
            Scenario::new(name, Link::Rxe, body)
                .own_guests("")
                .needs(need),
        );
    }
    all
}

/// A second network has the same address and port as the first, in a namespace. rxe and siw send
/// only in the first namespace, so it carries nothing.
fn namespace([a, b]: &[Node; 2], driver: Driver) -> Result<()> {
    a.up(driver, "")?;
    b.up(Ours, "")?;
    a.run(
        "unshare -n sleep 600 & echo $! > inner\n\
         while [ /proc/$!/ns/net -ef /proc/1/ns/net ]; do sleep 0.1; done",
    )?;
    let inside = |script: &str| a.lustre(&format!("nsenter -n -t $(cat inner) sh -ec '{script}'"));
    inside(&format!(
        "ip link add inner type dummy; ip address add {}/25 dev inner; ip link set inner up\n\
         rdma link add rxe_inner type rxe netdev inner\n\
         lnetctl net add --net o2ib1 --if inner --skip-mr-route-setup",
        a.address()
    ))?;
    let listeners = || a.run("rdma resource show cm_id | grep LISTEN | cut -d' ' -f2 | sort");
    ensure!(listeners()? == "rxe0/1\nrxe_inner/1\n", "{}", listeners()?);
    if driver == Ours {
        a.allow_log(&[DRIVER_PREFIX, "the link is down"]);
        inside("ip link set inner down")?;
        a.wait_until(SETTLE, || {
            let interfaces = a.records("interfaces")?;
            interfaces[0].expect("device=rxe0 state=up")?;
            interfaces[1].expect("device=rxe_inner state=down")
        })?;
    }
    b.exchange(a)?;
    inside("lnetctl net del --net o2ib1")?;
    // Nothing holds the namespace any more, and its device goes with it.
    a.run("kill $(cat inner)")?;
    a.wait_until(2 * SETTLE, || {
        a.run("[ ! -e /sys/class/infiniband/rxe_inner ]").map(drop)
    })
}

/// Each CPU is a node and a partition.
fn numa([a, b]: &[Node; 2]) -> Result<()> {
    b.up(Ours, "")?;
    for partition in 0..2 {
        a.load_driver(Ours, "")?;
        a.add_net(Net {
            partition: Some(partition),
            ..Net::O2IB
        })?;
        b.wait_until(SETTLE, || b.ping(a))?;
        (a.record("connections")?).expect(&format!("partition={partition} node={partition}"))?;
        let cpus = a.run(format!("grep Cpus_allowed_list $(grep -lx kiblnd_sd_0{partition}_00 /proc/[0-9]*/comm | sed s/comm/status/)"))?;
        ensure!(cpus.ends_with(&format!("\t{partition}\n")), "{cpus}");
        let threads = a.run("grep -hs ^kiblnd_sd_ /proc/[0-9]*/comm || true")?;
        ensure!(
            threads == format!("kiblnd_sd_0{partition}_00\n"),
            "the threads are {threads}"
        );
        a.await_quiet()?;
        a.disconnect(b)?;
        a.unload_driver()?;
    }
    Ok(())
}
