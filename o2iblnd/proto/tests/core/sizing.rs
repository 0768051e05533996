// SPDX-License-Identifier: GPL-2.0

//! Tunables, queue budgets and scatter-gather planning.

use o2ib_proto::budget::DeviceLimits;
use o2ib_proto::fifo::Fifo;
use o2ib_proto::scatter::{DmaAddress, Gather, Segment, bounce_chunk};
use o2ib_proto::tunables::*;
use std::collections::VecDeque;

const UNSET: NetworkTunables = NetworkTunables {
    peer_timeout: -1,
    peer_credits: -1,
    peer_buffer_credits: -1,
    credits: -1,
};

fn defaults() -> Parameters {
    Parameters {
        service: 987,
        ib_mtu: 0,
        nscheds: 0,
        tos: -1,
        network: NetworkTunables {
            peer_timeout: 180,
            peer_credits: 8,
            peer_buffer_credits: 0,
            credits: 256,
        },
        interface: Tunables {
            fmr_pool_size: 512,
            ntx: 512,
            tos: -1,
            ..Tunables::default()
        },
    }
}

fn settle(parameters: Parameters) -> Result<(NetworkTunables, Tunables), BadSetting> {
    parameters.check()?;
    let network = parameters.settle_network(UNSET);
    Ok((network, parameters.settle(parameters.interface, &network)?))
}

#[test]
fn a_setting_that_does_not_hold_is_told_as_it_was_given() {
    // peer_credits of the module, and as LNet hands it over.
    for (module, handed, told) in [
        (8, -1, None),
        (4, -1, Some("peer_credits=4 is taken as 8")),
        (4, 8, Some("peer_credits=4 is taken as 8")),
        (4, 16, None),
        (8, 999, Some("peer_credits=999 is taken as 255")),
    ] {
        let (mut p, mut given) = (defaults(), UNSET);
        (p.network.peer_credits, given.peer_credits) = (module, handed);
        let network = p.settle_network(given);
        let settled = p.settle(p.interface, &network).unwrap();
        let all = p.adjustments((given, p.interface), (network, settled));
        let lines = Vec::from_iter(all.iter().flatten().map(Adjustment::to_string));
        let heads = lines.iter().map(|line| line.split_once(':').unwrap().0);
        assert_eq!(Vec::from_iter(heads), Vec::from_iter(told));
    }
}

#[test]
fn credits_are_clamped_as_the_c_driver_clamps_them() {
    // peer_credits, credits, peer_credits_hiw, concurrent_sends; and all but credits as settled.
    for (given, expected) in [
        ((8, 256, 0, 0), (8, 4, 8)),
        ((1, 256, 99, 99), (8, 7, 16)),
        ((999, 999, 1, 1), (255, 127, 127)),
        ((32, 4, 0, 0), (4, 2, 4)),
        ((32, 1024, 16, 64), (32, 16, 64)),
    ] {
        let mut p = defaults();
        (p.network.peer_credits, p.network.credits) = (given.0, given.1);
        (p.interface.peer_credits_hiw, p.interface.concurrent_sends) = (given.2, given.3);
        let (network, t) = settle(p).unwrap();
        assert_eq!(
            (network.peer_credits, t.peer_credits_hiw, t.concurrent_sends),
            expected
        );
        assert_eq!((t.conns_per_peer, t.map_on_demand), (1, 1));
    }
}

#[test]
fn a_bad_setting_is_named() {
    type Spoil = fn(&mut Parameters);
    let cases: [(&str, Spoil); 5] = [
        ("tos=256", |p| p.tos = 256),
        ("service=65536", |p| p.service = 65536),
        ("ib_mtu=1000", |p| p.ib_mtu = 1000),
        ("credits=0", |p| p.network.credits = 0),
        ("fmr_pool_size=127", |p| p.interface.fmr_pool_size = 127),
    ];
    for (text, spoil) in cases {
        let mut parameters = defaults();
        spoil(&mut parameters);
        assert!(settle(parameters).unwrap_err().to_string().contains(text));
    }
}

#[test]
fn a_negative_tos_takes_the_modules() {
    let mut parameters = defaults();
    parameters.interface.tos = 7;
    let network = parameters.settle_network(UNSET);
    let settled = |tos| {
        let given = Tunables {
            tos,
            ..parameters.interface
        };
        parameters.settle(given, &network).unwrap().tos
    };
    assert_eq!([-9, -1, 0, 1].map(settled), [7, 7, 0, 1]);
}

#[test]
fn pollers_follow_the_cpus_unless_nscheds_is_set() {
    let cpus = [0, 1, 2, 6, 64];
    for (nscheds, expected) in [
        (0, [1, 1, 2, 3, 4]),
        (-1, [1, 1, 2, 3, 4]),
        (8, [1, 1, 2, 6, 8]),
    ] {
        let parameters = Parameters {
            nscheds,
            ..defaults()
        };
        assert_eq!(cpus.map(|count| parameters.pollers(count)), expected);
    }
}

