// SPDX-License-Identifier: GPL-2.0
//! Every shape of buffer again, on a device whose mappings go through the real DMA API.

use super::host::{DELAYED, SHAPES, put_and_get};
use crate::inputs::{Dma, Driver::Ours};
use crate::link::Link;
use crate::lnet::Net;
use crate::node::{ADOPTED, Node};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Context, Result, ensure};

pub fn all() -> [Scenario; 2] {
    // The fixture cannot be unloaded, so even the first needs a guest of its own.
    let direct = Scenario::new("host/dma/direct", Link::Rxe, direct_dma).own_guests("");
    let bounced = Scenario::new("host/dma/bounced", Link::Rxe, bounced_dma);
    [direct, bounced.own_guests(Dma::BOUNCE_ALL)]
        .map(|s| s.needs(Need::Host).needs(Need::VirtualDma))
}

/// Only devices made after the fixture is loaded get its `dma_device`, hence the second rail.
pub fn up_with_real_dma(node: &Node) -> Result<()> {
    node.load_fixture("real_dma", "")?;
    node.add_device(Rail::Second)?;
    let adopted = node.read_number(ADOPTED)?;
    ensure!(adopted == 1, "{adopted} devices have a dma_device");
    node.load_driver(Ours, "")?;
    node.add_net(Net {
        rail: Rail::Second,
        ..Net::O2IB
    })
}

fn direct_dma([node]: &[Node; 1]) -> Result<()> {
    up_with_real_dma(node)?;
    for (name, shapes) in SHAPES {
        // DMA API debugging forbids two mappings in one cache line, whatever the driver does.
        if name == "shared-pages" && node.inputs().kernel_has("DMA_API_DEBUG") {
            println!("note: {name} is left out under DMA API debugging");
            continue;
        }
        put_and_get(node, node, shapes).context(name)?;
    }
    put_and_get(node, node, DELAYED)
}

fn bounced_dma(nodes @ [node]: &[Node; 1]) -> Result<()> {
    const SLOTS_IN_A_MIB: usize = 512;
    direct_dma(nodes)?;
    let slots = node.read_number("/sys/kernel/debug/swiotlb/io_tlb_used_hiwater")?;
    ensure!(
        slots > 2 * SLOTS_IN_A_MIB,
        "only {slots} slots were bounced"
    );
    Ok(())
}
