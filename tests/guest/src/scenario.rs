//! A named test on some guests.

use crate::adapter;
use crate::inputs::{Dma, Driver, Inputs};
use crate::link::Link;
use crate::node::Node;
use crate::platform::Platform;
use crate::vm::Setup;
use anyhow::Result;

/// What a scenario cannot run without.
#[derive(Clone, Copy)]
pub enum Need {
    Lustre,
    /// Lustre, built with its own driver.
    CDriver,
    /// Lustre, built with its server and its client.
    FileSystem,
    /// The stand-in LNet.
    Host,
    /// The scripted peer, or `o2ibctl`.
    Peer,
    /// A kernel with the options of `debug.config`.
    DebugKernel,
    /// Devices without a `dma_device`.
    VirtualDma,
    /// Guests in which the scenario can load `strict_adapter` itself.
    OwnAdapter,
    /// Many minutes.
    Long,
}

impl Need {
    fn unmet(self, inputs: &Inputs) -> Option<&'static str> {
        let lustre = inputs.lustre().is_ok();
        match self {
            Self::Lustre if !lustre => Some("needs Lustre's LNet and tools; give LUSTRE="),
            Self::CDriver if inputs.driver(Driver::C).is_err() => {
                Some("needs Lustre with its C driver; give LUSTRE=")
            }
            Self::CDriver if inputs.dma == Dma::Bounced => Some("C fails with bounced buffers"),
            Self::FileSystem if !inputs.has_module("osd_wbcfs") => {
                Some("needs Lustre with its server and its client; give LUSTRE=")
            }
            Self::VirtualDma if inputs.dma != Dma::Virtual => Some("run without DMA="),
            Self::OwnAdapter if inputs.adapter.is_some() => Some("run without ADAPTER="),
            Self::OwnAdapter if !inputs.fixture(adapter::MODULE).exists() => {
                Some("strict_adapter needs Linux 5.15 or later")
            }
            Self::Long if inputs.length(true, false) => Some("takes long; give LONG=1"),
            Self::Host if lustre => Some("needs the stand-in LNet; run without LUSTRE="),
            Self::Peer if inputs.dma == Dma::Bounced => {
                Some("a program's memory cannot be bounced")
            }
            Self::Peer if inputs.ctl.is_none() => {
                Some("needs programs for its machine; give --peer and --ctl")
            }
            Self::DebugKernel if !inputs.kernel_has("LOCK_STAT") => Some("needs KERNEL=debug"),
            _ => None,
        }
    }
}

type Body = Box<dyn Fn(&[Node]) -> Result<()>>;

pub struct Scenario {
    /// Ends with the kind of device.
    pub name: String,
    pub link: Link,
    pub nodes: usize,
    pub body: Body,
    /// If set, the guests are booted in this way, for this scenario alone.
    pub own_guests: Option<Setup>,
    /// Each node's, if it has guests of its own.
    pub platforms: Vec<Platform>,
    needs: Vec<Need>,
}

impl Scenario {
    /// `body` gets `N` nodes with an RDMA device each. The runner tears them down and checks them.
    pub fn new<const N: usize>(
        name: impl AsRef<str>,
        link: Link,
        body: impl Fn(&[Node; N]) -> Result<()> + 'static,
    ) -> Self {
        Self {
            name: format!("{}/{link}", name.as_ref()),
            link,
            nodes: N,
            body: Box::new(move |nodes| body(nodes.try_into()?)),
            own_guests: None,
            platforms: vec![Platform::Own],
            needs: Vec::new(),
        }
    }

    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// For a scenario that needs kernel options, or changes a guest for good.
    pub fn own_guests(mut self, kernel_options: &'static str) -> Self {
        self.own_guests.get_or_insert_default().kernel_options = kernel_options;
        self
    }

    /// For a scenario that calls `Node::load_adapter`.
    pub fn with_own_adapter(mut self) -> Self {
        self.own_guests.get_or_insert_default();
        self.needs(Need::OwnAdapter)
    }

    pub fn on<const N: usize>(mut self, platforms: [Platform; N]) -> Self {
        self.own_guests.get_or_insert_default();
        self.platforms = platforms.into();
        self
    }

    pub fn on_two_numa_nodes(mut self) -> Self {
        self.own_guests.get_or_insert_default().numa = true;
        self
    }

    pub fn on_one_segment(mut self) -> Self {
        self.own_guests.get_or_insert_default().one_segment = true;
        self
    }

    pub fn reason_to_skip(&self, inputs: &Inputs) -> Option<&'static str> {
        let unmet = self.needs.iter().find_map(|need| need.unmet(inputs));
        let unbuilt = || (self.platforms.iter()).find_map(|other| other.reason_to_skip(inputs));
        let lacks_siw = self.link == Link::Siw && !inputs.has_module("siw");
        let needs_rxe = self.link != Link::Rxe && inputs.adapter.is_some();
        unmet
            .or_else(unbuilt)
            .or(lacks_siw.then_some("the kernel has no siw"))
            .or(needs_rxe.then_some("ADAPTER= applies to rxe only"))
    }
}
