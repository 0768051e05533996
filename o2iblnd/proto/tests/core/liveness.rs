// SPDX-License-Identifier: GPL-2.0

//! Telling a dead host from a busy one during a connection attempt.

use o2ib_proto::liveness::{LivenessAction, LivenessTimer};
use o2ib_proto::time::{Instant, Millis};

const START: Instant = Instant(1000);
const EARLIER: Instant = Instant(999);

/// Runs `timer` against a host that answers only probe number `answered_probe`, counting from 1.
/// Returns the final action, the probe count and the elapsed time.
fn run_timer(mut timer: LivenessTimer, answered_probe: u32) -> (LivenessAction, u32, Millis) {
    let (mut now, mut probe_count, mut confirmed_at) = (START, 0, EARLIER);
    loop {
        match timer.poll_action(Some(confirmed_at), now) {
            LivenessAction::SendProbe => probe_count += 1,
            LivenessAction::Wait(due) => {
                if probe_count == answered_probe {
                    confirmed_at = now;
                }
                now = due;
            }
            action => return (action, probe_count, START.until(now)),
        }
    }
}

#[test]
fn a_host_that_answers_no_probe_fails_within_five_seconds() {
    for (has_recent_failure, probe_count) in [(false, 8), (true, 9)] {
        let timer = LivenessTimer::new(START, has_recent_failure, true, START);
        let expected = (LivenessAction::Unresponsive, probe_count, 4500);
        assert_eq!(run_timer(timer, u32::MAX), expected);
    }
}

#[test]
fn only_a_missed_probe_restarts_the_attempt() {
    for (answered_probe, may_restart, action, elapsed) in [
        (1, true, LivenessAction::Stop, 125),
        (2, true, LivenessAction::RestartConnect, 625),
        (2, false, LivenessAction::Stop, 625),
    ] {
        let timer = LivenessTimer::new(START, true, may_restart, START);
        let expected = (action, answered_probe, elapsed);
        assert_eq!(run_timer(timer, answered_probe), expected);
    }
}

#[test]
fn no_probe_is_sent_after_fresh_arp_or_without_a_neighbor_entry() {
    for confirmed_at in [Some(START), None] {
        let now = START.after(100);
        let mut timer = LivenessTimer::new(START, true, true, now);
        assert_eq!(timer.poll_action(confirmed_at, now), LivenessAction::Stop);
    }
}
