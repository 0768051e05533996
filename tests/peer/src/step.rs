// SPDX-License-Identifier: GPL-2.0
//! One line of a script: a verb, perhaps a subject, and `key=value` words.

use crate::wire::Message;
use anyhow::{Context, Result, bail, ensure};
use std::{net::Ipv4Addr, time::Duration};

const O2IB: u64 = 5;

/// Each part is removed as it is used, so that a misspelt one is noticed.
#[derive(Clone)]
pub struct Step<'a> {
    pub verb: &'a str,
    subject: Option<&'a str>,
    words: Vec<(&'a str, &'a str)>,
}

impl<'a> Step<'a> {
    /// `None` for an empty line or a comment.
    pub fn parse(line: &'a str) -> Result<Option<Self>> {
        let mut words = line
            .split_whitespace()
            .take_while(|word| *word != "#")
            .peekable();
        let Some(verb) = words.next() else {
            return Ok(None);
        };
        let subject = words.next_if(|word| !word.contains('='));
        let words = words.map(|word| word.split_once('=').context("expected key=value"));
        Ok(Some(Self {
            verb,
            subject,
            words: words.collect::<Result<_>>()?,
        }))
    }

    pub fn subject(&mut self) -> Result<&'a str> {
        self.subject.take().context("a word must follow the verb")
    }

    pub fn word(&mut self, key: &str) -> Option<&'a str> {
        let index = self.words.iter().position(|word| word.0 == key)?;
        Some(self.words.remove(index).1)
    }

    pub fn size(&mut self, key: &str, default: usize) -> Result<usize> {
        self.word(key)
            .map_or(Ok(default), |text| Ok(number(text)? as usize))
    }

    pub fn duration(&mut self) -> Result<Duration> {
        Ok(Duration::from_millis(number(
            self.word("ms").context("ms= is missing")?,
        )?))
    }

    /// Writes the remaining words to the fields that they name. `+N` adds to a field.
    pub fn overwrite(&mut self, message: &mut Message) -> Result<()> {
        for (name, value) in self.words.drain(..) {
            let old = message.try_get(name)?;
            let (base, value) = value.strip_prefix('+').map_or((0, value), |add| (old, add));
            message.set(name, base.wrapping_add(number(value)?));
        }
        Ok(())
    }

    /// Compares the remaining words with the fields that they name.
    pub fn compare(&mut self, message: &Message) -> Result<()> {
        self.words
            .drain(..)
            .try_for_each(|(name, value)| message.require(name, number(value)?))
    }

    pub fn forget_words(&mut self) {
        self.words.clear();
    }

    pub fn finish(self) -> Result<()> {
        let unused = self.subject.or(self.words.first().map(|word| word.0));
        unused.map_or(Ok(()), |word| bail!("{word:?} means nothing here"))
    }
}

/// Decimal, hexadecimal, a NID, or the name of a reject reason or of an LNet message type.
pub fn number(text: &str) -> Result<u64> {
    const REASONS: [&str; 9] = [
        "CONN_RACE",
        "NO_RESOURCES",
        "FATAL",
        "CONN_UNCOMPAT",
        "CONN_STALE",
        "RDMA_FRAGS",
        "MSG_QUEUE_SIZE",
        "INVALID_SRV_ID",
        "EARLY",
    ];
    let position = |names: &[&str]| names.iter().position(|name| *name == text);
    let reason = position(&REASONS).map(|index| index + 1);
    if let Some(code) = reason.or(position(&["ACK", "PUT", "GET", "REPLY"])) {
        Ok(code as u64)
    } else if let Some(digits) = text.strip_prefix("0x") {
        Ok(u64::from_str_radix(digits, 16)?)
    } else if text.contains('@') {
        nid(text)
    } else {
        Ok(text
            .parse::<i64>()
            .with_context(|| format!("{text:?} is not a number"))? as u64)
    }
}

pub fn nid(text: &str) -> Result<u64> {
    let (address, network) = text.split_once("@o2ib").context("not an o2ib NID")?;
    let network: u64 = if network.is_empty() {
        0
    } else {
        network.parse()?
    };
    ensure!(network <= u16::MAX.into(), "no such network");
    Ok(O2IB << 48 | network << 32 | u64::from(address.parse::<Ipv4Addr>()?.to_bits()))
}

pub fn address(nid: u64) -> Ipv4Addr {
    Ipv4Addr::from_bits(nid as u32)
}
