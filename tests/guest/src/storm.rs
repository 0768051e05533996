// SPDX-License-Identifier: GPL-2.0
//! A server, and a guest whose scripted peer acts as many clients. A client is one address on one
//! of ten networks.

use crate::inputs::Driver;
use crate::lnet::Net;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::peer_bench::Bench;
use crate::vm::Rail;
use anyhow::{Result, ensure};

/// The last byte of the first client's address.
const FIRST_HOST: usize = 16;

pub struct StormCluster<'a> {
    pub fixture: Bench<'a>,
    address_count: usize,
}

impl<'a> StormCluster<'a> {
    /// Changes both guests for good. The server has the mlx5 profile, and `o2ib` besides the ten.
    pub fn new(
        nodes @ [server, clients]: &'a [Node; 2],
        driver: Driver,
        options: &str,
        client_count: usize,
    ) -> Result<Self> {
        let address_count = client_count / Net::TEN.len();
        let hosts = FIRST_HOST..FIRST_HOST + address_count;
        ensure!(
            client_count.is_multiple_of(Net::TEN.len()) && hosts.end <= 255,
            "192.0.2.0/24 cannot hold client_count={client_count}"
        );
        // The first rail takes the second one's half of the addresses too.
        for node in nodes {
            node.run("ip address flush eth1; ip route add 192.0.2.128/25 dev eth0")?;
        }
        let list_commands = |format_command: &dyn Fn(usize) -> String| {
            let commands = Vec::from_iter(hosts.clone().map(format_command));
            format!("ip -batch - <<END\n{}\nEND", commands.join("\n"))
        };
        clients.run(list_commands(&|host| {
            format!("address add 192.0.2.{host}/32 dev eth0")
        }))?;
        // Otherwise the server's CM would wait for ARP once for each address.
        let mac = Rail::First.mac(clients.number());
        server.run(list_commands(&|host| {
            format!("neighbour add 192.0.2.{host} lladdr {mac} dev eth0")
        }))?;
        clients.wait_until(2 * SETTLE, || {
            let gids = "/sys/class/infiniband/rxe0/ports/1/gids";
            clients.run(format!("grep -rq c000:02{:02x} {gids}", hosts.end - 1))
        })?;

        // C allocates thousands of MRs for its networks.
        server.load_adapter("profile=mlx5 command_delay_us=0")?;
        // The clients have no QPs that could acknowledge a keepalive.
        let fixture = Bench::new(nodes, driver, &format!("keepalive=0 {options}"))?;
        (Net::TEN.iter()).try_for_each(|&net| server.add_net(net))?;
        server.allow_log(&[DRIVER_PREFIX, "192.0.2."]);
        server.set_adapter_parameter("command_delay_us", 1000)?;
        Ok(Self {
            fixture,
            address_count,
        })
    }

    /// The scripted peer's step for all clients.
    pub fn format_step(&self, fields: &str) -> String {
        format!(
            "storm 192.0.2.{FIRST_HOST}@{} addresses={} networks={} {fields}",
            Net::TEN[0].name,
            self.address_count,
            Net::TEN.len()
        )
    }
}
