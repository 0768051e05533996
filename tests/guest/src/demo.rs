//! The `demo` command: verified traffic over each kind of device, in one guest.

use crate::inputs::{Driver, InputArgs, Inputs};
use crate::link::Link;
use crate::lnet::{KIB, MIB, Operation, Transfer};
use crate::node::Node;
use crate::runner::with_logs;
use crate::vm::{Clock, Cluster, Rail};
use anyhow::{Result, ensure};

const TRANSFERS: [Transfer; 7] = [
    Transfer::new(Operation::Ping, 0).repeated(8, 25),
    Transfer::new(Operation::Write, KIB).repeated(8, 25),
    Transfer::new(Operation::Read, KIB).repeated(8, 25),
    Transfer::new(Operation::Write, 64 * KIB).repeated(8, 4),
    Transfer::new(Operation::Read, 64 * KIB).repeated(8, 4),
    Transfer::new(Operation::Write, MIB).repeated(2, 4),
    Transfer::new(Operation::Read, MIB).repeated(2, 4),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: InputArgs,
    /// Show only this kind of device
    #[arg(long, value_enum)]
    link: Option<Link>,
}

pub fn run(args: Args) -> Result<()> {
    let inputs = Inputs::new(args.inputs)?;
    println!(
        "Booting a QEMU guest, to run the driver under {}",
        inputs.lnet().name()
    );
    let mut cluster = Cluster::new(&inputs, 2, Clock::Real)?;
    let guests = cluster.guests(1)?;
    println!(
        "The guest runs Linux {}",
        guests[0].read("/proc/sys/kernel/osrelease")?.trim()
    );
    for link in Link::ALL {
        if args.link.is_none_or(|only| only == link) {
            with_logs(guests, || show(&Node::new(guests[0].clone(), link)?))?;
        }
    }
    println!("\nEvery byte arrived as it was sent. The guest's console is in");
    println!("{}", guests[0].console_path().display());
    Ok(())
}

fn show(node: &Node) -> Result<()> {
    let link = node.link();
    let kind = match link {
        Link::Rxe => "software RoCE",
        Link::Siw => "software iWARP",
    };
    println!("\n{} ({kind})", link.device(Rail::First));
    node.up(Driver::Ours, "")?;
    println!(
        "  Loaded ko2iblnd; {} is up and sends to itself",
        node.nid()
    );
    println!("    {:<14}{:>9}{:>16}", "", "requests", "bytes verified");
    for transfer in TRANSFERS {
        node.transfer(node, &[transfer])?;
        println!(
            "    {transfer:<14}{:>9}{:>16}",
            transfer.requests(),
            transfer.bytes()
        );
    }
    let ends = node.connections()?;
    ensure!(ends > 0, "the traffic did not go through the driver");
    println!("  The driver holds {ends} connection ends; the device reports");
    println!("    {}", link.resources(node, Rail::First)?);
    node.tear_down()?;
    println!("  Unloaded: no RDMA resource is left, and the kernel log is quiet");
    Ok(())
}
