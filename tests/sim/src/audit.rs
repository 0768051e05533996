// SPDX-License-Identifier: GPL-2.0
//! Checks the bytes on the wire, and counts credits from them without trusting either end.

use crate::hostile::emit;
use o2ib_proto::handshake::Terms;
use o2ib_proto::wire::{Body, Header, MAX_MESSAGE, seal};

/// One end's account.
#[derive(Default)]
pub struct Audit {
    /// Spent, and not yet returned.
    pub outstanding: usize,
    bundle_parts_left: usize,
}

impl Audit {
    /// Notes a SEND of this end's, on a connection of those `terms`.
    pub fn sent(&mut self, bytes: &[u8], receiver: &mut Self, terms: Terms, checksum: bool) {
        if self.bundle_parts_left > 0 {
            self.bundle_parts_left -= 1;
            self.outstanding += 1;
        } else {
            let (header, body) = Header::parse(bytes).expect("a malformed message was sent");
            let mut clean = emit(&header, &body);
            seal(&mut clean, header.order, checksum);
            assert!(bytes == clean, "a {} has stale bytes", body.name());
            if let Body::PutAck { sink, .. } | Body::GetReq(.., sink) = body {
                assert!(sink.fragments().count() <= terms.fragments.into());
            }
            let left = receiver.outstanding.checked_sub(header.credits.into());
            receiver.outstanding = left.expect("more credits were returned than spent");
            if let Body::Bundle(bundle) = body {
                self.bundle_parts_left = bundle.size().div_ceil(MAX_MESSAGE) - 1;
            }
            self.outstanding += usize::from(matches!(
                body,
                Body::Immediate(..) | Body::PutReq(..) | Body::GetReq(..) | Body::Bundle(_)
            ));
        }
        assert!(
            self.outstanding <= terms.depth.into(),
            "sent without a credit"
        );
    }
}
