// SPDX-License-Identifier: GPL-2.0

//! Why a connection ended or never began.

use crate::cure::CM_INVALID_MTU;
use crate::errno::Errno;
use crate::handshake::Refusal;
use crate::outcome::{Health, Outcome};
use crate::wire::{Reason, Violation};
use core::fmt;

/// The reason for closing. Every failure becomes one of these and takes the one close path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The peer closed the connection.
    Disconnected,
    /// The device flushed the queue pair, as iWARP does when the peer closes.
    Flushed,
    /// The device flushed the queue pair, which on other transports means that it has failed.
    Unexplained,
    /// The interface is going down.
    Shutdown,
    /// An administrator asked for it.
    Requested,
    /// The peer has connected anew, with another incarnation.
    Restarted,
    /// The RDMA device is gone.
    DeviceRemoved,
    /// The peer broke the protocol.
    Violation(Violation),
    /// The peer broke the protocol in a way that fails one message and keeps the connection.
    InvalidMessage(Violation),
    /// LNet would not take a header.
    HeaderRefused(Errno),
    /// The device reported this failure.
    Transport(&'static str),
    /// The device gave up repeating a packet.
    RetriesExceeded,
    /// The device would not take a work request.
    PostFailed(Errno),
    /// A message outlived the timeout.
    Timeout,
    /// The peer's device did not acknowledge a zero-length write.
    Silent,
    /// The peer's host answered no ARP request during a connection attempt.
    NoArpReply,
    /// LNet's fault injection asked for it.
    Simulated,
    /// The peer's address did not resolve.
    NoAddress(Errno),
    /// This node's IP stack refused to send to the peer's address.
    NoIpRoute(Errno),
    /// No network interface has the local address.
    AddressRemoved,
    /// Every privileged source port is in use.
    NoPrivilegedPort,
    /// No route to it was found.
    NoRoute(Errno),
    /// The connection runs over another RDMA device than its interface.
    WrongDevice,
    /// Nothing listens at the peer's port.
    NoListener,
    /// The same on iWARP, where the peer refuses the TCP connection.
    TcpRefused,
    /// The peer's driver refused.
    Rejected(Reason),
    /// The peer's connection manager refused, with this code.
    CmRejected(i32),
    /// The connection manager got no answer.
    Unreachable,
    /// The connection manager failed.
    ConnectError(Errno),
    /// The peer hung up during the handshake.
    Reset,
    /// The handshake took too long.
    ConnectTimeout,
    /// This step of setting up a connection failed.
    Setup(&'static str, Errno),
    /// The peer's packets are larger than this port takes.
    SmallerMtu {
        /// The peer's.
        path: u32,
        /// Ours.
        port: u32,
    },
    /// The peer has granted less than was asked, which is no fault.
    SmallerDepth {
        /// The depth in force.
        agreed: u8,
        /// Ours.
        wanted: u8,
    },
    /// The address has moved to another device, as when a bond fails over.
    Moved,
    /// This node refused the peer's request.
    Refused(Refusal),
}

impl Cause {
    /// Whether an administrator should hear of it, and LNet should think less of the peer.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Disconnected
            | Self::Flushed
            | Self::Shutdown
            | Self::Requested
            | Self::SmallerDepth { .. }
            | Self::Moved
            | Self::Restarted => false,
            Self::Refused(refusal) => !refusal.is_routine(),
            _ => true,
        }
    }

    /// The status of messages whose connection was never established. LNet resends after
    /// `LocalDropped` and `RemoteDropped`, and never after `NetworkTimeout`, so that code is used
    /// only where the C driver uses it.
    pub fn unsent_outcome(&self) -> Outcome {
        let (errno, health) = match *self {
            Self::NoAddress(_) | Self::NoRoute(_) | Self::NoListener => {
                (Errno::EHOSTUNREACH, Health::NetworkTimeout)
            }
            Self::Rejected(_) | Self::CmRejected(_) | Self::TcpRefused => {
                (Errno::ECONNREFUSED, Health::RemoteDropped)
            }
            Self::ConnectTimeout
            | Self::Timeout
            | Self::Silent
            | Self::NoArpReply
            | Self::Unreachable
            | Self::DeviceRemoved
            | Self::WrongDevice
            | Self::Moved => (Errno::ENETDOWN, Health::LocalDropped),
            Self::AddressRemoved | Self::NoPrivilegedPort => {
                (Errno::EADDRNOTAVAIL, Health::LocalDropped)
            }
            Self::ConnectError(_)
            | Self::Transport(_)
            | Self::RetriesExceeded
            | Self::Unexplained
            | Self::SmallerMtu { .. }
            | Self::SmallerDepth { .. } => (Errno::ENOTCONN, Health::LocalDropped),
            Self::Reset | Self::Disconnected | Self::Flushed | Self::Restarted => {
                (Errno::ECONNRESET, Health::LocalDropped)
            }
            Self::Setup(_, errno) | Self::PostFailed(errno) | Self::NoIpRoute(errno) => {
                (errno, Health::LocalDropped)
            }
            Self::Requested => (Errno::EIO, Health::LocalError),
            Self::Shutdown => (Errno::ESHUTDOWN, Health::LocalAborted),
            Self::Violation(_)
            | Self::InvalidMessage(_)
            | Self::HeaderRefused(_)
            | Self::Simulated
            | Self::Refused(_) => (Errno::ECONNABORTED, Health::LocalError),
        };
        Outcome::Failed(errno, health)
    }
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<Refusal> for Cause {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disconnected => f.write_str("the peer disconnected"),
            Self::Flushed => f.write_str("the device flushed the queue pair"),
            Self::Unexplained => {
                f.write_str("the device failed the queue pair, and gave no reason")
            }
            Self::Shutdown => f.write_str("the interface is shutting down"),
            Self::Requested => f.write_str("closed on request"),
            Self::Restarted => f.write_str("the peer restarted"),
            Self::DeviceRemoved => f.write_str("the RDMA device is gone"),
            Self::Violation(violation) => write!(f, "protocol error: {violation}"),
            Self::InvalidMessage(error) => write!(f, "failed one invalid message: {error}"),
            Self::HeaderRefused(errno) => write!(f, "LNet refused a message: {errno}"),
            Self::Transport(text) => write!(f, "the device reported: {text}"),
            Self::PostFailed(errno) => write!(f, "cannot post a work request: {errno}"),
            Self::RetriesExceeded => f.write_str("retries exceeded: packets were not acknowledged"),
            Self::SmallerMtu { path, port } => write!(
                f,
                "its MTU is {path} and this port's {port}, so large messages may be lost"
            ),
            Self::SmallerDepth { agreed, wanted } => write!(
                f,
                "the queue depth is {agreed}, not {wanted}, since the peer allows no more"
            ),
            Self::Moved => f.write_str("the address has moved to another RDMA device"),
            Self::Timeout => f.write_str("a message timed out"),
            Self::Silent => f.write_str("the peer has gone silent"),
            Self::Simulated => f.write_str("simulated error from an LNet drop rule"),
            Self::NoArpReply => f.write_str("its host does not answer ARP requests"),
            Self::NoAddress(errno) | Self::NoIpRoute(errno) => {
                write!(f, "cannot resolve the address: {errno}")
            }
            Self::AddressRemoved => f.write_str("no network interface has the local address"),
            Self::NoPrivilegedPort => f.write_str("all privileged source ports are in use"),
            Self::NoRoute(errno) => write!(f, "cannot resolve a route: {errno}"),
            Self::WrongDevice => f.write_str("the route uses another RDMA device"),
            Self::NoListener | Self::TcpRefused => f.write_str("no listener"),
            Self::Rejected(reason) => write!(f, "rejected: {reason}"),
            Self::CmRejected(CM_INVALID_MTU) => {
                f.write_str("rejected: the path's MTU is too large")
            }
            Self::CmRejected(code) => write!(f, "rejected by its connection manager, code {code}"),
            Self::Unreachable => f.write_str("the peer is unreachable"),
            Self::ConnectError(errno) => write!(f, "the connection manager failed: {errno}"),
            Self::Reset => f.write_str("reset during the handshake"),
            Self::ConnectTimeout => f.write_str("timed out while connecting"),
            Self::Setup(step, errno) => write!(f, "cannot {step}: {errno}"),
            Self::Refused(refusal) => write!(f, "refused: {refusal}"),
        }
    }
}
