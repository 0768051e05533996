// SPDX-License-Identifier: GPL-2.0

//! Why a link closes, and what becomes of its messages.

use super::*;

#[test]
fn health_codes_follow_the_cause_and_the_progress() {
    use Health::*;
    let aborted = |health| Outcome::Failed(Errno::ECONNABORTED, health);
    let dropped = Outcome::Failed(Errno::EIO, RemoteDropped);
    let timeout = [
        aborted(RemoteTimeout),
        dropped,
        dropped,
        aborted(LocalTimeout),
    ];
    let other = [aborted(Ok), dropped, dropped, aborted(LocalError)];
    for (cause, [unanswered, sending, ready, blocked]) in [
        (Cause::Timeout, timeout),
        (Cause::Transport("retries"), other),
    ] {
        let mut node = Node::new(1);
        node.submit(Parcel::put(0, BULK as usize));
        node.sent_messages();
        node.poll(1);
        (1..9).for_each(|id| node.submit(Parcel::put(id, 1)));
        assert_eq!(
            node.link.tick(3000, None, NOW.after(2999)),
            Some(NOW.after(3000))
        );
        assert_eq!(node.link.closing(), None);
        match cause {
            Cause::Timeout => drop(node.link.tick(3000, None, NOW.after(3000))),
            _ => node.link.close(cause),
        }
        assert!(matches!(
            node.link.submit(Parcel::put(9, 1), NOW),
            Err(NotTaken::Closed(_))
        ));
        node.destroy();
        let expected = [unanswered, sending]
            .into_iter()
            .chain([ready; 6])
            .chain([blocked]);
        assert_eq!(node.outcomes(), (0..).zip(expected).collect::<Vec<_>>());
    }
}

#[test]
fn a_failed_post_closes_the_link() {
    let mut node = Node::new(1);
    node.link.adapter().refuses_posts = true;
    node.submit(Parcel::put(0, 1));
    assert_eq!(node.link.closing(), Some(Cause::PostFailed(Errno::ENOMEM)));
    node.destroy();
    assert_eq!(
        node.outcomes(),
        [(0, Outcome::Failed(Errno::EIO, Health::RemoteDropped))]
    );
}

#[test]
fn a_flush_gives_way_to_a_cause_and_is_a_fault_unless_it_may_be_a_close() {
    for (flush, is_fault) in [(Cause::Flushed, false), (Cause::Unexplained, true)] {
        let mut node = Node::new(1);
        node.link.close(flush);
        assert_eq!(node.link.closing().unwrap().is_fault(), is_fault);
        node.link.close(Cause::Transport("retries"));
        node.link.close(flush);
        assert_eq!(node.link.closing(), Some(Cause::Transport("retries")));
    }
}

#[test]
fn what_had_ended_before_a_close_keeps_its_outcome() {
    let (mut node, [_, get, _]) = with_transfers();
    node.submit(Parcel::put(3, 1));
    node.sent_messages();
    node.submit(Parcel {
        unmappable: true,
        ..Parcel::get(4, BULK)
    });
    let end = Completion {
        cookie: get,
        status: BULK as i32,
    };
    // The invalidation of its key is posted, and never completes.
    let sent = node.completions.pop_front();
    node.hear(node.peer_header(0), Body::GetDone(end));
    node.sent_messages();
    node.completions.clear();
    let list = Fragment { address: 0, len: 1 }.encode();
    let header = Parcel::get(5, 1).header();
    node.hear(
        node.peer_header(0),
        Body::GetReq(&header, 1, descriptor(&list)),
    );
    let (_, request) = node.offered.remove(0);
    let reply = Parcel {
        unmappable: true,
        ..Parcel::put(5, 1)
    };
    node.answer(request, Some(reply));
    if let Some(node::Completion::Sent(request)) = sent {
        node.link.sent(request);
    }
    node.link.close(Cause::Disconnected);
    node.destroy();
    let outcomes = node.outcomes();
    let unmappable = Outcome::Failed(Errno::ENOMEM, Health::LocalError);
    assert_eq!(outcomes[1], (1, Outcome::Done { written: BULK }));
    assert_eq!(outcomes[3], (3, Outcome::DONE));
    assert_eq!(outcomes[5], (5, unmappable));
}
