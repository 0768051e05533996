// SPDX-License-Identifier: GPL-2.0

use super::*;

fn on_gpu(mut parcel: Parcel) -> Parcel {
    parcel.is_on_gpu = true;
    parcel
}

#[test]
fn a_gpus_memory_moves_by_rdma_at_any_size() {
    for (parcel, name) in [
        (Parcel::put(0, 1), "PUT_REQ"),
        (Parcel::get(0, 1), "GET_REQ"),
        (Parcel::put(0, 0), "IMMEDIATE"),
    ] {
        let mut node = Node::extended(1);
        node.submit(on_gpu(parcel));
        assert_eq!(names(&node.sent_messages()), [name]);
    }
}

#[test]
fn a_local_copy_is_a_valid_put_that_names_its_sink() {
    let header = encode_local_copy(endpoint(1).nid, 100, u64::MAX - 1);
    assert_eq!(
        (payload_len(&header), parse_local_copy(&header)),
        (100, Some(u64::MAX - 1))
    );
    let mut node = Node::new(1);
    node.hear(node.peer_header(0), Body::PutReq(&header, 1));
    assert_eq!(node.offered.len(), 1);

    let mut reply = header;
    reply[24] = LnetType::Reply as u8;
    for other in [reply, Parcel::put(0, 100).header()] {
        assert_eq!(parse_local_copy(&other), None);
    }
}
