//! A guest as a scenario sees it: an LNet node that remembers what there is to undo.

use crate::inputs::{Dma, Driver};
use crate::link::Link;
use crate::lnet::{End, KIB, Lnet, MIB, Net, Operation, Transfer};
use crate::log_rules::{DRIVER_PREFIX, LogRules};
use crate::vm::{Guest, Job, LogLine, Outcome, Rail, quote};
use anyhow::{Context, Result, ensure};
use std::cell::RefCell;
use std::{ops::Deref, rc::Rc, time::Duration};

/// How long something that happens in the background, such as a close, may take to show.
pub const SETTLE: Duration = Duration::from_secs(5);

/// Longer than any scenario waits, so that a failed ping is the driver's verdict.
const ENDLESS: Duration = Duration::from_secs(600);

/// What some releases call the C driver.
const RENAMED_C: &str = "in_kernel_ko2iblnd";

pub const PARAMETERS: &str = "/sys/module/ko2iblnd/parameters";
/// How many devices the `real_dma` fixture has given a `dma_device`.
pub const ADOPTED: &str = "/sys/module/real_dma/parameters/adopted";

/// Dereferences to its `Guest`, for running commands.
pub struct Node {
    guest: Rc<Guest>,
    link: Link,
    state: RefCell<State>,
    log_rules: RefCell<LogRules>,
}

#[derive(Default)]
struct State {
    /// Each RDMA device, with the resources it had when new.
    devices: Vec<(Rail, String)>,
    lnet_loaded: bool,
    driver: Option<Driver>,
    nets: Vec<Net>,
    impaired: bool,
}

impl Deref for Node {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

/// Setting up.
impl Node {
    /// Starts with an RDMA device on the first rail and no LNet.
    pub fn new(guest: Rc<Guest>, link: Link) -> Result<Self> {
        guest.forget_log()?;
        let node = Self {
            guest,
            link,
            state: RefCell::default(),
            log_rules: RefCell::default(),
        };
        node.add_device(Rail::First)?;
        Ok(node)
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn lnet(&self) -> &dyn Lnet {
        self.inputs().lnet()
    }

    /// The address on the first rail.
    pub fn address(&self) -> String {
        Rail::First.address(self.number())
    }

    /// The NID on the node's first network, or the one it would have on `o2ib`.
    pub fn nid(&self) -> String {
        self.first_net().nid(self)
    }

    fn first_net(&self) -> Net {
        *self.state.borrow().nets.first().unwrap_or(&Net::O2IB)
    }

    pub fn add_device(&self, rail: Rail) -> Result<()> {
        let adopted = || match self.inputs().dma {
            Dma::Virtual => Ok(None),
            _ => self.read_number(ADOPTED).map(Some),
        };
        let expected = adopted()?.map(|count| count + 1);
        self.link.add(self, rail)?;
        ensure!(adopted()? == expected, "the device has no dma_device");
        let resources = self.link.resources(self, rail)?;
        self.state.borrow_mut().devices.push((rail, resources));
        Ok(())
    }

    /// Loads LNet and a driver, and adds its first network.
    pub fn up(&self, driver: Driver, options: &str) -> Result<()> {
        self.load_driver(driver, options)?;
        self.add_net(driver.net())
    }

    pub fn load_driver(&self, driver: Driver, options: &str) -> Result<()> {
        self.start_insmod(driver, options)?.output()?;
        self.state.borrow_mut().driver = Some(driver);
        Ok(())
    }

    /// For a load that may be refused.
    pub fn try_load_driver(&self, driver: Driver, options: &str) -> Result<Outcome> {
        let outcome = self.start_insmod(driver, options)?.outcome()?;
        if outcome.succeeded() {
            self.state.borrow_mut().driver = Some(driver);
        }
        Ok(outcome)
    }

    fn load_lnet(&self) -> Result<()> {
        if !std::mem::replace(&mut self.state.borrow_mut().lnet_loaded, true) {
            self.lnet().load(self)?;
        }
        Ok(())
    }

    /// Leaves it to LNet to load whichever driver is installed.
    pub fn add_net_unaided(&self, net: Net) -> Result<()> {
        self.load_lnet()?;
        self.add_net(net)?;
        self.state.borrow_mut().driver = Some(Driver::Ours);
        Ok(())
    }

    fn start_insmod(&self, driver: Driver, options: &str) -> Result<Job<'_>> {
        self.load_lnet()?;
        let module = quote(self.inputs().driver(driver)?);
        let common = match driver {
            Driver::Ours => &self.inputs().driver_options,
            Driver::C | Driver::Socklnd => "",
        };
        let siw_option = match (driver, self.link) {
            (Driver::Ours, Link::Siw) => "enable_siw=1",
            _ => "",
        };
        self.start(format!("insmod {module} {siw_option} {common} {options}"))
    }

