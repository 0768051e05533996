// SPDX-License-Identifier: GPL-2.0

//! What an administrator should look at, for each cause. `docs/troubleshooting.md` has more.

use crate::cause::Cause;
use crate::errno::Errno;
use crate::handshake::Refusal;
use crate::wire::Reason;

/// The connection manager's reject of a path MTU that its port cannot carry.
pub const CM_INVALID_MTU: i32 = 26;

const PEERS_LOG: &str = "see the peer's log";
const SAME_MTU: &str = "set the same MTU on both ports and on the switches";
const ARP: &str = "with two rails in one subnet, use source routing and strict ARP";

impl Cause {
    /// The likely cure, unless nothing is wrong.
    pub fn cure(&self) -> Option<&'static str> {
        let is_worth_it = self.is_fault() || matches!(self, Self::SmallerDepth { .. });
        is_worth_it.then_some(match *self {
            Self::SmallerDepth { .. } => cure_of_reject(Reason::DEPTH),
            Self::NoListener | Self::TcpRefused => "check that LNet is up there, with the same `service`",
            Self::AddressRemoved => "add the address again, or delete the LNet interface",
            Self::NoAddress(_) | Self::NoIpRoute(_) => "check the address, the subnet and that the peer answers ping",
            Self::NoRoute(_) => "check the subnet manager and the partition, or the RoCE GIDs",
            Self::Silent | Self::NoArpReply | Self::ConnectTimeout | Self::Unreachable => {
                "check that the peer and its link are up, and that the right port answers ARP"
            }
            Self::RetriesExceeded | Self::Unexplained => {
                "check the peer, the links' error counters, the MTU along the path, and on RoCE flow control"
            }
            Self::WrongDevice => ARP,
            Self::CmRejected(CM_INVALID_MTU) | Self::SmallerMtu { .. } => SAME_MTU,
            Self::DeviceRemoved => "load the adapter's driver again, and the interface will return",
            Self::Timeout => "check the peer's load and memory, or raise `timeout`",
            Self::Rejected(reason) => cure_of_reject(reason),
            Self::Refused(refusal) => cure_of_refusal(refusal),
            Self::Violation(_) | Self::InvalidMessage(_) | Self::HeaderRefused(_) => {
                "check that no two nodes share an address, and report this if it recurs"
            }
            Self::Simulated => "remove the rule with `lctl net_drop_del`",
            Self::Setup(_, Errno::ENOMEM) | Self::PostFailed(Errno::ENOMEM) => {
                "free memory, or lower `peer_credits` and `conns_per_peer`"
            }
            Self::NoPrivilegedPort => "lower `conns_per_peer`, or set `use_privileged_port=0`",
            Self::Setup(..) | Self::PostFailed(_) | Self::Transport(_) | Self::ConnectError(_) => {
                "see the adapter's messages in this log"
            }
            _ => PEERS_LOG,
        })
    }
}

fn cure_of_reject(reason: Reason) -> &'static str {
    match reason {
        Reason::FATAL => {
            "check that the peer has this network at that address, and its `require_privileged_port`"
        }
        Reason::DEPTH => "set the same `peer_credits` on both",
        Reason::INCOMPATIBLE | Reason::FRAGMENTS => "update the peer's Lustre",
        Reason::EARLY => "wait until LNet has started there",
        _ => PEERS_LOG,
    }
}

fn cure_of_refusal(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Unprivileged(_) => "set `use_privileged_port=1` on the peer",
        Refusal::UnknownNid(_) => "give both nodes the same network number",
        Refusal::Impostor(_) => ARP,
        Refusal::Busy => "raise `max_handshakes`",
        Refusal::TooMany => "lower `conns_per_peer` on the peer",
        _ => "check what else on the peer dials this port",
    }
}
