// SPDX-License-Identifier: GPL-2.0

//! Requests, their answers, and the CM's events.

use crate::common::{captured, emit, endpoint};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{
    ADDRESS_TIMEOUT, Event, FIRST_ADDRESS_TIMEOUT, Mailbox, Phase, Step, connect_failed,
};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::*;
use o2ib_proto::wire::*;

const CONSUMER: i32 = 28;

fn offer(depth: u8) -> Offer {
    Offer::new(endpoint(1), endpoint(2).nid, depth, 0)
}

fn listen(request: &[u8], max_depth: u8) -> Result<Terms, Refusal> {
    Request::parse(request, "192.0.2.1:1023".parse().unwrap(), true)?.terms(
        endpoint(2),
        max_depth,
        EXTENSIONS,
    )
}

fn altered(bytes: &[u8], change: impl Fn(&mut Header, &mut Limits)) -> Vec<u8> {
    let (mut header, mut body) = Header::parse(bytes).unwrap();
    if let Body::ConnReq(limits) | Body::ConnAck(limits) = &mut body {
        change(&mut header, limits);
    }
    emit(&header, &body, false)
}

fn reject(reason: Reason, depth: u16, fragments: u16) -> [u8; Reject::LEN] {
    let limits = Limits {
        depth,
        fragments,
        message_size: 4096,
    };
    let reject = Reject {
        version: VERSION,
        reason,
        stamp: 7,
        limits,
    };
    reject.emit(Order::Native)
}

#[test]
fn we_answer_the_captured_requests_as_the_c_driver_did() {
    let exchange = captured();
    let local = Header::parse(&exchange[3].1).unwrap().0.from;
    let source = "192.0.2.1:1023".parse().unwrap();
    let answer = |index: usize| {
        Request::parse(&exchange[index].1, source, true)?.terms(local, 8, EXTENSIONS)
    };
    let refusal = answer(0).unwrap_err();
    assert_eq!(
        rejection(&refusal.into(), Some((local.stamp, 8))),
        exchange[1].1[..]
    );
    assert_eq!(answer(2).unwrap().acceptance(false), exchange[3].1[..]);
}

#[test]
fn the_log_can_name_the_target_of_a_request() {
    let request = &captured()[0].1;
    let named = Request::named(request).map(|nid| nid.to_string());
    assert_eq!(named.as_deref(), Some("192.0.2.2@o2ib"));
    assert_eq!(Request::named(&request[..8]), None);
}

#[test]
fn every_pairing_of_depths_settles_on_the_lower() {
    for (ours, theirs) in [8, 32, 128, 255]
        .into_iter()
        .flat_map(|a| [8, 32, 128].map(|b| (a, b)))
    {
        let mut offer = offer(ours);
        if let Err(refusal) = listen(&offer.request(true), theirs) {
            let reject = rejection(&refusal.into(), Some((endpoint(2).stamp, theirs)));
            let ConnectFailure::Retry(second) = offer.rejected(CONSUMER, &reject) else {
                panic!("no retry");
            };
            offer = second;
        }
        let granted = listen(&offer.request(true), theirs).unwrap();
        let agreed = offer.accepted(&granted.acceptance(true)).unwrap();
        assert_eq!(
            (agreed.depth, granted.depth),
            (ours.min(theirs), ours.min(theirs))
        );
        assert_eq!((agreed.peer, granted.peer), (endpoint(2), endpoint(1)));
    }
}

#[test]
fn extensions_need_both_ends_and_enough_depth() {
    let source = "192.0.2.1:1023".parse().unwrap();
    for (offered, allowed, depth, expected) in [
        (1, 1, 8, 1),
        (0, 1, 8, 0),
        (1, 0, 8, 0),
        (1, 1, 7, 0),
        (5, 1, 8, 1),
        (1, 5, 8, 1),
    ] {
        let offer = Offer::new(endpoint(1), endpoint(2).nid, depth, offered);
        let request = Request::parse(&offer.request(false), source, true).unwrap();
        let granted = request.terms(endpoint(2), 8, allowed).unwrap();
        let agreed = offer.accepted(&granted.acceptance(false)).unwrap();
        assert_eq!(
            (granted.extensions, agreed.extensions),
            (expected, expected)
        );
        assert_eq!(agreed.most_requests(2), [2, 16][usize::from(expected)]);
    }
}

