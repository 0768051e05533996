// SPDX-License-Identifier: GPL-2.0

//! Agreeing on a connection: the request, and its acceptance or rejection.

use crate::cause::Cause;
use crate::errno::Errno;
use crate::nid::Nid;
use crate::wire::{self, Body, Bundle, Endpoint, Header, Limits, Order, Reason, Reject, Violation};
use crate::wire::{HANDSHAKE_LEN, MAX_FRAGMENTS, MAX_MESSAGE, OLD_VERSION, VERSION};
use core::{fmt, net::SocketAddrV4};

/// Every release of the C driver takes this fragment limit at the first request.
const OFFERED_FRAGMENTS: u16 = 256;
/// The newest version of the extensions.
pub const EXTENSIONS: u8 = 1;
/// A handshake carries that version in its credits field, which the C driver sends as 0 and never
/// reads. The high bits are this mark.
const EXTENSIONS_MARK: u8 = 0xe0;
const EXTENSIONS_VERSION: u8 = 0x0f;
/// With less, the credits that a peer may keep back would leave too few for the largest bundle.
const LEAST_EXTENDED_DEPTH: u8 = 8;
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

// The InfiniBand connection manager's reject codes. iWARP gives an error number instead: most
// devices report the peer's reject as a refusal, and siw as a reset.
const CM_NO_LISTENER: i32 = 8;
const CM_STALE: i32 = 10;
const CM_CONSUMER: i32 = 28;
const IWARP_REFUSED: i32 = Errno::ECONNREFUSED.code();
const IWARP_RESET: i32 = Errno::ECONNRESET.code();

/// What the two ends of a connection have agreed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// This end.
    pub local: Endpoint,
    /// The other end.
    pub peer: Endpoint,
    /// Requests in flight in each direction.
    pub depth: u8,
    /// The fragment limit. It binds only the peer, since our sinks have one fragment.
    pub fragments: u16,
    /// The version of the extensions; 0 for the standard protocol alone.
    pub extensions: u8,
}

impl Terms {
    /// The most LNet messages that so many credits can pay for.
    pub fn most_requests(&self, credits: u8) -> usize {
        let per_credit = if self.extensions > 0 {
            Bundle::MAX_COUNT
        } else {
            1
        };
        usize::from(credits).saturating_mul(per_credit.into())
    }

    pub(crate) fn header(&self, credits: u8) -> Header {
        Header {
            order: Order::Native,
            credits,
            from: self.local,
            to: self.peer,
        }
    }

    fn emit(&self, body: fn(Limits) -> Body<'static>, checksum: bool) -> [u8; HANDSHAKE_LEN] {
        let mut bytes = [0; HANDSHAKE_LEN];
        let body = body(Limits {
            depth: self.depth.into(),
            fragments: self.fragments,
            message_size: MAX_MESSAGE as u32,
        });
        let mark = match self.extensions {
            0 => 0,
            version => EXTENSIONS_MARK | version,
        };
        self.header(mark).emit(&body, &mut bytes);
        wire::seal(&mut bytes, Order::Native, checksum);
        bytes
    }

    /// The CONNACK that grants these terms.
    pub fn acceptance(&self, checksum: bool) -> [u8; HANDSHAKE_LEN] {
        self.emit(Body::ConnAck, checksum)
    }
}

/// The version of the extensions that a handshake names.
fn extensions_of(header: &Header) -> u8 {
    match header.credits & !EXTENSIONS_VERSION {
        EXTENSIONS_MARK => header.credits & EXTENSIONS_VERSION,
        _ => 0,
    }
}

fn check_limits(limits: &Limits) -> Result<(), Violation> {
    if limits.depth == 0 {
        Err(Violation::Limit("queue depth", 0))
    } else if limits.fragments == 0 {
        Err(Violation::Limit("fragment limit", 0))
    } else if limits.message_size as usize > MAX_MESSAGE {
        Err(Violation::Limit("message size", limits.message_size))
    } else {
        Ok(())
    }
}

/// The terms that a dial asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer(pub Terms);

/// How a dial that did not connect goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectFailure {
    /// Dial again with this offer.
    Retry(Offer),
    /// The peer's own dial has precedence; dial again only if that does not arrive.
    Race,
    /// Dial again, by another path.
    Detour,
    /// Give up.
    Fail(Cause),
}

impl ConnectFailure {
    /// Why the connection closes.
    pub fn cause(self) -> Cause {
        match self {
            Self::Fail(cause) => cause,
            Self::Retry(_) | Self::Race | Self::Detour => Cause::Disconnected,
        }
    }
}

