// SPDX-License-Identifier: GPL-2.0
//! The limits and quirks of devices, from their drivers in Linux 6.12.

use crate::layout::PAGE;
use o2ib_proto::budget::{Budget, DeviceLimits};

const ANY_PAGE_SIZE: u64 = !(PAGE as u64 - 1);

#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub limits: DeviceLimits,
    /// The pages in one registration, and a bit for each size that they may have.
    pub max_pages: u32,
    pub page_sizes: u64,
    /// A request completes once TCP has it, and nothing notices a silent peer.
    pub is_iwarp: bool,
    /// Requests times their size in 64-byte blocks. Past it, it refuses what it advertises.
    pub send_queue_blocks: u32,
    /// After a fatal error it refuses posts, and flushes nothing.
    pub can_die: bool,
    /// The driver asks it for a completion of every request that has a payload.
    pub signals_all: bool,
    /// It registers and invalidates while the request is being posted, ahead of its queue.
    pub changes_keys_at_once: bool,
}

const fn plain(name: &'static str, requests: u32, segments: u32, completions: u32) -> Profile {
    Profile {
        name,
        limits: DeviceLimits {
            requests,
            segments,
            completions,
        },
        max_pages: u32::MAX,
        page_sizes: ANY_PAGE_SIZE,
        is_iwarp: false,
        send_queue_blocks: u32::MAX,
        can_die: false,
        signals_all: false,
        changes_keys_at_once: false,
    }
}

/// Its driver asks the firmware for the lengths of queues, so those are assumed.
const MLX5: Profile = Profile {
    send_queue_blocks: 1 << 15,
    can_die: true,
    ..plain("mlx5", 8192, 30, (1 << 22) - 1)
};

const HFI1: Profile = Profile {
    page_sizes: PAGE as u64,
    changes_keys_at_once: true,
    ..plain("hfi1", 0x3fff, 0x60, 0x2f_ffff)
};

const IRDMA: Profile = Profile {
    max_pages: 1 << 18,
    page_sizes: 1 << 12 | 1 << 21 | 1 << 30,
    ..plain("irdma", 4063, 13, 1_048_574)
};

const IRDMA_FIRST: Profile = Profile {
    max_pages: 1 << 18,
    page_sizes: 1 << 12 | 1 << 21,
    is_iwarp: true,
    ..plain("irdma, first generation", 4063, 3, 1_048_574)
};

pub const CXGB4: Profile = Profile {
    max_pages: 128,
    page_sizes: 0xfff_f000,
    is_iwarp: true,
    ..plain("cxgb4", 8190, 17, 65_518)
};

pub const RXE: Profile = Profile {
    max_pages: 512,
    ..plain("rxe", 1 << 20, 32, 32_767)
};

const SIW: Profile = Profile {
    max_pages: 256,
    page_sizes: PAGE as u64,
    is_iwarp: true,
    signals_all: true,
    ..plain("siw", 1 << 15, 6, 100 << 15)
};

/// No real device: it makes the core cut its queue depth, and then its send queue.
pub const CRAMPED: Profile = Profile {
    send_queue_blocks: 40,
    ..plain("cramped", 63, 8, 255)
};

pub const PROFILES: [Profile; 8] = [MLX5, HFI1, IRDMA, IRDMA_FIRST, CXGB4, RXE, SIW, CRAMPED];

impl Profile {
    pub fn takes(&self, budget: &Budget) -> bool {
        let blocks = (2 + budget.segments).div_ceil(4);
        assert!(budget.sends.max(budget.receives().into()) <= self.limits.requests);
        assert!(budget.segments <= self.limits.segments);
        assert!(budget.completions() <= self.limits.completion_queue());
        budget.sends * blocks <= self.send_queue_blocks
    }
}