#[test]
fn extensions_cannot_be_granted_with_too_little_depth() {
    let offer = Offer::new(endpoint(1), endpoint(2).nid, 8, 1);
    let granted = listen(&offer.request(false), 8).unwrap().acceptance(false);
    assert_eq!(
        offer.accepted(&altered(&granted, |_, limits| limits.depth = 7)),
        Err(Violation::Limit("extensions version", 1))
    );
}

#[test]
fn an_offer_of_extensions_changes_only_a_byte_that_c_ignores() {
    let mut request = Offer::new(endpoint(1), endpoint(2).nid, 8, 1).request(false);
    assert_eq!(std::mem::take(&mut request[7]), 0xe1);
    assert_eq!(request, offer(8).request(false));
    request[7] = 1;
    assert_eq!(listen(&request, 8).unwrap().extensions, 0);
}

#[test]
fn bad_requests_get_the_right_reason() {
    type Change = fn(&mut Header, &mut Limits);
    let cases: [(Change, Reason); 7] = [
        (|h, _| h.to.stamp = 5, Reason::STALE),
        (|h, _| h.from = endpoint(3), Reason::FATAL),
        (|_, l| l.depth = 0x108, Reason::DEPTH),
        (|_, l| l.depth = 0, Reason::FATAL),
        (|_, l| l.fragments = 258, Reason::FRAGMENTS),
        (|_, l| l.fragments = 0, Reason::FATAL),
        (|_, l| l.message_size = 4097, Reason::FATAL),
    ];
    let good = offer(8).request(false);
    for (change, reason) in cases {
        assert_eq!(
            listen(&altered(&good, change), 8).unwrap_err().reason(),
            reason
        );
    }
    let unprivileged = "192.0.2.1:1024".parse().unwrap();
    assert_eq!(
        Request::parse(&good, unprivileged, true),
        Err(Refusal::Unprivileged(1024))
    );
    assert!(Request::parse(&good, unprivileged, false).is_ok());

    let mut old = good;
    old[4] = 0x11;
    assert!(
        listen(&old, 8)
            .unwrap_err()
            .to_string()
            .contains("0x11 is too old")
    );
}

#[test]
fn an_acceptance_may_grant_less_and_nothing_else() {
    let offer = offer(32);
    let good = listen(&offer.request(false), 32).unwrap().acceptance(false);
    assert_eq!(
        offer
            .accepted(&altered(&good, |_, l| l.depth = 4))
            .unwrap()
            .depth,
        4
    );
    let fewer = offer.accepted(&altered(&good, |_, l| l.fragments = 17));
    assert_eq!(fewer.unwrap().fragments, 17);
    let bad: [fn(&mut Header, &mut Limits); 7] = [
        |h, _| h.credits = 0xe1,
        |_, l| l.depth = 33,
        |_, l| l.depth = 0x108,
        |_, l| l.depth = 0,
        |_, l| l.fragments = 257,
        |h, _| h.to.stamp += 1,
        |h, _| h.from = endpoint(3),
    ];
    for change in bad {
        assert!(offer.accepted(&altered(&good, change)).is_err());
    }
    assert_eq!(
        offer.accepted(&offer.request(false)),
        Err(Violation::Unexpected("CONNREQ"))
    );
}