impl Offer {
    /// The first offer to a peer, with extensions up to the given version.
    pub fn new(local: Endpoint, peer: Nid, depth: u8, extensions: u8) -> Self {
        Self(Terms {
            local,
            peer: Endpoint {
                nid: peer,
                stamp: 0,
            },
            depth,
            fragments: OFFERED_FRAGMENTS,
            extensions,
        })
    }

    /// Its CONNREQ.
    pub fn request(&self, checksum: bool) -> [u8; HANDSHAKE_LEN] {
        self.0.emit(Body::ConnReq, checksum)
    }

    /// Checks the peer's CONNACK, which may grant less than was asked.
    pub fn accepted(&self, private_data: &[u8]) -> Result<Terms, Violation> {
        let Self(asked) = *self;
        let (header, limits) = match Header::parse(private_data)? {
            (header, Body::ConnAck(limits)) => (header, limits),
            (_, other) => return Err(Violation::Unexpected(other.name())),
        };
        check_limits(&limits)?;
        if header.to != asked.local {
            return Err(Violation::Identity(header.to));
        }
        if header.from.nid != asked.peer.nid {
            return Err(Violation::Identity(header.from));
        }
        if limits.fragments > asked.fragments {
            return Err(Violation::Limit("fragment limit", limits.fragments.into()));
        }
        let extensions = extensions_of(&header);
        if extensions > asked.extensions
            || (extensions > 0 && limits.depth < LEAST_EXTENDED_DEPTH.into())
        {
            return Err(Violation::Limit("extensions version", extensions.into()));
        }
        let depth = u8::try_from(limits.depth).ok();
        Ok(Terms {
            local: asked.local,
            peer: header.from,
            depth: depth
                .filter(|&depth| depth <= asked.depth)
                .ok_or(Violation::Limit("queue depth", limits.depth.into()))?,
            fragments: limits.fragments,
            extensions,
        })
    }

    /// Decides what follows a reject, given the connection manager's status.
    pub fn rejected(&self, status: i32, private_data: &[u8]) -> ConnectFailure {
        let cause = match status {
            CM_STALE => return ConnectFailure::Retry(*self),
            CM_NO_LISTENER => Cause::NoListener,
            // On siw the close that follows a reject can overtake it.
            IWARP_RESET if private_data.is_empty() => return ConnectFailure::Retry(*self),
            CM_CONSUMER | IWARP_REFUSED | IWARP_RESET => match Reject::parse(private_data) {
                Ok(reject) => return self.renegotiate(&reject),
                Err(_) if private_data.is_empty() => Cause::TcpRefused,
                Err(_) => Cause::CmRejected(status),
            },
            _ => Cause::CmRejected(status),
        };
        ConnectFailure::Fail(cause)
    }

    fn renegotiate(&self, reject: &Reject) -> ConnectFailure {
        let Self(mut terms) = *self;
        let Limits {
            depth, fragments, ..
        } = reject.limits;
        terms.peer.stamp = reject.stamp;
        match reject.reason {
            _ if reject.version == OLD_VERSION => {
                return ConnectFailure::Fail(Cause::Rejected(Reason::INCOMPATIBLE));
            }
            Reason::RACE => return ConnectFailure::Race,
            Reason::STALE | Reason::INCOMPATIBLE => {}
            Reason::DEPTH if (1..terms.depth.into()).contains(&depth) => terms.depth = depth as u8,
            // A peer that uses a global memory region insists on its own limit, even if higher.
            Reason::FRAGMENTS
                if (1..=MAX_FRAGMENTS).contains(&fragments) && fragments != terms.fragments =>
            {
                terms.fragments = fragments;
            }
            reason => return ConnectFailure::Fail(Cause::Rejected(reason)),
        }
        ConnectFailure::Retry(Self(terms))
    }
}

/// Why this node turns a request down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It came from this port, and `require_privileged_port` is set.
    Unprivileged(u16),
    /// It is malformed.
    Malformed(Violation),
    /// It claims this NID, which is not its sender's.
    Impostor(Nid),
    /// It asks for this NID, which is not at this address.
    UnknownNid(Nid),
    /// The interface is starting or stopping.
    Early,
    /// It is meant for an earlier life of the interface.
    Stale,
    /// Its queue depth is above ours.
    Depth,
    /// Its fragment limit is above ours.
    Fragments,
    /// Our own dial has precedence.
    Race,
    /// Its sender has as many connections or handshakes as a peer may have.
    TooMany,
    /// This address has as many handshakes as it may have.
    Busy,
}