    pub fn set_parameter(&self, name: &str, value: &str) -> Result<()> {
        self.write(&format!("{PARAMETERS}/{name}"), value)
    }

    pub fn add_net(&self, net: Net) -> Result<()> {
        self.lnet().start_add_net(self, &net)?.output()?;
        self.state.borrow_mut().nets.push(net);
        Ok(())
    }

    /// For a network that may be refused.
    pub fn try_add_net(&self, net: Net) -> Result<Outcome> {
        let outcome = self.lnet().start_add_net(self, &net)?.outcome()?;
        if outcome.succeeded() {
            self.state.borrow_mut().nets.push(net);
        }
        Ok(outcome)
    }

    /// Runs a script with `lnetctl`, `lctl` and `lst` on its path.
    pub fn lustre(&self, script: &str) -> Result<String> {
        self.inputs().lustre()?.run(self, script)
    }
}

/// Traffic and connections, between the nodes' first networks.
impl Node {
    pub fn ping(&self, peer: &Node) -> Result<()> {
        self.start_ping(peer)?.output().map(drop)
    }

    pub fn start_ping(&self, peer: &Node) -> Result<Job<'_>> {
        self.lnet().start_ping(self, &peer.nid(), ENDLESS)
    }

    /// For a ping that may be lost though the driver reports success, as on siw, where a SEND is
    /// complete once TCP has taken it.
    pub fn start_brief_ping(&self, peer: &Node) -> Result<Job<'_>> {
        let patience = self.inputs().scaled(Duration::from_secs(2));
        self.lnet().start_ping(self, &peer.nid(), patience)
    }

    /// Requires a ping to fail, and to do so within `limit`.
    pub fn ping_fails(&self, peer: &Node, limit: Duration) -> Result<()> {
        let outcome = self.start_ping(peer)?.within(limit).outcome()?;
        ensure!(
            !outcome.succeeded(),
            "a ping of {} worked:\n{}",
            peer.nid(),
            outcome.output
        );
        Ok(())
    }

    pub fn transfer(&self, peer: &Node, transfers: &[Transfer]) -> Result<()> {
        self.lnet().transfer(self, peer.end(&peer.nid()), transfers)
    }

    /// A little verified traffic of each kind: immediate and RDMA, read and written.
    pub fn exchange(&self, peer: &Node) -> Result<()> {
        self.transfer(peer, &Transfer::reads_and_writes(&[KIB, 256 * KIB]))
    }

    /// Starts bulk traffic both ways that lasts until the teardown, and waits until it flows.
    pub fn start_load(&self, peer: &Node) -> Result<()> {
        let load = [Operation::Read, Operation::Write]
            .map(|operation| Transfer::new(operation, 256 * KIB).repeated(2, 50));
        self.lnet().start_load(self, peer.end(&peer.nid()), &load)?;
        self.await_sending(self.first_net().rail, 2 * MIB, 4 * SETTLE)
    }

    /// Waits until `bytes` more have left on a rail.
    pub fn await_sending(&self, rail: Rail, bytes: usize, limit: Duration) -> Result<()> {
        let before = self.bytes_sent_on(rail)?;
        self.wait_until(limit, || {
            let sent = self.bytes_sent_on(rail)? - before;
            ensure!(sent > bytes, "{} has sent {sent} bytes", rail.interface());
            Ok(())
        })
    }

    /// Starts traffic that goes on through any failure, until the job is killed.
    pub fn start_flood(&self, peer: &Node) -> Result<Job<'_>> {
        self.lnet().start_flood(self, &peer.nid())
    }

    /// Waits until LNet takes the first network's interface to be up, or down.
    pub fn await_state(&self, is_up: bool) -> Result<()> {
        self.wait_until(SETTLE, || {
            let state = self.lnet().is_up(self, &self.first_net())?;
            ensure!(state == is_up, "{} is up: {state}", self.nid());
            Ok(())
        })
    }

    /// The count of a kind of thing on the first device, such as `qp` or `mr`.
    pub fn resource(&self, kind: &str) -> Result<usize> {
        let counts = self.link.resources(self, Rail::First)?;
        let mut words = counts.split_whitespace().skip_while(|&word| word != kind);
        Ok(words
            .nth(1)
            .with_context(|| format!("no {kind} in {counts}"))?
            .parse()?)
    }

    /// Requires `work` to leave the kernel with no more memory in use, but for some noise.
    pub fn keeps_its_memory(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        const NOISE_KIB: usize = 1024;
        let in_use = || -> Result<usize> {
            let sum = "/^(SUnreclaim|VmallocUsed):/ { sum += $2 } END { print sum }";
            Ok(self
                .run(format!("awk '{sum}' /proc/meminfo"))?
                .trim()
                .parse()?)
        };
        // KASAN holds freed memory back. That kernel has kmemleak.
        if self.inputs().kernel_has("KASAN") {
            return work();
        }
        let before = in_use()?;
        work()?;
        self.wait_until(SETTLE, || {
            let grown = in_use()?.saturating_sub(before);
            ensure!(grown < NOISE_KIB, "memory has grown by {grown} KiB");
            Ok(())
        })
    }

    pub fn end<'a>(&'a self, nid: &'a str) -> End<'a> {
        End { guest: self, nid }
    }

    /// What the first network's Ethernet interface has sent.
    pub fn bytes_sent(&self) -> Result<usize> {
        self.bytes_sent_on(self.first_net().rail)
    }

    pub fn bytes_sent_on(&self, rail: Rail) -> Result<usize> {
        let interface = rail.interface();
        self.read_number(&format!("/sys/class/net/{interface}/statistics/tx_bytes"))
    }

    /// Waits for a pause in what the node sends. LNet's discovery goes on after a first ping.
    pub fn await_quiet(&self) -> Result<()> {
        self.wait_until(SETTLE, || {
            let before = self.bytes_sent()?;
            std::thread::sleep(self.inputs().scaled(Duration::from_millis(150)));
            ensure!(self.bytes_sent()? == before, "{} keeps sending", self.nid());
            Ok(())
        })
    }

    /// The file of one of the first device's counters. Only rxe has them.
    pub fn device_counter(&self, name: &str) -> String {
        let device = self.link.device(Rail::First);
        format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}")
    }

    pub fn read_number(&self, path: &str) -> Result<usize> {
        self.read(path)?
            .trim()
            .parse()
            .with_context(|| format!("reading {path}"))
    }

    /// A connection to the node's own NID counts twice, once for each end.
    pub fn connections(&self) -> Result<usize> {
        self.lnet().connections(self, &self.first_net())
    }

    pub fn await_connections(&self, wanted: usize) -> Result<()> {
        self.wait_until(SETTLE, || {
            let count = self.connections()?;
            ensure!(
                count == wanted,
                "{} has {count} connections, not {wanted}",
                self.nid()
            );
            Ok(())
        })
    }

    /// Closes the connections with `peer`, and waits until neither side has any.
    pub fn disconnect(&self, peer: &Node) -> Result<()> {
        self.lnet()
            .disconnect(self, &self.first_net(), &peer.nid())?;
        self.await_connections(0)?;
        peer.await_connections(0)
    }
}

