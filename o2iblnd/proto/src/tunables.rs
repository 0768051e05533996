// SPDX-License-Identifier: GPL-2.0

//! The module's parameters and an interface's tunables, with the C driver's meanings.

use crate::budget::MAX_SEND_BUFFERS;
use crate::time::{Millis, SECOND};
use core::fmt;

const LEAST_PEER_CREDITS: i32 = 8;
const MOST_PEER_CREDITS: i32 = 255;
/// What LNet stores in a network's tunable that nobody has set.
const UNSET: i32 = -1;
const LEAST_CONNECT_TIMEOUT: Millis = 5 * SECOND;

/// The most connections that one peer is dialled for.
pub const MOST_CONNS_PER_PEER: u16 = 127;

/// The parameters that are fixed when the module loads.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub service: i32,
    pub ib_mtu: i32,
    pub nscheds: i32,
    pub tos: i32,
    /// The defaults of every network.
    pub network: NetworkTunables,
    /// The defaults of every interface.
    pub interface: Tunables,
}

/// The tunables that all interfaces of a network share.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkTunables {
    pub peer_timeout: i32,
    pub peer_credits: i32,
    pub peer_buffer_credits: i32,
    pub credits: i32,
}

/// The tunables of one interface.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tunables {
    pub peer_credits_hiw: u32,
    pub map_on_demand: u32,
    pub concurrent_sends: u32,
    pub fmr_pool_size: u32,
    pub fmr_flush_trigger: u32,
    pub fmr_cache: u32,
    pub conns_per_peer: u16,
    pub ntx: u16,
    pub tos: i16,
}

/// A setting that cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadSetting {
    /// The parameter's name.
    pub name: &'static str,
    value: i64,
    expected: &'static str,
}

impl fmt::Display for BadSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            value,
            expected,
        } = self;
        write!(f, "invalid {name}={value}: expected {expected}")
    }
}

/// A setting that is not in force as it was given.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Adjustment {
    pub name: &'static str,
    pub given: i64,
    pub in_force: i64,
    pub reason: &'static str,
}

impl Adjustment {
    /// None if the value holds, or is 0 and so leaves the choice to the driver.
    pub fn new(
        name: &'static str,
        given: impl Into<i64>,
        in_force: impl Into<i64>,
        reason: &'static str,
    ) -> Option<Self> {
        let (given, in_force) = (given.into(), in_force.into());
        (given != in_force && given != 0).then_some(Self {
            name,
            given,
            in_force,
            reason,
        })
    }
}

impl fmt::Display for Adjustment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            given,
            in_force,
            reason,
        } = self;
        write!(f, "{name}={given} is taken as {in_force}: {reason}")
    }
}

fn require(
    holds: bool,
    name: &'static str,
    value: impl Into<i64>,
    expected: &'static str,
) -> Result<(), BadSetting> {
    holds.then_some(()).ok_or(BadSetting {
        name,
        value: value.into(),
        expected,
    })
}

fn require_tos(tos: i32) -> Result<(), BadSetting> {
    require((-1..=255).contains(&tos), "tos", tos, "-1 to 255")
}

fn or<T: PartialEq>(value: T, unset: T, default: T) -> T {
    if value == unset { default } else { value }
}

impl Parameters {
    /// Checks what must hold for the module to load.
    pub fn check(&self) -> Result<(), BadSetting> {
        let port = (1..=u16::MAX.into()).contains(&self.service);
        require(port, "service", self.service, "a port, 1 to 65535")?;
        require_tos(self.tos)
    }

    /// Fills in and clamps a network's tunables.
    pub fn settle_network(&self, given: NetworkTunables) -> NetworkTunables {
        let default = &self.network;
        let credits = or(given.credits, UNSET, default.credits);
        NetworkTunables {
            peer_timeout: or(given.peer_timeout, UNSET, default.peer_timeout),
            peer_credits: or(given.peer_credits, UNSET, default.peer_credits)
                .clamp(LEAST_PEER_CREDITS, MOST_PEER_CREDITS)
                .min(credits),
            peer_buffer_credits: or(
                given.peer_buffer_credits,
                UNSET,
                default.peer_buffer_credits,
            ),
            credits,
        }
    }

