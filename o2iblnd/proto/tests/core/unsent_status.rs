// SPDX-License-Identifier: GPL-2.0

//! The status of a message whose connection attempt fails, which decides whether LNet resends it.

use crate::common::endpoint;
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{Event, Phase, Step, connect_failed};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::Offer;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::tunables::connect_queue_timeout;

/// The expected values are those that Lustre 2.17's C driver gives for the same failure.
#[test]
fn each_failure_has_the_status_that_the_c_driver_gives() {
    use Health::{LocalDropped, NetworkTimeout, RemoteDropped};
    let offer = Offer::new(endpoint(1), endpoint(2).nid, 8, 0);
    let from_event = |event| match Phase::Connecting(offer).advance(event, &[]) {
        Step::End(connect_failure) => connect_failure.cause(),
        step => panic!("{event:?} gave {step:?}"),
    };
    let from_call = |errno| connect_failed(offer, errno).cause();
    let (unreachable, refused) = (Errno::EHOSTUNREACH, Errno::ECONNREFUSED);
    let (no_route, no_address) = (Errno::ENETUNREACH, Errno::EADDRNOTAVAIL);
    for (cause, errno, health) in [
        (Cause::ConnectTimeout, Errno::ENETDOWN, LocalDropped),
        (Cause::NoArpReply, Errno::ENETDOWN, LocalDropped),
        (Cause::AddressRemoved, no_address, LocalDropped),
        (Cause::NoPrivilegedPort, no_address, LocalDropped),
        (
            from_event(Event::Unreachable),
            Errno::ENETDOWN,
            LocalDropped,
        ),
        (
            from_event(Event::ConnectError(Errno::EIO)),
            Errno::ENOTCONN,
            LocalDropped,
        ),
        (
            from_event(Event::Disconnected),
            Errno::ECONNRESET,
            LocalDropped,
        ),
        (
            from_event(Event::AddressError(Errno::ETIMEDOUT)),
            unreachable,
            NetworkTimeout,
        ),
        (
            from_event(Event::RouteError(Errno::EINVAL)),
            unreachable,
            NetworkTimeout,
        ),
        (from_event(Event::Rejected(8)), unreachable, NetworkTimeout),
        (from_event(Event::Rejected(3)), refused, RemoteDropped),
        (
            from_event(Event::Rejected(refused.code())),
            refused,
            RemoteDropped,
        ),
        (from_call(refused), refused, RemoteDropped),
        (from_call(unreachable), unreachable, NetworkTimeout),
        (from_call(no_route), no_route, LocalDropped),
    ] {
        assert_eq!(
            cause.unsent_outcome(),
            Outcome::Failed(errno, health),
            "{cause:?}"
        );
    }
}

#[test]
fn messages_wait_for_a_connection_as_long_as_with_the_c_driver() {
    assert_eq!(connect_queue_timeout(50_000), 35_500);
}
