// SPDX-License-Identifier: GPL-2.0

use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::ConnectFailure;
use o2ib_proto::paths::*;
use o2ib_sim::fabric::{gid, load_of, path};
use o2ib_sim::heap::Heap;
use std::collections::BTreeMap;

const NOW: u64 = 1000;

fn empty() -> Cache<Heap> {
    Cache::new().unwrap()
}

fn load(cache: &mut Cache<Heap>, generation: u64, records: &[Record]) -> Result<(), BadLoad> {
    cache.load(&Load::parse(&load_of(generation, records))?, NOW)
}

fn contents(cache: &Cache<Heap>) -> BTreeMap<Gid, (u64, Vec<Record>)> {
    let list = |(gid, generation)| (gid, (generation, cache.walk(gid).copied().collect()));
    cache.destinations().map(list).collect()
}

fn changed(mut record: Record, offset: usize, bytes: &[u8]) -> Record {
    record.0[offset..][..bytes.len()].copy_from_slice(bytes);
    record
}

#[test]
fn a_record_is_read_as_the_specification_lays_it_out() {
    let text = "00000000010603db fe800000000000000000000000100003 fe800000000000000000000000100001 \
                0007 0002 00000000 00 80 8001 0013 85 90 92 00 000000000000";
    let record = Record(
        hex::decode(text.replace(' ', ""))
            .unwrap()
            .try_into()
            .unwrap(),
    );
    assert_eq!(record.destination().to_string(), "fe80::10:3");
    assert_eq!(record.source().to_string(), "fe80::10:1");
    assert_eq!(
        (record.dlid(), record.slid(), record.pkey()),
        (7, 2, 0x8001)
    );
    assert_eq!(
        (record.service_level(), record.mtu(), record.rate()),
        (3, Some(4096), 16)
    );
    assert!(record.is_in(1) && record.is_in(0x8001) && !record.is_in(0x8003));
    assert_eq!(record.flaw(), None);

    let query = Record::query(
        0x0106_03db,
        record.source(),
        Some(record.destination()),
        0x8001,
    );
    assert_eq!(query.0[..40], record.0[..40]);
    assert_eq!(query.0[48..52], [0, 0xff, 0x80, 1]);
}

#[test]
fn a_flawed_record_is_named() {
    for (offset, bytes, word) in [
        (8, &[0; 16][..], "GID"),
        (24, &[0xff], "GID"),
        (40, &[0, 0], "LID"),
        (42, &[0xc0, 0], "LID"),
        (44, &[0x80], "raw"),
        (49, &[0x7f], "reversible"),
        (50, &[0x80, 0], "partition"),
        (54, &[0x80], "MTU"),
        (54, &[6], "MTU"),
        (55, &[0x81], "rate"),
    ] {
        let records = [path(0, 0, 0), changed(path(0, 1, 0), offset, bytes)];
        let records = &records[usize::from(offset == 8)..];
        let bad = load(&mut empty(), 1, records).unwrap_err();
        let text = bad.to_string();
        assert!(
            text.contains(word) && text.contains(&format!("record {}", records.len() - 1)),
            "{text}"
        );
        assert_eq!(bad.errno(), Errno::EINVAL);
    }
}

#[test]
fn a_load_is_whole_and_in_order() {
    let bytes = load_of(7, &[path(0, 1, 0)]);
    let header = Load::parse(&bytes).unwrap().header;
    assert_eq!(
        (header.device(), header.port, header.generation),
        (&b"mlx5_0"[..], 1, 7)
    );
    assert_eq!(
        bytes[..24],
        *b"o2ibpath\0\x01\0\x01\0\0\0\x01\0\0\0\0\0\0\0\x07"
    );
    for len in 0..bytes.len() {
        assert_eq!(Load::parse(&bytes[..len]), Err(BadLoad::Malformed));
    }
    assert_eq!(Load::parse(&bytes.repeat(2)), Err(BadLoad::Malformed));
    assert_eq!(Load::parse(&bytes[1..]), Err(BadLoad::Malformed));
    let mut newer = bytes.clone();
    newer[9] = 2;
    assert_eq!(Load::parse(&newer), Err(BadLoad::Version(2)));
    let reversed = load(&mut empty(), 1, &[path(0, 2, 0), path(0, 1, 0)]);
    assert!(matches!(reversed, Err(BadLoad::Record(1, _))));
}

