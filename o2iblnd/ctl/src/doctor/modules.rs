// SPDX-License-Identifier: GPL-2.0
//! Which driver is loaded, which would load next, and whether ours fits the other modules.

use super::{Finding, Report, command};
use crate::driver;

/// The next driver, and the problem that `ko2iblnd-select status` reports.
fn query_selector() -> (String, Option<Finding>) {
    let Ok(status) = command("ko2iblnd-select", &["status"]) else {
        let has_c = command("modinfo", &["ko2iblnd"]).is_ok_and(|shown| shown.status.success());
        return (if has_c { "c" } else { "none" }.into(), None);
    };
    let status = String::from_utf8_lossy(&status.stdout);
    let get_field = |prefix| status.lines().find_map(|line| line.strip_prefix(prefix));
    let next = get_field("next: ").unwrap_or("unknown");
    let Some((next, cause)) = next.split_once(", since ") else {
        let unfinished = get_field("swap: ").map(|state| {
            let hint = format!("run 'ko2iblnd-select {next} --resume'");
            Finding::new("driver", format!("a swap is {state}"), hint)
        });
        let fallback = get_field("fallback: ").map(|cause| {
            let hint = "remove the cause, and run 'ko2iblnd-select rust --now'";
            Finding::new("driver", format!("fallback to C: {cause}"), hint)
        });
        return (next.into(), unfinished.or(fallback));
    };
    let (problem, hint) = match cause.rsplit_once(". Run ") {
        Some((problem, hint)) => (problem, format!("run {}", hint.trim_end_matches('.'))),
        None => (cause.trim_end_matches('.'), "remove that line".into()),
    };
    (next.into(), Some(Finding::new("mismatch", problem, hint)))
}

pub fn check() -> Report {
    let (loaded, (next, problem)) = (driver::loaded(), query_selector());
    let finding = problem.or_else(|| match (loaded, next.as_str()) {
        ("none", "none") => Some(Finding::new(
            "driver",
            "no ko2iblnd is loaded or installed for this kernel",
            "install Lustre's modules, and then this driver",
        )),
        ("c", "rust") | ("rust", "c") => Some(Finding::new(
            "driver",
            format!("the '{loaded}' driver is loaded, and the '{next}' one would load next"),
            format!("swap it with 'ko2iblnd-select {next} --now', or keep it with 'ko2iblnd-select {loaded}'"),
        )),
        _ => None,
    });
    let findings = Vec::from_iter(finding);
    Report {
        loaded,
        next,
        findings,
    }
}
