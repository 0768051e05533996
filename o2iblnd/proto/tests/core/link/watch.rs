// SPDX-License-Identifier: GPL-2.0

//! When a link wants to be looked at, and its probes.

use super::BULK;
use super::node::{NOW, Node, budget};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::{DispatchContext, Opening, Taken};
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_sim::device::Request;
use o2ib_sim::parcel::Parcel;

const TIMEOUT: u64 = 50_000;

/// Whether a check `elapsed` after the last traffic posts a probe.
fn probes(node: &mut Node, elapsed: u64) -> bool {
    node.link.tick(TIMEOUT, None, NOW.after(elapsed));
    node.poll(0);
    let queue = &node.link.adapter().queue;
    matches!(queue.back(), Some((_, Request::Probe, true)))
}

/// A link whose nine PUTs wait for an answer or a credit, with nothing in flight.
fn waiting(opening: Opening) -> Node {
    let mut node = Node::connecting(1, &budget(8), 1);
    node.establish(opening);
    (0..9).for_each(|id| node.submit(Parcel::put(id, BULK as usize)));
    while !node.sent_messages().is_empty() {
        node.poll(usize::MAX);
    }
    node
}

#[test]
fn an_idle_link_sleeps_until_its_keepalive_or_its_next_message() {
    let (mut node, later) = (Node::new(1), NOW.after(500));
    assert_eq!(node.link.tick(TIMEOUT, None, NOW), Some(later));
    assert_eq!(
        node.link.tick(TIMEOUT, Some(9000), later),
        Some(NOW.after(9000))
    );
    assert_eq!(node.link.tick(TIMEOUT, None, later), None);
    assert!(!probes(&mut node, 500) && !node.link.wants_worker());
    node.submit(Parcel::put(0, 1));
    assert!(node.link.wants_worker() && !node.link.wants_worker());
}

#[test]
fn a_peer_that_answers_probes_is_kept_until_the_timeout() {
    let mut node = waiting(Opening::Either);
    assert!(!probes(&mut node, 499));
    for elapsed in (500..TIMEOUT).step_by(500) {
        assert!(probes(&mut node, elapsed) && probes(&mut node, elapsed));
        assert_eq!(node.link.adapter().queue.len(), 1);
        assert!(node.sent_messages().is_empty());
        node.poll(1);
        assert_eq!(node.link.closing(), None);
    }
    node.link.close(Cause::Transport("remote access error"));
    assert_ne!(node.link.closing(), Some(Cause::Silent));
}

#[test]
fn a_failed_probe_blames_the_peer_and_lets_lnet_resend_what_never_left() {
    let mut node = waiting(Opening::Either);
    assert!(probes(&mut node, 500));
    node.link.close(Cause::Transport("retries"));
    assert_eq!(node.link.closing(), Some(Cause::Silent));
    node.destroy();
    let unanswered = Outcome::Failed(Errno::ECONNABORTED, Health::RemoteTimeout);
    let unsent = Outcome::Failed(Errno::ECONNABORTED, Health::LocalTimeout);
    let expected = (0..).zip([unanswered; 8].into_iter().chain([unsent]));
    assert_eq!(node.outcomes(), Vec::from_iter(expected));
}

#[test]
fn nothing_is_posted_behind_a_stalled_request() {
    let mut node = Node::new(1);
    let post_after = |node: &mut Node, elapsed| {
        let now = NOW.after(elapsed);
        assert!(node.link.submit(Parcel::put(0, 1), now).is_ok());
        assert!(node.link.begin_service(now) && node.link.end_service(now));
        node.link.adapter().queue.len()
    };
    assert_eq!(post_after(&mut node, 1000), 1);
    assert_eq!(post_after(&mut node, 1249), 2);
    assert_eq!(post_after(&mut node, 1250), 2);
    assert_eq!(post_after(&mut node, 2000), 2);

    // One completion ends the stall, although another request is still in flight.
    let (sequence, ..) = node.link.adapter().queue.pop_front().unwrap();
    node.link.sent(sequence);
    let (mut context, now) = (DispatchContext::default(), NOW.after(2000));
    while node.link.next_upcall(&mut context, now).is_some() {}
    assert_eq!(post_after(&mut node, 2000), 4);
    assert_eq!(post_after(&mut node, 2249), 5);
    assert_eq!(post_after(&mut node, 2250), 5);
}

#[test]
fn iwarp_is_not_probed() {
    assert!(!probes(&mut waiting(Opening::Speak), 500));
}

#[test]
fn small_messages_keep_to_one_link_until_a_bundle_overflows() {
    let mut node = Node::extended(1);
    let mut take = |len| node.link.submit(Parcel::put(0, len), NOW).ok().unwrap();
    assert_eq!([1; 9].map(&mut take), [Taken::Gathering; 9]);
    assert_eq!([1, 9000].map(&mut take), [Taken::Sated; 2]);

    // Without bundles, only as many as there are credits can leave together.
    let mut node = Node::new(1);
    let mut take = |len| node.link.submit(Parcel::put(0, len), NOW).ok().unwrap();
    assert_eq!([1; 8].map(&mut take), [Taken::Gathering; 8]);
    assert_eq!(take(1), Taken::Sated);
}
