// SPDX-License-Identifier: GPL-2.0

use super::*;
use o2ib_proto::link::Flow;

#[test]
fn both_ends_count_the_same_traffic() {
    let (mut a, mut b) = (Node::new(1), Node::new(2));
    let sizes = [100, 20_000, 30_000];
    a.submit(Parcel::put(0, sizes[0]));
    a.submit(Parcel::put(1, sizes[1]));
    a.submit(Parcel::get(2, sizes[2] as u32));
    let view = a.link.view().unwrap();
    assert_eq!((view.queued, view.owed), (2, 0));
    for round in 0..9 {
        while a.transmit(&mut b) | b.transmit(&mut a) {}
        a.poll(usize::MAX);
        b.poll(usize::MAX);
        if round == 0 {
            let view = a.link.view().unwrap();
            assert_eq!((view.queued, view.awaiting, view.credits), (0, 2, 5));
        }
        for (id, request) in std::mem::take(&mut b.offered) {
            b.answer(request, Some(Parcel::put(id, sizes[id as usize])));
        }
    }
    let [a, b] = [a, b].map(|node| node.link.view().unwrap());
    let there = Flow {
        messages: 3,
        bytes: 20_100,
    };
    let back = Flow {
        messages: 1,
        bytes: 30_000,
    };
    assert_eq!(
        [a.sent, b.received, b.sent, a.received],
        [there, there, back, back]
    );
    assert_eq!(a.credits + b.owed, 8);
}
