//! Which kernel log lines fail a scenario.

use crate::vm::LogLine;

/// Starts every line of the driver under test.
pub const DRIVER_PREFIX: &str = "ko2iblnd: ";

/// No scenario can excuse these.
const FAULTS: &[&str] = &[
    "WARNING:",
    "BUG",
    "ASSERTION",
    "Oops",
    "Kernel panic",
    "rust_kernel: panicked",
    "general protection fault",
    "blocked for more than",
    "detected stall",
    "KASAN",
    "UBSAN",
    "DMA-API:",
    "queue full",
    "is corrupted!",
    "INFO: trying to register non-static key",
    "suspected memory leaks",
];
const LUSTRE_ERRORS: &[&str] = &["LustreError", "LNetError"];
/// Modules of ours, which must not warn.
const OWN_PREFIXES: &[&str] = &[DRIVER_PREFIX, "lnet_host: "];
/// The kernel says this once, under the name of whichever module is loaded first.
const TAINT: &str = "loading out-of-tree module taints kernel";
/// It follows ten lines that have been judged already.
const SUPPRESSED: &str = "callbacks suppressed";

/// The complaints that a scenario has declared for one node.
#[derive(Default)]
pub struct LogRules {
    allowed: Vec<Vec<String>>,
}

impl LogRules {
    /// Allows the lines that hold all of `words`.
    pub fn allow(&mut self, words: &[&str]) {
        self.allowed
            .push(words.iter().map(|&word| word.into()).collect());
    }

    pub fn allow_lustre_errors(&mut self) {
        LUSTRE_ERRORS.iter().for_each(|word| self.allow(&[word]));
    }

    pub fn objects_to(&self, line: &LogLine) -> bool {
        let holds = |word: &str| line.text.contains(word);
        let own = OWN_PREFIXES
            .iter()
            .any(|prefix| line.text.starts_with(prefix))
            && !holds(TAINT)
            && !holds(SUPPRESSED);
        let complaint =
            LUSTRE_ERRORS.iter().copied().any(holds) || (own && line.is_warning_or_worse());
        let allowed = self
            .allowed
            .iter()
            .any(|words| words.iter().all(|word| holds(word)));
        FAULTS.iter().copied().any(holds) || (complaint && !allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(rules: &LogRules, level: u8, text: &str) -> bool {
        rules.objects_to(&LogLine::parse(&format!("<{level}>[    1.000000] {text}")))
    }

    #[test]
    fn the_driver_may_inform_but_not_warn() {
        let rules = LogRules::default();
        assert!(!objects(&rules, 5, "ko2iblnd: listening"));
        assert!(objects(&rules, 4, "ko2iblnd: closed"));
        assert!(objects(&rules, 3, "LNetError: 12:0:(lib-move.c) dropped"));
    }

    #[test]
    fn an_allowance_needs_all_of_its_words() {
        let mut rules = LogRules::default();
        rules.allow(&["192.0.2.2@o2ib", "listener"]);
        assert!(!objects(&rules, 3, "ko2iblnd: 192.0.2.2@o2ib: no listener"));
        assert!(objects(&rules, 3, "ko2iblnd: 192.0.2.3@o2ib: no listener"));
    }

    #[test]
    fn a_fault_is_never_allowed() {
        let mut rules = LogRules::default();
        rules.allow_lustre_errors();
        assert!(!objects(&rules, 3, "LNetError: 12:0:(lib-move.c) dropped"));
        assert!(objects(&rules, 0, "LNetError: 12:0:(lib-msg.c) LBUG"));
    }
}
