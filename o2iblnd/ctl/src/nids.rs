// SPDX-License-Identifier: GPL-2.0
//! NIDs as administrators write them: `oss1@o2ib`, `192.0.2.[1-9/2,20]@o2ib1`, or a bare host.

use crate::Usage;
use anyhow::{Context, Result};
use o2ib_proto::nid::Nid;
use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

const MOST_NIDS: usize = 1 << 16;

fn mistake(text: &str, why: &str) -> anyhow::Error {
    Usage(format!("'{text}' is no NID: {why}")).into()
}

/// Splits off the network's number. LNet's tools may put a process ID in front.
fn split(text: &str) -> Result<(&str, u16)> {
    let (host, network) = text.split_once('@').unwrap_or((text, "o2ib"));
    let digits = network.to_ascii_lowercase();
    let number = digits.strip_prefix("o2ib");
    let number = number.and_then(|number| format!("0{number}").parse().ok());
    let number =
        number.ok_or_else(|| mistake(text, "its network must be o2ib, o2ib1 or the like"))?;
    match host.strip_prefix("12345-").unwrap_or(host) {
        "" => Err(mistake(text, "it has no address")),
        host => Ok((host, number)),
    }
}

/// The values of one part of an address.
fn octets(part: &str) -> Option<Vec<u8>> {
    let Some(list) = part.strip_prefix('[') else {
        return match part {
            "*" => Some((0..=u8::MAX).collect()),
            _ => Some(vec![part.parse().ok()?]),
        };
    };
    let mut all = Vec::new();
    for item in list.strip_suffix(']')?.split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last, step] =
            [first, last, step].map(|number| number.trim().parse::<u8>().ok());
        let range = Some(first?..=last?).filter(|range| !range.is_empty())?;
        all.extend(range.step_by(step.filter(|&step| step > 0)?.into()));
    }
    Some(all)
}

fn too_many() -> anyhow::Error {
    Usage(format!("that is more than {MOST_NIDS} NIDs")).into()
}

fn addresses(text: &str, host: &str) -> Result<Vec<Ipv4Addr>> {
    if host.contains(':') {
        return Err(mistake(text, "o2ib has only IPv4 addresses, and no ports"));
    }
    // What looks like an address is not worth a question to the name server.
    let is_numeric = |part: &str| part.chars().all(|c| !c.is_alphabetic());
    let parts = Vec::from_iter(host.split('.'));
    let is_address = is_numeric(host) || parts.len() == 4 && is_numeric(parts[0]);
    if !is_address {
        let found = (host, 0).to_socket_addrs().into_iter().flatten();
        let mut found = found.filter_map(|found| match found.ip() {
            IpAddr::V4(address) => Some(vec![address]),
            IpAddr::V6(_) => None,
        });
        return (found.next())
            .with_context(|| format!("unknown host '{host}': it has no IPv4 address"));
    }
    let parts: Option<Vec<_>> = parts.into_iter().map(octets).collect();
    let why = "an address is four numbers from 0 to 255, or ranges such as [1-9/2,20]";
    let parts = (parts.filter(|parts| parts.len() == 4)).ok_or_else(|| mistake(text, why))?;
    let mut all = vec![0];
    for octets in parts {
        if all.len() * octets.len() > MOST_NIDS {
            return Err(too_many());
        }
        let longer = |start: u32| {
            octets
                .iter()
                .map(move |&octet| start << 8 | u32::from(octet))
        };
        all = all.into_iter().flat_map(longer).collect();
    }
    Ok(all.into_iter().map(Ipv4Addr::from).collect())
}

/// Commas and spaces part NIDs, outside of brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = list.split(move |c: char| {
        is_inside = c == '[' || is_inside && c != ']';
        !is_inside && (c == ',' || c.is_whitespace())
    });
    parts.filter(|item| !item.is_empty())
}

/// Each NID once, in the order given.
pub fn expand(lists: &[String]) -> Result<Vec<Nid>> {
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for text in lists.iter().flat_map(|list| items(list)) {
        let (host, network) = split(text)?;
        let nids = (addresses(text, host)?.into_iter()).map(|address| Nid::o2ib(network, address));
        all.extend(nids.filter(|nid| seen.insert(nid.to_bits())));
        if all.len() > MOST_NIDS {
            return Err(too_many());
        }
    }
    match all.is_empty() {
        true => Err(mistake(&lists.join(" "), "it is empty")),
        false => Ok(all),
    }
}

pub fn one(text: &str) -> Result<Nid> {
    match expand(&[text.into()])?[..] {
        [nid] => Ok(nid),
        _ => Err(Usage(format!("'{text}' is more than one NID")).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let nids = expand(&[text.into()]).unwrap();
        Vec::from_iter(nids.iter().map(Nid::to_string)).join(" ")
    }

    #[test]
    fn nids_are_read_as_people_write_them() {
        for text in [
            "192.0.2.7",
            " 192.0.2.7@o2ib0\r\n",
            "12345-192.0.2.7@O2IB",
            "192.0.2.007,",
        ] {
            assert_eq!(shown(text), "192.0.2.7@o2ib");
        }
        assert_eq!(shown("localhost@o2ib12"), "127.0.0.1@o2ib12");
        assert_eq!(
            shown("192.0.2.[1-5/2, 9]@o2ib1,192.0.2.3@o2ib1 192.0.2.3"),
            "192.0.2.1@o2ib1 192.0.2.3@o2ib1 192.0.2.5@o2ib1 192.0.2.9@o2ib1 192.0.2.3@o2ib"
        );
        assert_eq!(expand(&["192.0.*.*".into()]).unwrap().len(), MOST_NIDS);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("192.0.2.1@tcp", "its network"),
            ("192.0.2.1@o2ib-1", "its network"),
            ("192.0.2.1@o2ib65536", "its network"),
            ("192.0.2.1@", "its network"),
            ("@o2ib", "no address"),
            (",", "empty"),
            ("2001:db8::1@o2ib", "IPv4"),
            ("192.0.2@o2ib", "four numbers"),
            ("192.0.2.256", "four numbers"),
            ("192.0.2.1o2ib", "four numbers"),
            ("192.0.2.[5-1]", "four numbers"),
            ("192.0.2.[1-5/0]", "four numbers"),
            ("192.0.2.[1-5", "four numbers"),
            ("*.*.*.*", "more than"),
            ("192.0.*.* 192.1.0.0", "more than"),
        ] {
            let error = expand(&[text.into()]).unwrap_err();
            assert!(
                error.is::<Usage>() && error.to_string().contains(words),
                "{text}: {error}"
            );
        }
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same() {
        let pieces = [
            "1", "25", "0", "[3-9/2]", "[7,1]", "[", "]", "-", "/", ",", ".",
        ];
        let mut accepted = 0;
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut part =
                |_| String::from_iter((0..rng.u8(4..9) / 4).map(|_| rng.choice(pieces).unwrap()));
            let text = [0; 4].map(&mut part).join(".");
            if let Ok(nids) = expand(&[text]) {
                let again = Vec::from_iter(nids.iter().map(Nid::to_string));
                assert_eq!(expand(&again).unwrap(), nids);
                accepted += 1;
            }
        }
        assert!(accepted > 50, "{accepted}");
    }
}