#[test]
fn every_reject_has_its_sequel() {
    let offer = offer(32);
    let after =
        |reason, depth, fragments| offer.rejected(CONSUMER, &reject(reason, depth, fragments));
    let retry = |depth, fragments| {
        let mut terms = offer.0;
        (terms.depth, terms.fragments, terms.peer.stamp) = (depth, fragments, 7);
        ConnectFailure::Retry(Offer(terms))
    };
    assert_eq!(after(Reason::RACE, 8, 257), ConnectFailure::Race);
    assert_eq!(after(Reason::STALE, 8, 257), retry(32, 256));
    assert_eq!(after(Reason::INCOMPATIBLE, 8, 257), retry(32, 256));
    assert_eq!(after(Reason::DEPTH, 8, 257), retry(8, 256));
    assert_eq!(after(Reason::FRAGMENTS, 8, 32), retry(32, 32));
    assert_eq!(after(Reason::FRAGMENTS, 8, 257), retry(32, 257));
    for code in [2, 3, 6, 7, 8, 9, 200] {
        let failed = ConnectFailure::Fail(Cause::Rejected(Reason(code)));
        assert_eq!(after(Reason(code), 32, 256), failed);
        assert_eq!(after(Reason(code), 0, 0), failed);
    }

    let reset = Errno::ECONNRESET.code();
    assert_eq!(
        offer.rejected(reset, &reject(Reason::DEPTH, 8, 257)),
        retry(8, 256)
    );
    assert_eq!(offer.rejected(reset, &[]), ConnectFailure::Retry(offer));
    let refused = Errno::ECONNREFUSED;
    assert_eq!(
        offer.rejected(refused.code(), &reject(Reason::DEPTH, 8, 257)),
        retry(8, 256)
    );
    assert_eq!(
        offer.rejected(refused.code(), &[]),
        ConnectFailure::Fail(Cause::TcpRefused)
    );
    let mut old = reject(Reason::INCOMPATIBLE, 8, 256);
    old[4] = 0x11;
    assert_eq!(
        offer.rejected(CONSUMER, &old),
        ConnectFailure::Fail(Cause::Rejected(Reason::INCOMPATIBLE))
    );
    assert_eq!(
        offer.rejected(8, &[0; 148]),
        ConnectFailure::Fail(Cause::NoListener)
    );
    assert_eq!(offer.rejected(10, &[0; 148]), ConnectFailure::Retry(offer));
    assert_eq!(
        offer.rejected(CONSUMER, &[0; 148]),
        ConnectFailure::Fail(Cause::CmRejected(CONSUMER))
    );
}

#[test]
fn a_request_that_cannot_be_sent_has_its_sequel() {
    let (offer, fail) = (offer(8), ConnectFailure::Fail);
    for (errno, sequel) in [
        (Errno::EADDRINUSE, ConnectFailure::Retry(offer)),
        (Errno::ECONNREFUSED, fail(Cause::TcpRefused)),
        (
            Errno::EHOSTUNREACH,
            fail(Cause::NoAddress(Errno::EHOSTUNREACH)),
        ),
        (Errno::ETIMEDOUT, fail(Cause::ConnectTimeout)),
        (Errno::EIO, fail(Cause::ConnectError(Errno::EIO))),
    ] {
        assert_eq!(connect_failed(offer, errno), sequel);
    }
}

#[test]
fn only_a_reject_that_no_retry_can_cure_is_a_fault() {
    for (cause, reason, is_fault) in [
        (Refusal::Race.into(), Reason::RACE, false),
        (Refusal::Early.into(), Reason::EARLY, false),
        (Refusal::Busy.into(), Reason::NO_RESOURCES, true),
        (Cause::WrongDevice, Reason::FATAL, true),
        (Cause::DeviceRemoved, Reason::NO_RESOURCES, true),
    ] {
        let reject = Reject::parse(&rejection(&cause, None)).unwrap();
        assert_eq!((reject.reason, cause.is_fault()), (reason, is_fault));
    }
}

