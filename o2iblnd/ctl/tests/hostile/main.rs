// SPDX-License-Identifier: GPL-2.0
//! Damaged samples of all that the tool reads.

mod parsers;

/// `len` bytes, which are zero but for these.
fn sparse(len: usize, set: &[(usize, u8)]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    set.iter().for_each(|&(at, byte)| bytes[at] = byte);
    bytes
}

#[test]
fn no_damage_upsets_a_parser() {
    let samples = [
        "192.0.2.[1-9/2,20], 12345-192.0.2.*".into(),
        sparse(184, &[(3, 0x92), (17, 0x35), (45, 8)]),
        sparse(88, &[(0, 1), (1, 0x81), (6, 88), (20, 0x10)]),
        "peer_credits=0x80 credits=064 ntx=2147483647 concurrent_sends=-1".into(),
        r#"peer=192.0.2.2@o2ib count=3 cause="no \"such\" port""#.into(),
    ];
    for (kind, sample) in samples.iter().enumerate() {
        let mut accepted = 0;
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes: Vec<u8> = sample.clone();
            for _ in 0..rng.u8(1..4) {
                let [to, from] = [0; 2].map(|_| rng.usize(..bytes.len()));
                match rng.u8(..3) {
                    0 => bytes[to] = rng.u8(..),
                    1 => bytes.insert(to, bytes[from]),
                    _ => bytes.truncate(to.max(from) + 1),
                }
            }
            accepted += usize::from(parsers::parsers(&bytes)[kind]);
        }
        assert!((10..1000).contains(&accepted), "{kind}: {accepted}");
    }
}
