// SPDX-License-Identifier: GPL-2.0
//! A real Lustre file system. The first node is the client.

use super::{Pair, both_up};
use crate::file_system::FileSystem;
use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::MIB;
use crate::node::{Node, SETTLE};
use crate::platform::Platform::{Own, Stock};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Result, ensure};

const VERIFY: &str = "--verify=crc32c --verify_fatal=1 --verify_state_save=0";
const PROVIDER: &str = "/sys/module/gpu_provider/parameters";

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::from(Pair::ALL.map(|pair| pair.scenario("files/verified", verified)));
    all.push(Scenario::new("files/swap-server", Link::Rxe, swap_server).needs(Need::CDriver));
    all.push(Scenario::new("files/gpu", Link::Rxe, gpu).needs(Need::VirtualDma));
    // Older releases of Lustre have no back end in memory, so only their client can be run.
    for server in [Ours, C] {
        let body = move |nodes: &[Node; 2]| verified(nodes, [Ours, server]);
        let name = format!("files/stock-client/ours-{server}");
        all.push(Scenario::new(name, Link::Rxe, body).on([Stock, Own]));
    }
    let lasting = |scenario: Scenario| scenario.own_guests("").needs(Need::FileSystem);
    all.into_iter().map(lasting).collect()
}

/// The reads come from the server, since the client's cache is dropped before them.
fn write_and_verify(files: &FileSystem, job: &str) -> Result<()> {
    files
        .start_fio(&format!("{VERIFY} {job} --do_verify=0 --end_fsync=1"))?
        .output()?;
    let before = files.server.bytes_sent()?;
    files
        .start_fio(&format!("{VERIFY} {job} --verify_only"))?
        .output()?;
    let sent = files.server.bytes_sent()? - before;
    ensure!(
        sent > MIB / 2,
        "`{job}` read only {sent} bytes from the server"
    );
    Ok(())
}

fn verified(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    both_up(nodes, drivers, "")?;
    let files = FileSystem::mount(nodes)?;
    let shapes = [
        "--rw=write --bs=4m --size=16m",
        "--rw=randwrite --bs=4k --size=512k --numjobs=4",
        "--rw=write --bs=1000003 --size=8000024 --offset=777 --iomem_align=13",
        "--rw=write --bs=3001 --size=300100 --numjobs=3 --iomem_align=1001",
    ];
    let has_unaligned_direct_io = files.client.inputs().read_lustre_minor()? > 15;
    for (index, shape) in shapes.iter().enumerate() {
        let allows_direct_io = has_unaligned_direct_io || !shape.contains("iomem_align");
        for direct in 0..=u8::from(allows_direct_io) {
            write_and_verify(
                &files,
                &format!("--name=f{index}{direct} --direct={direct} {shape}"),
            )?;
        }
    }
    files.unmount()
}

fn swap_server(nodes @ [client, server]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [C; 2], "")?;
    let files = FileSystem::mount(nodes)?;
    client.allow_failures_between(server);
    let job = "--name=f --direct=1 --rw=randwrite --bs=64k --size=4m --numjobs=2";
    // It makes passes until it is told to stop, and any error ends it.
    let script =
        format!("until [ -e stop ]; do fio --directory=files --thread {VERIFY} {job}; done");
    let writer = client.start(script)?;
    let flows = || client.await_sending(Rail::First, 10 * MIB, 40 * SETTLE);
    for driver in [Ours, C] {
        flows()?;
        server.unload_driver()?;
        server.up(driver, "")?;
    }
    flows()?;
    client.run("touch stop")?;
    writer.output()?;
    files
        .start_fio(&format!("{VERIFY} {job} --verify_only"))?
        .output()?;
    files.unmount()
}

/// The provider takes the memory of programs for a GPU's.
fn gpu(nodes @ [client, _]: &[Node; 2]) -> Result<()> {
    client.link().delete(client, Rail::First)?;
    client.load_fixture("real_dma", "")?;
    client.link().add(client, Rail::First)?;
    both_up(nodes, [Ours; 2], "")?;
    client.load_fixture("gpu_provider", "")?;
    let files = FileSystem::mount(nodes)?;
    for size in ["4k", "1m"] {
        let before = client.read_number(&format!("{PROVIDER}/mappings"))?;
        write_and_verify(
            &files,
            &format!("--name=f{size} --direct=1 --rw=write --bs={size} --size=1m"),
        )?;
        let mapped = client.read_number(&format!("{PROVIDER}/mappings"))? - before;
        ensure!(mapped >= 2, "only {mapped} of its buffers were mapped");
    }
    client.record("connections")?.expect("extensions=0")?;
    // The tail of a file comes in a SEND.
    client.run(
        "head -c 5000 /dev/urandom > original; cp original files/tail; sync\n\
         dd if=files/tail of=copy bs=4k iflag=direct; cmp original copy",
    )?;
    let own_nid = client.nid();
    let connections = client.records("connections")?;
    ensure!(
        connections
            .iter()
            .any(|record| record.expect(&format!("peer={own_nid}")).is_ok()),
        "no data was copied over a connection to {own_nid}"
    );
    files.unmount()?;
    // LNet holds this up until every mapping has been undone.
    client.run("rmmod gpu_provider").map(drop)
}