#[test]
fn the_limits_hold_to_the_record() {
    let cache = &mut empty();
    let many = |count| [vec![path(0, 1, 0)], vec![path(0, 2, 0); count]].concat();
    assert!(matches!(
        load(cache, 1, &many(128)),
        Err(BadLoad::Record(128, _))
    ));
    assert_eq!(load(cache, 1, &many(127)), Ok(()));

    let mut full = Vec::from_iter((0..MOST_RECORDS).map(|index| path(0, index / 64, 0)));
    assert_eq!(load_of(1, &full).len(), Load::MAX_LEN);
    assert_eq!(load(cache, 2, &full), Ok(()));
    assert_eq!(load(cache, 3, &[path(0, 5000, 0)]), Err(BadLoad::TooMany));
    assert_eq!(load(cache, 3, &[path(0, 7, 0), path(0, 5000, 0)]), Ok(()));
    full.push(path(0, 5000, 0));
    assert_eq!(Load::parse(&load_of(4, &full)), Err(BadLoad::TooMany));
}

#[test]
fn dials_take_the_paths_that_suit_them_in_turn() {
    let cache = &mut empty();
    let other_partition = changed(path(0, 1, 1), 50, &[0x80, 2]);
    let records = [path(0, 1, 2), other_partition, path(9, 1, 0), path(0, 1, 0)];
    load(cache, 1, &records).unwrap();
    let mut turn = |to, pkey| {
        let (source, destination) = (gid(0), gid(to));
        cache.take_turn(Wanted {
            source,
            destination,
            pkey,
        })
    };
    for expected in [0, 3, 0, 3] {
        assert_eq!(turn(1, 0x7fff), Some(records[expected]));
    }
    assert_eq!(
        [turn(1, 2), turn(1, 3), turn(2, 0xffff)],
        [Some(other_partition), None, None]
    );
}

#[test]
fn only_a_cached_path_is_blamed() {
    let silence = ConnectFailure::Fail(Cause::ConnectTimeout);
    for (detours, is_cached) in [(0, true), (1, true), (2, false)] {
        let mut route = Route::after(detours);
        assert!(!route.try_cache(|| false));
        assert_eq!((route.judge(silence), route.patience(30)), (silence, 30));
        assert_eq!(route.try_cache(|| true), is_cached);
        assert_eq!(route.judge(silence) == ConnectFailure::Detour, is_cached);
        assert_eq!(route.patience(30), if is_cached { 10 } else { 30 });
        assert_eq!(route.disproves_cache(), !is_cached);
    }
    let own = ConnectFailure::Fail(Cause::Shutdown);
    assert_eq!(Route::Cached.judge(own), own);
}

#[test]
fn the_cache_is_a_map_that_a_failed_load_leaves_alone() {
    let mut outcomes = BTreeMap::<_, u32>::new();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut cache, mut model, mut valid_from) = (empty(), BTreeMap::new(), 0);
        for step in 0..30 {
            let generation = NOW - 30 + step + rng.u64(..3);
            let mut lists = BTreeMap::new();
            for to in (0..12).filter(|_| rng.u8(..3) == 0) {
                let list =
                    (0..1 + (to + step) % 3).map(|choice| path(0, to as usize, choice as u16));
                lists.insert(
                    gid(to as usize),
                    (generation, list.rev().collect::<Vec<_>>()),
                );
            }
            let records = Vec::from_iter(lists.values().flat_map(|(_, list)| list.clone()));
            Heap::fail_after((rng.u8(..4) == 0).then(|| rng.u32(..6)));
            let outcome = load(&mut cache, generation, &records);
            Heap::fail_after(None);
            let is_held = |gid| model.get(gid).is_some_and(|&(held, _)| held >= generation);
            let is_outdated = generation < valid_from || lists.keys().any(is_held);
            match outcome {
                _ if generation > NOW => assert_eq!(outcome, Err(BadLoad::Future)),
                _ if is_outdated => assert_eq!(outcome, Err(BadLoad::Outdated)),
                Ok(()) => model.extend(lists),
                Err(bad) => assert_eq!(bad, BadLoad::NoMemory, "seed {seed}"),
            }
            *outcomes.entry(format!("{outcome:?}")).or_default() += 1;
            if rng.u8(..8) == 0 {
                cache.invalidate(generation);
                valid_from = generation.max(valid_from);
                model.retain(|_, (held, _)| *held >= valid_from);
            }
            let doubted = gid(rng.usize(..40));
            cache.forget(doubted);
            model.remove(&doubted);
            assert_eq!(contents(&cache), model, "seed {seed}");
        }
    }
    assert!(
        outcomes.len() == 4 && outcomes.values().all(|&count| count > 20),
        "{outcomes:?}"
    );
}
