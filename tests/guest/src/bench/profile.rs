//! Where a busy guest's instructions go, from `perf`.

use crate::vm::Guest;
use anyhow::Result;
use std::time::Duration;

const FUNCTIONS_SHOWN: usize = 50;
/// In instructions. It is prime, so that it does not beat with the traffic.
const SAMPLE_PERIOD: u32 = 49_999;
const LIMIT: Duration = Duration::from_secs(600);

pub fn record(guest: &Guest, window: Duration) -> Result<()> {
    let script = format!(
        "perf record -q -a -e cpu-clock -c {SAMPLE_PERIOD} -B --no-bpf-event -o perf.data sleep {}",
        window.as_secs_f32()
    );
    guest.start(script)?.within(LIMIT).output().map(drop)
}

/// The last recording by module, then by function. The modules must still be loaded.
pub fn report(guest: &Guest) -> Result<String> {
    let mut parts = Vec::new();
    for keys in ["dso", "dso,symbol"] {
        // Symbols come from the running kernel, since the modules' files are not where perf looks.
        let script =
            format!("perf report -q -i perf.data --stdio --kallsyms /proc/kallsyms -s {keys}");
        let output = guest.start(script)?.within(LIMIT).output()?;
        let lines: Vec<_> = output
            .lines()
            .filter_map(tidy)
            .take(FUNCTIONS_SHOWN)
            .collect();
        parts.push(lines.join("\n"));
    }
    Ok(parts.join("\n\n"))
}

/// Keeps the share, module and function of a line. Debian's perf cannot demangle Rust's names.
fn tidy(line: &str) -> Option<String> {
    let mut words = line.split_whitespace();
    let (share, module) = (words.next()?, words.next()?);
    let function = rustc_demangle::demangle(words.nth(1).unwrap_or_default());
    Some(
        format!("{share:>8}  {module:<20}{function:#}")
            .trim_end()
            .into(),
    )
}