/// Faults.
impl Node {
    /// Applies `tc netem` options, such as `delay 100ms`, to what leaves on the first rail.
    pub fn impair(&self, netem: &str) -> Result<()> {
        self.state.borrow_mut().impaired = true;
        self.set_netem(netem)
    }

    /// Nothing leaves the node, though its link stays up.
    pub fn go_silent(&self) -> Result<()> {
        self.impair("loss 100%")
    }

    /// Makes the next dial begin with ARP.
    pub fn forget_neighbours(&self) -> Result<()> {
        self.run("ip neighbour flush dev eth0").map(drop)
    }

    /// Spares the next dial ARP. The entry holds the hardware address of the guest `owner`.
    pub fn pin_neighbour(&self, peer: &Node, owner: usize) -> Result<()> {
        self.replace_neighbor(peer, owner, "reachable")
    }

    /// With a static entry, the driver cannot detect a dead `peer` by ARP.
    pub fn add_static_neighbor(&self, peer: &Node) -> Result<()> {
        self.replace_neighbor(peer, peer.number(), "permanent")
    }

    fn replace_neighbor(&self, peer: &Node, owner: usize, nud_state: &str) -> Result<()> {
        let (address, mac) = (peer.address(), Rail::First.mac(owner));
        let entry = format!("{address} lladdr {mac} nud {nud_state} dev eth0");
        self.run(format!("ip neighbour replace {entry}")).map(drop)
    }

    /// Has the first rail report its link up or down. Packets still leave: rxe fails a queue
    /// pair for good if one cannot, even that of the connection manager.
    pub fn report_link(&self, is_up: bool) -> Result<()> {
        self.allow_log(&[DRIVER_PREFIX, "the link is down"]);
        let [mode, state] = if is_up {
            ["default", "up"]
        } else {
            ["dormant"; 2]
        };
        self.run(format!("ip link set eth0 mode {mode} state {state}"))
            .map(drop)
    }

    /// Undoes `impair` and `go_silent`.
    pub fn mend(&self) -> Result<()> {
        if std::mem::take(&mut self.state.borrow_mut().impaired) {
            self.set_netem("corrupt 0")?;
        }
        Ok(())
    }

