//! A guest's kernel log, read from its serial console so that it survives a panic.

use anyhow::Result;
use std::{fmt, path::Path};

#[derive(Clone, Debug, PartialEq)]
pub struct LogLine {
    /// The syslog level: 4 is a warning, and lower is worse. QEMU's own lines have none.
    pub level: Option<u8>,
    /// The guest's uptime, as printed.
    pub time: String,
    pub text: String,
}

impl LogLine {
    /// Parses `<4>[    1.234567] text`.
    pub fn parse(line: &str) -> Self {
        let fields = || {
            let (priority, rest) = line.strip_prefix('<')?.split_once(">[")?;
            let (time, text) = rest.split_once(']')?;
            Some((priority.parse::<u8>().ok()? % 8, time, text))
        };
        let (level, time, text) = match fields() {
            Some((level, time, text)) => (Some(level), time, text),
            None => (None, "", line),
        };
        Self {
            level,
            time: time.trim().into(),
            text: text.trim().into(),
        }
    }

    pub fn is_warning_or_worse(&self) -> bool {
        self.level.is_some_and(|level| level <= 4)
    }
}

impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            Some(level) => write!(f, "<{level}>[{:>11}] {}", self.time, self.text),
            None => f.write_str(&self.text),
        }
    }
}

/// The lines of the console file from line `first` on.
pub fn read(path: &Path, first: usize) -> Result<Vec<LogLine>> {
    let bytes = std::fs::read(path)?;
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .skip(first)
        .map(LogLine::parse)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn level_ignores_the_facility() {
        let line = LogLine::parse("<12>[    1.500000] from user space\r");
        assert_eq!((line.level, &*line.text), (Some(4), "from user space"));
    }

    #[test]
    fn foreign_lines_are_kept_whole() {
        let line = LogLine::parse("qemu: <bad>[ option");
        assert_eq!((line.level, &*line.text), (None, "qemu: <bad>[ option"));
    }
}
