// SPDX-License-Identifier: GPL-2.0

//! Closing a link, and the fate of what it held.

use super::awaiting::Needs;
use super::send_queue::{Held, Pending};
use super::{Adapter, Lane, Link, Upcall};
use crate::cause::Cause;
use crate::errno::Errno;
use crate::outcome::{Health, Outcome};
use crate::wire::LnetHeader;

/// How far a message had come.
#[derive(Clone, Copy)]
enum Progress {
    /// It waited for a credit.
    Blocked,
    /// It could leave, and was held back only to be posted with others.
    Ready,
    /// It was posted and did not complete.
    Sending,
    /// It reached the peer, whose answer did not come.
    Unanswered,
}

/// The C driver's codes, on which LNet's choice of another rail rests.
fn fate(cause: &Cause, progress: Progress) -> Outcome {
    use Progress::{Blocked, Ready, Sending, Unanswered};
    let aborted = |health| Outcome::Failed(Errno::ECONNABORTED, health);
    match (cause, progress) {
        (Cause::Timeout | Cause::Silent, Blocked) => aborted(Health::LocalTimeout),
        (Cause::Timeout | Cause::Silent, Unanswered) => aborted(Health::RemoteTimeout),
        // The C driver has posted both, and gives them this status when they are flushed.
        (_, Ready | Sending) => Outcome::Failed(Errno::EIO, Health::RemoteDropped),
        (_, Blocked) => aborted(Health::LocalError),
        (_, Unanswered) => aborted(Health::Ok),
    }
}

impl<A: Adapter> Link<A> {
    /// Stops posting. The first cause stands, unless it was a flush, which explains nothing.
    pub fn close(&mut self, cause: Cause) {
        if matches!(
            self.closing,
            None | Some(Cause::Flushed | Cause::Unexplained)
        ) {
            let is_transport = matches!(
                cause,
                Cause::Transport(_) | Cause::RetriesExceeded | Cause::Unexplained
            );
            self.closing = Some(match self.watch.probing && is_transport {
                true => Cause::Silent,
                false => cause,
            });
        }
    }

    /// Why the link has closed, if it has.
    pub fn closing(&self) -> Option<Cause> {
        self.closing
    }

    /// Gives up the next message of a closed link, once the device can no longer touch any.
    /// Requests that had arrived are left for a later service, since delivering them may block.
    pub fn abandon(&mut self) -> Option<(A::Message, Outcome)> {
        let cause = self.closing?;
        let mut header = [0; size_of::<LnetHeader>()];
        while self.has_input() {
            match self.receive(&mut header, self.last_heard) {
                Some(Upcall::Finalize(message, outcome)) => return Some((message, outcome)),
                Some(Upcall::Deliver(request)) => self.deferred.push(&header, request),
                None => {}
            }
        }
        loop {
            let (held, outcome) = self.next_unfinished(&cause)?;
            if let Some(message) = self.recover(held, outcome) {
                return Some((message, outcome));
            }
        }
    }

    fn next_unfinished(&mut self, cause: &Cause) -> Option<(Held<A::Message>, Outcome)> {
        let completed = self.queue.can_retire(self.adapter.staged());
        let pending = (self.queue.pop())
            .or_else(|| self.spent_keys.pop())
            .or_else(|| Some(self.answers.pop()?.pending));
        if let Some(Pending { held, outcome, .. }) = pending {
            // A sink gets this far only with all its data, and its key has died with the link.
            let settled = completed
                || matches!(held, Held::Mapped(Lane::Sink(_)))
                || matches!(outcome, Outcome::Failed(..));
            let lost = fate(cause, Progress::Sending);
            return Some((held, if settled { outcome } else { lost }));
        }

        let cookie = self.awaiting.iter().next().map(|transfer| transfer.cookie);
        if let Some(transfer) = cookie.and_then(|cookie| self.awaiting.remove(cookie)) {
            let held = match transfer.needs {
                Needs::Verdict(message) => Held::Message(message),
                Needs::PutDone(lane, _) | Needs::GetDone(lane, _) => Held::Mapped(lane),
            };
            let progress = match transfer.delivered {
                true => Progress::Unanswered,
                false => Progress::Sending,
            };
            return Some((held, fate(cause, progress)));
        }

        if let Some(sink) = self.sinks.pop() {
            return Some((Held::Message(sink.message), fate(cause, Progress::Ready)));
        }
        let queued = self.small.pop().or_else(|| self.bulk.pop())?;
        let progress = match self.credits.can_send() {
            true => Progress::Ready,
            false => Progress::Blocked,
        };
        self.credits.spend();
        Some((Held::Message(queued.message), fate(cause, progress)))
    }
}