impl Refusal {
    /// Whether healthy nodes meet it in the normal course of connecting.
    pub fn is_routine(&self) -> bool {
        ![Reason::FATAL, Reason::NO_RESOURCES].contains(&self.reason())
    }

    /// What the peer is told.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Early => Reason::EARLY,
            Self::Stale => Reason::STALE,
            Self::Depth => Reason::DEPTH,
            Self::Fragments => Reason::FRAGMENTS,
            Self::Race => Reason::RACE,
            Self::TooMany | Self::Busy => Reason::NO_RESOURCES,
            Self::Unprivileged(_)
            | Self::Malformed(_)
            | Self::Impostor(_)
            | Self::UnknownNid(_) => Reason::FATAL,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unprivileged(port) => write!(
                f,
                "port {port} is unprivileged, and require_privileged_port is set"
            ),
            Self::Malformed(violation) => write!(f, "{violation}"),
            Self::Impostor(nid) => write!(f, "it claims to be {nid}"),
            Self::UnknownNid(nid) => write!(f, "it asks for {nid}, which is not at this address"),
            Self::Early => f.write_str("the interface is not active"),
            Self::Stale => f.write_str("stale incarnation"),
            Self::Depth => f.write_str("queue depth too large"),
            Self::Fragments => f.write_str("fragment limit too large"),
            Self::Race => f.write_str("this node is dialling it"),
            Self::TooMany => f.write_str("it has too many connections or handshakes"),
            Self::Busy => f.write_str("max_handshakes requests are under way already"),
        }
    }
}

/// The reject that ends a request for `cause`. `interface` is the incarnation and greatest queue
/// depth of the interface that was asked for, if it was found.
pub fn rejection(cause: &Cause, interface: Option<(u64, u8)>) -> [u8; Reject::LEN] {
    let (stamp, depth) = interface.unwrap_or_default();
    let reject = Reject {
        version: VERSION,
        reason: match cause {
            Cause::Refused(refusal) => refusal.reason(),
            Cause::WrongDevice => Reason::FATAL,
            _ => Reason::NO_RESOURCES,
        },
        stamp,
        limits: Limits {
            depth: depth.into(),
            fragments: interface.map_or(0, |_| MAX_FRAGMENTS),
            message_size: MAX_MESSAGE as u32,
        },
    };
    reject.emit(Order::Native)
}

/// A well-formed CONNREQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    header: Header,
    limits: Limits,
}

impl Request {
    /// Parses the request that came from `source`.
    pub fn parse(
        private_data: &[u8],
        source: SocketAddrV4,
        require_privileged_port: bool,
    ) -> Result<Self, Refusal> {
        if require_privileged_port && source.port() >= FIRST_UNPRIVILEGED_PORT {
            return Err(Refusal::Unprivileged(source.port()));
        }
        let (header, limits) = match Header::parse(private_data).map_err(Refusal::Malformed)? {
            (header, Body::ConnReq(limits)) => (header, limits),
            (_, other) => return Err(Refusal::Malformed(Violation::Unexpected(other.name()))),
        };
        check_limits(&limits).map_err(Refusal::Malformed)?;
        // The networks may differ: LNet 2.12 sends from whichever interface its caller specifies.
        if header.from.nid.address() != *source.ip() {
            return Err(Refusal::Impostor(header.from.nid));
        }
        Ok(Self { header, limits })
    }

    /// The interface that some bytes ask for, if they can be read at all. It is for the log.
    pub fn named(private_data: &[u8]) -> Option<Nid> {
        Header::parse(private_data)
            .ok()
            .map(|(header, _)| header.to.nid)
    }

    /// The interface that it asks for.
    pub fn target(&self) -> Nid {
        self.header.to.nid
    }

    /// The terms on which `local`, which allows `max_depth` and `extensions`, can accept.
    ///
    /// Too large a request is refused, not granted in part: a C peer that is granted less than
    /// it asked for leaks DMA mappings.
    pub fn terms(&self, local: Endpoint, max_depth: u8, extensions: u8) -> Result<Terms, Refusal> {
        if ![0, local.stamp].contains(&self.header.to.stamp) {
            Err(Refusal::Stale)
        } else if self.limits.depth > max_depth.into() {
            Err(Refusal::Depth)
        } else if self.limits.fragments > MAX_FRAGMENTS {
            Err(Refusal::Fragments)
        } else {
            let depth = self.limits.depth as u8;
            Ok(Terms {
                local,
                peer: self.header.from,
                depth,
                fragments: self.limits.fragments,
                extensions: match depth {
                    LEAST_EXTENDED_DEPTH.. => extensions_of(&self.header).min(extensions),
                    _ => 0,
                },
            })
        }
    }
}
