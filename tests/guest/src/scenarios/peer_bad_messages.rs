// SPDX-License-Identifier: GPL-2.0
//! A bad message closes at most its own connection, and the log says who sent it and why.

use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::Host;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::peer_bench::Bench;
use crate::scenario::{Need, Scenario};
use anyhow::{Context, Result, ensure};

/// Steps that end in a bad message, and a word that the logged cause must hold.
type Case = (&'static str, &'static str);

/// The driver logs at most 10 lines in 5 s, so a group has fewer cases than that.
const GROUPS: [(&str, &[Case]); 4] = [
    (
        "header",
        &[
            ("send NOOP length=5", "truncated"),
            ("send NOOP length=47", "truncated"),
            ("send NOOP nob=49", "truncated"),
            ("send NOOP magic=0x0be91b92", "magic"),
            ("send NOOP version=0x13", "version"),
            ("send NOOP type=0xd8", "type"),
            (
                "set checksum=wrong; send NOOP; set checksum=none",
                "checksum",
            ),
        ],
    ),
    (
        "identity",
        &[
            ("send NOOP srcnid=+1", "NID"),
            ("send NOOP dstnid=+1", "NID"),
            ("send NOOP srcstamp=+1", "stamp"),
            ("send NOOP dststamp=+1", "stamp"),
            ("send NOOP credits=1", "credits"),
            ("send CONNREQ", "CONNREQ"),
            ("send CONNACK", "CONNACK"),
        ],
    ),
    (
        "request",
        &[
            ("send PUT_REQ nob=127 length=127", "truncated"),
            ("send IMMEDIATE lnet_type=4", "LNet type"),
            ("send GET_REQ fragments=0", "0 fragments"),
            ("send GET_REQ fragments=258", "258 fragments"),
            ("send GET_REQ nfrags=2", "truncated"),
        ],
    ),
    (
        "answer",
        &[
            ("send PUT_ACK cookie=77", "cookie"),
            ("send PUT_NAK cookie=77", "cookie"),
            ("send PUT_DONE cookie=77", "cookie"),
            ("send GET_DONE cookie=77", "cookie"),
            ("send PUT_REQ; expect PUT_ACK; send GET_DONE", "cookie"),
            (
                "send PUT_REQ; expect PUT_ACK; send PUT_DONE status=48; send PUT_DONE",
                "cookie",
            ),
        ],
    ),
];

/// These fail one message, and the connection stays.
const DISCARDED: &[Case] = &[
    (
        "send PUT_REQ src_nid=0x9000000000000; expect PUT_NAK",
        "loopback",
    ),
    (
        "send PUT_REQ lnet_type=GET payload_length=0; expect PUT_NAK",
        "LNet type",
    ),
    ("send GET_REQ lnet_type=PUT; expect GET_DONE", "LNet type"),
    (
        "send PUT_REQ; expect PUT_ACK; send PUT_DONE status=49",
        "length 49",
    ),
];

/// What the driver is asked to send, and the bad answer that it gets.
const BAD_ANSWERS: [(&str, &str, Case); 5] = [
    ("get", "GET_REQ", ("send PUT_ACK", "cookie")),
    ("get", "GET_REQ", ("send PUT_DONE", "cookie")),
    ("put", "PUT_REQ", ("send GET_DONE", "cookie")),
    (
        "put",
        "PUT_REQ",
        ("send PUT_ACK fragments=0", "0 fragments"),
    ),
    (
        "put",
        "PUT_REQ",
        ("send PUT_ACK fragments=258", "258 fragments"),
    ),
];

pub fn all() -> Vec<Scenario> {
    let group = |(name, cases)| {
        let body = move |nodes: &[Node; 2]| unprompted(nodes, cases);
        Scenario::new(format!("peer/bad-message/{name}"), Link::Rxe, body)
    };
    let prompted = Scenario::new("peer/bad-message/prompted", Link::Rxe, prompted);
    let discarded = Scenario::new("peer/bad-message/discarded", Link::Rxe, check_discarded);
    let all = GROUPS
        .map(group)
        .into_iter()
        .chain([prompted.needs(Need::Host), discarded]);
    all.map(|s| s.needs(Need::Peer)).collect()
}

/// Requires `provoke` to add a line with the peer's NID and `cause` to the log.
fn logs(bench: &Bench, cause: &str, provoke: impl FnOnce() -> Result<String>) -> Result<()> {
    let earlier = bench.node.log()?.len();
    provoke()?;
    let nid = bench.peer.nid();
    bench.node.wait_until(SETTLE, || {
        let mut lines = bench
            .node
            .log()?
            .into_iter()
            .skip(earlier)
            .map(|line| line.text);
        ensure!(
            lines.any(|line| line.starts_with(DRIVER_PREFIX)
                && line.contains(&nid)
                && line.contains(cause)),
            "no line names {nid} and {cause:?}"
        );
        Ok(())
    })
}

fn unprompted(nodes: &[Node; 2], cases: &[Case]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    for (steps, cause) in cases {
        // The first connection is the bystander, and the only one left to answer the ping.
        let script = format!("dial; dial; {steps}; closed; get ping");
        logs(&bench, cause, || bench.run(&script)).context(*steps)?;
    }
    Ok(())
}

fn check_discarded(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    for (steps, cause) in DISCARDED {
        let script = format!("dial; {steps}; get ping");
        logs(&bench, cause, || bench.run(&script)).context(*steps)?;
    }
    Ok(())
}

fn prompted(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    for (verb, request, (steps, cause)) in BAD_ANSWERS {
        let script = format!(
            "dial; raise ready; expect {request}; dial; switch; {steps}; closed; get ping; await done"
        );
        let command = format!("{verb} {} size=8192", bench.peer.nid());
        let must_fail = || {
            let outcome = Host::start(bench.node, &command)?
                .within(SETTLE)
                .outcome()?;
            ensure!(!outcome.succeeded(), "`{command}` worked");
            Ok(())
        };
        logs(&bench, cause, || bench.during(&script, must_fail)).context(steps)?;
    }
    Ok(())
}
