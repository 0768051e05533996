// SPDX-License-Identifier: GPL-2.0

//! A thread that is blocked inside LNet.

use super::*;
use crate::common::emit;
use o2ib_proto::link::{DispatchContext, STALL_TIMEOUT, Upcall};
use o2ib_sim::heap::Heap;
use o2ib_sim::parcel::id_of;

fn receive_without_service(node: &mut Node, body: Body) {
    let bytes = emit(&node.peer_header(0), &body, false);
    let slot = node.link.adapter().take_in(bytes);
    node.link.arrived(slot);
}

/// Makes all upcalls, and returns the ids of the delivered and of the finalized messages.
fn drain_upcalls(node: &mut Node, context: &mut DispatchContext) -> [Vec<u32>; 2] {
    let (mut delivered, mut finalized) = (vec![], vec![]);
    while let Some(upcall) = node.link.next_upcall(context, NOW) {
        match upcall {
            Upcall::Deliver(_) => delivered.push(id_of(&context.header)),
            Upcall::Finalize(parcel, _) => finalized.push(parcel.id),
        }
    }
    assert!(node.link.end_service(NOW));
    [delivered, finalized]
}

/// A node whose thread is delivering request 10. Requests 11 and 12 have arrived, and behind
/// them the response to PUT 0.
fn block_in_delivery() -> (Node, DispatchContext) {
    let (mut node, [cookie, ..]) = with_transfers();
    (10..13).for_each(|id| receive_without_service(&mut node, immediate(id)));
    receive_without_service(&mut node, Body::PutNak(Completion { cookie, status: 0 }));
    assert!(node.link.begin_service(NOW));
    let mut blocked = DispatchContext::default();
    let upcall = node.link.next_upcall(&mut blocked, NOW);
    assert!(matches!(upcall, Some(Upcall::Deliver(_))));
    (node, blocked)
}

#[test]
fn another_thread_takes_over_and_requests_keep_their_order() {
    let (mut node, mut blocked) = block_in_delivery();
    assert_eq!(node.link.stall_time(), Some(NOW.after(250)));
    assert!(!node.link.begin_service(NOW.after(STALL_TIMEOUT - 1)));
    assert!(node.link.begin_service(NOW.after(STALL_TIMEOUT)));
    let upcalls = drain_upcalls(&mut node, &mut DispatchContext::default());
    assert_eq!(upcalls, [vec![], vec![0]]);
    assert_eq!(node.link.stall_time(), None);
    node.submit(Parcel::put(3, 1));
    assert_eq!(names(&node.sent_messages()), ["IMMEDIATE"]);
    assert_eq!(
        drain_upcalls(&mut node, &mut blocked),
        [vec![11, 12], vec![]]
    );
}

#[test]
fn without_memory_input_pauses_and_no_request_is_lost() {
    let (mut node, mut blocked) = block_in_delivery();
    assert!(node.link.begin_service(NOW.after(STALL_TIMEOUT)));
    Heap::fail_after(Some(0));
    let upcalls = drain_upcalls(&mut node, &mut DispatchContext::default());
    Heap::fail_after(None);
    assert_eq!(upcalls, [vec![], vec![]]);
    assert_eq!(
        drain_upcalls(&mut node, &mut blocked),
        [vec![11, 12], vec![0]]
    );
}

#[test]
fn closing_finalizes_every_message_without_a_delivery() {
    let (mut node, mut blocked) = block_in_delivery();
    node.link.close(Cause::Disconnected);
    node.destroy();
    let aborted = Outcome::Failed(Errno::ECONNABORTED, Health::Ok);
    assert_eq!(
        node.outcomes(),
        [(0, Outcome::DONE), (1, aborted), (2, aborted)]
    );
    assert_eq!(
        drain_upcalls(&mut node, &mut blocked),
        [vec![11, 12], vec![]]
    );
}

#[test]
fn requests_that_arrived_before_a_close_are_delivered_after_it() {
    let mut node = Node::new(1);
    receive_without_service(&mut node, immediate(10));
    node.link.close(Cause::Disconnected);
    node.destroy();
    assert!(node.link.begin_service(NOW) && !node.link.end_service(NOW));
    let upcalls = drain_upcalls(&mut node, &mut DispatchContext::default());
    assert_eq!(upcalls, [vec![10], vec![]]);
}
