// SPDX-License-Identifier: GPL-2.0
//! Against a stand-in that follows `infiniband/acm.h`. `ibacm` needs the verbs, which the simulated
//! fabric lacks.

use crate::Outcome;
use crate::paths::on_fabric;
use serde_json::json;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

/// The answer to `request`, with a path to each LID.
fn answer(request: [u8; 88], status: u8, lids: &[u8]) -> Vec<u8> {
    let mut answer = request[..16].to_vec();
    (answer[1], answer[2]) = (0x81, status);
    answer[6..8].copy_from_slice(&(16 + 72 * lids.len() as u16).to_ne_bytes());
    for &lid in lids {
        let mut entry = request[16..].to_vec();
        (entry[8 + 41], entry[8 + 43], entry[8 + 54], entry[8 + 55]) = (lid, 1, 0x85, 0x90);
        answer.extend(entry);
    }
    answer
}

fn with_acm(reply: fn([u8; 88]) -> Vec<u8>) -> Outcome {
    let place = tempfile::tempdir().unwrap();
    let socket = place.path().join("acm");
    let listener = UnixListener::bind(&socket).unwrap();
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, mut request) = (listener.accept().unwrap().0, [0; 88]);
        stream.read_exact(&mut request).unwrap();
        sender.send(request).unwrap();
        stream.write_all(&reply(request)).unwrap();
    });
    let outcome = on_fabric(&format!("paths fe80::b1 --json --acm={}", socket.display()));
    let request = requests.try_recv().expect("it was not asked");
    assert_eq!(
        (&request[..2], &request[6..8]),
        (&[1, 1][..], &88_u16.to_ne_bytes()[..])
    );
    assert_eq!(request[20..22], 0x10_u16.to_ne_bytes());
    assert_eq!([request[24 + 23], request[24 + 39]], [0xb1, 0xa1]);
    outcome
}

#[test]
fn its_paths_are_listed() {
    let found = with_acm(|request| answer(request, 0, &[70, 71, 72]));
    assert_eq!(found.column("dlid"), json!([70, 71, 72]));
    assert_eq!(found.column("from"), json!(["acm", "acm", "acm"]));
    assert_eq!(found.column("gbps")[0], 100.0);
}

#[test]
fn the_sa_is_asked_when_it_fails() {
    for found in [
        with_acm(|request| answer(request, 3, &[])),
        with_acm(|request| answer(request, 0, &[0])),
        with_acm(|request| answer(request, 0, &[70])[..40].into()),
        with_acm(|request| request.into()),
        on_fabric("paths fe80::b1 --json --acm=absent"),
    ] {
        assert_eq!(found.column("from"), json!(["sa", "sa"]));
        assert!(found.remarks.contains("IB ACM failed"));
    }
}