const GOOD_NEWS: [Event; 5] = [
    Event::AddressResolved,
    Event::RouteResolved,
    Event::Established,
    Event::ConnectResponse,
    Event::Other,
];
const BAD_NEWS: [Event; 7] = [
    Event::AddressError(Errno::ENODEV),
    Event::RouteError(Errno::ETIMEDOUT),
    Event::ConnectError(Errno::EINVAL),
    Event::Unreachable,
    Event::Rejected(8),
    Event::Disconnected,
    Event::DeviceRemoval,
];

#[test]
fn every_event_has_a_result_in_every_phase() {
    let offer = offer(8);
    let granted = listen(&offer.request(false), 8).unwrap();
    let data = granted.acceptance(false);
    let agreed = offer.accepted(&data).unwrap();
    let progress = [
        (
            Phase::ResolvingAddress(offer),
            0,
            Step::ResolveRoute,
            Phase::ResolvingRoute(offer),
        ),
        (
            Phase::ResolvingRoute(offer),
            1,
            Step::Connect(offer),
            Phase::Connecting(offer),
        ),
        (
            Phase::Connecting(offer),
            2,
            Step::Establish(agreed),
            Phase::Established,
        ),
        (
            Phase::Accepting(granted),
            2,
            Step::Establish(granted),
            Phase::Established,
        ),
        (Phase::Established, 4, Step::Wait, Phase::Established),
    ];
    for (start, awaited, step, next) in progress {
        for event in GOOD_NEWS {
            let mut phase = start;
            let expected = match event == GOOD_NEWS[awaited] {
                true => (step, next),
                false => (Step::Wait, start),
            };
            assert_eq!((phase.advance(event, &data), phase), expected);
        }
        for event in BAD_NEWS {
            let mut phase = start;
            assert!(matches!(
                phase.advance(event, &data),
                Step::End(ConnectFailure::Fail(_))
            ));
            for late in GOOD_NEWS.into_iter().chain(BAD_NEWS) {
                assert_eq!(
                    (phase.advance(late, &data), phase),
                    (Step::Wait, Phase::Closed)
                );
            }
        }
    }
}

#[test]
fn the_mailbox_keeps_every_kind_in_order_and_the_first_answer() {
    let events: Vec<_> = GOOD_NEWS.into_iter().chain(BAD_NEWS).collect();
    let mut mailbox = Mailbox::default();
    for (index, &event) in events.iter().enumerate().cycle().take(100) {
        mailbox.put(event, &[index as u8]);
    }
    for event in events {
        let (taken, data) = mailbox.take().unwrap();
        assert_eq!((taken, data.as_bytes()), (event, &[2][..]));
    }
    assert!(mailbox.take().is_none());
}

#[test]
fn the_source_nid_must_match_the_source_address_on_any_network() {
    let listen_to = |nid_increment: u64| {
        let mut offer = offer(8);
        let nid = o2ib_proto::nid::Nid::from_bits(offer.0.local.nid.to_bits() + nid_increment);
        offer.0.local.nid = nid;
        (
            nid,
            listen(&offer.request(false), 8).map(|terms| terms.peer.nid),
        )
    };
    let (other_network, result) = listen_to(1 << 32);
    assert_eq!(result, Ok(other_network));
    let (other_address, result) = listen_to(5);
    assert_eq!(result, Err(Refusal::Impostor(other_address)));
}

#[test]
fn the_address_is_resolved_again_after_the_short_first_timeout() {
    let timed_out = Event::AddressError(Errno::ETIMEDOUT);
    let failed = Step::End(ConnectFailure::Fail(Cause::NoAddress(Errno::ETIMEDOUT)));
    for (event, expected) in [
        (Event::AddressResolved, Step::ResolveRoute),
        (timed_out, failed),
    ] {
        let mut phase = Phase::ResolvingAddress(offer(8));
        assert_eq!(phase.advance(timed_out, &[]), Step::ResolveAddress);
        assert_eq!(phase.offer(), Some(offer(8)));
        assert_eq!(phase.advance(event, &[]), expected);
    }
    assert_eq!((FIRST_ADDRESS_TIMEOUT, ADDRESS_TIMEOUT), (100, 4000));
}