    /// Fills in, clamps and checks an interface's tunables, given its network's settled ones.
    pub fn settle(
        &self,
        given: Tunables,
        network: &NetworkTunables,
    ) -> Result<Tunables, BadSetting> {
        let mtu = [0, 256, 512, 1024, 2048, 4096].contains(&self.ib_mtu);
        require(
            mtu,
            "ib_mtu",
            self.ib_mtu,
            "0, 256, 512, 1024, 2048 or 4096",
        )?;
        require(network.credits > 0, "credits", network.credits, "1 or more")?;

        let default = &self.interface;
        let depth = network.peer_credits.unsigned_abs();
        let settled = Tunables {
            peer_credits_hiw: or(given.peer_credits_hiw, 0, default.peer_credits_hiw)
                .max(depth / 2)
                .min(depth.saturating_sub(1)),
            map_on_demand: or(given.map_on_demand, u32::MAX, default.map_on_demand).max(1),
            concurrent_sends: or(given.concurrent_sends, 0, depth)
                .min(depth.saturating_mul(2))
                .max(depth / 2),
            fmr_pool_size: or(given.fmr_pool_size, 0, default.fmr_pool_size),
            fmr_flush_trigger: or(given.fmr_flush_trigger, 0, default.fmr_flush_trigger),
            fmr_cache: or(given.fmr_cache, 0, default.fmr_cache),
            conns_per_peer: or(given.conns_per_peer, 0, default.conns_per_peer).max(1),
            ntx: or(given.ntx, 0, default.ntx),
            tos: or(given.tos.max(-1), -1, default.tos),
        };
        let pool = settled.fmr_pool_size;
        let enough = pool >= u32::from(settled.ntx / 4);
        require(enough, "fmr_pool_size", pool, "at least a quarter of ntx")?;
        require_tos(settled.tos.into())?;
        Ok(settled)
    }

    /// What settling has changed of an interface's settings.
    pub fn adjustments(
        &self,
        (given_network, given): (NetworkTunables, Tunables),
        (network, settled): (NetworkTunables, Tunables),
    ) -> [Option<Adjustment>; 4] {
        // LNet may have had the module's value clamped before it comes back here.
        let clamped = self.settle_network(self.network).peer_credits;
        let peer_credits = match given_network.peer_credits {
            credits if credits == UNSET || credits == clamped => self.network.peer_credits,
            credits => credits,
        };
        [
            Adjustment::new(
                "peer_credits",
                peer_credits,
                network.peer_credits,
                "it must be 8 to 255, and at most credits",
            ),
            Adjustment::new(
                "peer_credits_hiw",
                given.peer_credits_hiw,
                settled.peer_credits_hiw,
                "it must be at least half of peer_credits, and below it",
            ),
            Adjustment::new(
                "concurrent_sends",
                given.concurrent_sends,
                settled.concurrent_sends.min(MAX_SEND_BUFFERS),
                "it must be half to twice peer_credits, and at most 64",
            ),
            Adjustment::new(
                "conns_per_peer",
                given.conns_per_peer,
                settled.conns_per_peer.min(MOST_CONNS_PER_PEER),
                "that is the most",
            ),
        ]
    }

    /// How many threads poll for a CPU partition of `cpus`.
    pub fn pollers(&self, cpus: u32) -> u32 {
        let wanted = u32::try_from(self.nscheds).unwrap_or(0);
        or(wanted, 0, (cpus / 2).clamp(2, 4)).min(cpus).max(1)
    }
}

/// How many owed credits call for a NOOP. It shrinks with a depth negotiated downwards, or
/// credits would never come back.
pub fn high_water(peer_credits_hiw: u32, peer_credits: u8, depth: u8) -> u8 {
    let scaled = peer_credits_hiw
        .saturating_mul(depth.into())
        .checked_div(peer_credits.into());
    scaled.unwrap_or(0).min(depth.into()).max(1) as u8
}

/// How long a handshake may take, given the `timeout` parameter.
pub fn connect_timeout(timeout: Millis) -> Millis {
    with_grace((timeout / 4).max(LEAST_CONNECT_TIMEOUT), timeout)
}

/// How long messages wait for a connection over all attempts. As in the C driver, that includes
/// 5 s each for resolving the address and the route.
pub fn connect_queue_timeout(timeout: Millis) -> Millis {
    connect_timeout(timeout).saturating_add(10 * SECOND)
}

/// How long a message may take, given that parameter.
pub fn message_timeout(timeout: Millis) -> Millis {
    with_grace(timeout, timeout)
}

/// The C driver looks at each peer's deadlines only four times in a `timeout`, in whole seconds.
/// A slow peer that it might keep must be kept here too.
fn with_grace(limit: Millis, timeout: Millis) -> Millis {
    limit.saturating_add(timeout.div_ceil(4 * SECOND).saturating_mul(SECOND))
}