    /// Loses power without a word to its peers, and comes back as `new` leaves it.
    pub fn crash_and_reboot(&self) -> Result<()> {
        self.check_log()?;
        self.boot_again()
    }

    /// For a guest that has gone down.
    pub fn boot_again(&self) -> Result<()> {
        self.power_cycle()?;
        self.state.take();
        self.add_device(Rail::First)
    }
}

/// The kernel log.
impl Node {
    /// Lets the lines that hold all of `words` pass the check at the end.
    pub fn allow_log(&self, words: &[&str]) {
        self.log_rules.borrow_mut().allow(words);
    }

    /// Allows what failing traffic causes: Lustre's errors, and the driver's lines about `peer`.
    pub fn allow_failures_with(&self, peer: &Node) {
        self.allow_lustre_errors();
        self.allow_log(&[DRIVER_PREFIX, &peer.nid()]);
    }

    /// The same on both nodes.
    pub fn allow_failures_between(&self, peer: &Node) {
        self.allow_failures_with(peer);
        peer.allow_failures_with(self);
    }

    pub fn allow_lustre_errors(&self) {
        self.log_rules.borrow_mut().allow_lustre_errors();
    }

    /// Checks the log so far, before a step of which Lustre complains whichever the driver.
    pub fn allow_lustre_errors_from_now(&self) -> Result<()> {
        self.check_log()?;
        self.allow_lustre_errors();
        Ok(())
    }

    /// Waits for a line that holds all of `words`, and allows it.
    pub fn expect_log(&self, words: &[&str]) -> Result<LogLine> {
        self.allow_log(words);
        self.wait_until(SETTLE, || {
            let mut lines = self.log()?.into_iter();
            let line = lines.find(|line| words.iter().all(|word| line.text.contains(word)));
            line.with_context(|| format!("guest {} logged no line with {words:?}", self.number()))
        })
    }

    pub fn check_log(&self) -> Result<()> {
        let rules = self.log_rules.borrow();
        let lines = self
            .log()?
            .into_iter()
            .filter(|line| rules.objects_to(line));
        let lines: Vec<_> = lines.map(|line| line.to_string()).collect();
        ensure!(
            lines.is_empty(),
            "guest {} logged:\n{}",
            self.number(),
            lines.join("\n")
        );
        Ok(())
    }
}

/// Tearing down.
impl Node {
    pub fn del_net(&self, net: Net, limit: Duration) -> Result<()> {
        self.lnet()
            .start_del_net(self, &net)?
            .within(limit)
            .output()?;
        self.state
            .borrow_mut()
            .nets
            .retain(|added| added.name != net.name);
        Ok(())
    }

    pub fn stop_traffic(&self) -> Result<()> {
        if self.state.borrow().lnet_loaded {
            self.lnet().stop_traffic(self)?;
        }
        Ok(())
    }

    /// Deletes the networks, unloads the driver and checks that it left nothing on the devices.
    pub fn unload_driver(&self) -> Result<()> {
        let nets = self.state.borrow().nets.clone();
        for net in nets {
            self.del_net(net, Duration::from_secs(30))?;
        }
        let driver = self.state.borrow_mut().driver.take();
        if let Some(driver) = driver {
            let is_renamed = driver == Driver::C && self.has_module(RENAMED_C);
            self.run(format!(
                "rmmod {}; test ! -e /sys/kernel/debug/ko2iblnd",
                if is_renamed {
                    RENAMED_C
                } else {
                    driver.module()
                }
            ))?;
        }
        for (rail, when_new) in &self.state.borrow().devices {
            // The iWARP connection manager lets go of a QP on a work queue of its own.
            self.wait_until(SETTLE, || {
                let now = self.link.resources(self, *rail)?;
                ensure!(
                    now == *when_new,
                    "RDMA resources leaked: `{when_new}` became `{now}`"
                );
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Returns the guest to its state after boot, checking each step.
    pub fn tear_down(&self) -> Result<()> {
        self.mend()?;
        self.stop_traffic()?;
        self.unload_driver()?;
        let state = self.state.take();
        if state.lnet_loaded {
            self.lnet().unload(self)?;
        }
        for (rail, _) in state.devices {
            self.link.delete(self, rail)?;
        }
        self.check_log()
    }
}

/// Tears down nodes that have talked to each other. No node goes while another still sends.
pub fn tear_down(nodes: &[Node]) -> Result<()> {
    nodes.iter().try_for_each(Node::mend)?;
    nodes.iter().try_for_each(Node::stop_traffic)?;
    nodes.iter().try_for_each(Node::tear_down)
}