#[test]
fn a_slow_peer_gets_the_most_that_the_c_driver_would_give_it() {
    assert_eq!([1000, 50_000].map(connect_timeout), [6000, 25_500]);
    assert_eq!([1000, 50_000].map(message_timeout), [2000, 63_000]);
}

#[test]
fn the_high_water_mark_follows_the_agreed_depth() {
    assert_eq!(high_water(64, 128, 8), 4);
    assert_eq!(high_water(4, 8, 1), 1);
    assert_eq!(high_water(u32::MAX, 8, 8), 8);
}

#[test]
fn every_budget_fits_its_device() {
    for (requests, segments, completions) in
        [(1 << 20, 32, 32767), (32768, 6, 1 << 20), (64, 1, 256)]
    {
        let limits = DeviceLimits {
            requests,
            segments,
            completions,
        };
        assert_eq!(limits.depth(255), if requests == 64 { 30 } else { 255 });
        for wanted in 1..=255 {
            let first = limits.budget(limits.depth(wanted), wanted.into());
            for budget in std::iter::successors(Some(first), |budget| budget.reduced()) {
                assert!((15..=requests).contains(&budget.sends));
                assert!(u32::from(budget.receives()) <= requests);
                assert!((1..=segments).contains(&budget.segments));
                assert!(budget.completions() <= limits.completion_queue());
            }
        }
    }
}

#[test]
fn a_short_completion_queue_limits_the_others() {
    let limits = DeviceLimits {
        requests: 4096,
        segments: 30,
        completions: 200,
    };
    assert_eq!(limits.depth(255), 48);
    let budgets = std::iter::successors(Some(limits.budget(48, 48)), |budget| budget.reduced());
    assert_eq!(
        Vec::from_iter(budgets.map(|budget| (budget.sends, budget.segments))),
        [(100, 30), (50, 15), (25, 7), (15, 3), (15, 1)]
    );
}

#[test]
fn a_registration_uses_a_page_size_that_the_device_has() {
    let (irdma, any_size) = (1 << 12 | 1 << 21 | 1 << 30, !0xfff);
    for (cpu_page_size, page_sizes, expected) in [
        (4096, irdma, Some(4096)),
        (65536, irdma, Some(4096)),
        (65536, any_size, Some(65536)),
        (4096, 1 << 13, None),
    ] {
        let chosen = o2ib_proto::scatter::choose_mr_page_size(cpu_page_size, page_sizes);
        assert_eq!(chosen.map(u32::from), expected);
    }
}

#[test]
fn a_bounce_buffer_uses_the_smallest_pages_that_fit() {
    let chunk = |len, pages, sizes| bounce_chunk(len, pages, sizes).map(u32::from);
    assert_eq!(chunk(1 << 20, 256, 0x1000), Some(4096));
    assert_eq!(chunk(1 << 20, 128, 0xffff000), Some(8192));
    assert_eq!(chunk(1 << 19, 128, 0xffff000), Some(4096));
    assert_eq!(chunk(1 << 20, 128, 0x1000), None);
}

#[test]
fn gathering_yields_every_byte_once_in_the_fewest_runs() {
    let addresses = |s: Segment| s.address.0..s.address.0 + u64::from(s.len);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut end = DmaAddress(0);
        let mut segment = |_| {
            let (address, len) = (end.offset(rng.u32(..2) * 7), rng.u32(1..40));
            end = address.offset(len);
            Segment { address, len }
        };
        let segments: Vec<_> = (0..20).map(&mut segment).collect();
        let mut expected: VecDeque<_> = segments.iter().copied().flat_map(addresses).collect();
        let mut gather = Gather::new(segments.into_iter());
        while !expected.is_empty() {
            let limit = rng.u32(1..100);
            let run = gather.take(limit).unwrap();
            assert!(addresses(run).eq(expected.drain(..run.len as usize)));
            assert!(run.len == limit || expected.front() != Some(&addresses(run).end));
            assert!(run.len <= limit);
        }
        assert_eq!(gather.take(1), None);
    }
}

#[test]
fn a_fifo_behaves_like_a_deque() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut fifo, mut model) = (
        Fifo::<u32, o2ib_sim::heap::Heap>::new(0).unwrap(),
        VecDeque::new(),
    );
    for item in 0..3000 {
        match rng.u8(..4) {
            0 => assert_eq!(fifo.pop(), model.pop_front()),
            1 => {
                let at = model.iter().position(|n| n % 7 == 0);
                assert_eq!(
                    fifo.remove(|n| n % 7 == 0),
                    at.and_then(|at| model.remove(at))
                );
            }
            _ => {
                fifo.push(item).unwrap();
                model.push_back(item);
            }
        }
        assert!(fifo.iter().eq(&model));
        for position in [rng.usize(..model.len() + 2), model.len()] {
            assert_eq!(fifo.get(position), model.get(position));
        }
        assert_eq!(fifo.is_full(), fifo.room() == 0);
    }
}
