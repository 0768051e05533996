// SPDX-License-Identifier: GPL-2.0

use crate::common::endpoint;
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::Refusal;
use o2ib_proto::incident::{History, Incident, REMEMBERED, Stage};
use o2ib_proto::latency::Latency;
use o2ib_proto::link::Sequence;
use o2ib_proto::time::Instant;
use o2ib_proto::wire::{Reason, Violation};

const PAGE: &str = include_str!("../../../../docs/troubleshooting.md");

fn incident(peer: u8, cause: Cause) -> Incident {
    Incident {
        stage: Stage::Dial,
        local: endpoint(1).nid,
        peer: endpoint(peer).nid,
        cause,
    }
}

/// Each cause that is logged, with words of its cure.
fn causes() -> Vec<(Cause, &'static str)> {
    use Cause::*;
    let (errno, nid) = (Errno::EIO, endpoint(3).nid);
    vec![
        (NoListener, "service"),
        (NoAddress(errno), "subnet"),
        (NoRoute(errno), "subnet manager"),
        (Silent, "ARP"),
        (ConnectTimeout, "ARP"),
        (Unreachable, "ARP"),
        (WrongDevice, "source routing"),
        (RetriesExceeded, "MTU"),
        (Unexplained, "MTU"),
        (Timeout, "`timeout`"),
        (DeviceRemoved, "driver"),
        (Rejected(Reason::FATAL), "require_privileged_port"),
        (Rejected(Reason::DEPTH), "peer_credits"),
        (Rejected(Reason::FRAGMENTS), "update"),
        (Rejected(Reason::INCOMPATIBLE), "update"),
        (Rejected(Reason::EARLY), "wait"),
        (Rejected(Reason::NO_RESOURCES), "peer's log"),
        (CmRejected(26), "MTU"),
        (CmRejected(3), "peer's log"),
        (Reset, "peer's log"),
        (
            SmallerMtu {
                path: 4096,
                port: 1024,
            },
            "MTU",
        ),
        (
            SmallerDepth {
                agreed: 8,
                wanted: 32,
            },
            "peer_credits",
        ),
        (Refused(Refusal::UnknownNid(nid)), "network number"),
        (
            Refused(Refusal::Unprivileged(2000)),
            "use_privileged_port=1",
        ),
        (Refused(Refusal::Impostor(nid)), "source routing"),
        (Refused(Refusal::TooMany), "conns_per_peer"),
        (Refused(Refusal::Busy), "max_handshakes"),
        (Violation(self::Violation::NoCredit), "share an address"),
        (
            InvalidMessage(self::Violation::Truncated),
            "share an address",
        ),
        (HeaderRefused(errno), "share an address"),
        (Simulated, "net_drop_del"),
        (Setup("make a queue pair", Errno::ENOMEM), "free memory"),
        (NoPrivilegedPort, "use_privileged_port=0"),
        (AddressRemoved, "add the address"),
        (NoIpRoute(errno), "subnet"),
        (NoArpReply, "ARP"),
        (TcpRefused, "service"),
        (PostFailed(errno), "adapter"),
        (ConnectError(errno), "adapter"),
        (Transport("local protection error"), "adapter"),
    ]
}

#[test]
fn each_line_has_both_nids_a_cure_and_an_entry_in_the_manual() {
    let keys = PAGE.lines().filter(|line| line.starts_with("| `"));
    let keys = keys.flat_map(|line| {
        line.split(" | ")
            .next()
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2)
    });
    let keys = Vec::from_iter(keys);
    for (cause, cure) in causes() {
        let line = incident(2, cause).to_string();
        let start = format!(
            "{}: cannot connect to {}: {cause}",
            endpoint(1).nid,
            endpoint(2).nid
        );
        let given = line.strip_prefix(&(start + ". Cure: "));
        assert!(given.is_some_and(|given| given.contains(cure)), "{line}");
        assert!(!line.contains('"') && line.len() < 400, "{line}");
        assert!(
            keys.iter().any(|key| cause.to_string().contains(key)),
            "no entry for {cause}"
        );
    }
    assert_eq!(Cause::Disconnected.cure(), None);
}

#[test]
fn the_stages_have_the_names_that_debugfs_shows() {
    let stages = [Stage::Dial, Stage::Accept, Stage::Open, Stage::Close];
    assert_eq!(stages.map(Stage::name), ["dial", "accept", "open", "close"]);
}

#[test]
fn repeats_push_nothing_out_of_the_history() {
    let mut history = History::default();
    let mut record = |peer, time| history.record(incident(peer, Cause::Silent), Instant(time));
    (2..20).for_each(|peer| record(peer, 0));
    (1..=100).for_each(|time| record(10, time));
    let kept = Vec::from_iter(history.iter().map(|e| (e.incident.peer, e.count, e.last.0)));
    let older = (4..20)
        .rev()
        .filter(|&peer| peer != 10)
        .map(|peer| (endpoint(peer).nid, 1, 0));
    let expected = Vec::from_iter([(endpoint(10).nid, 101, 100)].into_iter().chain(older));
    assert_eq!((kept.len(), kept), (REMEMBERED, expected));
}

#[test]
fn one_chain_in_32_is_timed_until_its_own_completion() {
    let mut latency = Latency::default();
    latency.posting(Sequence(3), || 1000);
    latency.completed(Sequence(0), Sequence(2), || panic!("too soon"));
    latency.completed(Sequence(2), Sequence(5), || 1080);
    assert_eq!((latency.mean(), latency.longest()), (80, 80));
    (6..37).for_each(|last| latency.posting(Sequence(last), || panic!("not its turn")));
    latency.posting(Sequence(37), || 2000);
    latency.completed(Sequence(5), Sequence(37), || 2016);
    assert_eq!((latency.mean(), latency.longest()), (72, 80));
}
