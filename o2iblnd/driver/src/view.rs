// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs. `docs/monitoring.md` has their format.

use crate::channel::Channel;
use crate::driver::Rails;
use crate::interface::Interface;
use crate::peer::Peer;
use compat::debugfs::Directory;
use compat::{Result, clock, log};
use core::fmt::{self, Write};
use kernel::sync::Arc;
use o2ib_proto::incident::Entry;

pub(crate) fn create(rails: &Arc<Rails>) -> Result<Directory<Rails>> {
    Directory::new(
        rails,
        &[
            (c"interfaces", interfaces),
            (c"peers", peers),
            (c"connections", connections),
            (c"failures", failures),
        ],
    )
}

/// Logs what debugfs shows of a peer.
pub(crate) fn log_peer(peer: &Peer) {
    log::notice(format_args!("{}", PeerLine(peer)));
    for channel in peer.channels() {
        log::notice(format_args!("{}", ConnectionLine(&channel)));
    }
}

fn each_interface(rails: &Rails, mut show: impl FnMut(&Interface) -> fmt::Result) -> fmt::Result {
    (rails.iter()).try_for_each(|rail| rail.interfaces().try_for_each(|interface| show(&interface)))
}

fn each_peer(rails: &Rails, mut show: impl FnMut(&Peer) -> fmt::Result) -> fmt::Result {
    each_interface(rails, |interface| {
        interface.peers.iter().try_for_each(|peer| show(&peer))
    })
}

fn interfaces(rails: &Rails, to: &mut dyn Write) -> fmt::Result {
    each_interface(rails, |interface| {
        let (rail, local) = (&interface.rail, interface.local);
        let pollers = rail.pollers();
        let state = match (&pollers, rail.is_usable()) {
            (None, _) => "no-device",
            (_, false) => "down",
            (_, true) => "up",
        };
        write!(
            to,
            "local={} state={state} incarnation={}",
            local.nid, local.stamp
        )?;
        write!(to, " peer_credits={}", interface.peer_credits)?;
        if let Some(pollers) = pollers {
            let device = &pollers.device;
            write!(to, " device={} port={}", Word(device.name()), device.port())?;
            write!(to, " transport={} mtu={}", device.transport(), device.mtu())?;
            write!(
                to,
                " max_depth={}",
                device.limits().depth(interface.peer_credits)
            )?;
        }
        writeln!(to)
    })
}

fn peers(rails: &Rails, to: &mut dyn Write) -> fmt::Result {
    each_peer(rails, |peer| writeln!(to, "{}", PeerLine(peer)))
}

fn connections(rails: &Rails, to: &mut dyn Write) -> fmt::Result {
    each_peer(rails, |peer| {
        (peer.channels()).try_for_each(|channel| writeln!(to, "{}", ConnectionLine(&channel)))
    })
}

fn failures(rails: &Rails, to: &mut dyn Write) -> fmt::Result {
    rails.iter().try_for_each(|rail| {
        rail.history.lock().iter().try_for_each(
            |Entry {
                 incident,
                 count,
                 last,
             }| {
                let (cause, age) = (incident.cause, last.until(clock::now()));
                write!(to, "local={} peer={} ", incident.local, incident.peer)?;
                write!(
                    to,
                    "stage={} count={count} age_ms={age} ",
                    incident.stage.name()
                )?;
                writeln!(
                    to,
                    "cause=\"{cause}\" cure=\"{}\"",
                    cause.cure().unwrap_or_default()
                )
            },
        )
    })
}

/// A name that an administrator has chosen, as one value.
struct Word<'a>(&'a [u8]);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                f.write_char(byte.into())
            }
            _ => write!(f, "%{byte:02x}"),
        })
    }
}

struct PeerLine<'a>(&'a Peer);

impl fmt::Display for PeerLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(peer) = self;
        let [connections, handshakes, waiting] = peer.counts();
        let state = match (connections, handshakes, peer.is_suspect()) {
            (1.., ..) => "connected",
            (_, 1.., _) => "connecting",
            (.., true) => "failed",
            _ => "idle",
        };
        write!(
            f,
            "local={} peer={} state={state}",
            peer.interface.local.nid, peer.nid
        )?;
        write!(
            f,
            " connections={connections} handshakes={handshakes} waiting={waiting}"
        )
    }
}

struct ConnectionLine<'a>(&'a Channel);

impl fmt::Display for ConnectionLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(channel) = self;
        let (peer, seen) = (&channel.peer, channel.view());
        write!(
            f,
            "local={} peer={} conn={}",
            peer.interface.local.nid, peer.nid, channel.id
        )?;
        let (Some(link), pair) = seen else {
            return f.write_str(" state=connecting");
        };
        let (cause, last_heard) = channel.epitaph();
        write!(f, " state={}", cause.map_or("established", |_| "closing"))?;
        let numbers = [
            ("depth", link.terms.depth.into()),
            ("extensions", link.terms.extensions.into()),
            ("mtu", channel.path_mtu.into()),
            ("partition", channel.partition as u64),
            ("node", pair.node.into()),
            ("credits", link.credits.into()),
            ("owed", link.owed.into()),
            ("queued", link.queued as u64),
            ("answering", link.answering as u64),
            ("awaiting", link.awaiting as u64),
            ("posted", pair.posted.into()),
            ("tx_messages", link.sent.messages),
            ("tx_bytes", link.sent.bytes),
            ("rx_messages", link.received.messages),
            ("rx_bytes", link.received.bytes),
            ("latency_us", pair.mean_latency),
            ("max_latency_us", pair.longest_latency),
            ("idle_ms", last_heard.until(clock::now())),
        ];
        (numbers.iter()).try_for_each(|(name, value): &(_, u64)| write!(f, " {name}={value}"))
    }
}
