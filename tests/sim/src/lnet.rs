// SPDX-License-Identifier: GPL-2.0
//! LNet's side: it makes messages, answers requests, and checks what comes back.

use crate::layout::Layout;
use crate::parcel::{Parcel, pattern};
use fastrand::Rng;
use o2ib_proto::outcome::Outcome;
use o2ib_proto::wire::{LnetType, MAX_PAYLOAD};
use std::collections::BTreeSet;

/// Added to a message's id for the sink or reply that answers it.
const ANSWER: u32 = 1 << 16;
/// On both sides of each change of carrier, and of each end of a SEND.
const EDGES: [usize; 6] = [3896, 3968, 3976, 4096, 8064, 8192];

/// What is to become of one message.
#[derive(Clone, Copy)]
pub struct Plan {
    pub is_get: bool,
    pub len: usize,
    /// How many bytes the other side takes or gives, unless it discards the message.
    pub matched: Option<usize>,
    /// The pages of the message and of its answer, with whether they can be mapped.
    pub pages: [(Layout, bool); 2],
    /// No fault can touch it.
    pub is_safe: bool,
}

impl Plan {
    /// Between nodes with pages of the given sizes.
    pub fn random(rng: &mut Rng, page_sizes: [u32; 2], is_safe: bool) -> Self {
        let len = match rng.u16(..600) {
            0 => MAX_PAYLOAD as usize - rng.usize(..2),
            1..50 => 0,
            50..250 => rng.usize(..300),
            250..350 => EDGES[rng.usize(..EDGES.len())] + rng.usize(..2),
            350..480 => rng.usize(..9000),
            _ => rng.usize(9000..40_000),
        };
        Self {
            is_get: rng.u8(..3) == 0,
            len,
            matched: match rng.u8(..10) {
                0 => None,
                1 => Some(0),
                2 => Some(rng.usize(..=len)),
                _ => Some(len),
            },
            pages: page_sizes.map(|page| (Layout::random(rng, len, page), rng.u8(..24) > 0)),
            is_safe,
        }
    }
}

pub struct Record {
    plan: Plan,
    /// Set once the other side's LNet has seen it.
    came_by_rdma: Option<bool>,
    pub outcome: Option<Outcome>,
}

#[derive(Default)]
pub struct Lnet {
    pub records: Vec<Record>,
    /// The ids of all that the driver holds.
    pub held: BTreeSet<u32>,
    pub successes: u64,
    pub failures: u64,
}

impl Lnet {
    pub fn message(&mut self, plan: Plan) -> Parcel {
        let id = self.records.len() as u32;
        self.records.push(Record {
            plan,
            came_by_rdma: None,
            outcome: None,
        });
        let parcel = match plan.is_get {
            true => Parcel::get(id, plan.len as u32),
            false => Parcel::put(id, plan.len),
        };
        self.hand_over(parcel, plan.pages[0])
    }

    fn hand_over(&mut self, mut parcel: Parcel, (layout, is_mappable): (Layout, bool)) -> Parcel {
        (parcel.layout, parcel.unmappable) = (layout, !is_mappable);
        self.held.insert(parcel.id);
        parcel
    }

    /// The sink or the reply for request `id`, if there is one.
    pub fn answer(&mut self, id: u32, by_rdma: bool) -> Option<Parcel> {
        let record = &mut self.records[id as usize];
        let is_repeat = record.came_by_rdma.replace(by_rdma).is_some();
        assert!(!is_repeat, "message {id} was delivered twice");
        let plan = record.plan;
        let data = match plan.is_get {
            // Its reply would be a message like any other.
            true if !by_rdma => return None,
            true => pattern(id, plan.matched?).to_vec(),
            false => vec![0; plan.matched?],
        };
        let parcel = Parcel::new(id + ANSWER, LnetType::Reply, data);
        Some(self.hand_over(parcel, plan.pages[1]))
    }

    pub fn finalize(&mut self, parcel: Parcel, outcome: Outcome) {
        let (id, is_answer) = (parcel.id % ANSWER, parcel.id >= ANSWER);
        assert!(self.held.remove(&parcel.id), "message {id} ended twice");
        let record = &mut self.records[id as usize];
        if !is_answer {
            record.outcome = Some(outcome);
        }
        let (plan, by_rdma) = (record.plan, record.came_by_rdma == Some(true));
        let is_rdma_get = plan.is_get && !is_answer && parcel.reply_len.is_none();
        let needs_mappings = by_rdma && plan.matched > Some(0);
        let is_doomed = (is_rdma_get && (parcel.unmappable || (by_rdma && plan.matched.is_none())))
            || (needs_mappings && plan.pages.iter().any(|&(_, is_mappable)| !is_mappable));
        let Outcome::Done { written } = outcome else {
            assert!(!plan.is_safe || is_doomed, "message {id}: {outcome:?}");
            self.failures += 1;
            return;
        };
        assert!(!is_doomed, "message {id} cannot have succeeded");
        self.successes += 1;
        if is_rdma_get || (is_answer && !plan.is_get) {
            let len = plan.matched.expect("a discarded message brought data");
            assert!(len <= plan.len && (!is_rdma_get || written as usize == len));
            assert!(
                parcel.data[..len] == *pattern(id, len),
                "message {id} is spoilt"
            );
        }
    }

    /// Once nothing is left to happen.
    pub fn check_all_ended(&self) {
        assert!(self.held.is_empty(), "never finalized: {:?}", self.held);
        let is_lost = |record: &Record| {
            let has_succeeded = matches!(record.outcome, Some(Outcome::Done { .. }));
            record.plan.is_safe && has_succeeded && record.came_by_rdma.is_none()
        };
        assert_eq!(self.records.iter().position(is_lost), None, "it was lost");
    }
}
