//! The traffic counters of Lustre's LNet.

use anyhow::{Context, Result};

/// A column of `FILE`.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    MessagesSent = 3,
    MessagesReceived = 4,
    MessagesRouted = 5,
    BytesSent = 7,
    BytesReceived = 8,
    BytesRouted = 9,
}

impl Counter {
    pub const FILE: &'static str = "/sys/kernel/debug/lnet/stats";

    pub fn parse(self, counters: &str) -> Result<usize> {
        let value = counters.split_whitespace().nth(self as usize);
        value
            .and_then(|word| word.parse().ok())
            .with_context(|| format!("no {self:?} in `{counters}`"))
    }

    /// The growth between two readings of `FILE`.
    pub fn growth(self, before: &str, after: &str) -> Result<usize> {
        Ok(self.parse(after)? - self.parse(before)?)
    }
}
