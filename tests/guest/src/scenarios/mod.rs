//! The scenarios, by subject. Each file has a function `all`, listed below.

mod adapter;
mod blocked_upcalls;
mod churn;
mod connections;
mod ctl;
mod ctl_doctor;
mod drop_in;
mod explanations;
mod extensions;
mod faults;
mod field;
mod files;
mod gpu;
mod host;
mod host_dma;
mod install;
mod loading;
mod monitoring;
mod negotiation;
mod parameters;
mod peer;
mod peer_bad_messages;
mod peer_floods;
mod peer_handshake;
mod peer_trespass;
mod placement;
mod platforms;
mod rails;
mod resources;
mod routing;
mod sanitizers;
mod traffic;

use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::node::Node;
use crate::scenario::{Need, Scenario};
use anyhow::Result;

pub use field::title;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(traffic::all());
    all.extend(extensions::all());
    all.extend(parameters::all());
    all.extend(loading::all());
    all.extend(drop_in::all());
    all.extend(explanations::all());
    all.extend(monitoring::all());
    all.extend(ctl::all());
    all.extend(ctl_doctor::all());
    all.extend(placement::all());
    all.extend(negotiation::all());
    all.extend(connections::all());
    all.extend(routing::all());
    all.extend(files::all());
    all.extend(faults::all());
    all.extend(blocked_upcalls::all());
    all.extend(churn::all());
    all.extend(rails::all());
    all.extend(adapter::all());
    all.extend(resources::all());
    all.extend(sanitizers::all());
    all.extend(host::all());
    all.extend(host_dma::all());
    all.extend(gpu::all());
    all.extend(peer::all());
    all.extend(peer_handshake::all());
    all.extend(peer_bad_messages::all());
    all.extend(peer_trespass::all());
    all.extend(peer_floods::all());
    all.extend(platforms::all());
    all.extend(install::all());
    all
}

/// The drivers of two nodes, and the device that they use.
#[derive(Clone, Copy)]
struct Pair {
    drivers: [Driver; 2],
    link: Link,
}

impl Pair {
    /// C cannot start on siw.
    const ALL: [Self; 4] = [
        Self {
            drivers: [Ours, Ours],
            link: Link::Rxe,
        },
        Self {
            drivers: [Ours, Ours],
            link: Link::Siw,
        },
        Self {
            drivers: [Ours, C],
            link: Link::Rxe,
        },
        Self {
            drivers: [C, Ours],
            link: Link::Rxe,
        },
    ];

    /// A scenario named like `<name>/ours-c/rxe`.
    fn scenario(
        self,
        name: &str,
        body: impl Fn(&[Node; 2], [Driver; 2]) -> Result<()> + 'static,
    ) -> Scenario {
        let [first, second] = self.drivers;
        let name = format!("{name}/{first}-{second}");
        let scenario = Scenario::new(name, self.link, move |nodes| body(nodes, self.drivers));
        if self.drivers.contains(&C) {
            scenario.needs(Need::CDriver)
        } else {
            scenario
        }
    }
}

/// One scenario for each `Pair`.
fn for_each_pair(name: &str, body: fn(&[Node; 2], [Driver; 2]) -> Result<()>) -> [Scenario; 4] {
    Pair::ALL.map(|pair| pair.scenario(name, body))
}

/// One scenario for each kind of device.
fn for_each_link<const N: usize>(name: &str, body: fn(&[Node; N]) -> Result<()>) -> [Scenario; 2] {
    Link::ALL.map(|link| Scenario::new(name, link, body))
}

/// Brings up both nodes with the same options.
fn both_up([a, b]: &[Node; 2], [first, second]: [Driver; 2], options: &str) -> Result<()> {
    a.up(first, options)?;
    b.up(second, options)
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_unique() {
        let mut seen = std::collections::HashSet::new();
        for scenario in super::all() {
            assert!(
                seen.insert(scenario.name.clone()),
                "two are named {}",
                scenario.name
            );
        }
    }
}
